//! Clocks the time that a pool's replicas spend with each number of requests.

use common::message::Occupancy;

use super::replica::SimulatedReplica;

/// Greater counts are clocked as this one, which is beyond any replica's cores.
const MAX_OUTSTANDING: u32 = 4_096;

/// `(seconds, departures)` by outstanding count.
#[derive(Clone, Debug, Default)]
pub(super) struct OccupancyClock(Vec<(f64, f64)>);

impl OccupancyClock {
    /// Call before the replica's outstanding count changes.
    #[inline(always)]
    pub(super) fn advance(&mut self, replica: &mut SimulatedReplica, now_s: f64, departures: f64) {
        let level = replica.outstanding.min(MAX_OUTSTANDING) as usize;
        if self.0.len() <= level {
            self.0.resize(level + 1, (0.0, 0.0));
        }
        self.0[level].0 += now_s - std::mem::replace(&mut replica.clocked_until_s, now_s);
        self.0[level].1 += departures;
    }

    pub(super) fn take(&mut self, replicas: &mut [SimulatedReplica], now_s: f64) -> Occupancy {
        replicas.iter_mut().for_each(|replica| self.advance(replica, now_s, 0.0));
        let mut occupancy = Occupancy::default();
        for (outstanding, (seconds, departures)) in (0..).zip(self.0.drain(..)) {
            if seconds + departures > 0.0 {
                occupancy.add(outstanding, seconds.max(0.0), departures);
            }
        }
        occupancy
    }
}
