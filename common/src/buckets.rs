//! Latencies as a Prometheus histogram counts them, and what lies between its edges.
//!
//! A bucket is often 2.5 times as wide as its start, so spreading it evenly overstates a tail severalfold.
//! It is crossed in a straight line on the Weibull plot instead, `ln(−ln(share slower))` against `ln(latency)`.
//! That is exact for the exponential tail of a queue, and a little cautious for a log-normal one.

use serde::{Deserialize, Serialize};

use crate::Sketch;

const MAX_EDGES: usize = 1_000;
/// The slope where fewer than two edges have requests on both sides, and its bounds past the outer edges.
const USUAL_SLOPE: f64 = 2.5;
const SLOPES: (f64, f64) = (0.7, 8.0);
/// The open bucket is taken to end at this multiple of its start, and the first to begin at this share of its end.
const OUTER_RATIO: f64 = 10.0;
/// Each time in a sketch stands for this part of the requests that are left in its bucket.
const STEP_DIVISOR: u32 = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Buckets {
    /// Finite edges in seconds, ascending, each with the requests that took at most so long.
    within: Vec<(f64, f64)>,
    total: f64,
}

/// One bucket on the Weibull plot.
struct Span {
    edges_s: [f64; 2],
    /// The requests that were slower than each edge.
    slower: [f64; 2],
    /// A point of the line, as a latency and its `−ln(share slower)`.
    anchor: (f64, f64),
    slope: f64,
}

impl Buckets {
    /// From each `le` in seconds with its count or rate, in any order. Figures that cannot be are left out,
    /// and a count that is below an earlier one, as when series were read at different times, is raised to it.
    pub fn new(cumulative: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let is_possible = |pair: &(f64, f64)| pair.0 > 0.0 && (0.0..1e15).contains(&pair.1);
        let mut within: Vec<_> = cumulative.into_iter().filter(is_possible).collect();
        within.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1)));
        within.dedup_by_key(|pair| pair.0);
        let mut total = 0.0;
        for pair in &mut within {
            total = pair.1.max(total);
            pair.1 = total;
        }
        within.retain(|pair| pair.0 < 1e6);
        within.truncate(MAX_EDGES);
        Self { within, total }
    }

    /// Whether [`Self::new`] could have made it. One from a file may be anything.
    pub fn is_sane(&self) -> bool {
        *self == Self::new(self.within.iter().copied().chain([(f64::INFINITY, self.total)]))
    }

    /// What the edges and the sum of the histogram `metric` are multiplied by, as its name tells.
    pub fn seconds_per_unit(metric: &str) -> f64 {
        match metric.trim_end_matches("_bucket").rsplit('_').next() {
            _ if metric.starts_with("envoy_") => 1e-3,
            Some("milliseconds" | "millis" | "msec" | "ms") => 1e-3,
            Some("microseconds" | "micros" | "usec" | "us") => 1e-6,
            Some("nanoseconds" | "nanos" | "ns") => 1e-9,
            _ => 1.0,
        }
    }

    pub fn total(&self) -> f64 {
        self.total
    }

    /// The share of requests that took longer than `limit_s`.
    pub fn share_over(&self, limit_s: f64) -> f64 {
        let Some(span) = self.span(self.within.partition_point(|pair| pair.0 < limit_s)) else {
            return 0.0;
        };
        let [from, to] = span.edges_s.map(|edge_s| span.line_at(edge_s));
        let part = ((span.line_at(limit_s) - to) / (from - to).max(1e-300)).clamp(0.0, 1.0);
        (span.slower[1] + part * (span.slower[0] - span.slower[1])) / self.total
    }

    /// The latency that `share` of the requests stayed within.
    pub fn quantile_s(&self, share: f64) -> Option<f64> {
        let rank = share * self.total;
        let span = self.span(self.within.partition_point(|pair| pair.1 < rank))?;
        let [from, to] = span.edges_s.map(|edge_s| span.line_at(edge_s));
        let part = (self.total - rank - span.slower[1]) / (span.slower[0] - span.slower[1]);
        let hazard = -(to + part * (from - to)).ln();
        let time_s = span.anchor.0 * (hazard / span.anchor.1).powf(span.slope.recip());
        Some(time_s.max(span.edges_s[0]).min(span.edges_s[1]))
    }

    /// `count` requests that are spread as these are. Each bucket keeps its own, but for a fraction, which
    /// goes up or down with `phase`, from 0 to 1.
    pub fn sketch(&self, count: u32, phase: f64) -> Sketch {
        let (mut sketch, mut first) = (Sketch::default(), 0);
        let ends = self.within.iter().map(|pair| pair.1).chain([self.total]);
        for end in ends.map(|within| (within / self.total * f64::from(count) - phase).ceil() as u32)
        {
            while first < end.min(count) {
                // Ever fewer at a time, since the slow end of a bucket matters most.
                let requests = ((end - first) / STEP_DIVISOR).max(1);
                let rank = f64::from(first) + phase * f64::from(requests);
                let time_s = self.quantile_s(rank / f64::from(count));
                time_s.into_iter().for_each(|time_s| sketch.record_many(time_s, requests));
                first += requests;
            }
        }
        sketch
    }

    /// The bucket that ends at the edge `index`, which may be the infinite one.
    fn span(&self, index: usize) -> Option<Span> {
        let (last, from) = (self.within.last()?, index.checked_sub(1).map(|at| self.within[at]));
        let to = self.within.get(index).copied().unwrap_or((OUTER_RATIO * last.0, self.total));
        let from = from.unwrap_or((to.0 / OUTER_RATIO, 0.0));
        let knot = |at: usize| {
            let (edge_s, within) = *self.within.get(at)?;
            let share = within / self.total;
            (share > 1e-9 && share < 1.0 - 1e-9).then(|| (edge_s, -(-share).ln_1p()))
        };
        let slope_of = |a: (f64, f64), b: (f64, f64)| (b.1 / a.1).ln() / (b.0 / a.0).ln();
        let continued = |anchor: (f64, f64), beyond: usize| {
            let slope = knot(beyond).map_or(USUAL_SLOPE, |other| slope_of(anchor, other));
            (anchor, slope.clamp(SLOPES.0, SLOPES.1))
        };
        let (anchor, slope) = match (knot(index.wrapping_sub(1)), knot(index)) {
            (Some(lower), Some(upper)) => (lower, slope_of(lower, upper).max(1e-6)),
            (Some(lower), None) => continued(lower, index.wrapping_sub(2)),
            (None, Some(upper)) => continued(upper, index + 1),
            (None, None) => (((from.0 * to.0).sqrt(), std::f64::consts::LN_2), USUAL_SLOPE),
        };
        let slower = [self.total - from.1, self.total - to.1];
        (self.total > 0.0).then_some(Span { edges_s: [from.0, to.0], slower, anchor, slope })
    }
}

