//! Which one-second windows met the objective.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// What a window cannot bear fades, so that an old fault does not fall on a recovered service.
const SPOILED_KEPT: f64 = 0.9;

/// Counts, by second of arrival, the requests that came and those that succeeded in time.
///
/// A window is judged once the objective's latency has passed. Whatever has not succeeded by then
/// is too slow, so requests that fail or never end need no report of their own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WindowLedger {
    /// `(arrivals, fast)`, newest first.
    open: VecDeque<(f64, f64)>,
    /// Streams that were in time, and have missed the objective since.
    #[serde(default)]
    spoiled: f64,
}

impl WindowLedger {
    pub fn open_window(&mut self) {
        self.open.push_front((0.0, 0.0));
    }

    pub fn add_arrivals(&mut self, count: f64) {
        self.open.front_mut().into_iter().for_each(|window| window.0 += count);
    }

    /// Requests that arrived `age` windows ago, and succeeded in time.
    pub fn add_fast(&mut self, age: usize, count: f64) {
        self.open.get_mut(age).into_iter().for_each(|window| window.1 += count);
    }

    /// Streams that stalled or broke after their own windows were judged. The next windows bear them.
    pub(super) fn add_spoiled(&mut self, count: f64) {
        self.spoiled += count;
    }

    /// `(arrivals, fast)` of the oldest window, if it is old enough. Call when the newest has ended.
    pub fn settle(&mut self, limit_s: f64) -> Option<(f64, f64)> {
        let is_due = self.open.len() as f64 > limit_s.ceil();
        let (arrivals, fast) = is_due.then(|| self.open.pop_back()).flatten()?;
        let borne = self.spoiled.min(fast);
        self.spoiled = (self.spoiled - borne) * SPOILED_KEPT;
        Some((arrivals, fast - borne))
    }
}
