//! The mean service time: `Σ work ÷ Σ requests`, as a slow moving mean that jumps to a fast one
//! when the two differ by more than chance.
//!
//! Once a replica's slots or cores are known, work is read from its occupancy, which no queue distorts.
//! Until then, a request's work is its time ÷ the stretch expected of its place in the queue.

use common::message::{Capacity, Observation};
use serde::{Deserialize, Serialize};

use super::{cores::has_clean_occupancy, slots::expected_stretch};
use crate::window::Ewma;

const SLOW_MEMORY_S: f64 = 90.0;
const FAST_MEMORY_S: f64 = 2.0;
/// Occupancy counts work before its request ends, so a step in load looks slow for a few service
/// times, and for longer where requests share cores.
const OCCUPANCY_SERVICE_TIMES: f64 = 10.0;
const FAST_MEMORY_SHARING_S: f64 = 10.0;
/// A queued request's service time is inferred, not seen, so it counts for less.
const QUEUED_WEIGHT: f64 = 0.05;
/// With this many requests to a core, much work sits in those that have not ended.
const OVERLOADED_CROWDING: f64 = 6.0;
/// As a logarithm.
const LEAST_CHANGE: f64 = 0.15;
const STANDARD_ERRORS: f64 = 3.5;
const DISPERSION_MEMORY_S: f64 = 300.0;
/// The dispersion is drawn toward this by as many requests.
const USUAL_DISPERSION: f64 = 0.3;
const USUAL_DISPERSION_REQUESTS: f64 = 2.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ServiceTimeEstimator {
    fast_s: Ewma,
    slow_s: Ewma,
    /// The effective number of queued requests behind `fast_s`, had they counted in full.
    fast_requests: f64,
    /// The times of the requests that found a free slot, and their squares.
    free_s: Ewma,
    free_squares_s2: Ewma,
}

impl ServiceTimeEstimator {
    pub(super) fn mean_s(&self) -> Option<f64> {
        self.slow_s.mean()
    }

    /// The squared coefficient of variation of the requests that found a free slot.
    pub(super) fn dispersion(&self) -> f64 {
        let seen = self.free_s.mean().zip(self.free_squares_s2.mean()).map_or(
            0.0,
            |(mean_s, square_s2)| {
                (square_s2 / (mean_s * mean_s).max(1e-18) - 1.0).clamp(0.0, 100.0)
            },
        );
        let requests = self.free_s.weight;
        (seen * requests + USUAL_DISPERSION * USUAL_DISPERSION_REQUESTS)
            / (requests + USUAL_DISPERSION_REQUESTS)
    }

    pub(super) fn forget_mean(&mut self) {
        (self.fast_s, self.slow_s) = Default::default();
    }

    /// True if the mean has jumped. Only the slots of `replica` are read, and whether they are cores.
    pub(super) fn observe(&mut self, seen: &Observation, replica: &Capacity) -> bool {
        let (slots, dispersion) = (replica.slots_at_most, self.dispersion());
        let count: f64 = seen.by_load.iter().map(|bin| bin.count).sum();
        let occupancy_memory_s = OCCUPANCY_SERVICE_TIMES * self.mean_s().unwrap_or(f64::INFINITY);
        let reads_occupancy = replica.shares_cores
            || (replica.slots == slots && occupancy_memory_s < SLOW_MEMORY_S / 3.0);
        let (mut work_s, mut weight, mut fast_memory_s) = (0.0, 0.0, FAST_MEMORY_S);
        if reads_occupancy && has_clean_occupancy(seen) {
            let done_s = seen.occupancy.work_s(slots);
            let is_overloaded = replica.shares_cores
                && seen.occupancy.work_s(u32::MAX) > OVERLOADED_CROWDING * done_s;
            let trust = if is_overloaded { QUEUED_WEIGHT } else { 1.0 };
            (work_s, weight) = (trust * done_s, trust * seen.occupancy.departures());
            let least_s = if replica.shares_cores { FAST_MEMORY_SHARING_S } else { FAST_MEMORY_S };
            (fast_memory_s, self.fast_requests) =
                (occupancy_memory_s.clamp(least_s, SLOW_MEMORY_S / 3.0), 0.0);
        } else if !replica.shares_cores && count > 0.0 {
            for bin in &seen.by_load {
                let trust = if bin.outstanding <= slots { 1.0 } else { QUEUED_WEIGHT };
                work_s += trust * bin.sum_s / expected_stretch(bin.outstanding, slots, dispersion);
                weight += trust * bin.count;
            }
            self.fast_requests = self.fast_requests * FAST_MEMORY_S / (FAST_MEMORY_S + 1.0) + count;
        } else {
            return false;
        }
        self.fast_s.add(work_s, weight, fast_memory_s);
        self.slow_s.add(work_s, weight, SLOW_MEMORY_S);
        let has_jumped =
            self.fast_s.mean().zip(self.slow_s.mean()).is_some_and(|(fast_s, slow_s)| {
                let requests = self.fast_s.weight.max(0.25 * self.fast_requests);
                (fast_s / slow_s).ln().abs()
                    > LEAST_CHANGE + STANDARD_ERRORS * (dispersion / requests).sqrt()
            });
        if has_jumped {
            self.slow_s = self.fast_s;
        }
        self.add_free_times(seen, replica.slots);
        has_jumped
    }

    /// In units of the present mean, so that a change of the mean is not taken for dispersion.
    fn add_free_times(&mut self, seen: &Observation, slots: u32) {
        let Some(unit_s) = self.mean_s().filter(|mean_s| *mean_s > 0.0) else { return };
        let mut free = common::message::LoadBin::default();
        seen.by_load.iter().filter(|bin| bin.outstanding <= slots).for_each(|bin| free.merge(bin));
        self.free_s.add(free.sum_s / unit_s, free.count, DISPERSION_MEMORY_S);
        self.free_squares_s2.add(
            free.sum_squares_s2 / (unit_s * unit_s),
            free.count,
            DISPERSION_MEMORY_S,
        );
    }
}
