//! The live controller and the live tuner of one simulated service, with the delay between them.

use common::{
    message::{Observation, Step, Tuning},
    spec::{Policy, ServiceSpec},
};
use control::LearningPolicy;

use crate::tuner::{ROUND_S, Round, Tuner};

pub(crate) struct Pilot {
    decider: LearningPolicy,
    tuner: Option<Tuner>,
    sent: Option<Tuning>,
    pub(crate) threshold_updates: u32,
}

pub(crate) fn reads_latencies(policy: Policy) -> bool {
    control::Needs::of(policy).latencies
}

/// The replicas that are ready at the start.
pub(crate) fn starting_count(spec: &ServiceSpec, initial: u32) -> u32 {
    let wanted = if let Policy::Fixed(count) = spec.policy { count } else { initial };
    wanted.clamp(spec.min_replicas, spec.max_replicas)
}

impl Pilot {
    pub(crate) fn new(mut spec: ServiceSpec, true_slots: u32, seed: u64) -> Self {
        if !reads_latencies(spec.policy) {
            // Whoever sets up a peer knows their service's concurrency.
            spec.slots = Some(true_slots);
        }
        spec.fuzzy.seed = spec.fuzzy.seed.wrapping_mul(0x9e37_79b9) ^ seed as u32;
        let tuner = Some(Tuner::new(&spec, seed)).filter(Tuner::tunes);
        Self { decider: LearningPolicy::new(spec), tuner, sent: None, threshold_updates: 0 }
    }

    /// Decides at the end of the second that ends at `end_s`.
    pub(crate) fn step(
        &mut self,
        end_s: u64,
        current: u32,
        seen: Observation,
    ) -> (Step, Option<Round>) {
        let step = self.decider.step(end_s as f64, current, seen);
        // A round's result travels while the next second passes, and so counts for the decision after it.
        if let Some(tuning) = self.sent.take() {
            self.threshold_updates += u32::from(self.decider.tune(&tuning));
        }
        let round = self.tuner.as_mut().and_then(|tuner| {
            tuner.observe(&step);
            end_s.is_multiple_of(ROUND_S).then(|| tuner.round(self.decider.tuning().as_ref()))?
        });
        self.sent = round.as_ref().and_then(|round| round.change().cloned());
        (step, round)
    }
}
