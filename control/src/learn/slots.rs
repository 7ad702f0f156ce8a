//! How many requests a replica serves at once, from how latency grows with its outstanding count.
//!
//! With `c` slots, latency is flat up to `c` outstanding requests and then grows by `1/c` service
//! times for each one. Every candidate `c` is scored on each few seconds of data by its gamma
//! deviance, `2 n (ln Σ time ÷ stretch + mean ln stretch) ÷ dispersion`. The service time is fitted afresh
//! within each slice, so that a dependency that slows down is not taken for a queue.
//!
//! Requests that share an overloaded core are all slow alike, which also looks flat. So a slice that is much
//! slower than the requests which found a free slot is no evidence of more slots.

use common::message::LoadBin;
use serde::{Deserialize, Serialize};

use crate::window::Ewma;

pub(super) const CANDIDATES: [u32; 34] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 160,
    192, 256, 384, 512, 768, 1_024, 2_048, 4_096, 8_192,
];
pub(super) const SLICE_S: u32 = 5;
/// A candidate this far behind the best is ruled out.
pub(super) const REJECTED_DEVIANCE: f64 = 8.0;
/// Many candidates are tried each second, so it takes more to believe that there is a limit at all.
const QUEUE_PROVEN_DEVIANCE: f64 = 18.0;
/// No candidate falls further behind, so that a deploy can bring it back within seconds.
pub(super) const MAX_DEVIANCE: f64 = 60.0;
/// With more weight than this, a slice would find a knee in any slight drift.
pub(super) const MAX_SLICE_WEIGHT: f64 = 200.0;
/// A slice's mean time ÷ that of the requests which found a free slot, over so many slices.
const OVERLOADED_STRETCH: f64 = 1.5;
const FREE_MEMORY_SLICES: f64 = 24.0;
const LEAST_DISPERSION: f64 = 0.05;
/// Each candidate is tried with these shares of the usual wait for the first request in line. Round robin
/// spaces arrivals evenly, so one that has to wait finds the request before it nearly done.
const FIRST_WAITS: [f64; 2] = [1.0, 0.3];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SlotEstimator {
    /// By candidate and first wait: the deviance over the closed slices, less the best one's.
    deviances: Vec<[f64; FIRST_WAITS.len()]>,
    /// The least that a slice is taken to have.
    free_dispersion: f64,
    #[serde(default)]
    free_s: Ewma,
    slice: Vec<LoadBin>,
    slice_s: u32,
    /// At least, and at most.
    pub(super) range: (u32, u32),
}

/// The expected latency, in service times, of a request that makes `outstanding`.
pub(super) fn expected_stretch(outstanding: u32, slots: u32, dispersion: f64) -> f64 {
    stretch(outstanding, slots, dispersion, 1.0)
}

fn stretch(outstanding: u32, slots: u32, dispersion: f64, first_wait_share: f64) -> f64 {
    if outstanding <= slots {
        return 1.0;
    }
    let slots_f = f64::from(slots);
    let first_wait = first_wait_share * (slots_f + dispersion.min(1.0)) / (slots_f + 1.0);
    1.0 + (f64::from(outstanding - slots - 1) + first_wait) / slots_f
}

/// The squared coefficient of variation within bins, drawn toward 0.3 while they hold few requests.
pub(super) fn dispersion(bins: &[LoadBin]) -> f64 {
    let (mut total, mut freedom) = (0.6, 2.0);
    for bin in bins.iter().filter(|bin| bin.count > 1.0 && bin.sum_s > 0.0) {
        total += (bin.sum_squares_s2 * (bin.count / bin.sum_s).powi(2) - bin.count).max(0.0);
        freedom += bin.count - 1.0;
    }
    (total / freedom).max(LEAST_DISPERSION)
}

/// Near the time-out, waits stop growing with the queue, since those ahead give up.
fn is_cut_short(bin: &LoadBin, timeout_s: f64) -> bool {
    bin.outstanding > 1 && bin.sum_s > 0.5 * timeout_s * bin.count
}

impl Default for SlotEstimator {
    fn default() -> Self {
        Self {
            deviances: vec![Default::default(); CANDIDATES.len()],
            free_dispersion: 0.0,
            free_s: Ewma::default(),
            slice: Vec::new(),
            slice_s: 0,
            range: (1, 2),
        }
    }
}

impl SlotEstimator {
    /// Takes `slots` as known until measurements say otherwise, unless they already have.
    pub(super) fn assume(&mut self, slots: u32) {
        if self.range.0 != self.range.1 {
            let nearest = CANDIDATES.into_iter().min_by_key(|candidate| candidate.abs_diff(slots));
            for (deviances, candidate) in self.deviances.iter_mut().zip(CANDIDATES) {
                if Some(candidate) != nearest {
                    *deviances = deviances.map(|deviance| deviance + 1.5 * QUEUE_PROVEN_DEVIANCE);
                }
            }
            self.range = self.plausible_range(&self.with_slice());
        }
    }

