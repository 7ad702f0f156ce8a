//! How long replicas spent with each number of requests, which shows how many they serve at full speed.

use serde::{Deserialize, Serialize};

use super::{LoadBin, MAX_REQUESTS, up_to};

/// Summed over replicas, in ascending order of `outstanding`. Idle time is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Occupancy(Vec<OccupancyBin>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OccupancyBin {
    /// From 1, as [`LoadBin::level`] rounds it.
    pub outstanding: u32,
    pub seconds: f64,
    /// Requests that ended while their replica had that many.
    pub departures: f64,
}

impl OccupancyBin {
    /// `min(outstanding, servers)`, taking the middle of a level that stands for several counts.
    #[inline]
    pub fn working(&self, servers: u32) -> f64 {
        let width = 1u32 << self.outstanding.max(8).ilog2() >> 3;
        (f64::from(self.outstanding) + f64::from(width - 1) / 2.0).min(f64::from(servers))
    }
}

impl Occupancy {
    pub fn bins(&self) -> &[OccupancyBin] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Records that a replica had `outstanding` requests for `seconds`, and that `departures` of them then ended.
    #[inline]
    pub fn add(&mut self, outstanding: u32, seconds: f64, departures: f64) {
        if outstanding == 0 {
            return;
        }
        let outstanding = LoadBin::level(outstanding);
        let found = self.0.binary_search_by_key(&outstanding, |bin| bin.outstanding);
        let index = found.unwrap_or_else(|index| {
            self.0.insert(index, OccupancyBin { outstanding, ..OccupancyBin::default() });
            index
        });
        self.0[index].seconds += seconds;
        self.0[index].departures += departures;
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|bin| self.add(bin.outstanding, bin.seconds, bin.departures));
    }

    #[inline]
    pub fn departures(&self) -> f64 {
        self.0.iter().map(|bin| bin.departures).sum()
    }

    /// The work done, if a replica serves `servers` requests at full speed: `Σ seconds × min(outstanding, servers)`.
    #[inline]
    pub fn work_s(&self, servers: u32) -> f64 {
        self.0.iter().map(|bin| bin.seconds * bin.working(servers)).sum()
    }

    pub(super) fn is_sane(&self) -> bool {
        self.0.iter().all(|bin| {
            up_to(MAX_REQUESTS, [f64::from(bin.outstanding), bin.seconds, bin.departures])
        })
    }
}
