//! The arrival rate one start-up time ahead, and how far off that tends to be.
//!
//! The forecast is a weighted sum of moving means of several lengths, of the latest jump, and of
//! what earlier cycles did next. The weights are refitted each second by ridge regression on the
//! forecasts that have just come due, so one model follows a trend, distrusts a burst or averages
//! out noise, whichever this service's traffic has rewarded.

use common::message::Outlook;
use serde::{Deserialize, Serialize};

use super::cycle::Cycle;
use crate::window::{Ewma, Recent};

const MEMORIES_S: [f64; 6] = [1.0, 4.0, 12.0, 40.0, 150.0, 600.0];
/// The mean that the others correct.
const BASE: usize = 1;
const FEATURES: usize = 9;
/// A change of more Poisson deviations than this is a jump.
const JUMP_DEVIATIONS: f64 = 1.5;
/// A squared error of more than this many usual ones counts for less.
const FULLY_TRUSTED_ERROR: f64 = 1.8;
const RECENT_ERROR_MEMORY_S: f64 = 80.0;
const USUAL_ERROR_MEMORY_S: f64 = 600.0;
const RECENT_ERROR_SHARE: f64 = 0.2;
const WEIGHT_MEMORY_S: f64 = 3000.0;
const DOUBT_S: f64 = 10.0;
/// The prior weights' worth, in independent forecasts.
const RIDGE: f64 = 14.0;
const SWING_DEVIATIONS: f64 = 2.5;
const MAX_LEAD_S: usize = 600;

