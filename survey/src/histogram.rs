//! Latency histograms, and what lies between the edges of their buckets.
//!
//! Buckets are often 2.5 times as wide as they start, so a straight line across one overstates a tail
//! severalfold. The normal score of the cumulative share is interpolated against the logarithm of the
//! latency instead, in which a log-normal is straight and other shapes bend gently.

use std::sync::Arc;

use common::Sketch;
use statrs::distribution::{ContinuousCDF, Normal};
use twin::Shape;

use crate::estimate::Estimate;

/// The spread that is assumed, as a log-normal's σ, when all requests fall into two buckets.
const USUAL_SIGMA: f64 = 0.4;
/// The limits of σ where a curve is continued past its last edge.
const SIGMAS: (f64, f64) = (0.05, 2.0);
const SHAPE_SAMPLES: u32 = 20_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Histogram {
    /// Ascending, and without the infinite one.
    pub(crate) edges_s: Arc<[f64]>,
    /// The successes within each edge.
    pub(crate) within: Vec<f64>,
    pub(crate) succeeded: f64,
    pub(crate) failed: f64,
    /// Of the successes.
    pub(crate) total_s: f64,
}

/// The distribution of the successes' latencies.
pub(crate) struct LatencyCurve<'a> {
    histogram: &'a Histogram,
    /// `(ln latency, normal score)`; at least two, and rising in both.
    knots: Vec<(f64, f64)>,
}

impl Histogram {
    /// All parts have the same edges.
    pub(crate) fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut parts = parts.into_iter();
        let mut sum = parts.next().cloned().unwrap_or_default();
        for part in parts {
            for (count, more) in sum.within.iter_mut().zip(&part.within) {
                *count += more;
            }
            sum.succeeded += part.succeeded;
            sum.failed += part.failed;
            sum.total_s += part.total_s;
        }
        sum
    }

    pub(crate) fn requests(&self) -> f64 {
        self.succeeded + self.failed
    }

    pub(crate) fn failed_share(&self) -> f64 {
        self.failed / self.requests().max(1e-9)
    }

    pub(crate) fn mean_s(&self) -> f64 {
        (self.total_s / self.succeeded.max(1e-9)).max(1e-6)
    }

    /// The share of requests that failed or took longer than `limit_s`. Its range is what the buckets prove.
    pub(crate) fn slow_share(&self, limit_s: f64) -> Estimate {
        let slow = |in_time: f64| 1.0 - in_time * (1.0 - self.failed_share());
        let (least, most) = self.bounds_within(limit_s);
        Estimate {
            value: slow(self.curve().share_within(limit_s)),
            low: slow(most),
            high: slow(least),
        }
    }

    fn bounds_within(&self, limit_s: f64) -> (f64, f64) {
        let share = |index: usize| Some(self.within.get(index)? / self.succeeded.max(1e-9));
        let below = self.edges_s.partition_point(|edge_s| *edge_s <= limit_s * (1.0 + 1e-9));
        let above = self.edges_s.partition_point(|edge_s| *edge_s < limit_s * (1.0 - 1e-9));
        (below.checked_sub(1).and_then(share).unwrap_or(0.0), share(above).unwrap_or(1.0))
    }

    pub(crate) fn curve(&self) -> LatencyCurve<'_> {
        let mut knots: Vec<(f64, f64)> = Vec::new();
        for (edge_s, within) in self.edges_s.iter().zip(&self.within) {
            if within.min(self.succeeded - within) >= 0.5 {
                let score = Normal::standard().inverse_cdf(within / self.succeeded);
                let least = knots.last().map_or(f64::MIN, |last| last.1 + 1e-6);
                knots.push((edge_s.ln(), score.max(least)));
            }
        }
        if knots.len() < 2 {
            let log_mean = self.mean_s().ln();
            let (at, score) = knots.pop().unwrap_or((log_mean, USUAL_SIGMA / 2.0));
            // A log-normal's mean has the score σ ÷ 2, so an edge far from the mean tells σ.
            let root = (score * score - 2.0 * (at - log_mean)).sqrt();
            let told = Some(score - root * score.signum()).filter(|_| score.abs() > 1.5);
            let sigma = told.filter(|sigma| *sigma > SIGMAS.0).unwrap_or(USUAL_SIGMA);
            knots = vec![(at, score), (at + sigma, score + 1.0)];
        }
        LatencyCurve { histogram: self, knots }
    }
}

