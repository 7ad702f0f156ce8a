//! Service time, slots and start-up time, from telemetry alone.

use common::{
    message::{Capacity, Observation},
    spec::ServiceSpec,
};
use serde::{Deserialize, Serialize};

use super::slots::{SlotEstimator, dispersion, expected_stretch};
use crate::window::Ewma;

const UNMEASURED_STARTUP_S: f64 = 10.0;
const FAST_MEMORY_S: f64 = 2.0;
const SLOW_MEMORY_S: f64 = 90.0;
/// A queued request's service time is inferred, not seen, so it counts for less.
const QUEUED_WEIGHT: f64 = 0.05;
const LEAST_CHANGE: f64 = 0.15;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CapacityEstimator {
    slots: SlotEstimator,
    fast_service_s: Ewma,
    slow_service_s: Ewma,
    /// The effective number of requests behind `fast_service_s`.
    fast_requests: f64,
    dispersion: Ewma,
    too_slow_unqueued: Ewma,
    startup_s: Option<f64>,
}

impl CapacityEstimator {
    pub(crate) fn assume(&mut self, slots: Option<u32>, startup_s: Option<f64>) {
        slots.into_iter().for_each(|slots| self.slots.assume(slots));
        self.startup_s = self.startup_s.or(startup_s);
    }

    pub(crate) fn observe(&mut self, spec: &ServiceSpec, seen: &Observation) -> Capacity {
        let (slots, slots_at_most) = spec
            .slots
            .map_or_else(|| self.learn_slots(seen, spec.timeout_s), |slots| (slots, slots));
        self.learn_service_time(seen, slots_at_most);
        if let Some(sample_s) = seen.startup_s {
            self.startup_s =
                Some(self.startup_s.map_or(sample_s, |mean_s| 0.75 * mean_s + 0.25 * sample_s));
        }

        let unqueued = seen.unqueued.count() as f64;
        self.too_slow_unqueued.add(
            unqueued - seen.unqueued.count_within(spec.measured_limit_s()),
            unqueued,
            20.0,
        );
        let allowed = 1.0 - spec.objective.percentile / 100.0;
        let tail_is_too_slow = self.too_slow_unqueued.mean().is_some_and(|share| {
            share > allowed + 3.0 * (allowed.max(0.01) / self.too_slow_unqueued.weight).sqrt()
        });
        let service_s = self.slow_service_s.mean().or(spec.service_s);
        Capacity {
            service_s,
            slots,
            slots_at_most,
            shares_cores: false,
            startup_s: self
                .startup_s
                .or(spec.startup_s)
                .unwrap_or(UNMEASURED_STARTUP_S)
                .min(3_600.0),
            is_startup_measured: self.startup_s.is_some(),
            out_of_reach: tail_is_too_slow
                || service_s.is_some_and(|mean_s| mean_s > spec.measured_limit_s()),
        }
    }

    fn learn_slots(&mut self, seen: &Observation, timeout_s: f64) -> (u32, u32) {
        let before = self.slots.range;
        self.slots.observe(&seen.by_load, timeout_s);
        if self.slots.range.1 < before.1 {
            // Queueing was being counted as work.
            self.slow_service_s = Ewma::default();
            self.fast_service_s = Ewma::default();
        }
        self.slots.range
    }

    fn learn_service_time(&mut self, seen: &Observation, slots: u32) {
        let count: f64 = seen.by_load.iter().map(|bin| bin.count).sum();
        if count == 0.0 {
            return;
        }
        self.dispersion.add(dispersion(&seen.by_load) * count, count, SLOW_MEMORY_S);
        let dispersion = self.dispersion.mean().unwrap_or(1.0);
        let (mut work_s, mut weight) = (0.0, 0.0);
        for bin in &seen.by_load {
            let trust = if bin.outstanding <= slots { 1.0 } else { QUEUED_WEIGHT };
            work_s += trust * bin.sum_s / expected_stretch(bin.outstanding, slots, dispersion);
            weight += trust * bin.count;
        }
        self.fast_service_s.add(work_s, weight, FAST_MEMORY_S);
        self.slow_service_s.add(work_s, weight, SLOW_MEMORY_S);
        self.fast_requests = self.fast_requests * FAST_MEMORY_S / (FAST_MEMORY_S + 1.0) + count;
        if let (Some(fast_s), Some(slow_s)) =
            (self.fast_service_s.mean(), self.slow_service_s.mean())
        {
            let requests = self.fast_service_s.weight.max(0.25 * self.fast_requests);
            if (fast_s / slow_s).ln().abs() > LEAST_CHANGE + 3.5 * (dispersion / requests).sqrt() {
                self.slow_service_s = self.fast_service_s;
                self.too_slow_unqueued = Ewma::default();
            }
        }
    }
}