type Vector = [f64; FEATURES];

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Issued {
    features: Vector,
    base_rps: f64,
    ahead_rps: f64,
    /// The variance that Poisson arrivals would have; errors are weighed against it.
    scale: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Forecaster {
    means: [Ewma; MEMORIES_S.len()],
    rates: Recent<f64>,
    /// One for patterns of up to 100 minutes, one for those of up to 25 hours.
    cycles: [Cycle; 2],
    issued: Recent<Issued>,
    gram: [Vector; FEATURES],
    moments: Vector,
    weights: Vector,
    recent_error: Ewma,
    usual_error: Ewma,
    steady_s: f64,
}

/// Before a service's own traffic has spoken: the further ahead, the more load returns to its usual level.
fn prior_weights(horizon_s: usize) -> Vector {
    let far = horizon_s as f64 / (horizon_s as f64 + 20.0);
    [0.35, 0.2, 0.0, 0.2 * far, 0.5 * far - 0.03, 0.35, 0.0, 0.5, 0.3]
}

impl Default for Forecaster {
    fn default() -> Self {
        Self {
            means: Default::default(),
            rates: Recent::default(),
            cycles: [Cycle::new(1), Cycle::new(15)],
            issued: Recent::default(),
            gram: Default::default(),
            moments: Vector::default(),
            weights: prior_weights(10),
            recent_error: Ewma::default(),
            usual_error: Ewma::default(),
            steady_s: 0.0,
        }
    }
}

impl Forecaster {
    /// Call once a second; with `None` while the rate is unknown, which keeps cycles in phase.
    pub(crate) fn observe(&mut self, rps: Option<f64>, startup_s: f64) -> Outlook {
        let Some(rps) = rps else {
            let level_rps = self.means[BASE].mean().unwrap_or(0.0);
            self.cycles.iter_mut().for_each(|cycle| cycle.observe(level_rps));
            self.issued = Recent::default();
            return Outlook { rps: level_rps, ahead_rps: level_rps, ..Outlook::default() };
        };
        let lead_s = (startup_s.round() as usize).min(MAX_LEAD_S);
        let span_s = 3 + lead_s / 4;
        self.rates.push(rps, MAX_LEAD_S);
        self.cycles.iter_mut().for_each(|cycle| cycle.observe(rps));
        self.means
            .iter_mut()
            .zip(MEMORIES_S)
            .for_each(|(mean, memory_s)| mean.add(rps, 1.0, memory_s));
        if let (Some(&due), Some(actual_rps)) =
            (self.issued.get(lead_s + span_s - 1), self.rates.mean_of_last(span_s))
        {
            self.learn(&due, actual_rps, lead_s + span_s, span_s);
        }

        let means = self.means.map(|mean| mean.mean().unwrap_or(rps));
        let base_rps = means[BASE];
        let scale = 0.1 * means[2] + 0.9 * means[5] + 0.1;
        let spread_rps = self.spread_rps(scale, base_rps);
        // What lies far outside the usual swings is a new level, not a swing that will end.
        let swing_rps = SWING_DEVIATIONS * (spread_rps.powi(2) + scale / 4.0).sqrt();
        let pull_of = |mean_rps: f64| (mean_rps - base_rps).max(-swing_rps);
        let jump_rps = beyond(means[0] - means[2], JUMP_DEVIATIONS * (means[2] / 3.0).sqrt());
        let [short_cycle, long_cycle] = self.cycles.each_ref().map(|cycle| {
            cycle.expected_change_rps(MEMORIES_S[2] as usize, lead_s + span_s, span_s)
        });
        let features = [
            means[0] - base_rps,
            means[2] - base_rps,
            pull_of(means[3]),
            pull_of(means[4]),
            pull_of(means[5]),
            jump_rps.max(0.0),
            jump_rps.min(0.0),
            short_cycle,
            long_cycle,
        ];
        let highest_rps =
            means.into_iter().fold(0.0, f64::max) * 2.0 + short_cycle.max(long_cycle).max(0.0);
        let ahead_rps = (base_rps + dot(&self.weights, &features)).clamp(0.0, highest_rps);
        self.issued.push(Issued { features, base_rps, ahead_rps, scale }, 2 * MAX_LEAD_S);

        let is_level = |short: usize, long: usize| {
            (means[short] - means[long]).abs()
                <= 4.0 * (means[long] / (2.0 * MEMORIES_S[short])).sqrt() + 0.07 * means[long]
        };
        self.steady_s = if is_level(2, 4) && is_level(3, 5) { self.steady_s + 1.0 } else { 0.0 };
        Outlook {
            rps: (base_rps + 0.7 * jump_rps).max(0.0),
            ahead_rps,
            spread_rps,
            steady_s: self.steady_s,
            cycle_s: self.cycles.iter().find_map(Cycle::period_s),
        }
    }

    fn learn(&mut self, due: &Issued, actual_rps: f64, horizon_s: usize, span_s: usize) {
        let error_rps = actual_rps - due.ahead_rps;
        let squared_error = error_rps.powi(2) / due.scale;
        let usual = self.usual_error.mean().unwrap_or(0.0).max(0.0) + 1.0 / span_s as f64;
        // One freak burst must neither set the weights nor widen the margin for an hour.
        let trust = (FULLY_TRUSTED_ERROR * usual / squared_error.max(1e-9)).min(1.0).sqrt();
        let excess = squared_error * trust - actual_rps / span_s as f64 / due.scale;
        self.recent_error.add(excess, 1.0, RECENT_ERROR_MEMORY_S);
        self.usual_error.add(excess, 1.0, USUAL_ERROR_MEMORY_S);

        let kept = 1.0 - 1.0 / WEIGHT_MEMORY_S;
        let weight = trust / due.scale / (usual * horizon_s as f64);
        for (row, feature) in due.features.iter().enumerate() {
            self.moments[row] =
                self.moments[row] * kept + weight * feature * (actual_rps - due.base_rps);
            for (sum, other) in self.gram[row].iter_mut().zip(due.features) {
                *sum = *sum * kept + weight * feature * other;
            }
        }
        // One Gauss-Seidel sweep a second keeps up with sums that change this slowly.

        for (row, prior) in prior_weights(horizon_s).into_iter().enumerate() {
            let residual = self.moments[row] - dot(&self.gram[row], &self.weights)
                + RIDGE * (prior - self.weights[row]);
            self.weights[row] += residual / (self.gram[row][row] + RIDGE);
        }
    }

    fn spread_rps(&self, scale: f64, level_rps: f64) -> f64 {
        let [recent, usual] =
            [self.recent_error, self.usual_error].map(|error| error.mean().unwrap_or(0.0).max(0.0));
        let measured = scale * (RECENT_ERROR_SHARE * recent + (1.0 - RECENT_ERROR_SHARE) * usual);
        // Until errors have been seen, assume that the load may move by a good part of itself.
        let doubt = (DOUBT_S / (DOUBT_S + self.usual_error.weight)).powi(2);
        (doubt * (0.2 * level_rps).powi(2) + (1.0 - doubt) * measured).sqrt()
    }
}

fn dot(left: &Vector, right: &Vector) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

/// The part of `value` that lies outside ±`noise`.
fn beyond(value: f64, noise: f64) -> f64 {
    value - value.clamp(-noise, noise)
}
