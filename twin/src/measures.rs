//! What a run cost and how well it served, as `docs/backtest.md` defines it.

use common::spec::nearest_rank;
use serde::Serialize;

const KEY_SHIFT: u32 = 52 - 8;
const ONE_MICROSECOND_KEY: u64 = 1f64.to_bits() >> KEY_SHIFT;
/// 256 buckets to each doubling, from 1 µs to 38 hours.
const BUCKETS: usize = 37 << 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Measures {
    #[serde(skip)]
    pub requests: u64,
    pub violation_pct: f64,
    /// The share of requests that failed, or took longer than the objective's latency.
    pub slow_pct: f64,
    /// Whichever of the two shares the objective counts, ÷ its budget. At most 1 keeps the objective.
    pub budget_spent: f64,
    pub mean_replicas: f64,
    pub peak_replicas: u32,
    pub starts: u64,
    pub mean_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
    pub failed: u64,
    pub threshold_updates: u32,
}

impl Measures {
    pub fn keeps_objective(&self) -> bool {
        self.budget_spent <= 1.0 + 1e-9
    }
}

/// Gathers requests and windows in constant memory. A failed request counts with the time that it waited.
#[derive(Clone, Debug)]
pub struct Tally {
    histogram: Vec<u64>,
    total_s: f64,
    failed: u64,
    windows: u64,
    violations: u64,
}

impl Default for Tally {
    fn default() -> Self {
        Self { histogram: vec![0; BUCKETS], total_s: 0.0, failed: 0, windows: 0, violations: 0 }
    }
}

impl Tally {
    #[inline]
    pub fn add_request(&mut self, latency_s: f64, ok: bool) {
        let key = (latency_s * 1e6).max(1.0).to_bits() >> KEY_SHIFT;
        self.histogram[((key - ONE_MICROSECOND_KEY) as usize).min(BUCKETS - 1)] += 1;
        self.total_s += latency_s;
        self.failed += u64::from(!ok);
    }

    /// `None` is a window without a request, which does not count.
    pub fn add_window(&mut self, violated: Option<bool>) {
        self.windows += u64::from(violated.is_some());
        self.violations += u64::from(violated == Some(true));
    }

    /// Within 0.2%.
    pub fn quantile_ms(&self, share: f64) -> f64 {
        let mut rank = nearest_rank(share, self.histogram.iter().sum::<u64>() as f64);
        let bucket = self.histogram.iter().position(|count| {
            rank -= *count as f64;
            rank <= 0.0
        });
        bucket.map_or(0.0, |bucket| {
            f64::from_bits(
                (bucket as u64 + ONE_MICROSECOND_KEY) << KEY_SHIFT | 1 << (KEY_SHIFT - 1),
            ) / 1e3
        })
    }

    /// The figures about requests; those about replicas and the budget are left at zero.
    pub fn measures(&self) -> Measures {
        let requests: u64 = self.histogram.iter().sum();
        Measures {
            requests,
            violation_pct: 100.0 * self.violations as f64 / self.windows.max(1) as f64,
            mean_ms: 1e3 * self.total_s / requests.max(1) as f64,
            p95_ms: self.quantile_ms(0.95),
            p99_ms: self.quantile_ms(0.99),
            failed: self.failed,
            ..Measures::default()
        }
    }
}
