//! What every policy offers, what it is given, and what it may ask for.

use common::{
    message::{Capacity, Observation, Outlook, Reason, Tuning},
    spec::ServiceSpec,
};

/// A policy turns a situation into a proposal, which the guards may then overrule.
pub(crate) trait Rule {
    fn needs(&self) -> Needs;

    /// Called once a second, unless blind. `None` between two evaluations.
    fn propose(&mut self, now: &Situation<'_>, advice: &Advice) -> Option<Proposal>;

    /// The thresholds in force, if it has any.
    fn tuning(&self) -> Option<Tuning> {
        None
    }

    /// False, changing nothing, if the thresholds are another policy's.
    fn tune(&mut self, _tuning: &Tuning) -> bool {
        false
    }
}

/// What the controller must provide for a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Needs {
    /// The load one start-up time ahead.
    pub forecast: bool,
    /// Each request's latency, from which service time and slots are learned too.
    pub latencies: bool,
    /// The guards against a broken objective, a slow dependency and noise. A peer is there to be
    /// compared with, so it goes without them and acts as its original does wherever it has data.
    pub guards: bool,
    /// More replicas than it asks for, for as long as the budget burns.
    pub burn_guard: bool,
    /// No scale-in for a minute after a start. Some peers have such a window of their own.
    pub start_window: bool,
}

impl Needs {
    pub(crate) const ALL: Self = Self {
        forecast: true,
        latencies: true,
        guards: true,
        burn_guard: true,
        start_window: true,
    };
    pub(crate) const NONE: Self = Self {
        forecast: false,
        latencies: false,
        guards: false,
        burn_guard: false,
        start_window: false,
    };
}

/// Everything that one decision may depend on.
pub struct Situation<'a> {
    pub now_s: f64,
    /// The count last decided: ready, starting and not yet started replicas.
    pub current: u32,
    pub spec: &'a ServiceSpec,
    pub seen: &'a Observation,
    pub capacity: &'a Capacity,
    pub outlook: &'a Outlook,
}

/// Which measurements the guards let a policy size by.
pub(crate) struct Advice {
    pub(crate) service_s: Option<f64>,
    /// False when the queue is one that more replicas would not clear.
    pub(crate) trusts_backlog: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Proposal {
    pub(crate) replicas: u32,
    pub(crate) reason: Reason,
}

impl Proposal {
    pub(crate) fn new(replicas: u32, reason: Reason) -> Self {
        Self { replicas, reason }
    }

    pub(crate) fn at_least(self, floor: u32, reason: Reason) -> Self {
        if self.replicas < floor { Self::new(floor, reason) } else { self }
    }

    pub(crate) fn at_most(self, ceiling: u32, reason: Reason) -> Self {
        if self.replicas > ceiling { Self::new(ceiling, reason) } else { self }
    }
}

/// Rounds up, but not for an error in the last binary place.
pub(crate) fn whole_replicas(wanted: f64) -> u32 {
    (wanted - 1e-9).ceil() as u32
}
