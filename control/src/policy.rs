//! The policies: each turns a situation into a wish, which the guards may then overrule.

mod demand;
mod fuzzy;
mod hpa;
mod kpa;
mod latency;

use common::{
    message::{DemandTuning, Reason, Tuning},
    spec::Policy,
};
use serde::{Deserialize, Serialize};

pub(crate) use demand::replicas_for_load;

pub use fuzzy::workload_sets;

use crate::{Situation, guard::Advice};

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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum PolicyState {
    Demand(demand::Demand),
    Fixed(u32),
    Latency(latency::Latency),
    Hpa(hpa::Hpa),
    Kpa(kpa::Kpa),
    Fuzzy(Box<fuzzy::Fuzzy>),
}

impl PolicyState {
    pub(crate) fn new(policy: Policy) -> Self {
        match policy {
            Policy::Fuzzy => Self::Fuzzy(Box::default()),
            Policy::Auto | Policy::Demand => {
                Self::Demand(demand::Demand::new(DemandTuning::default()))
            }
            Policy::Fixed(replicas) => Self::Fixed(replicas),
            Policy::Latency { threshold_s, .. } => {
                Self::Latency(latency::Latency::new(threshold_s))
            }
            Policy::Hpa { target, down_window_s } => {
                Self::Hpa(hpa::Hpa::new(target, down_window_s))
            }
            Policy::Kpa { target } => Self::Kpa(kpa::Kpa::new(target)),
        }
    }

    /// Call once a second, unless blind.
    pub(crate) fn propose(&mut self, now: &Situation<'_>, advice: &Advice) -> Proposal {
        match self {
            Self::Demand(policy) => Some(policy.propose(now, advice)),
            Self::Fixed(replicas) => Some(Proposal::new(*replicas, Reason::Fixed)),
            Self::Latency(policy) => policy.propose(now),
            Self::Hpa(policy) => policy.propose(now),
            Self::Kpa(policy) => policy.propose(now),
            Self::Fuzzy(policy) => policy.propose(now),
        }
        .unwrap_or(Proposal::new(now.current, Reason::Interval))
    }

    pub(crate) fn tuning(&self) -> Option<Tuning> {
        match self {
            Self::Demand(policy) => Some(Tuning::Demand(policy.tuning)),
            Self::Latency(policy) => Some(Tuning::Latency { threshold_s: policy.threshold_s }),
            Self::Fuzzy(policy) => Some(Tuning::Fuzzy(Box::new(policy.table.clone()))),
            Self::Fixed(_) | Self::Hpa(_) | Self::Kpa(_) => None,
        }
    }

    /// False, changing nothing, if the settings are another policy's.
    pub(crate) fn tune(&mut self, tuning: &Tuning) -> bool {
        match (self, tuning) {
            (Self::Demand(policy), Tuning::Demand(tuning)) => policy.tuning = *tuning,
            (Self::Latency(policy), Tuning::Latency { threshold_s }) => {
                policy.threshold_s = *threshold_s
            }
            (Self::Fuzzy(policy), Tuning::Fuzzy(table)) => policy.replace_table(table),
            _ => return false,
        }
        true
    }

    /// A peer is there to be compared with, so it acts as its original does wherever it has data.
    pub(crate) fn is_peer(&self) -> bool {
        matches!(self, Self::Fixed(_) | Self::Latency(_) | Self::Hpa(_) | Self::Kpa(_))
    }
}

/// Rounds up, but not for an error in the last binary place.
fn whole_replicas(wanted: f64) -> u32 {
    (wanted - 1e-9).ceil() as u32
}
