//! What the coordinator's tuner sends to an autoscaler.

use serde::{Deserialize, Serialize};

use super::{FuzzyTable, Ladder, MAX_COUNTER, Message};
use crate::{
    Name,
    spec::{MAX_SLOTS, Objective, ServiceSpec},
    units::Seconds,
};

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

/// Thresholds as they are sent and stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LabelledThresholds {
    #[serde(flatten)]
    pub thresholds: Thresholds,
    /// Release 0.1 wrote none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuned_for: Option<TunedFor>,
}

/// The policy and objective under which something was tuned. It holds under no others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TunedFor {
    policy: String,
    objective: Objective,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    request_window_s: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    chunk_gap_s: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ignore: Vec<String>,
}

impl TunedFor {
    pub fn of(spec: &ServiceSpec) -> Self {
        let ServiceSpec { policy, objective, request_window_s, chunk_gap_s, .. } = *spec;
        let ignore = spec.ignore.clone();
        Self { policy: policy.to_string(), objective, request_window_s, chunk_gap_s, ignore }
    }

    /// Whether what bears `label` holds under `spec`. What has none is from release 0.1, which knew
    /// only objectives on seconds.
    pub fn holds(label: Option<&Self>, spec: &ServiceSpec) -> bool {
        label.map_or(!spec.counts_requests(), |label| *label == Self::of(spec))
    }
}

/// A policy's tunable settings. None of them can move the operator's minimum or maximum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "WireTuning", into = "WireTuning")]
pub enum Tuning {
    Demand(DemandTuning),
    Ladder(Box<Ladder>),
    Latency { threshold_s: f64 },
    Fuzzy(Box<FuzzyTable>),
}

/// A ladder travels as one more key of `demand`, so that release 0.1 reads what it can of it.
#[derive(Serialize, Deserialize)]
#[serde(tag = "policy", rename_all = "kebab-case")]
enum WireTuning {
    Demand {
        headroom: f64,
        hold_s: f64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ladder: Option<Box<Ladder>>,
    },
    Latency {
        threshold_s: f64,
    },
    Fuzzy(Box<FuzzyTable>),
}

impl From<WireTuning> for Tuning {
    fn from(wire: WireTuning) -> Self {
        match wire {
            WireTuning::Demand { headroom, hold_s, ladder } => {
                let demand = DemandTuning { headroom, hold_s };
                ladder.map_or(Self::Demand(demand), |ladder| {
                    Self::Ladder(Box::new(Ladder { demand, ..*ladder }))
                })
            }
            WireTuning::Latency { threshold_s } => Self::Latency { threshold_s },
            WireTuning::Fuzzy(table) => Self::Fuzzy(table),
        }
    }
}

impl From<Tuning> for WireTuning {
    fn from(tuning: Tuning) -> Self {
        let demand =
            |DemandTuning { headroom, hold_s }, ladder| Self::Demand { headroom, hold_s, ladder };
        match tuning {
            Tuning::Demand(tuning) => demand(tuning, None),
            Tuning::Ladder(ladder) => demand(ladder.demand, Some(ladder)),
            Tuning::Latency { threshold_s } => Self::Latency { threshold_s },
            Tuning::Fuzzy(table) => Self::Fuzzy(table),
        }
    }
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
    /// Headroom and hold, which a ladder has too.
    pub fn demand(&self) -> Option<DemandTuning> {
        match self {
            Self::Demand(demand) => Some(*demand),
            Self::Ladder(ladder) => Some(ladder.demand),
            Self::Latency { .. } | Self::Fuzzy(_) => None,
        }
    }

    /// Whether one policy can take both. `auto` takes a headroom as well as a ladder.
    pub fn is_of_same_policy(&self, other: &Self) -> bool {
        self.demand().and(other.demand()).is_some()
            || std::mem::discriminant(self) == std::mem::discriminant(other)
    }

    /// In words; for a ladder, the rung that carries `rps`.
    pub fn text_at(&self, rps: f64) -> String {
        match self {
            Self::Ladder(ladder) => {
                format!("{}, hold {:.0}s", ladder.rung_for(rps), ladder.demand.hold_s)
            }
            other => other.to_string(),
        }
    }

    /// For showing: of a ladder, only the rung of `replicas` is left.
    pub fn cut_to(&self, replicas: u32) -> Self {
        match self {
            Self::Ladder(ladder) => {
                Self::Ladder(Box::new(Ladder { rungs: vec![ladder.rung_of(replicas)], ..**ladder }))
            }
            other => other.clone(),
        }
    }

    pub fn is_sane(&self) -> bool {
        match self {
            Self::Demand(demand) => {
                (0.0..=20.0).contains(&demand.headroom) && (0.0..=3_600.0).contains(&demand.hold_s)
            }
            Self::Ladder(ladder) => ladder.is_sane() && Self::Demand(ladder.demand).is_sane(),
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
            Self::Ladder(ladder) => self.text_at(
                ladder.rungs.get(ladder.rungs.len() / 2).map_or(0.0, |rung| rung.up_to_rps),
            ),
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

impl Message for LabelledThresholds {
    fn subject(&self) -> String {
        self.thresholds.subject()
    }

    fn is_sane(&self) -> bool {
        self.thresholds.is_sane()
    }
}