impl LatencyCurve<'_> {
    /// A cubic whose slopes at the knots are the harmonic means of their neighbours', so that it never falls.
    fn score_at(&self, log_s: f64) -> f64 {
        let knots = &self.knots;
        let last = knots.len() - 2;
        let slope =
            |from: usize| (knots[from + 1].1 - knots[from].1) / (knots[from + 1].0 - knots[from].0);
        let index = knots.partition_point(|knot| knot.0 <= log_s).saturating_sub(1).min(last);
        let (from, to, own) = (knots[index], knots[index + 1], slope(index));
        let (width, t) = (to.0 - from.0, (log_s - from.0) / (to.0 - from.0));
        if !(0.0..=1.0).contains(&t) {
            let end = if t < 0.0 { from } else { to };
            return end.1 + (log_s - end.0) / own.recip().clamp(SIGMAS.0, SIGMAS.1);
        }
        let bend = |other: f64| 2.0 * own * other / (own + other) - own;
        let (start, end) = (bend(slope(index.saturating_sub(1))), bend(slope(last.min(index + 1))));
        from.1 + width * t * (own + (1.0 - t) * ((1.0 - t) * start - t * end))
    }

    pub(crate) fn share_within(&self, limit_s: f64) -> f64 {
        let (least, most) = self.histogram.bounds_within(limit_s);
        Normal::standard().cdf(self.score_at(limit_s.ln())).min(most).max(least)
    }

    pub(crate) fn quantile_s(&self, share: f64) -> f64 {
        let (mut low, mut high) = (1e-6f64.ln(), 1e5f64.ln());
        for _ in 0..24 {
            let middle = f64::midpoint(low, high);
            if self.share_within(middle.exp()) < share { low = middle } else { high = middle }
        }
        high.exp()
    }

    pub(crate) fn shape(&self) -> Shape {
        let (mut times, mut recorded) = (Sketch::default(), 0);
        let mut time_s = self.quantile_s(0.5 / f64::from(SHAPE_SAMPLES));
        while recorded < SHAPE_SAMPLES && time_s < 1e5 {
            let within =
                (self.share_within(1.01 * time_s) * f64::from(SHAPE_SAMPLES)).round() as u32;
            if within > recorded {
                times.record_many(time_s, within - recorded);
                recorded = within;
            }
            time_s *= 1.02;
        }
        Shape::of(&times).unwrap_or_else(|| Shape::lognormal(USUAL_SIGMA * USUAL_SIGMA))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) const EDGES_S: [f64; 11] =
        [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

    fn lognormal(mean_s: f64, sigma: f64) -> (Histogram, impl Fn(f64) -> f64) {
        let beyond = move |s: f64| Normal::standard().sf((s / mean_s).ln() / sigma + sigma / 2.0);
        let within = EDGES_S.iter().map(|edge_s| (1e6 * (1.0 - beyond(*edge_s))).round()).collect();
        let edges_s = EDGES_S.into();
        (Histogram { edges_s, within, succeeded: 1e6, failed: 0.0, total_s: 1e6 * mean_s }, beyond)
    }

    #[test]
    fn a_tail_inside_a_wide_bucket_is_found_and_bounded() {
        for (mean_s, sigma, limit_s) in [(0.05, 0.6, 0.19), (0.4, 1.1, 13.0), (0.16, 0.11, 0.21)] {
            let (histogram, beyond) = lognormal(mean_s, sigma);
            let (slow, truth) = (histogram.slow_share(limit_s), beyond(limit_s));
            assert!((slow.value / truth).ln().abs() < 0.2, "{slow:?} against {truth}");
            assert!((slow.low..=slow.high).contains(&truth));
        }
    }

    #[test]
    fn at_an_edge_it_is_exact_and_failures_count_as_slow() {
        let (histogram, beyond) = lognormal(0.05, 0.6);
        let slow = Histogram { failed: 1e6, ..histogram }.slow_share(0.1);
        assert_eq!(slow.low, slow.high);
        assert!((slow.value - (0.5 + beyond(0.1) / 2.0)).abs() < 1e-6);
    }

    #[test]
    fn the_shape_has_the_histograms_spread() {
        let shape = lognormal(0.1, 0.8).0.curve().shape();
        let sigma = (shape.quantile(0.99) / shape.quantile(0.5)).ln() / 2.326;
        assert!((sigma - 0.8).abs() < 0.03, "{sigma}");
    }
}
