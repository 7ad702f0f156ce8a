//! One simulated replica.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use super::{Request, Site, agenda::Due};

/// A request that has been sent to a replica.
#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub(super) request: Request,
    pub(super) dispatched_s: f64,
    /// The replica's outstanding count with this request.
    pub(super) outstanding: u32,
    pub(super) replica: u32,
    /// Infinite unless it is a stream that has a slot.
    pub(super) first_byte_at_s: f64,
    /// Of a stream: the most that its replica has had working beside it, itself included.
    pub(super) most_working: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Gone,
    Starting,
    Ready,
    Draining,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SimulatedReplica {
    pub(super) phase: Phase,
    pub(super) site: Site,
    pub(super) is_remote: bool,
    pub(super) outstanding: u32,
    pub(super) working: u32,
    /// The share of its CPU that those use.
    pub(super) cpu_share: f64,
    pub(super) clocked_until_s: f64,
    /// Those that it was sent since the last report.
    pub(super) requests: u32,
    /// Indices of jobs that wait for a slot.
    pub(super) queue: VecDeque<u32>,
    pub(super) cores: SharedCores,
}

impl SimulatedReplica {
    /// Lower is preferred. A replica in another cluster wins only with fewer requests.
    #[inline]
    pub(super) fn rank(&self) -> u32 {
        2 * self.outstanding + u32::from(self.is_remote)
    }
}

/// Jobs that slow each other down. They all progress alike, so one virtual clock serves them all.
#[derive(Clone, Debug, Default)]
pub(super) struct SharedCores {
    work_done_s: f64,
    updated_s: f64,
    ends: BinaryHeap<Reverse<Due>>,
}

impl SharedCores {
    pub(super) fn jobs(&self) -> impl Iterator<Item = u32> {
        self.ends.iter().map(|end| end.0.job())
    }

    /// Adds a job or, with `None`, removes the one that is due; then returns the next end.
    /// `speed` is each job's, by how many there are.
    #[inline]
    pub(super) fn change(
        &mut self,
        now_s: f64,
        speed: impl Fn(u32) -> f64,
        added: Option<(u32, f64)>,
    ) -> Option<Due> {
        self.work_done_s += (now_s - self.updated_s) * speed(self.ends.len() as u32);
        self.updated_s = now_s;
        match added {
            Some((job, work_s)) => {
                self.ends.push(Reverse(Due::new(self.work_done_s + work_s, job)))
            }
            None => drop(self.ends.pop()),
        }
        let in_real_time = |Reverse(end): &Reverse<Due>| {
            Due::new(
                now_s + (end.time_s() - self.work_done_s).max(0.0) / speed(self.ends.len() as u32),
                end.job(),
            )
        };
        self.ends.peek().map(in_real_time)
    }
}