    /// `free_dispersion` is that of the requests that found a free slot.
    pub(super) fn observe(&mut self, bins: &[LoadBin], timeout_s: f64, free_dispersion: f64) {
        self.free_dispersion = free_dispersion;
        // The other bins of such a second are no fair sample either.
        let is_fair = !bins.iter().any(|bin| is_cut_short(bin, timeout_s));
        for bin in bins.iter().filter(|bin| is_fair && bin.count > 0.0 && bin.sum_s > 0.0) {
            LoadBin::entry(&mut self.slice, bin.outstanding).merge(bin);
        }
        self.slice_s += 1;
        let is_closing = self.slice_s >= SLICE_S;
        // Queues that are all about as deep look flat, whatever the slots.
        let ends = self.slice.first().zip(self.slice.last());
        let is_telling =
            ends.is_some_and(|(least, most)| 2 * least.outstanding <= most.outstanding);
        if is_telling && (is_closing || self.range.0 != self.range.1) {
            let deviances = self.with_slice();
            self.range = self.plausible_range(&deviances);
            if is_closing {
                self.deviances = deviances;
            }
        }
        if is_closing {
            let free = self.slice_up_to(self.range.0);
            if free.count > 0.0 {
                self.free_s.add(free.sum_s, free.count, FREE_MEMORY_SLICES);
            }
            self.slice.clear();
            self.slice_s = 0;
        }
    }

    /// The slice's requests that made at most `outstanding`.
    fn slice_up_to(&self, outstanding: u32) -> LoadBin {
        let mut total = LoadBin::default();
        self.slice
            .iter()
            .filter(|bin| bin.outstanding <= outstanding)
            .for_each(|bin| total.merge(bin));
        total
    }

    fn with_slice(&self) -> Vec<[f64; FIRST_WAITS.len()]> {
        let LoadBin { count, sum_s, .. } = self.slice_up_to(u32::MAX);
        let is_overloaded =
            self.free_s.mean().is_some_and(|free_s| sum_s > OVERLOADED_STRETCH * free_s * count);
        // Requests in one queue wait for the same work, so their own spread makes them look far too telling.
        let dispersion = dispersion(&self.slice).max(self.free_dispersion);
        let deviance_of = |slots: u32, first_wait_share: f64| {
            let (mut work_s, mut log_stretch) = (0.0, 0.0);
            for bin in &self.slice {
                let stretch = stretch(bin.outstanding, slots, dispersion, first_wait_share);
                work_s += bin.sum_s / stretch;
                log_stretch += bin.count * stretch.ln();
            }
            2.0 * count.min(MAX_SLICE_WEIGHT) * (work_s.ln() + log_stretch / count) / dispersion
        };
        let mut all = self.deviances.clone();
        if let Some(busiest) = self.slice.last().map(|bin| bin.outstanding) {
            let flat = deviance_of(busiest, 1.0);
            let added = |slots: u32| {
                FIRST_WAITS.map(|share| {
                    if slots < busiest { deviance_of(slots, share) - flat } else { 0.0 }
                })
            };
            let [usual, brief] = added(self.range.0);
            for (deviances, slots) in all.iter_mut().zip(CANDIDATES) {
                let least =
                    if is_overloaded && slots > self.range.0 { usual.min(brief) } else { f64::MIN };
                for (deviance, added) in deviances.iter_mut().zip(added(slots)) {
                    *deviance += added.max(least);
                }
            }
        }
        let best = all.as_flattened().iter().copied().fold(f64::INFINITY, f64::min);
        all.as_flattened_mut()
            .iter_mut()
            .for_each(|deviance| *deviance = (*deviance - best).min(MAX_DEVIANCE));
        all
    }

    fn plausible_range(&self, all: &[[f64; FIRST_WAITS.len()]]) -> (u32, u32) {
        let deviances = || all.iter().map(|[usual, brief]| usual.min(*brief));
        let plausible = || deviances().zip(CANDIDATES).filter(|pair| pair.0 < REJECTED_DEVIANCE);
        let least = plausible().next().map_or(1, |pair| pair.1);
        let was_proven = self.range.0 == self.range.1;
        let proof = if was_proven { REJECTED_DEVIANCE } else { QUEUE_PROVEN_DEVIANCE };
        if deviances().next_back().is_some_and(|unlimited| unlimited < proof) {
            // No queue seen yet. If twice the proven count is too hopeful, a queue will soon say so.
            return (least, 2 * least);
        }
        // A count stands until it is ruled out, since each change makes the tuner begin again.
        let standing = plausible().find(|pair| was_proven && pair.1 == self.range.0);
        let best = standing
            .or(plausible().min_by(|a, b| a.0.total_cmp(&b.0)))
            .map_or(least, |pair| pair.1);
        (best, best)
    }
}
