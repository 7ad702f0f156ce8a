//! What a run cost and how well it served, as `docs/backtest.md` defines it.

use std::collections::BTreeMap;

use common::spec::nearest_rank;
use serde::Serialize;

const KEY_SHIFT: u32 = 52 - 8;
const ONE_MICROSECOND_KEY: u64 = 1f64.to_bits() >> KEY_SHIFT;
/// 256 buckets to each doubling, from 1 µs to 38 hours.
const BUCKETS: usize = 37 << 8;
/// Buckets are added in runs of this many.
const GROWTH_BUCKETS: usize = 128;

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

    /// Works out `budget_spent`, of `slow_pct` if the objective counts requests and else of `violation_pct`.
    pub fn with_budget_spent(self, budget: f64, counts_requests: bool) -> Self {
        let bad_pct = if counts_requests { self.slow_pct } else { self.violation_pct };
        // A budget of zero is overspent by any miss, and JSON has no infinity.
        Self { budget_spent: bad_pct / (100.0 * budget).max(1e-12), ..self }
    }
}

/// Gathers requests and windows in bounded memory. A failed request counts with the time that it waited.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// The low bits of each count from `first_bucket` on. A scenario has two tallies for each of its services.
    low_counts: Vec<u16>,
    first_bucket: usize,
    /// By bucket: the rest of its count.
    carried: BTreeMap<usize, u64>,
    total_s: f64,
    failed: u64,
    windows: u64,
    pub(crate) violations: u64,
}

impl Tally {
    #[inline(always)]
    pub fn add_request(&mut self, latency_s: f64, ok: bool) {
        // A time out of range finds no count here, and is clamped on the slow path.
        let bucket =
            ((latency_s * 1e6).to_bits() >> KEY_SHIFT).wrapping_sub(ONE_MICROSECOND_KEY) as usize;
        match self.low_counts.get_mut(bucket.wrapping_sub(self.first_bucket)) {
            Some(count) if *count < u16::MAX => *count += 1,
            _ => self.make_room_and_count(latency_s),
        }
        self.total_s += latency_s;
        self.failed += u64::from(!ok);
    }

    #[cold]
    fn make_room_and_count(&mut self, latency_s: f64) {
        let key = (latency_s * 1e6).max(1.0).to_bits() >> KEY_SHIFT;
        let bucket = ((key - ONE_MICROSECOND_KEY) as usize).min(BUCKETS - 1);
        let start = bucket - bucket % GROWTH_BUCKETS;
        if self.low_counts.is_empty() {
            self.first_bucket = start;
        }
        let end = (self.first_bucket + self.low_counts.len()).max(start + GROWTH_BUCKETS);
        let first_bucket = self.first_bucket.min(start);
        if end - first_bucket > self.low_counts.len() {
            let mut grown = vec![0; end - first_bucket];
            grown[self.first_bucket - first_bucket..][..self.low_counts.len()]
                .copy_from_slice(&self.low_counts);
            (self.low_counts, self.first_bucket) = (grown, first_bucket);
        }
        let count = &mut self.low_counts[bucket - first_bucket];
        if *count == u16::MAX {
            *self.carried.entry(bucket).or_default() += u64::from(std::mem::take(count));
        }
        *count += 1;
    }

    /// Each bucket that there is room for, with its count.
    fn buckets(&self) -> impl Iterator<Item = (usize, u64)> {
        (self.first_bucket..).zip(&self.low_counts).map(|(bucket, low)| {
            (bucket, u64::from(*low) + self.carried.get(&bucket).unwrap_or(&0))
        })
    }

    fn requests(&self) -> u64 {
        self.buckets().map(|(_, count)| count).sum()
    }

    /// `None` is a window without a request, which does not count.
    pub fn add_window(&mut self, violated: Option<bool>) {
        self.windows += u64::from(violated.is_some());
        self.violations += u64::from(violated == Some(true));
    }

    /// Within 0.2%.
    pub fn quantile_ms(&self, share: f64) -> f64 {
        let mut rank = nearest_rank(share, self.requests() as f64);
        let bucket = self.buckets().find(|(_, count)| {
            rank -= *count as f64;
            rank <= 0.0
        });
        bucket.map_or(0.0, |(bucket, _)| {
            f64::from_bits(
                (bucket as u64 + ONE_MICROSECOND_KEY) << KEY_SHIFT | 1 << (KEY_SHIFT - 1),
            ) / 1e3
        })
    }

    /// The figures about requests; those about replicas and the budget are left at zero.
    pub fn measures(&self) -> Measures {
        let requests = self.requests();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tally_grows_both_ways_and_counts_past_sixteen_bits() {
        let mut tally = Tally::default();
        for (latency_s, count) in [(0.2, 140_000), (0.001, 50_000), (30.0, 10_000)] {
            (0..count).for_each(|_| tally.add_request(latency_s, true));
        }
        assert_eq!(tally.measures().requests, 200_000);
        for (share, exact_ms) in [(0.25, 1.0), (0.2501, 200.0), (0.95, 200.0), (0.9501, 3e4)] {
            assert!((tally.quantile_ms(share) / exact_ms - 1.0).abs() < 0.002, "{share}");
        }
    }
}
