//! What a survey found. This is also its JSON.

use common::spec::{Balancer, ServiceSpec};
use serde::Serialize;
use twin::Twin;

use crate::{estimate::Estimate, model::fitted::HeldOutCheck, verdict::Verdict};

#[derive(Serialize)]
pub(crate) struct Survey {
    pub(crate) prometheus: String,
    pub(crate) services: Vec<Finding>,
    pub(crate) left_out: Vec<LeftOut>,
    pub(crate) totals: Totals,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct LeftOut {
    pub(crate) service: String,
    pub(crate) reason: String,
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) kind: &'static str,
    pub(crate) convention: String,
    pub(crate) hours: f64,
    pub(crate) requests: u64,
    pub(crate) objective: FoundObjective,
    pub(crate) slow_pct: f64,
    pub(crate) verdict: Verdict,
    /// Of the time in which it should have served.
    pub(crate) unseen_pct: f64,
    pub(crate) shows_failures: bool,
    /// What really ran. Its range is what the histogram's buckets leave open.
    #[serde(flatten)]
    pub(crate) ran: Outcome,
    pub(crate) hpa_target_pct: Option<f64>,
    pub(crate) twin: Option<FoundTwin>,
    pub(crate) advice: Option<HpaOutcome>,
    pub(crate) auto: Option<Outcome>,
    /// Each target that was tried, ascending.
    pub(crate) targets: Vec<HpaOutcome>,
    pub(crate) notes: Vec<String>,
    #[serde(skip)]
    pub(crate) spec: ServiceSpec,
    #[serde(skip)]
    pub(crate) courses: Vec<ReplicaCourse>,
}

#[derive(Serialize)]
pub(crate) struct FoundObjective {
    pub(crate) latency_ms: f64,
    pub(crate) target_pct: f64,
    /// No latency was given, so it is the one that the service has now.
    pub(crate) is_todays: bool,
}

/// The twin that fits best.
#[derive(Serialize)]
pub(crate) struct FoundTwin {
    pub(crate) service_ms: f64,
    /// Or cores, if requests share them.
    pub(crate) slots: u32,
    pub(crate) shares_cores: bool,
    pub(crate) balancer: Balancer,
    pub(crate) cold_start_s: f64,
    /// The load that keeps a replica fully busy, within that of all twins that fit.
    pub(crate) replica_rps: Estimate,
    pub(crate) is_capacity_known: bool,
    pub(crate) check: HeldOutCheck,
    #[serde(skip)]
    pub(crate) model: Twin,
}

/// The count over time, thinned out for a chart.
pub(crate) struct ReplicaCourse {
    pub(crate) name: String,
    /// `(hours since the start, replicas)`.
    pub(crate) points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Figures {
    pub(crate) mean_replicas: f64,
    pub(crate) replica_hours: f64,
    pub(crate) cost: Option<f64>,
    pub(crate) budget_spent: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Outcome {
    #[serde(flatten)]
    pub(crate) likely: Figures,
    pub(crate) low: Figures,
    pub(crate) high: Figures,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct HpaOutcome {
    pub(crate) hpa_target_pct: u32,
    #[serde(flatten)]
    pub(crate) outcome: Outcome,
}

/// Of all services. One without advice, or without a figure for `auto`, counts as it ran.
#[derive(Serialize)]
pub(crate) struct Totals {
    pub(crate) ran: Total,
    pub(crate) advice: Total,
    pub(crate) auto: Total,
}

#[derive(Serialize)]
pub(crate) struct Total {
    pub(crate) replica_hours: Estimate,
    /// Of the services that have a cost.
    pub(crate) cost: Option<Estimate>,
}

impl Outcome {
    /// `hourly_price` is that of one replica.
    pub(crate) fn new(
        replicas: Estimate,
        spent: Estimate,
        hours: f64,
        hourly_price: Option<f64>,
    ) -> Self {
        let figures = |mean_replicas: f64, budget_spent| Figures {
            mean_replicas,
            replica_hours: mean_replicas * hours,
            cost: hourly_price.map(|price| price * mean_replicas * hours),
            budget_spent,
        };
        Self {
            likely: figures(replicas.value, spent.value),
            low: figures(replicas.low, spent.low),
            high: figures(replicas.high, spent.high),
        }
    }

    pub(crate) fn estimate(&self, figure: impl Fn(&Figures) -> f64) -> Estimate {
        Estimate { value: figure(&self.likely), low: figure(&self.low), high: figure(&self.high) }
    }

    pub(crate) fn replica_hours(&self) -> Estimate {
        self.estimate(|figures| figures.replica_hours)
    }

    pub(crate) fn cost(&self) -> Option<Estimate> {
        self.likely.cost.map(|_| self.estimate(|figures| figures.cost.unwrap_or_default()))
    }
}

impl Finding {
    pub(crate) fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub(crate) fn advised(&self) -> Outcome {
        self.advice.map_or(self.ran, |advice| advice.outcome)
    }
}

impl Total {
    pub(crate) fn of(outcomes: impl Iterator<Item = Outcome> + Clone) -> Self {
        let costs = outcomes.clone().filter_map(|outcome| outcome.cost());
        Self {
            replica_hours: outcomes.map(|outcome| outcome.replica_hours()).sum(),
            cost: costs.clone().next().map(|_| costs.sum()),
        }
    }
}

impl Totals {
    pub(crate) fn of<'a>(services: impl Iterator<Item = &'a Finding> + Clone) -> Self {
        Self {
            ran: Total::of(services.clone().map(|service| service.ran)),
            advice: Total::of(services.clone().map(Finding::advised)),
            auto: Total::of(services.map(|service| service.auto.unwrap_or(service.ran))),
        }
    }
}

impl Survey {
    pub(crate) fn new(prometheus: String, services: Vec<Finding>, left_out: Vec<LeftOut>) -> Self {
        Self { prometheus, totals: Totals::of(services.iter()), services, left_out }
    }
}
