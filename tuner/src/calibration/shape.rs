//! Gathers the requests that show the shape of the service time.
//!
//! Those are the ones that found their replica idle and, since a replica with many slots never is, all of
//! a second in which next to none waited. Failing both, the shape is a log-normal whose variance is read
//! from the queues: the time of the `n`th in line is the sum of `n` service times.
//! Of a histogram, the seconds with the least queueing are taken, and their stretch is taken out.

use common::{Sketch, message::Step};
use twin::Shape;

/// The shape comes from the last one to two generations of this many requests.
const GENERATION_REQUESTS: u64 = 30_000;
/// It is fitted again when the samples have grown by this share.
const REFIT_GROWTH: f64 = 0.1;
/// A shape that was fitted earlier gives way to one of this many new requests.
const SUCCEEDING_REQUESTS: u64 = 1_000;
/// In service times.
const NEGLIGIBLE_WAIT: f64 = 0.1;
/// A histogram's second counts if its mean is within this ratio of the least, which doubles in a day.
const LIGHT_LATENCY_RATIO: f64 = 1.15;
const LEAST_RISE_PER_S: f64 = 1.000_008;

#[derive(Default)]
pub(super) struct ShapeSurvey {
    current: Sketch,
    previous: Sketch,
    added_since_fit: u64,
    /// The squared coefficient of variation that the queues show, times its degrees of freedom; and those.
    queued: (f64, f64),
    fitted: Option<Shape>,
    is_inherited: bool,
    /// Of a histogram, whose times all include their waits: the least mean latency of late.
    least_latency_s: Option<f64>,
}

impl ShapeSurvey {
    pub(super) fn begin_with(&mut self, shape: Shape) {
        (self.fitted, self.is_inherited) = (Some(shape), true);
    }

    pub(super) fn forget_samples(&mut self) {
        *self = Self {
            is_inherited: self.fitted.is_some(),
            fitted: self.fitted.take(),
            ..Self::default()
        };
    }

    pub(super) fn add(&mut self, step: &Step) {
        let (seen, slots) = (&step.observation, f64::from(step.capacity.slots));
        let (mut requests, mut waits) = (0.0, 0.0);
        for bin in seen.by_load.iter().filter(|bin| bin.sum_s > 0.0) {
            let turns = (f64::from(bin.outstanding) / slots).max(1.0);
            (requests, waits) = (requests + bin.count, waits + bin.count * (turns - 1.0));
            let spread = bin.sum_squares_s2 * (bin.count / bin.sum_s).powi(2) - bin.count;
            self.queued.0 += spread.max(0.0) * if step.capacity.shares_cores { 1.0 } else { turns };
            self.queued.1 += (bin.count - 1.0).max(0.0);
        }
        let is_light = seen.coarse.is_some() && self.is_among_the_lightest(step);
        let (all, unqueued) = match &seen.work {
            Some(work) => (&work.all, &work.unqueued),
            None => (&seen.latency, &seen.unqueued),
        };
        // A stream's work is timed from its first byte, which leaves its wait out.
        let holds_no_waits = step.capacity.pace.is_some() || waits < NEGLIGIBLE_WAIT * requests;
        let times = if is_light || holds_no_waits { all } else { unqueued };
        self.current.merge(times);
        self.added_since_fit += times.count();
    }

    fn is_among_the_lightest(&mut self, step: &Step) -> bool {
        let seen = &step.observation;
        if seen.succeeded_rps <= 0.0 {
            return false;
        }
        // Chance makes the mean of few requests low now and then.
        let doubt = 1.0 + 2.0 / (seen.succeeded_rps * seen.lag_s()).sqrt();
        let latency_s = seen.concurrency / seen.succeeded_rps;
        let least_s = self.least_latency_s.map_or(f64::MAX, |least_s| least_s * LEAST_RISE_PER_S);
        let least_s = least_s.min(doubt * latency_s);
        self.least_latency_s = Some(least_s);
        latency_s <= LIGHT_LATENCY_RATIO * least_s
    }

    /// `None` until enough requests have been seen.
    pub(super) fn shape(&mut self, service_s: f64, shares_cores: bool) -> Option<Shape> {
        let count = self.current.count() + self.previous.count();
        let least = if self.is_inherited { SUCCEEDING_REQUESTS } else { Shape::LEAST_SAMPLES };
        if count >= least && self.added_since_fit as f64 >= REFIT_GROWTH * count as f64 {
            let mut times = self.previous.clone();
            times.merge(&self.current);
            let (shape, stretch) = (Shape::of(&times)?, times.mean_s()? / service_s);
            self.fitted = Some(if shares_cores || self.least_latency_s.is_some() {
                shape.without_stretch(stretch)
            } else {
                shape
            });
            (self.added_since_fit, self.is_inherited) = (0, false);
            if self.current.count() >= GENERATION_REQUESTS {
                self.previous = std::mem::take(&mut self.current);
            }
        }
        let by_queues = || {
            let (spread, freedom) = self.queued;
            (freedom >= Shape::LEAST_SAMPLES as f64)
                .then(|| Shape::lognormal((spread / freedom).min(25.0)))
        };
        self.fitted.clone().or_else(by_queues)
    }
}
