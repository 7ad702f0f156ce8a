//! The thresholds of `auto`: how much load each count of replicas may carry.

use serde::{Deserialize, Serialize};

use super::{DemandTuning, MAX_REQUESTS, MAX_TIME_S};
use crate::spec::{MAX_REPLICAS, MAX_SLOTS};

const MAX_RUNGS: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ladder {
    /// The hold, and the headroom that gives about the same count. A reader that knows no ladder
    /// gets these alone, and so does the policy while it does not know a replica's slots.
    #[serde(skip)]
    pub demand: DemandTuning,
    /// Ascending in both figures. Past the last, replicas grow in proportion to the load.
    pub rungs: Vec<Rung>,
    /// The rate that is looked up is the forecast plus this many standard deviations of its error.
    pub margin_deviations: f64,
    /// The replica that the rungs are for.
    pub service_s: f64,
    pub slots: u32,
    pub shares_cores: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rung {
    pub replicas: u32,
    pub up_to_rps: f64,
}

impl Rung {
    /// The lowest of the ascending `rungs` that carries `rps`.
    pub fn carrying(rungs: &[Self], rps: f64) -> Self {
        let beyond = |top: &Self| {
            let each_rps = top.up_to_rps / f64::from(top.replicas);
            let replicas = (rps / each_rps).ceil().min(f64::from(MAX_REPLICAS));
            Self { replicas: replicas as u32, up_to_rps: replicas * each_rps }
        };
        let found = rungs.get(rungs.partition_point(|rung| rung.up_to_rps < rps)).copied();
        found.or_else(|| rungs.last().map(beyond)).unwrap_or(Self { replicas: 1, up_to_rps: rps })
    }
}

impl std::fmt::Display for Rung {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let decimals = [100.0, 10.0].iter().filter(|least| self.up_to_rps < **least).count();
        let plural = if self.replicas == 1 { "" } else { "s" };
        write!(
            f,
            "{} replica{plural} up to {:.decimals$} requests/s",
            self.replicas, self.up_to_rps
        )
    }
}

impl Ladder {
    pub fn rung_for(&self, rps: f64) -> Rung {
        Rung::carrying(&self.rungs, rps)
    }

    /// The lowest rung with at least `replicas`.
    pub fn rung_of(&self, replicas: u32) -> Rung {
        let found = self.rungs.iter().find(|rung| rung.replicas >= replicas).copied();
        let each_rps = self.rungs.last().map_or(0.0, |top| top.up_to_rps / f64::from(top.replicas));
        found.unwrap_or(Rung { replicas, up_to_rps: f64::from(replicas) * each_rps })
    }

    pub(super) fn is_sane(&self) -> bool {
        let is_in_range = |rung: &Rung| {
            (1..=MAX_REPLICAS).contains(&rung.replicas)
                && (1e-9..=MAX_REQUESTS).contains(&rung.up_to_rps)
        };
        (1..=MAX_RUNGS).contains(&self.rungs.len())
            && self.rungs.iter().all(is_in_range)
            && self.rungs.is_sorted_by(|a, b| a.replicas < b.replicas && a.up_to_rps < b.up_to_rps)
            && (0.0..=20.0).contains(&self.margin_deviations)
            && (1e-9..=MAX_TIME_S).contains(&self.service_s)
            && (1..=MAX_SLOTS).contains(&self.slots)
    }
}