impl Span {
    /// The share slower than `time_s`, by the line alone.
    fn line_at(&self, time_s: f64) -> f64 {
        (-self.anchor.1 * (time_s / self.anchor.0).powf(self.slope)).exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exponential(mean_s: f64) -> Buckets {
        let edges_s = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, f64::INFINITY];
        Buckets::new(edges_s.map(|edge_s| (edge_s, -50.0 * (-edge_s / mean_s).exp_m1())))
    }

    #[test]
    fn a_queues_tail_is_found_inside_a_wide_bucket_and_past_the_last_edge() {
        for (mean_s, limit_s) in [(0.2, 1.4), (0.04, 0.18), (1.0, 4.0), (0.2, 0.5)] {
            let (buckets, truth) = (exponential(mean_s), (-limit_s / mean_s).exp());
            assert!((buckets.share_over(limit_s) / truth - 1.0).abs() < 0.01);
            assert!((buckets.quantile_s(1.0 - truth).unwrap() / limit_s - 1.0).abs() < 0.01);
        }
    }

    #[test]
    fn sketches_have_the_count_and_together_the_mean() {
        let mut all = Sketch::default();
        for second in 0..100 {
            all.merge(&exponential(0.2).sketch(45, (f64::from(second) + 0.5) / 100.0));
        }
        assert_eq!(all.count(), 4_500);
        assert!((all.mean_s().unwrap() / 0.2 - 1.0).abs() < 0.02);
    }

    #[test]
    fn what_the_edges_prove_stands_whatever_the_input() {
        let nan = f64::NAN;
        let odd = [(0.5, 9.0), (nan, 1.0), (0.1, 0.0), (0.25, 10.0), (1.0, nan), (-1.0, 3.0)];
        let buckets = Buckets::new(odd);
        assert!(buckets.is_sane());
        assert_eq!([0.05, 0.1, 0.25, 9.0].map(|s| buckets.share_over(s)), [1.0, 1.0, 0.0, 0.0]);
        assert!((0.1..=0.25).contains(&buckets.quantile_s(0.99).unwrap()));
        assert_eq!(Buckets::new([(1.0, 0.0)]).quantile_s(0.5), None);
    }
}
