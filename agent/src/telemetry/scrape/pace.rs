//! Spreads a histogram's growth over the seconds until its next.
//!
//! Envoy and others bring their histograms up to date only every few seconds, which would look like bursts.

use std::collections::{BTreeMap, VecDeque};

use common::{
    Buckets,
    message::{Cohort, Source, TrafficReport},
};
use formats::exposition::Histogram;

/// A page that stands still for more scrapes than this is idle, and not waiting to be flushed.
const MAX_FLUSH_SCRAPES: usize = 15;

#[derive(Default)]
pub(super) struct Pacer {
    /// What is to be reported at this scrape and the next ones.
    ahead: VecDeque<Growth>,
    scrapes_since_growth: usize,
    last_gap: Option<usize>,
    /// Fractions of successes and failures that are carried on.
    owed: [f64; 2],
}

#[derive(Clone, Default)]
struct Growth {
    /// By the bits of the bucket's upper edge, since series may have different edges.
    succeeded: BTreeMap<u64, f64>,
    failed: f64,
    request_s: f64,
}

impl Growth {
    fn add(&mut self, growth: &Histogram, share: f64) {
        for series in growth.series() {
            let mut spread_s = 0.0;
            for ((from_s, to_s, count), (edge_s, _)) in series.buckets().zip(series.cumulative()) {
                spread_s += f64::from(count) * f64::midpoint(from_s, to_s);
                let sum = if series.is_failure {
                    &mut self.failed
                } else {
                    self.succeeded.entry(edge_s.to_bits()).or_default()
                };
                *sum += share * f64::from(count);
            }
            self.request_s += share * series.sum_s.unwrap_or(spread_s);
        }
    }
}

impl Pacer {
    /// Takes what the page has grown by in `interval_s`, and adds what is due to `traffic`.
    pub(super) fn add(&mut self, traffic: &mut TrafficReport, growth: &Histogram, interval_s: f64) {
        self.scrapes_since_growth += 1;
        if growth.series().flat_map(|series| series.cumulative()).any(|pair| pair.1 > 0.0) {
            // Only a gap that repeats is a flush.
            let gap = std::mem::take(&mut self.scrapes_since_growth);
            let usual = self.last_gap.replace(gap).map_or(gap, |last| last.min(gap));
            let parts = if gap > MAX_FLUSH_SCRAPES { 1 } else { usual };
            self.ahead.resize(self.ahead.len().max(parts), Growth::default());
            self.ahead.iter_mut().take(parts).for_each(|part| part.add(growth, 1.0 / parts as f64));
        }
        let due = self.ahead.pop_front().unwrap_or_default();
        let buckets = Buckets::new(due.succeeded.iter().scan(0.0, |sum, (edge, count)| {
            *sum += count;
            Some((f64::from_bits(*edge), *sum))
        }));
        let mut whole = |kind: usize, amount: f64| {
            let count = (self.owed[kind] + amount).round();
            self.owed[kind] += amount - count;
            count as u32
        };
        let (succeeded, failed) = (whole(0, buckets.total()), whole(1, due.failed));

        let request_s = traffic.concurrency * traffic.interval_s + due.request_s;
        traffic.source = Source::Scrape;
        traffic.interval_s += interval_s.max(1e-3);
        traffic.arrivals = traffic.arrivals.saturating_add(succeeded).saturating_add(failed);
        traffic.failed = traffic.failed.saturating_add(failed);
        traffic.finished.resize_with(1, Cohort::default);
        traffic.finished[0].latency.merge(&buckets.sketch(succeeded, 0.5));
        // Little's law.
        traffic.concurrency = request_s / traffic.interval_s;
        traffic.in_flight = traffic.concurrency.round() as u32;
    }
}
