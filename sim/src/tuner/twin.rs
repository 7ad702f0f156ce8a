//! A service's digital twin, and how it is kept fitted to telemetry.

use common::{Sketch, message::Step, service_time::ServiceTime};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::{
    Rng,
    pool::{ReplicaModel, Request},
    traffic::next_of_uniform,
};

const SHAPE_POINTS: usize = 512;
/// The shape comes from the last one to two generations of this many unqueued requests.
const GENERATION_REQUESTS: u64 = 5_000;
/// A mean that moves by more than this within one round is another service.
const DEPLOY_CHANGE: f64 = 0.15;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Twin {
    pub service_s: f64,
    pub slots: u32,
    pub startup_s: f64,
    /// Equally likely service times, ascending, scaled to a mean of 1.
    shape: Vec<f64>,
}

impl Twin {
    pub fn replica(&self) -> ReplicaModel {
        ReplicaModel::new(self.slots, self.startup_s)
    }

    pub fn service_time(&self) -> ServiceTime {
        ServiceTime::Empirical { quantiles_s: self.times_s().collect() }
    }

    pub(super) fn times_s(&self) -> impl DoubleEndedIterator<Item = f64> + ExactSizeIterator {
        self.shape.iter().map(|share| share * self.service_s)
    }

    /// `count` requests at random moments of the second that begins at `start_s`.
    pub(super) fn draw_second(&self, start_s: f64, count: u32, rng: &mut Rng) -> Vec<Request> {
        let mut arrival_s = start_s;
        let draw = |left| {
            arrival_s = next_of_uniform(rng, arrival_s, start_s + 1.0, left);
            Request {
                arrival_s,
                work_s: self.service_s * self.shape[rng.random_range(0..self.shape.len())],
                tag: 0,
            }
        };
        (1..=count).rev().map(draw).collect()
    }
}

#[derive(Default)]
pub(super) struct Learner {
    current: Sketch,
    previous: Sketch,
    twin: Option<Twin>,
}

impl Learner {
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
        let shape = shape_of(&times).or(before.map(|twin| twin.shape));
        self.twin = shape.map(|shape| Twin {
            service_s,
            slots: capacity.slots_at_most,
            startup_s: capacity.startup_s,
            shape,
        });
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
