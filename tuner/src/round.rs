//! What one tuning round found.

use common::message::Tuning;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Round {
    pub cause: Cause,
    pub previous: Tuning,
    /// What is to be in force, with the twin's prediction for it.
    pub chosen: Candidate,
    pub candidates: Vec<Candidate>,
    /// The violation share that the budget left allows from now on.
    pub allowed_violation_pct: Option<f64>,
    pub twin: Option<TwinCheck>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub tuning: Tuning,
    pub violation_pct: f64,
    pub mean_replicas: f64,
    pub starts_per_hour: f64,
}

/// The twin, given the real arrivals and counts, against what happened.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TwinCheck {
    pub predicted_mean_s: f64,
    pub observed_mean_s: f64,
    /// The relative error of the mean latency over recent rounds.
    pub error: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Kept,
    Cheaper,
    Safer,
    RolledBack,
    TwinMispredicts,
    Unfit,
    LowerCost,
    Trained,
    Saved,
}

impl Cause {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Kept => "no candidate was enough better",
            Self::LowerCost => "the search found a lower cost over the horizon",
            Self::Trained => "the best of the tables trained in the twin",
            Self::Saved => "the table learned live was sent back, so that it survives a restart",
            Self::Cheaper => {
                "the cheapest candidate, starts counted, that is expected to fit the budget left"
            }
            Self::Safer => "the thresholds in force would overspend the budget left",
            Self::RolledBack => "the last change did harm that the twin had not predicted",
            Self::TwinMispredicts => {
                "the twin mispredicts, so its figures are corrected by what was seen"
            }
            Self::Unfit => {
                "the service is blind, overruled, failing or out of reach, so tuning has stopped"
            }
        }
    }
}

impl Round {
    /// The thresholds to send, if they are new.
    pub fn change(&self) -> Option<&Tuning> {
        (self.chosen.tuning != self.previous).then_some(&self.chosen.tuning)
    }
}
