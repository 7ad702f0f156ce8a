//! Whether requests miss the objective even where no replica is short.
//!
//! Let `p` be the share of slow requests that would use up the budget. A cumulative sum of
//! `slow × ln 2 − requests × p`, over the requests that found their replica idle, is the logarithm of how
//! much likelier `2p` is than `p`. It is kept within bounds, so that either verdict can soon be undone.

use common::{
    message::{Capacity, Observation},
    spec::ServiceSpec,
};
use serde::{Deserialize, Serialize};

use crate::window::Ewma;

const RAISED_ABOVE: f64 = 10.0;
const CLEARED_BELOW: f64 = 3.0;
const MAX_EVIDENCE: f64 = 16.0;
const MEMORY_S: f64 = 30.0;
/// On shared cores, the slowest requests are stretched by about this power of the mean stretch.
const TAIL_STRETCH_POWER: i32 = 4;
/// Requests that are stretched more say nothing of their own work. The verdict then lapses in this time.
const MAX_TELLING_STRETCH: f64 = 1.15;
const RETRY_AFTER_S: f64 = 1_800.0;
/// Failures at a lower utilisation are not for want of replicas.
const UNLOADED_UTILISATION: f64 = 0.2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Reach {
    rps: Ewma,
    unqueued_s: Ewma,
    work_s: Ewma,
    evidence: f64,
    pub(super) is_out: bool,
}

impl Reach {
    pub(super) fn observe(&mut self, spec: &ServiceSpec, seen: &Observation, capacity: &Capacity) {
        let unqueued = seen.unqueued.count() as f64;
        self.rps.add(seen.rps, 1.0, MEMORY_S);
        self.unqueued_s.add(unqueued * seen.unqueued.mean_s().unwrap_or(0.0), unqueued, MEMORY_S);
        self.work_s.add(
            seen.occupancy.work_s(capacity.slots),
            seen.occupancy.departures(),
            MEMORY_S,
        );
        // What later arrivals add to a request's time, more replicas would take away.
        let times_s = self.unqueued_s.mean().zip(self.work_s.mean());
        let stretch = times_s.map_or(1.0, |(unqueued_s, work_s)| unqueued_s / work_s.max(1e-9));
        if stretch > MAX_TELLING_STRETCH {
            return self.weigh(-(MAX_EVIDENCE - CLEARED_BELOW) / RETRY_AFTER_S);
        }
        let tail_stretch =
            if capacity.shares_cores { stretch.max(1.0).powi(TAIL_STRETCH_POWER) } else { 1.0 };
        let limit_s = spec.measured_limit_s() * tail_stretch;
        let (mut requests, mut slow) = (unqueued, unqueued - seen.unqueued.count_within(limit_s));

        let rps = self.rps.mean().unwrap_or(0.0);
        let slots = f64::from(seen.replicas.ready) * f64::from(capacity.slots);
        if capacity
            .service_s
            .is_some_and(|mean_s| rps.max(seen.rps) * mean_s < UNLOADED_UTILISATION * slots)
            && seen.in_flight < slots
        {
            let failed = seen.failed_rps * unqueued / seen.succeeded_rps.max(1.0);
            (requests, slow) = (requests + failed, slow + failed);
        }
        self.weigh(slow * std::f64::consts::LN_2 - requests * affordable_share(spec, rps));
    }

    /// Whether a mean service time over the limit is borne out. Until the slots are known, it may hold waiting.
    pub(super) fn confirms_mean_over(&self, limit_s: f64) -> bool {
        self.unqueued_s.mean().is_none_or(|mean_s| mean_s > limit_s / 2.0)
    }

    /// The mean latency of the judged requests that found their replica idle.
    pub(super) fn unqueued_s(&self) -> Option<f64> {
        self.unqueued_s.mean()
    }

    fn weigh(&mut self, evidence: f64) {
        self.evidence = (self.evidence + evidence).clamp(0.0, MAX_EVIDENCE);
        self.is_out = self.evidence > if self.is_out { CLEARED_BELOW } else { RAISED_ABOVE };
    }
}

/// The share of requests that may be slow, each by itself, before the budget is used up.
fn affordable_share(spec: &ServiceSpec, rps: f64) -> f64 {
    let budget = spec.objective.budget.max(1e-6);
    if spec.counts_requests() {
        return budget;
    }
    // A second is violated by `slow` slow requests. The Poisson mean at which that has the chance
    // `budget` is a gamma quantile: Wilson and Hilferty's formula, or its limit for small counts.
    let requests = rps.max(1.0);
    let slow = (requests * (1.0 - spec.objective.percentile / 100.0) + 0.5).max(1.0);
    let normal_quantile = 4.91 * (budget.powf(0.14) - (1.0 - budget).powf(0.14));
    let mean = slow * (1.0 - 1.0 / (9.0 * slow) + normal_quantile / (3.0 * slow.sqrt())).powi(3);
    mean.max(budget.powf(1.0 / slow)) / requests
}
