//! The figures of a service's decisions, which autoscalers and coordinators both export.

use std::sync::atomic::AtomicU64;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    Name,
    message::{Condition, Decision, Sight},
};

pub type ServiceLabels = Vec<(&'static str, String)>;
type Gauges = Family<ServiceLabels, Gauge<f64, AtomicU64>>;
type Figure = fn(&Decision) -> Option<f64>;

/// A figure that is unknown is left out, not exported as zero.
const FIGURES: [(&str, &str, Figure); 12] = [
    ("desired_replicas", "The count last decided", |d| Some(d.step.verdict.replicas.into())),
    ("ready_replicas", "Replicas that take requests", |d| {
        Some(d.step.observation.replicas.ready.into())
    }),
    ("starting_replicas", "Replicas that are not yet ready", |d| {
        Some(d.step.observation.replicas.starting.into())
    }),
    ("draining_replicas", "Replicas that finish their last requests", |d| {
        Some(d.step.observation.replicas.draining.into())
    }),
    ("requests_per_second", "The arrival rate", |d| {
        (d.step.observation.sight != Sight::Blind).then_some(d.step.observation.rps)
    }),
    ("latency_seconds", "The objective's percentile in the last second", |d| {
        d.digest().percentile_s
    }),
    ("objective_seconds", "The objective's latency", |d| Some(d.spec.objective.latency_s)),
    ("budget_ratio", "The share of windows that may be violated", |d| {
        (!d.spec.counts_requests()).then_some(d.spec.objective.budget)
    }),
    ("request_budget_ratio", "The share of requests that may be slow or fail", |d| {
        d.spec.counts_requests().then_some(d.spec.objective.budget)
    }),
    ("objective_window_seconds", "The time over which the target holds", |d| {
        d.spec.request_window_s
    }),
    ("thresholds_version", "The version of the thresholds in force", |d| {
        Some(d.thresholds_version as f64)
    }),
    ("writing", "1 if decisions are applied, 0 if only recorded", |d| Some(d.writes.into())),
];

#[derive(Default)]
pub struct ServiceMetrics {
    figures: [Gauges; FIGURES.len()],
    conditions: Gauges,
    windows: Family<ServiceLabels, Counter>,
    violations: Family<ServiceLabels, Counter>,
    judged_requests: Family<ServiceLabels, Counter<f64, AtomicU64>>,
    slow_requests: Family<ServiceLabels, Counter<f64, AtomicU64>>,
}

pub fn service_labels(cluster: &Name, service: &Name) -> ServiceLabels {
    vec![("cluster", cluster.to_string()), ("service", service.to_string())]
}

fn with_condition(labels: &ServiceLabels, condition: Condition) -> ServiceLabels {
    [labels.as_slice(), &[("condition", condition.name().to_owned())]].concat()
}

impl ServiceMetrics {
    pub fn registered_in(registry: &mut Registry) -> Self {
        let (metrics, registry) = (Self::default(), registry.sub_registry_with_prefix("service"));
        FIGURES
            .iter()
            .zip(&metrics.figures)
            .for_each(|(figure, gauges)| registry.register(figure.0, figure.1, gauges.clone()));
        registry.register(
            "condition",
            "1 while the condition is raised",
            metrics.conditions.clone(),
        );
        registry.register(
            "windows",
            "One-second windows that had a request",
            metrics.windows.clone(),
        );
        registry.register(
            "violations",
            "Windows that missed the objective",
            metrics.violations.clone(),
        );
        registry.register(
            "judged_requests",
            "Requests that have been judged by the objective's latency",
            metrics.judged_requests.clone(),
        );
        registry.register(
            "slow_requests",
            "Those of them that failed or took longer",
            metrics.slow_requests.clone(),
        );
        metrics
    }

    /// `raised_before` are the conditions of the service's previous decision.
    pub fn record(&self, decision: &Decision, raised_before: &[Condition]) {
        let labels = service_labels(&decision.cluster, &decision.service);
        for (figure, gauges) in FIGURES.iter().zip(&self.figures) {
            match figure.2(decision) {
                Some(value) => _ = gauges.get_or_create(&labels).set(value),
                None => _ = gauges.remove(&labels),
            }
        }
        let raised = &decision.step.verdict.conditions;
        for condition in raised_before.iter().filter(|condition| !raised.contains(condition)) {
            self.conditions.remove(&with_condition(&labels, *condition));
        }
        raised.iter().for_each(|condition| {
            _ = self.conditions.get_or_create(&with_condition(&labels, *condition)).set(1.0)
        });
        let seen = &decision.step.observation;
        self.judged_requests.get_or_create(&labels).inc_by(seen.judged_requests);
        self.slow_requests.get_or_create(&labels).inc_by(seen.slow_requests);
        let violated = seen.violated;
        self.windows.get_or_create(&labels).inc_by(violated.is_some().into());
        self.violations.get_or_create(&labels).inc_by((violated == Some(true)).into());
    }

    pub fn forget(&self, cluster: &Name, service: &Name) {
        let labels = service_labels(cluster, service);
        self.figures.iter().for_each(|gauges| _ = gauges.remove(&labels));
        Condition::ALL
            .iter()
            .for_each(|condition| _ = self.conditions.remove(&with_condition(&labels, *condition)));
        _ = (self.windows.remove(&labels), self.violations.remove(&labels));
        _ = (self.judged_requests.remove(&labels), self.slow_requests.remove(&labels));
    }
}
