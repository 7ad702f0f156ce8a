//! Finds a repeating pattern in the arrival rate, and says what it did next in earlier rounds.
//!
//! The series is the change `x` of the rate's square root, which gives Poisson noise one variance at
//! any rate. Each lag `L` has the faded autocorrelation score `z(L) = Σ x(t) x(t − L) ÷ √Σ (x(t) x(t − L))²`.
//! The period is the lag with the greatest `z(L)² − z(L ÷ 2)²`, counting only positive scores, if that is
//! significant. The expected change is the mean of what followed this phase in the last few rounds,
//! shrunk towards 0 by half a round. Samples that are unknown add nothing to either.

use serde::{Deserialize, Serialize};

use super::samples::Samples;
use crate::window::Recent;

const SAMPLES_KEPT: usize = 14_400;
/// Periods are looked for in steps of this many samples.
const SAMPLES_PER_BLOCK: usize = 5;
const SHORTEST_PERIOD_BLOCKS: usize = 8;
const LONGEST_PERIOD_BLOCKS: usize = 1_200;

// Fitted on the traces of the single-setting benchmark.
/// Changes across this many blocks are correlated, since levels correlate at any lag.
const CHANGE_BLOCKS: usize = 3;
const MEMORY_BLOCKS: f32 = 3_000.0;
/// In standard errors. Over a thousand periods are tried, so chance alone reaches about 4.
const SIGNIFICANCE: f32 = 4.8;
const ROUNDS_AVERAGED: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Cycle {
    sample_s: usize,
    /// The seconds of the sample under way that have passed.
    pending_s: usize,
    samples: Samples,
    samples_in_block: usize,
    changes: Recent<f32>,
    /// By lag in blocks: the faded sum of products of changes, and of their squares.
    products: Vec<(f32, f32)>,
    period_samples: Option<usize>,
}

impl Cycle {
    pub(super) fn new(sample_s: usize) -> Self {
        Self {
            sample_s,
            pending_s: 0,
            samples: Samples::default(),
            samples_in_block: 0,
            changes: Recent::default(),
            products: Vec::new(),
            period_samples: None,
        }
    }

    pub(super) fn period_s(&self) -> Option<f64> {
        self.period_samples.map(|samples| (samples * self.sample_s) as f64)
    }

    /// Call once a second, with `None` if the rate is unknown.
    pub(super) fn observe(&mut self, rps: Option<f64>) {
        if let Some(rps) = rps {
            self.samples.add(rps);
        }
        self.pending_s += 1;
        if self.pending_s < self.sample_s {
            return;
        }
        self.pending_s = 0;
        self.samples.close(self.sample_s, SAMPLES_KEPT);
        self.samples_in_block = (self.samples_in_block + 1) % SAMPLES_PER_BLOCK;
        if self.samples_in_block > 0 {
            return;
        }
        let span = CHANGE_BLOCKS * SAMPLES_PER_BLOCK;
        let means = self.samples.mean(0, span).zip(self.samples.mean(span, span));
        let change = means.map(|(now, before)| (now.sqrt() - before.sqrt()) as f32);
        if change.is_some() || self.changes.get(0).is_some() {
            self.changes.push(change.unwrap_or(0.0), LONGEST_PERIOD_BLOCKS + 1);
        }
        if let Some(change) = change {
            self.correlate(change);
        }
    }

    /// Lets `seconds` pass unseen.
    pub(super) fn skip(&mut self, seconds: usize) {
        if seconds >= SAMPLES_KEPT * self.sample_s {
            *self = Self::new(self.sample_s);
        } else {
            for _ in 0..seconds {
                self.observe(None);
            }
        }
    }

    /// Whether a cycle from a file can stand in for `other`.
    pub(super) fn is_sane_as(&self, other: &Self) -> bool {
        let longest = LONGEST_PERIOD_BLOCKS * SAMPLES_PER_BLOCK;
        let sums = self.products.iter().flat_map(|(products, squares)| [products, squares]);
        self.sample_s == other.sample_s
            && self.pending_s < self.sample_s
            && self.samples_in_block < SAMPLES_PER_BLOCK
            && self.period_samples.is_none_or(|period| (1..=longest).contains(&period))
            && self.samples.is_sane()
            && sums.chain(self.changes.newest_first()).all(|figure| figure.is_finite())
    }

    fn correlate(&mut self, change: f32) {
        self.products.resize(self.changes.newest_first().len(), (0.0, 0.0));
        let kept = 1.0 - 1.0 / MEMORY_BLOCKS;
        for (sums, earlier) in self.products.iter_mut().zip(self.changes.newest_first()) {
            let product = change * earlier;
            *sums = (sums.0 * kept + product, sums.1 * kept + product * product);
        }
        // Dividing by the products' own spread keeps one coincidence of two bursts from counting as a cycle.
        let score = |sums: &(f32, f32)| sums.0 * sums.0.abs() / (sums.1 + 1e-12);
        // A trend correlates at every short lag; a cycle does so more at its period than on the way there.
        let beyond_trend = |lag: usize| {
            (lag, score(&self.products[lag]) - score(&self.products[lag / 2]).max(0.0))
        };
        let scored = (SHORTEST_PERIOD_BLOCKS..self.products.len()).map(beyond_trend);
        let best = scored.fold((0, 0.0), |best, lag| if lag.1 > best.1 { lag } else { best });
        self.period_samples = (best.1 > SIGNIFICANCE.powi(2)).then_some(best.0 * SAMPLES_PER_BLOCK);
    }

    /// In earlier rounds, how far the `span_s` that end `ahead_s` from now lay above the `past_s` before now.
    pub(super) fn expected_change_rps(&self, past_s: usize, ahead_s: usize, span_s: usize) -> f64 {
        let [past, ahead, span] = [past_s, ahead_s + self.pending_s, span_s]
            .map(|seconds| seconds.div_ceil(self.sample_s));
        let Some(period) = self.period_samples else { return 0.0 };
        let change_in = |round: usize| {
            Some(
                self.samples.mean((round * period).checked_sub(ahead)?, span)?
                    - self.samples.mean(round * period, past)?,
            )
        };
        let (sum, rounds) = (1..=ROUNDS_AVERAGED)
            .filter_map(change_in)
            .fold((0.0, 0.0), |so_far, change| (so_far.0 + change, so_far.1 + 1.0));
        sum / (rounds + 0.5)
    }
}

#[cfg(test)]
pub(super) mod tests;
