//! One replica's count of open requests, and how long it has had each count.

use std::{
    mem,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Instant,
};

use common::message::Occupancy;
use parking_lot::Mutex;

pub(super) struct Outstanding {
    /// Changed only under the lock; the balancer reads it without.
    count: AtomicU32,
    clock: Mutex<Clock>,
}

struct Clock {
    until: Instant,
    occupancy: Occupancy,
}

impl Outstanding {
    pub(super) fn new(now: Instant) -> Self {
        let clock = Clock { until: now, occupancy: Occupancy::default() };
        Self { count: 0.into(), clock: Mutex::new(clock) }
    }

    pub(super) fn count(&self) -> u32 {
        self.count.load(Relaxed)
    }

    /// Returns the count with this request.
    pub(super) fn begin(&self, now: Instant) -> u32 {
        let mut clock = self.clock.lock();
        let before = self.count.fetch_add(1, Relaxed);
        clock.advance(now, before, 0.0);
        before + 1
    }

    pub(super) fn end(&self, now: Instant) {
        let mut clock = self.clock.lock();
        clock.advance(now, self.count.fetch_sub(1, Relaxed), 1.0);
    }

    /// Since the last call.
    pub(super) fn take_occupancy(&self, now: Instant) -> Occupancy {
        let mut clock = self.clock.lock();
        clock.advance(now, self.count(), 0.0);
        mem::take(&mut clock.occupancy)
    }
}

impl Clock {
    fn advance(&mut self, now: Instant, outstanding: u32, departures: f64) {
        // Another thread may have read the clock later and taken the lock sooner.
        let elapsed = now.saturating_duration_since(self.until);
        self.until += elapsed;
        self.occupancy.add(outstanding, elapsed.as_secs_f64(), departures);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_count_gets_its_time_and_its_departures() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let outstanding = Outstanding::new(start);
        assert_eq!([outstanding.begin(at(250)), outstanding.begin(at(500))], [1, 2]);
        outstanding.end(at(625));
        let occupancy = outstanding.take_occupancy(at(1_000));
        let bins =
            occupancy.bins().iter().map(|bin| (bin.outstanding, bin.seconds, bin.departures));
        assert_eq!(bins.collect::<Vec<_>>(), [(1, 0.625, 0.0), (2, 0.125, 1.0)]);
    }
}
