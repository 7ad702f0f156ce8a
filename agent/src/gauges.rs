//! The agent's Prometheus metrics, copied from each report so that requests pay nothing for them.

use std::sync::atomic::AtomicU64;

use common::{
    Name,
    message::{ReplicaState, Report},
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

const STATES: [(ReplicaState, &str); 4] = [
    (ReplicaState::Starting, "starting"),
    (ReplicaState::Ready, "ready"),
    (ReplicaState::Unready, "unready"),
    (ReplicaState::Draining, "draining"),
];

type ByService<M> = Family<[(&'static str, String); 1], M>;

#[derive(Default)]
pub(crate) struct AgentGauges {
    requests: ByService<Counter>,
    failed: ByService<Counter>,
    request_seconds: ByService<Counter<f64, AtomicU64>>,
    in_flight: ByService<Gauge>,
    streams: ByService<Gauge>,
    failed_starts: ByService<Gauge>,
    replicas: Family<[(&'static str, String); 2], Gauge>,
}

fn state_labels(service: &Name, state: &str) -> [(&'static str, String); 2] {
    [("service", service.to_string()), ("state", state.to_owned())]
}

impl AgentGauges {
    pub(crate) fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("agent");
        registry.register("requests", "Requests that arrived", self.requests.clone());
        registry.register("failed_requests", "Requests that ended badly", self.failed.clone());
        registry.register(
            "request_seconds",
            "Time that requests were open",
            self.request_seconds.clone(),
        );
        registry.register("in_flight", "Open requests, held ones included", self.in_flight.clone());
        registry.register("streams", "Open connections that are no work", self.streams.clone());
        registry.register(
            "failed_starts",
            "Starts in a row that failed",
            self.failed_starts.clone(),
        );
        registry.register("replicas", "Replicas on this node", self.replicas.clone());
    }

    pub(crate) fn observe(&self, report: &Report) {
        let labels = [("service", report.service.to_string())];
        if let Some(traffic) = &report.traffic {
            self.requests.get_or_create(&labels).inc_by(traffic.arrivals.into());
            self.failed.get_or_create(&labels).inc_by(traffic.failed.into());
            self.request_seconds
                .get_or_create(&labels)
                .inc_by(traffic.concurrency * traffic.interval_s);
            self.in_flight.get_or_create(&labels).set(traffic.in_flight.into());
            self.streams.get_or_create(&labels).set(traffic.streams.into());
        }
        if let Some(runner) = &report.runner {
            self.failed_starts.get_or_create(&labels).set(runner.failed_starts.into());
            for (state, name) in STATES {
                let count = runner.replicas.iter().filter(|replica| replica.state == state).count();
                self.replicas.get_or_create(&state_labels(&report.service, name)).set(count as i64);
            }
        }
    }

    /// Removes a service's gauges. Its counters keep their values, as if it had no traffic.
    pub(crate) fn forget(&self, service: &Name) {
        for family in [&self.in_flight, &self.streams, &self.failed_starts] {
            family.remove(&[("service", service.to_string())]);
        }
        for (_, name) in STATES {
            self.replicas.remove(&state_labels(service, name));
        }
    }
}
