//! What goes into the history, and the sums that come out.

use common::message::JudgedDigest;
use serde::{Deserialize, Serialize};

pub(super) fn unix_ms(unix_s: f64) -> i64 {
    (unix_s * 1e3) as i64
}

pub enum HistoryRow {
    Second { unix_s: f64, digest: JudgedDigest },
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
    /// An operator set the count, and not the policy.
    pub is_overruled: bool,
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
    #[serde(default)]
    pub judged_requests: f64,
    #[serde(default)]
    pub slow_requests: f64,
}

impl PeriodTotals {
    pub fn add(&mut self, judged: &JudgedDigest) {
        let digest = &judged.digest;
        self.judged_requests += judged.judged_requests;
        self.slow_requests += judged.slow_requests;
        self.seconds += 1.0;
        self.windows += f64::from(digest.violated.is_some());
        self.violations += f64::from(digest.violated == Some(true));
        self.replica_s += f64::from(digest.counts.total());
        self.decided_replica_s += f64::from(digest.verdict.replicas);
    }

    pub fn violation_pct(&self) -> Option<f64> {
        (self.windows > 0.0).then(|| 100.0 * self.violations / self.windows)
    }

    pub fn slow_pct(&self) -> Option<f64> {
        (self.judged_requests > 0.0).then(|| 100.0 * self.slow_requests / self.judged_requests)
    }

    pub fn plus(self, other: &Self) -> Self {
        Self {
            seconds: self.seconds + other.seconds,
            windows: self.windows + other.windows,
            violations: self.violations + other.violations,
            replica_s: self.replica_s + other.replica_s,
            decided_replica_s: self.decided_replica_s + other.decided_replica_s,
            judged_requests: self.judged_requests + other.judged_requests,
            slow_requests: self.slow_requests + other.slow_requests,
        }
    }
}

/// How finely requests are summed. The numbers are seconds, and are stored in the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TotalsSpan {
    Minute = 60,
    Hour = 3_600,
}

impl TotalsSpan {
    pub const ALL: [Self; 2] = [Self::Minute, Self::Hour];

    pub fn length_s(self) -> f64 {
        f64::from(self as u32)
    }

    /// How long its sums are kept. Hours outlast the longest window that an objective may have.
    pub fn kept_s(self) -> f64 {
        match self {
            Self::Minute => 86_400.0,
            Self::Hour => 367.0 * 86_400.0,
        }
    }

    /// The start of the span that holds `unix_s`.
    pub fn start_s(self, unix_s: f64) -> i64 {
        (unix_s / self.length_s()).floor() as i64 * self as i64
    }
}

/// Requests that were judged by one latency, over `seen_s` in which the load was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RequestTotals {
    pub seen_s: f64,
    pub judged_requests: f64,
    pub slow_requests: f64,
}

impl std::ops::AddAssign for RequestTotals {
    fn add_assign(&mut self, other: Self) {
        self.seen_s += other.seen_s;
        self.judged_requests += other.judged_requests;
        self.slow_requests += other.slow_requests;
    }
}
