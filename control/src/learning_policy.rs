//! A guarded policy with the estimators that inform it: from one observation a second to a replica count.

use common::{
    message::{Observation, Occupancy, Outlook, Step, TunedFor, Tuning},
    spec::{Mode, ServiceSpec},
};
use serde::{Deserialize, Serialize};

use crate::{
    guarded_policy::GuardedPolicy,
    learn::{CapacityEstimator, Forecaster, Steadying},
    rule::Situation,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LearningPolicy {
    spec: ServiceSpec,
    estimator: CapacityEstimator,
    pub(crate) forecaster: Forecaster,
    #[serde(default)]
    steadying: Steadying,
    policy: GuardedPolicy,
}

impl LearningPolicy {
    pub fn new(spec: ServiceSpec) -> Self {
        Self {
            policy: GuardedPolicy::new(spec.policy),
            spec,
            estimator: CapacityEstimator::default(),
            forecaster: Forecaster::default(),
            steadying: Steadying::default(),
        }
    }

    pub fn spec(&self) -> &ServiceSpec {
        &self.spec
    }

    /// What has been learned is kept; under another policy or objective, the policy starts afresh.
    pub fn set_spec(&mut self, spec: ServiceSpec) {
        if TunedFor::of(&spec) != TunedFor::of(&self.spec) {
            self.policy = GuardedPolicy::new(spec.policy);
        }
        self.spec = spec;
    }

    pub(crate) fn set_mode(&mut self, mode: Mode) {
        self.spec.mode = mode;
    }

    pub fn tuning(&self) -> Option<Tuning> {
        self.policy.tuning()
    }

    /// False, changing nothing, if the settings are out of range or another policy's.
    pub fn tune(&mut self, tuning: &Tuning) -> bool {
        let is_taken = self.policy.tune(tuning);
        if let Tuning::Ladder(ladder) = tuning
            && is_taken
            && ladder.shares_cores
        {
            self.estimator.assume_cores(ladder.slots);
        }
        is_taken
    }

    /// Figures to use until they have been measured.
    pub fn assume(&mut self, slots: Option<u32>, startup_s: Option<f64>) {
        self.estimator.assume(slots, startup_s);
    }

    /// Call once a second, with the count last decided.
    pub fn step(&mut self, now_s: f64, current: u32, mut observation: Observation) -> Step {
        let needs = self.policy.needs();
        let capacity = self.estimator.observe(&self.spec, &mut observation, needs.latencies);
        (observation.occupancy, observation.streaming) = (Occupancy::default(), None);
        if let Some(service_s) = capacity.service_s {
            // However wrong the service time is, no request counts as more than one.
            observation.rps += (observation.weightless_slots / service_s.max(1e-9))
                .min(observation.weightless_rps);
        }
        let rps = observation.rps;
        let outlook = if needs.forecast {
            let lead_s = capacity.startup_s + observation.lag_s();
            let forecast = self.forecaster.observe(observation.sight, rps, lead_s);
            self.steadying.apply(forecast, capacity.service_s.unwrap_or(0.0))
        } else {
            Outlook { rps, ahead_rps: rps, ..Outlook::default() }
        };
        let situation = Situation {
            now_s,
            current,
            spec: &self.spec,
            seen: &observation,
            capacity: &capacity,
            outlook: &outlook,
        };
        let verdict = self.policy.decide(&situation);
        Step { observation, capacity, outlook, verdict }
    }
}
