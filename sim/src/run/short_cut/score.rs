//! The measures of a run whose seconds are simulated or replayed.

use common::{Sketch, spec::ServiceSpec};
use twin::Measures;

use super::engine::{Fate, Sample};

#[derive(Default)]
pub(super) struct Score {
    pub(super) requests: u64,
    judged_requests: f64,
    slow_requests: f64,
    judged_seconds: f64,
    violations: f64,
    latencies: Sketch,
    ended: f64,
    total_latency_s: f64,
    failed: f64,
}

impl Score {
    pub(super) fn add_fate(&mut self, arrivals: u32, fate: Fate) {
        if arrivals > 0 {
            self.judged_requests += f64::from(arrivals);
            self.slow_requests += f64::from(arrivals) * fate.slow_share;
            self.judged_seconds += 1.0;
            self.violations += f64::from(fate.is_violated);
        }
    }

    /// Adds the requests that ended in `sample`, so many `times`.
    pub(super) fn add_ends(&mut self, sample: &Sample, times: f64) {
        self.ended += times * sample.latencies.count() as f64;
        self.total_latency_s += times * sample.total_latency_s;
        self.failed += times * sample.seen.failed_rps;
        for (start_s, end_s, count) in sample.latencies.buckets() {
            self.latencies.record_many(start_s.midpoint(end_s), (times * count + 0.5) as u32);
        }
    }

    /// In requests or seconds, whichever the objective counts.
    pub(super) fn misses(&self, spec: &ServiceSpec) -> f64 {
        if spec.counts_requests() { self.slow_requests } else { self.violations }
    }

    pub(super) fn measures(&self, spec: &ServiceSpec) -> Measures {
        let quantile_ms = |share| 1e3 * self.latencies.quantile_s(share).unwrap_or(0.0);
        let measures = Measures {
            requests: self.requests,
            violation_pct: 100.0 * self.violations / self.judged_seconds.max(1.0),
            slow_pct: 100.0 * self.slow_requests / self.judged_requests.max(1.0),
            mean_ms: 1e3 * self.total_latency_s / self.ended.max(1.0),
            p95_ms: quantile_ms(0.95),
            p99_ms: quantile_ms(0.99),
            failed: self.failed.round() as u64,
            ..Measures::default()
        };
        measures.with_budget_spent(spec.objective.budget, spec.counts_requests())
    }
}
