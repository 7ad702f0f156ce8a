//! Finds a repeating pattern in the arrival rate, and says what it did next in earlier rounds.

use serde::{Deserialize, Serialize};

use crate::window::Recent;

const SAMPLES_KEPT: usize = 14_400;
/// Periods are looked for in steps of this many samples.
const SAMPLES_PER_BLOCK: usize = 5;
const SHORTEST_PERIOD_BLOCKS: usize = 8;
const LONGEST_PERIOD_BLOCKS: usize = 1_200;
/// Changes across this many blocks are correlated, since levels correlate at any lag.
const CHANGE_BLOCKS: usize = 3;
const MEMORY_BLOCKS: f32 = 3_000.0;
/// In standard errors. Over a thousand periods are tried, so chance alone reaches about 4.
const SIGNIFICANCE: f32 = 4.8;
const ROUNDS_AVERAGED: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cycle {
    sample_s: usize,
    pending: (f64, usize),
    samples: Recent<f32>,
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
            pending: (0.0, 0),
            samples: Recent::default(),
            samples_in_block: 0,
            changes: Recent::default(),
            products: Vec::new(),
            period_samples: None,
        }
    }

    pub(super) fn period_s(&self) -> Option<f64> {
        self.period_samples.map(|samples| (samples * self.sample_s) as f64)
    }

    /// Call once a second.
    pub(super) fn observe(&mut self, rps: f64) {
        self.pending = (self.pending.0 + rps, self.pending.1 + 1);
        if self.pending.1 < self.sample_s {
            return;
        }
        self.samples.push(
            (std::mem::take(&mut self.pending).0 / self.sample_s as f64) as f32,
            SAMPLES_KEPT,
        );
        self.samples_in_block = (self.samples_in_block + 1) % SAMPLES_PER_BLOCK;
        let span = CHANGE_BLOCKS * SAMPLES_PER_BLOCK;
        if let (0, Some(now), Some(before)) =
            (self.samples_in_block, self.mean(0, span), self.mean(span, span))
        {
            self.correlate((now.sqrt() - before.sqrt()) as f32);
        }
    }

    fn correlate(&mut self, change: f32) {
        self.changes.push(change, LONGEST_PERIOD_BLOCKS + 1);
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
        self.period_samples =
            (best.1 > (SIGNIFICANCE).powi(2)).then_some(best.0 * SAMPLES_PER_BLOCK);
    }

    fn mean(&self, newest_age: usize, count: usize) -> Option<f64> {
        let sum: Option<f32> =
            (newest_age..newest_age + count).map(|age| self.samples.get(age)).sum();
        sum.map(|sum| f64::from(sum) / count as f64)
    }

    /// In earlier rounds, how far the `span_s` that end `ahead_s` from now lay above the `past_s` before now.
    pub(super) fn expected_change_rps(&self, past_s: usize, ahead_s: usize, span_s: usize) -> f64 {
        let [past, ahead, span] = [past_s, ahead_s + self.pending.1, span_s]
            .map(|seconds| seconds.div_ceil(self.sample_s));
        let Some(period) = self.period_samples else { return 0.0 };
        let change_in = |round: usize| {
            Some(
                self.mean((round * period).checked_sub(ahead)?, span)?
                    - self.mean(round * period, past)?,
            )
        };
        let (sum, rounds) = (1..=ROUNDS_AVERAGED)
            .filter_map(change_in)
            .fold((0.0, 0.0), |so_far, change| (so_far.0 + change, so_far.1 + 1.0));
        sum / (rounds + 0.5)
    }
}
