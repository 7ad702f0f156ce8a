//! The requests that one replica has lately turned away at once.
//!
//! Such a request counts as outstanding until its answer comes, though it takes no slot. Under a flood of
//! them the others would seem to have found their replica busier than it was.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// A 429 that takes longer has kept its replica busy, or waited there.
pub(super) const MAX_REFUSAL: Duration = Duration::from_millis(100);
const MAX_KEPT: usize = 1_024;

/// When each was dispatched and when it ended, by the latter.
#[derive(Default)]
pub(super) struct RecentRefusals(Mutex<VecDeque<(Instant, Instant)>>);

impl RecentRefusals {
    pub(super) fn add(&self, dispatched: Instant, ended: Instant) {
        let mut spans = self.0.lock();
        if spans.len() == MAX_KEPT {
            spans.pop_front();
        }
        spans.push_back((dispatched, ended));
    }

    pub(super) fn open_at(&self, moment: Instant) -> u32 {
        let spans = self.0.lock();
        let later = spans.range(spans.partition_point(|span| span.1 <= moment)..);
        let near = later.take_while(|span| span.1 - moment <= MAX_REFUSAL);
        near.filter(|span| span.0 < moment).count() as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_that_had_begun_and_not_ended_were_open() {
        let (refusals, start) = (RecentRefusals::default(), Instant::now());
        let at = |ms| start + Duration::from_millis(ms);
        for (dispatched, ended) in [(0, 2), (3, 6), (4, 7), (5, 8), (300, 301)] {
            refusals.add(at(dispatched), at(ended));
        }
        assert_eq!([1, 5, 9].map(|ms| refusals.open_at(at(ms))), [1, 2, 0]);
    }
}
