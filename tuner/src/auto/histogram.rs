//! A fading histogram of the logarithm of a positive figure.

use serde::{Deserialize, Serialize};

/// The width of a bin: 2%.
pub(super) const STEP: f64 = 0.02;
/// Bins reach from `e⁻²⁵` to `e²⁵`.
const MAX_BIN: i32 = 1_250;
/// Outer bins with less than this share of the weight are dropped.
const NEGLIGIBLE_SHARE: f64 = 1e-9;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LogHistogram {
    first_bin: i32,
    weights: Vec<f64>,
}

impl LogHistogram {
    #[inline]
    pub(super) fn add(&mut self, log: f64, weight: f64) {
        let bin = ((log / STEP).round() as i32).clamp(-MAX_BIN, MAX_BIN);
        if self.weights.is_empty() {
            self.first_bin = bin;
        } else if bin < self.first_bin {
            self.weights.splice(0..0, (bin..self.first_bin).map(|_| 0.0));
            self.first_bin = bin;
        }
        let index = (bin - self.first_bin) as usize;
        if self.weights.len() <= index {
            self.weights.resize(index + 1, 0.0);
        }
        self.weights[index] += weight;
    }

    pub(super) fn fade(&mut self, kept: f64) {
        self.weights.iter_mut().for_each(|weight| *weight *= kept);
        let least = NEGLIGIBLE_SHARE * self.total();
        while self.weights.pop_if(|weight| *weight < least).is_some() {}
        let empty = self.weights.iter().take_while(|weight| **weight < least).count();
        self.weights.drain(..empty);
        self.first_bin += empty as i32;
    }

    pub(super) fn total(&self) -> f64 {
        self.weights.iter().sum()
    }

    /// Each occupied bin, ascending, with its weight. Its middle is `bin × STEP`.
    pub(super) fn bins(&self) -> impl DoubleEndedIterator<Item = (i32, f64)> + '_ {
        let numbered = self
            .weights
            .iter()
            .enumerate()
            .map(|(index, weight)| (self.first_bin + index as i32, *weight));
        numbered.filter(|bin| bin.1 > 0.0)
    }

    pub(super) fn is_sane(&self) -> bool {
        self.first_bin >= -MAX_BIN
            && i64::from(self.first_bin) + self.weights.len() as i64 <= i64::from(MAX_BIN) + 1
            && self.weights.iter().all(|weight| (0.0..1e18).contains(weight))
    }
}
