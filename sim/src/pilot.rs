//! The live controller and the live tuner of one simulated service, with the delay between them.

use common::{
    Name,
    message::{Observation, Step, Thresholds, Tuning},
    spec::{Policy, ServiceSpec},
};
use control::{Controller, Input, Target};
use tuner::{ROUND_S, Round, Tuner};

/// The controller is up this long before the first request, so that it sees the whole run.
const LISTENING_S: f64 = 10.0;

pub(crate) struct Pilot {
    controller: Controller,
    tuner: Option<Tuner>,
    /// Thresholds on their way from the tuner.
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
    pub(crate) fn new(mut spec: ServiceSpec, initial: u32, true_slots: u32, seed: u64) -> Self {
        if !reads_latencies(spec.policy) {
            // Whoever sets up a peer knows their service's concurrency.
            spec.slots = Some(true_slots);
        }
        spec.fuzzy.seed = spec.fuzzy.seed.wrapping_mul(0x9e37_79b9) ^ seed as u32;
        let tuner = Some(Tuner::new(&spec, seed)).filter(Tuner::tunes);
        Self {
            controller: Controller::new(-LISTENING_S, spec, initial),
            tuner,
            sent: None,
            threshold_updates: 0,
        }
    }

    /// Decides at the end of a second, on what was `seen` in it. `current` is the count last decided.
    pub(crate) fn step(
        &mut self,
        now_s: f64,
        current: u32,
        seen: Option<Input>,
        target: Target,
    ) -> (Step, Option<Round>) {
        // A report past the limits of the wire is refused here as it would be live, and leaves the controller blind.
        let mut feed = |input| self.controller.handle(now_s, &input).ok().flatten();
        seen.and_then(&mut feed);
        feed(Input::Target(Target { desired: Some(current), ..target }));
        let step = feed(Input::Tick { unix_s: now_s, scheduled_minimum: 0 })
            .map(|outcome| outcome.step)
            .unwrap_or_default();
        self.tune(now_s, step)
    }

    /// As [`Self::step`], on a second that has been merged already.
    pub(crate) fn step_on(
        &mut self,
        now_s: f64,
        current: u32,
        seen: Observation,
        target: Target,
    ) -> (Step, Option<Round>) {
        let taken = self
            .controller
            .handle(now_s, &Input::Target(Target { desired: Some(current), ..target }));
        debug_assert!(taken.is_ok(), "a target is never refused");
        let step = self.controller.tick_on(now_s, seen);
        self.tune(now_s, step)
    }

    fn tune(&mut self, now_s: f64, step: Step) -> (Step, Option<Round>) {
        // A round's result travels while the next second passes, and so counts for the decision after it.
        if let Some(tuning) = self.sent.take() {
            let version = u64::from(self.threshold_updates) + 1;
            let name = Name::sanitized("simulated");
            let thresholds = Thresholds {
                cluster: name.clone(),
                service: name,
                version,
                tuning,
                slots: None,
                startup_s: None,
            };
            let taken = self.controller.handle(now_s, &Input::Thresholds(Box::new(thresholds)));
            self.threshold_updates += u32::from(taken.is_ok());
        }
        let round = self.tuner.as_mut().and_then(|tuner| {
            tuner.observe(&step);
            (now_s as u64)
                .is_multiple_of(ROUND_S)
                .then(|| tuner.round(self.controller.tuning().as_ref()))?
        });
        self.sent = round.as_ref().and_then(|round| round.change().cloned());
        (step, round)
    }
}
