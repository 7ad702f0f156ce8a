//! Summaries of the recent past.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// The greatest value of a trailing span of time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TrailingMax(VecDeque<(f64, f64)>);

impl TrailingMax {
    /// Adds a value, and returns the greatest of those less than `span_s` old.
    #[inline]
    pub fn push(&mut self, now_s: f64, value: f64, span_s: f64) -> f64 {
        while self.0.back().is_some_and(|last| last.1 <= value) {
            self.0.pop_back();
        }
        while self.0.front().is_some_and(|first| now_s - first.0 >= span_s) {
            self.0.pop_front();
        }
        self.0.push_back((now_s, value));
        self.0[0].1
    }
}

/// The last few values, one a second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recent<T>(VecDeque<T>);

impl<T> Recent<T> {
    pub(crate) fn push(&mut self, value: T, keep: usize) {
        self.0.truncate(keep - 1);
        if self.0.len() == self.0.capacity() {
            // Doubling would leave up to half of a long series' room unused.
            self.0.reserve_exact((self.0.len() / 4 + 4).min(keep - self.0.len()));
        }
        self.0.push_front(value);
    }

    pub(crate) fn newest_first(&self) -> impl ExactSizeIterator<Item = &T> {
        self.0.iter()
    }

    /// The value pushed `age` pushes ago.
    pub(crate) fn get(&self, age: usize) -> Option<&T> {
        self.0.get(age)
    }
}

impl Recent<f64> {
    pub(crate) fn mean_of_last(&self, count: usize) -> Option<f64> {
        let count = count.min(self.0.len());
        (count > 0).then(|| self.0.iter().take(count).sum::<f64>() / count as f64)
    }
}

/// An exponentially weighted moving average, unbiased from its first value:
/// `Σ kᵃ sum ÷ Σ kᵃ weight` over the ages `a` in seconds, with `k = memory ÷ (memory + 1)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ewma {
    sum: f64,
    pub(crate) weight: f64,
}

impl Ewma {
    /// Call once a second; `memory_s` is the mean age of what is remembered.
    pub(crate) fn add(&mut self, sum: f64, weight: f64, memory_s: f64) {
        let kept = memory_s / (memory_s + 1.0);
        self.sum = self.sum * kept + sum;
        self.weight = self.weight * kept + weight;
    }

    pub(crate) fn mean(&self) -> Option<f64> {
        (self.weight > 1e-9).then(|| self.sum / self.weight)
    }
}

/// Says when a periodic evaluation is due, though ticks jitter.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Every {
    ticks: u32,
}

impl Every {
    pub(crate) fn is_due(&mut self, period_s: u32) -> bool {
        self.ticks = (self.ticks + 1) % period_s.max(1);
        self.ticks == 0
    }
}
