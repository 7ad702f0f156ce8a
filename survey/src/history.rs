//! What is known of one service: how it is deployed, and what it did in each step of time.

use prometheus::Labels;

use crate::{estimate::mean, histogram::Histogram};

/// One step of time, usually a minute.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interval {
    pub(crate) latencies: Histogram,
    /// Starting and ready ones.
    pub(crate) replicas: f64,
    /// At its start and at its end.
    pub(crate) ready: [f64; 2],
    /// Of all replicas together.
    pub(crate) cpu_cores: Option<f64>,
}

/// The latest settings of a workload's HPA.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct HpaSettings {
    pub(crate) exists: bool,
    pub(crate) min_replicas: Option<u32>,
    pub(crate) max_replicas: Option<u32>,
    pub(crate) cpu_target_pct: Option<f64>,
}

/// One pod, with all of its containers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PodFacts {
    pub(crate) cpu_request_cores: Option<f64>,
    pub(crate) cpu_limit_cores: Option<f64>,
    pub(crate) memory_request_gib: Option<f64>,
    pub(crate) startup_s: Option<f64>,
}

/// Series that the workload's name does not lead to, since they go by a Service with another.
#[derive(Clone, Debug)]
pub(crate) struct NamedSeries {
    pub(crate) metric: String,
    pub(crate) labels: Labels,
    /// Some of its requests have other values of those labels.
    pub(crate) has_others: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ServiceHistory {
    /// The name of the convention that it was read by.
    pub(crate) convention: String,
    pub(crate) named_series: Option<NamedSeries>,
    /// The share that it counts of the requests in the fullest histogram.
    pub(crate) coverage: f64,
    pub(crate) shows_failures: bool,
    /// The server said that it may have left data out.
    pub(crate) is_partial: bool,
    pub(crate) step_s: f64,
    /// Ascending, and not empty. Steps without data are missing.
    pub(crate) intervals: Vec<Interval>,
    /// Of the time in which it should have served, the share in which its requests could not be seen.
    pub(crate) unseen_share: f64,
    pub(crate) hpa: HpaSettings,
    pub(crate) pod: PodFacts,
}

impl Interval {
    pub(crate) fn mean_ready(&self) -> f64 {
        f64::midpoint(self.ready[0], self.ready[1]).max(1.0)
    }
}

impl ServiceHistory {
    pub(crate) fn rps(&self, interval: &Interval) -> f64 {
        interval.latencies.requests() / self.step_s
    }

    /// Requests a second on each ready replica.
    pub(crate) fn load_rps(&self, interval: &Interval) -> f64 {
        self.rps(interval) / interval.mean_ready()
    }

    /// `(seconds since the start, requests a second)`, with the gaps closed up.
    pub(crate) fn rates(&self) -> impl Iterator<Item = (f64, f64)> {
        let steps = self.intervals.iter().enumerate();
        steps.map(|(step, interval)| (step as f64 * self.step_s, self.rps(interval)))
    }

    pub(crate) fn duration_s(&self) -> f64 {
        self.step_s * self.intervals.len() as f64
    }

    pub(crate) fn mean_replicas(&self) -> f64 {
        mean(self.intervals.iter().map(|interval| interval.replicas))
    }

    pub(crate) fn latencies(&self) -> Histogram {
        Histogram::sum(self.intervals.iter().map(|interval| &interval.latencies))
    }

    /// Its HPA's bounds. Without one, from two replicas, or the one that it has, to four times its most.
    pub(crate) fn replica_range(&self) -> (u32, u32) {
        let counts = || self.intervals.iter().map(|interval| interval.replicas as u32);
        let min = self.hpa.min_replicas.or(counts().min().map(|least| least.min(2)));
        let min = min.unwrap_or(1).clamp(1, MAX_REPLICAS);
        let max = self.hpa.max_replicas.or(counts().max().map(|most| most.saturating_mul(4)));
        (min, max.unwrap_or(1).clamp(min, MAX_REPLICAS))
    }

    pub(crate) fn startup_s(&self) -> f64 {
        self.pod.startup_s.unwrap_or(ASSUMED_STARTUP_S)
    }
}

const MAX_REPLICAS: u32 = 10_000;
const ASSUMED_STARTUP_S: f64 = 60.0;
