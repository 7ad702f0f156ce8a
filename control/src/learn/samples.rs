//! A long series of mean rates, in which what was not seen stays unknown.

use serde::{Deserialize, Serialize};

use crate::window::Recent;

/// No rate is negative, and JSON has no NaN.
const UNKNOWN: f32 = -1.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Samples {
    closed_rps: Recent<f32>,
    /// Of the sample under way: the requests, and the seconds that were seen.
    requests: f64,
    seen_s: f64,
}

impl Samples {
    /// Adds a second that was seen to the sample under way.
    pub(super) fn add(&mut self, rps: f64) {
        self.requests += rps;
        self.seen_s += 1.0;
    }

    /// Ends the sample under way, which is known if at least half of its `length_s` was seen.
    pub(super) fn close(&mut self, length_s: usize, keep: usize) {
        let is_known = 2.0 * self.seen_s >= length_s as f64;
        let rps = if is_known { (self.requests / self.seen_s) as f32 } else { UNKNOWN };
        self.closed_rps.push(rps, keep);
        (self.requests, self.seen_s) = (0.0, 0.0);
    }

    /// The sample that was closed `age` samples before the last.
    pub(super) fn get(&self, age: usize) -> Option<f32> {
        self.closed_rps.get(age).copied().filter(|rps| *rps >= 0.0)
    }

    /// `None` unless all `count` are known.
    pub(super) fn mean(&self, newest_age: usize, count: usize) -> Option<f64> {
        let sum: Option<f32> = (newest_age..newest_age + count).map(|age| self.get(age)).sum();
        sum.map(|sum| f64::from(sum) / count as f64)
    }

    pub(super) fn is_sane(&self) -> bool {
        self.closed_rps.newest_first().all(|rps| *rps <= 1e8)
            && (0.0..=1e13).contains(&self.requests)
            && (0.0..=1e5).contains(&self.seen_s)
    }
}
