//! Spreads a histogram's growth over the seconds until its next.
//!
//! Envoy and others bring their histograms up to date only every few seconds, which would look like bursts.

use std::collections::{BTreeMap, VecDeque};

use common::{
    Buckets,
    message::{Cohort, Source, TrafficReport},
};
use formats::exposition::{Histogram, HistogramSeries};

use crate::routes::RouteTable;

/// A page that stands still for more scrapes than this is idle, and not waiting to be flushed.
const MAX_FLUSH_SCRAPES: usize = 15;

#[derive(Default)]
pub(super) struct Pacer {
    /// What is to be reported at this scrape and the next ones.
    ahead: VecDeque<GrowthByPath>,
    scrapes_since_growth: usize,
    last_gap: Option<usize>,
    /// With the fractions of successes and failures that are carried on.
    routes: RouteTable<[f64; 2]>,
}

type GrowthByPath = BTreeMap<String, Growth>;

#[derive(Clone, Default)]
struct Growth {
    /// By the bits of the bucket's upper edge, since series may have different edges.
    succeeded: BTreeMap<u64, f64>,
    failed: f64,
    request_s: f64,
}

impl Growth {
    fn add(&mut self, series: &HistogramSeries, share: f64) {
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

impl Pacer {
    pub(super) fn ignoring(patterns: &[String]) -> Self {
        let mut pacer = Self::default();
        pacer.routes.set_ignore(patterns);
        pacer
    }

    /// Takes what the page has grown by in `interval_s`, and adds what is due to `traffic`.
    pub(super) fn add(&mut self, traffic: &mut TrafficReport, growth: &Histogram, interval_s: f64) {
        self.spread(growth);
        let mut request_s = traffic.concurrency * traffic.interval_s;
        for (path, due) in self.ahead.pop_front().unwrap_or_default() {
            traffic.failed = traffic.failed.saturating_add(self.count(&path, &due));
            request_s += due.request_s;
        }
        self.routes.take().into_iter().for_each(|route| traffic.add_route(route));
        traffic.source = Source::Scrape;
        traffic.interval_s += interval_s.max(1e-3);
        // Little's law.
        traffic.concurrency = request_s / traffic.interval_s;
        traffic.in_flight = traffic.concurrency.round() as u32;
    }

    fn spread(&mut self, growth: &Histogram) {
        self.scrapes_since_growth += 1;
        let grown = || growth.series().filter(|it| it.cumulative().iter().any(|pair| pair.1 > 0.0));
        if grown().next().is_none() {
            return;
        }
        // Only a gap that repeats is a flush.
        let gap = std::mem::take(&mut self.scrapes_since_growth);
        let usual = self.last_gap.replace(gap).map_or(gap, |last| last.min(gap));
        let parts = if gap > MAX_FLUSH_SCRAPES { 1 } else { usual };
        self.ahead.resize(self.ahead.len().max(parts), GrowthByPath::default());
        for part in self.ahead.iter_mut().take(parts) {
            for series in grown() {
                part.entry(series.path.clone()).or_default().add(series, 1.0 / parts as f64);
            }
        }
    }

    /// Adds whole requests to a route, and returns how many of them failed.
    fn count(&mut self, path: &str, due: &Growth) -> u32 {
        let buckets = Buckets::new(due.succeeded.iter().scan(0.0, |sum, (edge, count)| {
            *sum += count;
            Some((f64::from_bits(*edge), *sum))
        }));
        let index = self.routes.find(path);
        let route = &mut self.routes[index];
        let mut whole = |kind: usize, amount: f64| {
            let count = (route.known[kind] + amount).round();
            route.known[kind] += amount - count;
            count as u32
        };
        let (succeeded, failed) = (whole(0, buckets.total()), whole(1, due.failed));
        let requests = buckets.total() + due.failed;
        route.note_latency(requests, due.request_s / requests.max(1e-9));
        let traffic = &mut route.traffic;
        traffic.arrivals = traffic.arrivals.saturating_add(succeeded).saturating_add(failed);
        Cohort::entry(&mut traffic.finished, 0).merge(&buckets.sketch(succeeded, 0.5));
        failed
    }
}
