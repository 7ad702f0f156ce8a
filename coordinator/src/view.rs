//! What the API answers. The dashboard and the terminal commands show these.

use std::collections::BTreeMap;

use common::{
    Name,
    message::{Capacity, Counts, Orders, Outlook, Rollout, Tuning},
    spec::{Balancer, ServiceSpec},
};
use formats::history::PeriodTotals;
use serde::{Deserialize, Serialize};
use sim::compare::Saving;
use tuner::{Candidate, TwinCheck};

pub use crate::health::{Health, State};
pub use WhatIfAnswer as Answer;
pub use formats::history::{EventKind, HistoryEvent, HistoryEvent as Event};

/// Figures older than this are stale.
pub const STALE_AFTER_S: f64 = 5.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServiceView {
    pub cluster: Name,
    pub service: Name,
    /// The age of the decision that all figures below come from, unless they state their own.
    pub age_s: f64,
    pub stale: bool,
    /// What all else here amounts to.
    #[serde(default)]
    pub health: Health,
    /// Its history is still being read, so `last_hour`, `budget_left_pct` and `account` say nothing yet.
    /// Or decisions that were missed are still being fetched, so they do not say all.
    #[serde(default)]
    pub loading: bool,
    /// Replicas are wanted, none is ready, and none is on its way.
    #[serde(default)]
    pub down: bool,
    /// The last 10 s missed the objective by far.
    #[serde(default)]
    pub failing_now: bool,
    /// While the maximum is too low: about how many replicas the load needs.
    pub needed_replicas: Option<u32>,
    pub spec: ServiceSpec,
    pub writes: bool,
    /// Over the last 10 s, like the two that follow; `None` while blind.
    pub rps: Option<f64>,
    pub failed_rps: f64,
    /// The objective's percentile of the successful requests.
    pub percentile_s: Option<f64>,
    pub last_hour: Period,
    /// The share of the budget that is unspent; negative when the objective is missed. It covers the
    /// window of an objective on requests, and otherwise the last hour.
    pub budget_left_pct: Option<f64>,
    /// Only for an objective on requests.
    pub account: Option<AccountView>,
    pub replicas: Counts,
    pub desired_replicas: u32,
    /// Only where agents run the replicas.
    pub rollout: Option<Rollout>,
    /// What the policy asked for, before guards and bounds.
    pub proposed_replicas: u32,
    pub reason: Explained,
    pub conditions: Vec<Explained>,
    pub notes: Vec<String>,
    pub in_flight: f64,
    /// Open connections that are no work.
    #[serde(default)]
    pub connections: u32,
    /// Beside `rps`: small requests, which count there by their work, and those that a rate limit refused.
    #[serde(default)]
    pub weightless_rps: f64,
    #[serde(default)]
    pub refused_rps: f64,
    pub capacity: Capacity,
    pub outlook: Outlook,
    /// Set if requests come in clumps.
    pub clumps: Option<ClumpsView>,
    pub thresholds: Option<ThresholdsView>,
    pub orders: Orders,
    /// Whether the autoscaler has acknowledged the latest orders and thresholds.
    pub acknowledged: bool,
    /// Set while the coordinator has orders that it has not been able to save.
    #[serde(default)]
    pub orders_unsaved: bool,
    pub last_scale: Option<HistoryEvent>,
    pub last_round: Option<RoundView>,
    /// Only in the answer for one service.
    pub last_change: Option<ChangeView>,
}

