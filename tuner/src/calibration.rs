//! Keeps a twin fitted to telemetry.

mod clumps;
mod shape;
mod throttling;

use common::message::{Capacity, Step};
use twin::Twin;

use clumps::ClumpSurvey;
use shape::ShapeSurvey;
use throttling::ThrottlingSurvey;

/// A mean that stays off by more than this, as a logarithm, for so many rounds is another service's.
const DEPLOY_CHANGE: f64 = 0.15;
const DEPLOY_ROUNDS: u32 = 3;
const MEAN_MEMORY_ROUNDS: f64 = 60.0;

#[derive(Default)]
pub(super) struct Calibration {
    shapes: ShapeSurvey,
    clumps: ClumpSurvey,
    throttling: ThrottlingSurvey,
    /// The replica as last estimated, its service time being the mean over `rounds`.
    replica: Option<(Capacity, f64)>,
    rounds: f64,
    rounds_off: u32,
    twin: Option<Twin>,
}

impl Calibration {
    pub(super) fn twin(&self) -> Option<&Twin> {
        self.twin.as_ref()
    }

    /// Begins with the twin of an earlier run, whose shape stands until there are enough new requests.
    pub(super) fn restore(&mut self, twin: Twin) {
        if twin.is_sane() && self.twin.is_none() {
            self.shapes.begin_with(twin.shape().clone());
            self.clumps.begin_with(&twin.clumping);
            self.twin = Some(twin);
        }
    }

    pub(super) fn learn(&mut self, steps: &[Step]) {
        self.clumps.add(steps);
        let Some((capacity, latest_s)) =
            steps.last().and_then(|step| Some((step.capacity, step.capacity.service_s?)))
        else {
            return;
        };
        let capacity = self.with_known_slots(capacity);
        let service_s = self.average_service_s(capacity, latest_s);
        let is_of_this_service = |step: &&Step| {
            step.capacity
                .service_s
                .is_some_and(|then_s| (then_s / service_s).ln().abs() < 2.0 * DEPLOY_CHANGE)
        };
        for step in steps.iter().filter(is_of_this_service) {
            self.shapes.add(step);
            self.throttling.add(step);
        }
        if let Some(shape) =
            self.shapes.shape(service_s, capacity.shares_cores && capacity.pace.is_none())
        {
            // Until a queue shows the limit, these are the slots proven so far, and they grow as the count falls.
            let mut twin = Twin::new(service_s, capacity.slots, capacity.startup_s, shape);
            (twin.shares_cores, twin.clumping) = (capacity.shares_cores, self.clumps.clumping());
            (twin.pace, twin.throttling) = (capacity.pace, self.throttling.throttling(service_s));
            self.twin = Some(twin).filter(Twin::is_sane);
        }
    }

    /// Whether a queue has ever shown a replica's limit.
    fn are_slots_known(&self) -> bool {
        self.replica.is_some_and(|replica| replica.0.slots == replica.0.slots_at_most)
    }

    /// A limit that was seen once stands while no queue forms, but for the slots that have been proven since.
    fn with_known_slots(&self, capacity: Capacity) -> Capacity {
        match self
            .replica
            .filter(|_| capacity.slots < capacity.slots_at_most && self.are_slots_known())
        {
            Some((known, _)) => {
                let slots = known.slots.max(capacity.slots);
                Capacity { slots, slots_at_most: slots, ..capacity }
            }
            None => capacity,
        }
    }

    /// The controller's estimate must be quick. Thresholds want a steadier one.
    fn average_service_s(&mut self, capacity: Capacity, latest_s: f64) -> f64 {
        let (before, mean_s) = self.replica.unwrap_or((capacity, latest_s));
        let is_off = (latest_s / mean_s).ln().abs() > DEPLOY_CHANGE;
        self.rounds_off = if is_off { self.rounds_off + 1 } else { 0 };
        if (before.slots, before.shares_cores) != (capacity.slots, capacity.shares_cores) {
            (self.rounds, self.throttling) = Default::default();
        } else if self.rounds_off >= DEPLOY_ROUNDS {
            (self.rounds, self.throttling) = Default::default();
            self.shapes.forget_samples();
        }
        self.rounds = (self.rounds + 1.0).min(2.0 * MEAN_MEMORY_ROUNDS);
        // Later estimates rest on more requests, so the weights rise in a line.
        let mean_s = mean_s + (latest_s - mean_s) * 2.0 / (self.rounds + 1.0);
        self.replica = Some((capacity, mean_s));
        mean_s
    }
}
