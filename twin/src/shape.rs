//! The shape of a service's times, far tail included.
//!
//! It is kept as the logarithm of the quantile at evenly spaced normal scores `z`. A log-normal is then
//! a straight line, and a tail that has too few samples is continued as one.

use common::Sketch;
use rand::RngExt;
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};
use statrs::distribution::{Continuous, ContinuousCDF, Normal};

use crate::Rng;

const LOWEST_Z: f64 = -3.0;
const Z_STEP: f64 = 0.25;
const POINTS: usize = 31;
/// A quantile is taken as measured if this many samples lie beyond it.
const LEAST_TAIL_SAMPLES: f64 = 8.0;
/// A tail is continued with the slope of this many steps.
const SLOPE_STEPS: usize = 6;
/// A step of more than this many usual ones is the jump to another mode, and says nothing of the tail.
const MODE_JUMP_STEPS: f64 = 4.0;
/// The quickest 2% of requests are over before another can slow them down.
const UNSTRETCHED_Z: f64 = -2.0;

/// Its mean is 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape([f64; POINTS]);

fn z_of(point: usize) -> f64 {
    LOWEST_Z + point as f64 * Z_STEP
}

impl Shape {
    /// Fewer requests than this give no shape.
    pub const LEAST_SAMPLES: u64 = 100;

    /// `dispersion` is the squared coefficient of variation.
    pub fn lognormal(dispersion: f64) -> Self {
        let sigma = dispersion.ln_1p().sqrt();
        Self(std::array::from_fn(|point| sigma * z_of(point))).normalised()
    }

    pub fn of(times: &Sketch) -> Option<Self> {
        let count = Some(times.count()).filter(|count| *count >= Self::LEAST_SAMPLES)? as f64;
        let share_of = |point: usize| Normal::standard().cdf(z_of(point));
        let is_measured = |point: &usize| {
            share_of(*point).min(1.0 - share_of(*point)) * count >= LEAST_TAIL_SAMPLES
        };
        let (first, last) = ((0..POINTS).find(is_measured)?, (0..POINTS).rfind(is_measured)?);
        let mut logs = [0.0; POINTS];
        for (point, log) in logs.iter_mut().enumerate().take(last + 1).skip(first) {
            *log = times.quantile_s(share_of(point))?.ln();
        }
        let slope_from = |point: usize| {
            let mut steps: [f64; SLOPE_STEPS] =
                std::array::from_fn(|step| logs[point + step + 1] - logs[point + step]);
            steps.sort_by(f64::total_cmp);
            let most = MODE_JUMP_STEPS * steps[SLOPE_STEPS / 2];
            steps.iter().map(|step| step.min(most)).sum::<f64>() / SLOPE_STEPS as f64
        };
        // Even so, a tail is no steeper than a very long one.
        let [lower, upper] =
            [first, last - SLOPE_STEPS].map(|point| slope_from(point).min(1.5 * Z_STEP));
        let continued = |point: usize| {
            logs[point.clamp(first, last)] - lower * first.saturating_sub(point) as f64
                + upper * point.saturating_sub(last) as f64
        };
        Some(Self(std::array::from_fn(continued)).normalised())
    }

    /// The shape of the work behind times that shared cores made `stretch` times longer on average.
    ///
    /// Long requests are stretched most, so the spread is shrunk about the quickest until the mean fits.
    pub fn without_stretch(&self, stretch: f64) -> Self {
        let anchor = self.log_at(UNSTRETCHED_Z);
        let shrunk = |power: f64| Self(self.0.map(|log| anchor + power * (log - anchor)));
        let (mut low, mut high) = (0.2, 1.0);
        for _ in 0..10 {
            let middle = f64::midpoint(low, high);
            if shrunk(middle).mean() * stretch > 1.0 { high = middle } else { low = middle }
        }
        shrunk(high).normalised()
    }

    fn mean(&self) -> f64 {
        const STEP: f64 = 0.05;
        let scores = (-100..=120).map(|index| f64::from(index) * STEP);
        scores.map(|z| STEP * Normal::standard().pdf(z) * self.log_at(z).exp()).sum()
    }

    fn normalised(self) -> Self {
        let log_mean = self.mean().ln();
        Self(self.0.map(|log| log - log_mean))
    }

    #[inline]
    fn log_at(&self, z: f64) -> f64 {
        let position = ((z - LOWEST_Z) / Z_STEP).clamp(0.0, (POINTS - 1) as f64);
        let below = (position as usize).min(POINTS - 2);
        self.0[below] + (position - below as f64) * (self.0[below + 1] - self.0[below])
    }

    /// `share` is from 0 to 1.
    pub fn quantile(&self, share: f64) -> f64 {
        self.log_at(Normal::standard().inverse_cdf(share.clamp(0.0, 1.0))).exp()
    }

    #[inline]
    pub(crate) fn draw(&self, rng: &mut Rng) -> f64 {
        self.log_at(rng.sample(StandardNormal)).exp()
    }

    pub(crate) fn is_sane(&self) -> bool {
        self.0.iter().all(|log| log.abs() < 50.0) && (self.mean() - 1.0).abs() < 0.01
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded;

    fn sketch_of(shape: &Shape, count: u64) -> Sketch {
        let (mut times, mut rng) = (Sketch::default(), seeded(1, 0));
        (0..count).for_each(|_| times.record(0.1 * shape.draw(&mut rng)));
        times
    }

    #[test]
    fn the_tail_reaches_beyond_the_samples() {
        let truth = Shape::lognormal(1.0);
        let fitted = Shape::of(&sketch_of(&truth, 2_000)).unwrap();
        for share in [0.1, 0.5, 0.99, 0.9999] {
            let ratio = fitted.quantile(share) / truth.quantile(share);
            assert!((0.8..1.25).contains(&ratio), "{share}: {ratio}");
        }
    }

    #[test]
    fn a_handful_of_requests_gives_no_shape() {
        assert_eq!(Shape::of(&sketch_of(&Shape::lognormal(1.0), 50)), None);
    }
}
