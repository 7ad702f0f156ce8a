//! What goes into the history, and the sums that come out.

use common::message::Digest;
use serde::{Deserialize, Serialize};

pub enum HistoryRow {
    Second { unix_s: f64, digest: Digest },
    Event(HistoryEvent),
    TwinCheck { unix_s: f64, predicted_mean_s: f64, observed_mean_s: f64, error: f64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryEvent {
    pub unix_s: f64,
    pub kind: EventKind,
    pub text: String,
}

/// The numbers are stored in the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    Scale = 0,
    Thresholds = 1,
    Condition = 2,
    Order = 3,
}

/// A second in which the load was seen.
pub struct SeenSecond {
    pub rps: f64,
    pub totals: PeriodTotals,
}

/// Sums over some seconds. `windows` counts those that had requests to judge by the objective.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PeriodTotals {
    pub seconds: f64,
    pub windows: f64,
    pub violations: f64,
    pub replica_s: f64,
    pub decided_replica_s: f64,
}

impl PeriodTotals {
    pub fn add(&mut self, digest: &Digest) {
        self.seconds += 1.0;
        self.windows += f64::from(digest.violated.is_some());
        self.violations += f64::from(digest.violated == Some(true));
        self.replica_s += f64::from(digest.counts.total());
        self.decided_replica_s += f64::from(digest.verdict.replicas);
    }

    pub fn violation_pct(&self) -> Option<f64> {
        (self.windows > 0.0).then(|| 100.0 * self.violations / self.windows)
    }

    pub fn plus(self, other: &Self) -> Self {
        Self {
            seconds: self.seconds + other.seconds,
            windows: self.windows + other.windows,
            violations: self.violations + other.violations,
            replica_s: self.replica_s + other.replica_s,
            decided_replica_s: self.decided_replica_s + other.decided_replica_s,
        }
    }
}
