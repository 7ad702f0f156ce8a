//! The coordinator's Prometheus metrics.

use std::{sync::atomic::AtomicU64, time::Duration};

use common::metrics::{ServiceLabels, ServiceMetrics, service_labels};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tuner::Round;

use crate::{key::ServiceKey, view::AccountView};

type Gauges = Family<ServiceLabels, Gauge<f64, AtomicU64>>;
type AccountFigure = fn(&AccountView) -> Option<f64>;

/// A figure that is unknown is left out, not exported as zero.
const ACCOUNT_FIGURES: [(&str, &str, AccountFigure); 4] = [
    (
        "service_good_ratio",
        "The share of the window's requests that succeeded in time",
        |account| account.good_pct.map(|pct| pct / 100.0),
    ),
    ("service_budget_left_ratio", "The share of the window's budget that is unspent", |account| {
        account.budget_left_pct.map(|pct| pct / 100.0)
    }),
    (
        "service_burn_rate",
        "The last hour's share of slow requests, as a multiple of the budget",
        |account| account.burn_rate_1h,
    ),
    ("service_window_seen_seconds", "How much of the window has been seen", |account| {
        Some(account.seen_s)
    }),
];

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) services: ServiceMetrics,
    pub(crate) history_writable: Gauge,
    pub(crate) history_bytes: Gauge,
    pub(crate) history_dropped: Counter,
    pub(crate) untuned_decisions: Counter,
    pub(crate) tuner_panics: Counter,
    ages: Gauges,
    twin_errors: Gauges,
    accounts: [Gauges; ACCOUNT_FIGURES.len()],
    rounds: Family<ServiceLabels, Counter>,
    round_seconds: Counter<f64, AtomicU64>,
}

impl Metrics {
    pub(crate) fn registered_in(registry: &mut Registry) -> Self {
        let all = Self { services: ServiceMetrics::registered_in(registry), ..Self::default() };
        registry.register(
            "history_writable",
            "0 while history cannot be written",
            all.history_writable.clone(),
        );
        registry.register(
            "history_bytes",
            "The size of the history in use",
            all.history_bytes.clone(),
        );
        registry.register(
            "history_dropped",
            "Rows that were not stored",
            all.history_dropped.clone(),
        );
        registry.register(
            "tuning_dropped",
            "Decisions that the tuner had no time for",
            all.untuned_decisions.clone(),
        );
        registry.register("tuning_panics", "Tuners that panicked", all.tuner_panics.clone());
        registry.register("tuning_rounds", "Tuning rounds run", all.rounds.clone());
        registry.register(
            "tuning_seconds",
            "Time spent in tuning rounds",
            all.round_seconds.clone(),
        );
        registry.register(
            "service_decision_age_seconds",
            "Time since the last decision came in",
            all.ages.clone(),
        );
        registry.register(
            "service_twin_error_ratio",
            "The relative error of the twin's mean latency",
            all.twin_errors.clone(),
        );
        for ((name, help, _), gauges) in ACCOUNT_FIGURES.into_iter().zip(&all.accounts) {
            registry.register(name, help, gauges.clone());
        }
        all
    }

    pub(crate) fn set_account(&self, key: &ServiceKey, account: Option<&AccountView>) {
        let labels = service_labels(&key.cluster, &key.service);
        for ((_, _, figure), gauges) in ACCOUNT_FIGURES.into_iter().zip(&self.accounts) {
            match account.and_then(figure) {
                Some(value) => _ = gauges.get_or_create(&labels).set(value),
                None => _ = gauges.remove(&labels),
            }
        }
    }

    pub(crate) fn set_age(&self, key: &ServiceKey, age_s: f64) {
        self.ages.get_or_create(&service_labels(&key.cluster, &key.service)).set(age_s);
    }

    pub(crate) fn count_round(&self, key: &ServiceKey, took: Duration, round: Option<&Round>) {
        let labels = service_labels(&key.cluster, &key.service);
        self.round_seconds.inc_by(took.as_secs_f64());
        self.rounds.get_or_create(&labels).inc_by(round.is_some().into());
        if let Some(check) = round.and_then(|round| round.twin) {
            self.twin_errors.get_or_create(&labels).set(check.error);
        }
    }

    pub(crate) fn forget(&self, key: &ServiceKey) {
        let labels = service_labels(&key.cluster, &key.service);
        self.services.forget(&key.cluster, &key.service);
        self.set_account(key, None);
        self.ages.remove(&labels);
        self.twin_errors.remove(&labels);
        self.rounds.remove(&labels);
    }
}
