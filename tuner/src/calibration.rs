//! Keeps a twin fitted to telemetry.

use common::{Sketch, message::Step};
use twin::Twin;

const SHAPE_POINTS: usize = 512;
/// The shape comes from the last one to two generations of this many unqueued requests.
const GENERATION_REQUESTS: u64 = 5_000;
/// A mean that moves by more than this within one round is another service.
const DEPLOY_CHANGE: f64 = 0.15;

#[derive(Default)]
pub(super) struct Calibration {
    current: Sketch,
    previous: Sketch,
    twin: Option<Twin>,
}

impl Calibration {
    pub(super) fn twin(&self) -> Option<&Twin> {
        self.twin.as_ref()
    }

    /// True if the service has changed so much that what was simulated so far is of another.
    pub(super) fn learn(&mut self, steps: &[Step]) -> bool {
        let Some((capacity, service_s)) =
            steps.last().and_then(|step| Some((step.capacity, step.capacity.service_s?)))
        else {
            return false;
        };
        let has_moved = |old: f64, new: f64| (new / old).ln().abs() > DEPLOY_CHANGE;
        let is_another =
            self.twin.as_ref().is_some_and(|twin| has_moved(twin.service_s, service_s));
        if is_another || self.current.count() >= GENERATION_REQUESTS {
            self.previous = std::mem::take(&mut self.current);
        }
        if is_another {
            self.previous.clear();
        }
        let of_this_service = steps.iter().filter(|step| {
            step.capacity.service_s.is_some_and(|then_s| !has_moved(then_s, service_s))
        });
        of_this_service.for_each(|step| self.current.merge(&step.observation.unqueued));

        let mut times = self.previous.clone();
        times.merge(&self.current);
        let before = self.twin.take();
        let slots_moved = before.as_ref().is_some_and(|twin| {
            has_moved(f64::from(twin.slots), f64::from(capacity.slots_at_most))
        });
        // A saturated service has no unqueued requests, so it keeps the shape that it had.
        let shape = shape_of(&times).or(before.map(|twin| twin.shape().to_vec()));
        self.twin = shape
            .map(|shape| Twin::new(service_s, capacity.slots_at_most, capacity.startup_s, shape));
        is_another || slots_moved
    }
}

fn shape_of(times: &Sketch) -> Option<Vec<f64>> {
    let mean_s = times.mean_s()?;
    let per_point = times.count() as f64 / SHAPE_POINTS as f64;
    let (mut shape, mut below) = (Vec::with_capacity(SHAPE_POINTS), 0.0);
    for (start_s, end_s, count) in times.buckets() {
        while (shape.len() as f64 + 0.5) * per_point < below + count {
            let within = ((shape.len() as f64 + 0.5) * per_point - below) / count;
            shape.push((start_s + within * (end_s - start_s)) / mean_s);
        }
        below += count;
    }
    Some(shape)
}