/// The requests that were seen in an objective's window. A share of no requests is `None`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AccountView {
    pub window_s: f64,
    pub seen_s: f64,
    pub requests: f64,
    pub slow_requests: f64,
    pub good_pct: Option<f64>,
    pub budget_left_pct: Option<f64>,
    /// The share of slow requests ÷ the budget. At 1, the budget lasts exactly the window.
    pub burn_rate_5m: Option<f64>,
    pub burn_rate_1h: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ClumpsView {
    /// The share of all requests that come in one.
    pub share_pct: f64,
    pub mean_requests: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Period {
    pub seconds: f64,
    pub violation_pct: Option<f64>,
    pub slow_pct: Option<f64>,
    pub mean_replicas: f64,
    /// In shadow mode, what we would have used.
    pub mean_decided_replicas: f64,
}

impl Period {
    /// The share of requests, or else of seconds, that missed the objective.
    pub fn bad_pct(&self, counts_requests: bool) -> Option<f64> {
        if counts_requests { self.slow_pct } else { self.violation_pct }
    }

    pub(crate) fn of(totals: &PeriodTotals) -> Self {
        Self {
            seconds: totals.seconds,
            violation_pct: totals.violation_pct(),
            slow_pct: totals.slow_pct(),
            mean_replicas: totals.replica_s / totals.seconds.max(1.0),
            mean_decided_replicas: totals.decided_replica_s / totals.seconds.max(1.0),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explained {
    pub name: String,
    pub explanation: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThresholdsView {
    pub version: u64,
    pub tuning: Tuning,
    /// Of a ladder, it names the rung in use.
    pub text: String,
    /// That rung between its neighbours; empty without a ladder.
    #[serde(default)]
    pub rungs: Vec<RungView>,
    pub pinned: bool,
    pub age_s: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RungView {
    pub text: String,
    pub in_use: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoundView {
    pub age_s: f64,
    pub cause: Explained,
    pub twin: Option<TwinCheck>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeView {
    pub unix_s: f64,
    pub cause: Explained,
    pub from: String,
    pub to: String,
    /// Under an objective on requests this is a share of requests, as are the candidates' `violation_pct`.
    pub allowed_violation_pct: Option<f64>,
    pub predicted: Candidate,
    pub observed: Period,
    pub candidates: Vec<Candidate>,
    /// When an operator undid it. `observed` ends there.
    pub rolled_back_unix_s: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeView {
    pub name: Name,
    pub cluster: Name,
    pub age_s: f64,
    /// Its wall clock less its autoscaler's.
    pub skew_s: f64,
    pub cpu_cores: f64,
    pub memory_bytes: u64,
    pub used_cpu_cores: Option<f64>,
    pub used_memory_bytes: Option<u64>,
    pub labels: BTreeMap<String, String>,
    pub refused_publishes: u64,
}

/// The state of the coordinator itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SystemView {
    pub version: String,
    /// It is still opening its files, and hears nothing yet. The first of `problems` says so.
    #[serde(default)]
    pub starting: bool,
    pub bus_connected: bool,
    pub refused_publishes: u64,
    pub history_writable: bool,
    /// The state files that were set aside, of every role that shares the coordinator's `state_dir`.
    #[serde(default)]
    pub damaged_files: Vec<String>,
    #[serde(default)]
    pub tuner_panics: u64,
    pub clusters: Vec<ClusterView>,
    /// What keeps figures from being current, each as a sentence with its remedy.
    #[serde(default)]
    pub problems: Vec<String>,
    #[serde(default)]
    pub absent_services: Vec<AbsentService>,
}

/// A service that exists, but for which no decision has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AbsentService {
    pub cluster: Name,
    pub service: Name,
    pub health: Health,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterView {
    pub name: Name,
    pub age_s: f64,
    /// Its autoscaler's wall clock less the coordinator's.
    pub skew_s: f64,
    pub nodes: usize,
    pub refused_publishes: u64,
}

/// A what-if question. A setting that is left out stays as it is.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WhatIfQuestion {
    pub latency_s: Option<f64>,
    /// A share of requests or of seconds, whichever the service's objective counts.
    pub budget_pct: Option<f64>,
    pub load_factor: Option<f64>,
    pub max_replicas: Option<u32>,
    /// Makes it an objective on requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_pct: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balancer: Option<Balancer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup_s: Option<f64>,
}

/// The keys of a [`WhatIfQuestion`] that every release knows.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Question {
    pub latency_s: Option<f64>,
    pub budget_pct: Option<f64>,
    pub load_factor: Option<f64>,
    pub max_replicas: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WhatIfAnswer {
    pub requests: u64,
    pub budget_pct: f64,
    /// Whether that is a share of requests, to be set against `slow_pct`, and not one of seconds.
    #[serde(default)]
    pub counts_requests: bool,
    /// What really happened in the replayed seconds, judged by the objective in force.
    pub observed: Period,
    /// Our policy; the smallest fixed count within the budget, or else the maximum; a stock HPA.
    pub simulated: [Simulated; 3],
    /// The settings that were asked about, in words; `None` if none was changed.
    pub question: Option<String>,
    /// With a question: our policy on the same seconds, under the settings in force.
    pub today: Option<Simulated>,
    /// Whether our cost is the observed one. It is simulated for a question, in shadow mode, and after an
    /// operator has set the count.
    #[serde(default)]
    pub is_ours_observed: bool,
    /// Against the cheaper of the peers that keep the objective; `None` if nothing can be claimed.
    pub saving: Option<Saving>,
    /// The result in sentences: the saving, or why there is none.
    #[serde(default)]
    pub verdict: Vec<String>,
    #[serde(default)]
    pub service_mean_ms: f64,
    /// The objective's percentile with no queue.
    #[serde(default)]
    pub best_possible_ms: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Simulated {
    pub policy: String,
    pub violation_pct: f64,
    #[serde(default)]
    pub slow_pct: f64,
    #[serde(default)]
    pub budget_spent: f64,
    pub mean_replicas: f64,
    pub peak_replicas: u32,
    pub p95_ms: f64,
}

/// The change to a service that would have saved most on its recent traffic, by simulation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lever {
    /// Such as "a start of 5s instead of 10s".
    pub change: String,
    /// The length of the traffic that was replayed.
    pub seconds: f64,
    pub as_it_is: Simulated,
    pub changed: Simulated,
}
