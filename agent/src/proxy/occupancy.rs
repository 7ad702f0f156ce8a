//! How long one replica has had each count of open requests.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use common::message::Occupancy;

/// Used only under the meter's lock, and with the meter's clock, so it needs neither of its own.
#[derive(Default)]
pub(super) struct OccupancyClock {
    count: AtomicU32,
    until_ns: AtomicU64,
}

impl OccupancyClock {
    pub(super) fn enter(&self, now_ns: u64, occupancy: &mut Occupancy) {
        self.count.store(self.advance(now_ns, false, occupancy) + 1, Relaxed);
    }

    /// Only a request that was served is a departure: a refused one says nothing of the replica's speed.
    pub(super) fn leave(&self, now_ns: u64, was_served: bool, occupancy: &mut Occupancy) {
        self.count.store(self.advance(now_ns, was_served, occupancy) - 1, Relaxed);
    }

    /// Returns the count.
    pub(super) fn advance(&self, now_ns: u64, departs: bool, occupancy: &mut Occupancy) -> u32 {
        let (count, elapsed_ns) = (self.count.load(Relaxed), now_ns - self.until_ns.load(Relaxed));
        self.until_ns.store(now_ns, Relaxed);
        occupancy.add(count, elapsed_ns as f64 / 1e9, f64::from(u8::from(departs)));
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_count_gets_its_time_and_its_served_requests() {
        let (clock, mut occupancy) = (OccupancyClock::default(), Occupancy::default());
        let at = |ms: u64| ms * 1_000_000;
        clock.enter(at(250), &mut occupancy);
        clock.enter(at(500), &mut occupancy);
        clock.leave(at(625), true, &mut occupancy);
        clock.leave(at(1_000), false, &mut occupancy);
        let bins =
            occupancy.bins().iter().map(|bin| (bin.outstanding, bin.seconds, bin.departures));
        assert_eq!(bins.collect::<Vec<_>>(), [(1, 0.625, 0.0), (2, 0.125, 1.0)]);
    }
}
