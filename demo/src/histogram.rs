//! The service's own latency histogram, named as OpenTelemetry's libraries name theirs.

use std::time::Duration;

use prometheus_client::{metrics::histogram::Histogram, registry::Registry};

const EDGES_S: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0];

pub(crate) struct LatencyHistogram {
    histogram: Histogram,
    registry: Registry,
}

impl LatencyHistogram {
    pub(crate) fn new() -> Self {
        let (histogram, mut registry) = (Histogram::new(EDGES_S), Registry::default());
        let help = "From a request's arrival to its answer";
        registry.register("http_server_request_duration_seconds", help, histogram.clone());
        Self { histogram, registry }
    }

    pub(crate) fn record(&self, latency: Duration) {
        self.histogram.observe(latency.as_secs_f64());
    }

    pub(crate) fn page(&self) -> String {
        common::metrics::render(&self.registry)
    }
}
