//! What a pool is given, and what it gives back.

use common::message::{Pace, ReplicaState};

/// How one replica behaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReplicaModel {
    pub slots: u32,
    /// With more busy slots than this they all slow down; `None` if they never do.
    pub cores: Option<f64>,
    pub startup_s: f64,
    /// Requests that may wait at one replica; more are refused.
    pub queue_limit: Option<u32>,
    /// Set if answers are streams. A request's work is then its time when it is alone.
    pub pace: Option<Pace>,
    /// What the work of a request that has waited is multiplied by, as under a CPU limit.
    pub queued_stretch: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub arrival_s: f64,
    pub work_s: f64,
    /// The caller's own mark.
    pub tag: u32,
}

/// Where a replica runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Site {
    /// The caller's own number for a node.
    pub node: u32,
    /// From the balancer and back; it adds to latency and takes no slot.
    pub round_trip_s: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Finished {
    pub request: Request,
    /// Of a stream, to its first byte.
    pub latency_s: f64,
    /// From dispatch to a replica, without the round trip.
    pub served_s: f64,
    /// The replica's outstanding count with this request; 0 if it reached none.
    pub outstanding: u32,
    /// False if it timed out or was refused.
    pub ok: bool,
    /// Of a stream: its time from the first byte, and the longest between two chunks. Otherwise 0.
    pub flowed_s: f64,
    pub longest_gap_s: f64,
}

/// A stream has been given a slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FirstByte {
    pub(crate) at_s: f64,
    /// As far as it is known by then, `served_s` being the time to the first byte.
    pub(crate) answer: Finished,
}

/// Integrals over time since the pool began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Integrals {
    pub request_s: f64,
    pub replica_s: f64,
    pub ready_replica_s: f64,
    /// Ready replicas' time, weighted by the share of their CPU in use.
    pub busy_replica_s: f64,
}

/// One replica as a gateway reports it.
pub(crate) struct ReplicaLoad {
    pub(crate) index: u32,
    pub(crate) state: ReplicaState,
    /// Those that it was sent since the last report.
    pub(crate) requests: u32,
    pub(crate) outstanding: u32,
}

impl ReplicaModel {
    pub fn new(slots: u32, startup_s: f64) -> Self {
        Self { slots, cores: None, startup_s, queue_limit: None, pace: None, queued_stretch: 1.0 }
    }

    /// How many requests it can work on at full speed.
    pub fn servers(&self) -> f64 {
        let slots = f64::from(self.slots);
        self.cores.map_or(slots, |cores| cores.min(slots))
    }

    #[inline]
    pub(super) fn has_shared_speed(&self) -> bool {
        self.cores.is_some() || self.pace.is_some()
    }

    #[inline]
    pub(super) fn cpu_share(&self, working: u32) -> f64 {
        super::lesser(f64::from(working) / self.cores.unwrap_or(f64::from(self.slots)), 1.0)
    }

    /// Of each of `working` requests, as a share of its speed when alone.
    #[inline]
    pub(super) fn speed(&self, working: u32) -> f64 {
        let by_cores = self.cores.map_or(1.0, |cores| (cores / f64::from(working)).min(1.0));
        self.pace.map_or(by_cores, |pace| by_cores / pace.stretch(working))
    }

    /// The time between two chunks; 0 without streams.
    #[inline]
    pub(crate) fn gap_s(&self, working: u32) -> f64 {
        self.pace.map_or(0.0, |pace| pace.gap_s / self.speed(working))
    }
}

impl Finished {
    /// Whether it succeeded and, if it is a stream, never paused for longer than `chunk_gap_s`.
    #[inline]
    pub fn is_sound(&self, chunk_gap_s: Option<f64>) -> bool {
        self.ok && chunk_gap_s.is_none_or(|most_s| self.longest_gap_s <= most_s)
    }
}
