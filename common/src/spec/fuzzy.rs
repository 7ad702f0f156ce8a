use serde::{Deserialize, Serialize};

use super::MAX_REPLICAS;
use crate::units::{Seconds, Share};

/// The settings of the policy `fuzzy`. What is `None` follows from the objective and the replica range.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FuzzySettings {
    /// The requests a second that are wholly low, medium and high.
    pub workload: Option<[f64; 3]>,
    /// The response times that are wholly good, fair and bad.
    pub response_time: Option<[Seconds; 3]>,
    /// The utility's weights for replicas saved and for keeping the objective.
    pub cost_weight: f64,
    pub latency_weight: f64,
    /// The replicas that an action of 1 adds.
    pub step: Option<u32>,
    pub interval: Option<Seconds>,
    /// The share of random actions that exploration falls to; for a trained table, 0 when left out.
    pub exploration: Option<Share>,
    /// Starting actions, a row for each workload and a column for each response time.
    pub rules: Option<[[i8; 3]; 3]>,
    /// Whether the coordinator trains the table in the twin.
    pub pretrain: bool,
    pub seed: u32,
}

impl Default for FuzzySettings {
    fn default() -> Self {
        Self {
            workload: None,
            response_time: None,
            cost_weight: 1.0,
            latency_weight: 3.0,
            step: None,
            interval: None,
            exploration: None,
            rules: None,
            pretrain: true,
            seed: 1,
        }
    }
}

impl FuzzySettings {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        let rises = |[low, middle, high]: [f64; 3]| {
            0.0 <= low && low < middle && middle < high && high <= 1e6
        };
        let rules = [
            (
                self.workload.is_none_or(rises),
                "fuzzy.workload: give three rising rates, up to 1000000",
            ),
            (
                self.response_time.is_none_or(|times| rises(times.map(|time| time.0))),
                "fuzzy.response_time: give three rising times",
            ),
            ((0.0..=100.0).contains(&self.cost_weight), "fuzzy.cost_weight: give 0 to 100"),
            ((0.0..=100.0).contains(&self.latency_weight), "fuzzy.latency_weight: give 0 to 100"),
            (
                self.step.is_none_or(|step| (1..=MAX_REPLICAS).contains(&step)),
                "fuzzy.step: give 1 to 100000",
            ),
            (
                self.interval.is_none_or(|time| (1.0..=3_600.0).contains(&time.0)),
                "fuzzy.interval: give 1s to 1h",
            ),
            (
                self.exploration.is_none_or(|share| share.0 <= 1.0),
                "fuzzy.exploration: give at most 100%",
            ),
            (
                self.rules.iter().flatten().flatten().all(|action| (-2..=2).contains(action)),
                "fuzzy.rules: give actions from -2 to 2",
            ),
        ];
        rules.iter().find(|rule| !rule.0).map_or(Ok(()), |rule| Err(rule.1.to_owned()))
    }
}
