//! One simulated replica.

use std::collections::VecDeque;

use super::{Request, Site};

/// A request that has been sent to a replica.
#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub(super) request: Request,
    pub(super) dispatched_s: f64,
    /// The replica's outstanding count with this request.
    pub(super) outstanding: u32,
    pub(super) replica: u32,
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
}
