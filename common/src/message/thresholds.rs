//! What the coordinator's tuner sends to an autoscaler.

use serde::{Deserialize, Serialize};

use super::{FuzzyTable, MAX_COUNTER, Message};
use crate::{Name, spec::MAX_SLOTS, units::Seconds};

/// Absolute, and repeated until a [`Decision`](super::Decision) carries its version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thresholds {
    pub cluster: Name,
    pub service: Name,
    pub version: u64,
    pub tuning: Tuning,
    /// What the twin has learned, for an autoscaler that starts without measurements.
    pub slots: Option<u32>,
    pub startup_s: Option<f64>,
}

/// A policy's tunable settings. None of them can move the operator's minimum or maximum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "policy", rename_all = "kebab-case")]
pub enum Tuning {
    Demand(DemandTuning),
    Latency { threshold_s: f64 },
    Fuzzy(Box<FuzzyTable>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DemandTuning {
    /// Spare capacity, in standard deviations of the expected load.
    pub headroom: f64,
    /// How long fewer replicas must suffice before any is stopped.
    pub hold_s: f64,
}

impl Default for DemandTuning {
    fn default() -> Self {
        Self { headroom: 1.5, hold_s: 12.0 }
    }
}

impl Tuning {
    pub fn is_sane(&self) -> bool {
        match self {
            Self::Demand(demand) => {
                (0.0..=20.0).contains(&demand.headroom) && (0.0..=3_600.0).contains(&demand.hold_s)
            }
            Self::Latency { threshold_s } => (1e-4..=3_600.0).contains(threshold_s),
            Self::Fuzzy(table) => table.is_sane(),
        }
    }
}

impl std::fmt::Display for Tuning {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&match self {
            Self::Demand(demand) => {
                format!("headroom {:.2}, hold {:.0}s", demand.headroom, demand.hold_s)
            }
            Self::Fuzzy(table) => table.to_string(),
            Self::Latency { threshold_s } => {
                format!("threshold {}", Seconds((threshold_s * 1e4).round() / 1e4))
            }
        })
    }
}

impl Message for Thresholds {
    fn subject(&self) -> String {
        format!("simuscale.control.{}.thresholds.{}", self.cluster, self.service)
    }

    fn is_sane(&self) -> bool {
        self.version < MAX_COUNTER
            && self.tuning.is_sane()
            && self.slots.is_none_or(|slots| (1..=MAX_SLOTS).contains(&slots))
            && super::up_to(3_600.0, self.startup_s)
    }
}
