//! The arrival rate one start-up time ahead, and how far off that tends to be.
//!
//! `forecast = base + w · x`. The base is a moving mean of 4 s. The features `x` are the distances to
//! means of other lengths, the latest jump, and what earlier cycles and weeks did next. Each second the
//! weights are refitted on the forecasts that have just come due, by ridge regression towards a prior:
//! `(Σ a x xᵀ + λ I) w = Σ a x (actual − base) + λ prior`. A forecast's weight `a` fades with its age and
//! is less for a freak error. So one model follows a trend, distrusts a burst or averages out noise,
//! whichever this service's traffic has rewarded.

use common::message::{Outlook, Sight};
use serde::{Deserialize, Serialize};

use super::{
    cycle::Cycle,
    week::{WEEK_S, Week},
};
use crate::window::{Ewma, Recent};

const FEATURES: usize = 10;
const MAX_LEAD_S: usize = 600;
/// Forecasts are kept for this many seconds more than twice their horizon, in case starts turn out slower.
const SPARE_FORECASTS: usize = 128;
/// After a gap of this many memories, nothing of a mean is left.
const MEMORIES_TO_FORGET: f64 = 25.0;

// Fitted on the traces of the single-setting benchmark, as are the prior weights and the factors below.
const MEMORIES_S: [f64; 6] = [1.0, 4.0, 12.0, 40.0, 150.0, 600.0];
/// The mean that the others correct.
const BASE: usize = 1;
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

type Vector = [f64; FEATURES];

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Issued {
    features: Vector,
    base_rps: f64,
    ahead_rps: f64,
    /// The variance that Poisson arrivals would have; errors are weighed against it.
    scale: f64,
}

/// What a forecast has learned. It is bounded, at about 65,000 numbers after three weeks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForecastMemory {
    /// The wall clock at the next second to be observed.
    unix_s: f64,
    means: [Ewma; MEMORIES_S.len()],
    /// One for patterns of up to 100 minutes, one for those of up to 25 hours.
    cycles: [Cycle; 2],
    week: Week,
    gram: [Vector; FEATURES],
    moments: Vector,
    weights: Vector,
    recent_error: Ewma,
    usual_error: Ewma,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Forecaster {
    learned: ForecastMemory,
    /// Set from a restore until the clock has told how long the gap was.
    is_resuming: bool,
    rates: Recent<f64>,
    issued: Recent<Issued>,
    /// The rate of the agents that are heard, while others are silent.
    partial_rate: Ewma,
    steady_s: f64,
}

/// Before a service's own traffic has spoken: the further ahead, the more load returns to its usual level.
fn prior_weights(horizon_s: usize) -> Vector {
    let far = horizon_s as f64 / (horizon_s as f64 + 20.0);
    [0.35, 0.2, 0.0, 0.2 * far, 0.5 * far - 0.03, 0.35, 0.0, 0.5, 0.3, 0.8]
}

impl Default for ForecastMemory {
    fn default() -> Self {
        Self {
            unix_s: 0.0,
            means: Default::default(),
            cycles: [Cycle::new(1), Cycle::new(15)],
            week: Week::default(),
            gram: Default::default(),
            moments: Vector::default(),
            weights: prior_weights(10),
            recent_error: Ewma::default(),
            usual_error: Ewma::default(),
        }
    }
}

impl ForecastMemory {
    /// Whether a forecaster could have left it. One from a file may be anything.
    pub(crate) fn is_sane(&self) -> bool {
        let is_bounded = |figure: f64| figure.abs() < 1e15;
        let is_weighed = |ewma: &Ewma| (0.0..=1e6).contains(&ewma.weight);
        let errors = [self.recent_error, self.usual_error];
        let sums = self.gram.iter().chain([&self.moments, &self.weights]).flatten();
        (0.0..=1e11).contains(&self.unix_s)
            && self.means.iter().chain(&errors).all(is_weighed)
            && self.means.iter().filter_map(Ewma::mean).all(|rps| (0.0..=1e8).contains(&rps))
            && errors.iter().filter_map(Ewma::mean).chain(sums.copied()).all(is_bounded)
            && (0..FEATURES).all(|row| self.gram[row][row] >= 0.0)
            && self.cycles.iter().zip(&Self::default().cycles).all(|(own, new)| own.is_sane_as(new))
            && self.week.is_sane()
    }

    /// Lets `gap_s` pass unseen. After a clock that went back, cycles cannot be put in phase.
    fn skip(&mut self, gap_s: f64) {
        let seconds = if gap_s < -2.0 { usize::MAX } else { gap_s.round() as usize };
        for cycle in &mut self.cycles {
            cycle.skip(seconds);
        }
        for (mean, memory_s) in self.means.iter_mut().zip(MEMORIES_S) {
            for _ in 0..seconds.min((MEMORIES_TO_FORGET * memory_s) as usize) {
                mean.add(0.0, 0.0, memory_s);
            }
        }
    }
}

impl Forecaster {
    /// `None` until a rate has been seen.
    pub(crate) fn memory(&self) -> Option<&ForecastMemory> {
        Some(&self.learned).filter(|learned| learned.means.iter().any(|mean| mean.weight > 0.0))
    }

    pub(crate) fn restore(&mut self, learned: ForecastMemory) {
        *self = Self { learned, is_resuming: true, ..Self::default() };
    }

    /// Tells the wall clock of the next second to be observed. Without it, seconds are counted.
    pub(crate) fn set_clock(&mut self, unix_s: f64) {
        if std::mem::take(&mut self.is_resuming) {
            self.learned.skip(unix_s - self.learned.unix_s);
        }
        self.learned.unix_s = unix_s;
    }

    /// Call once a second. Only a rate that was seen in full is learned from.
    pub(crate) fn observe(&mut self, sight: Sight, rps: f64, startup_s: f64) -> Outlook {
        for cycle in &mut self.learned.cycles {
            cycle.observe((sight == Sight::Full).then_some(rps));
        }
        let outlook = match sight {
            Sight::Full => self.forecast(rps, startup_s),
            Sight::Partial => self.hold_level(Some(rps)),
            Sight::Blind => self.hold_level(None),
        };
        self.learned.unix_s += 1.0;
        outlook
    }

    /// The last level that was seen in full, or the partial rate if even that is higher.
    fn hold_level(&mut self, partial_rps: Option<f64>) -> Outlook {
        self.issued = Recent::default();
        let level_rps = self.learned.means[BASE].mean().unwrap_or(0.0);
        let Some(partial_rps) = partial_rps else {
            return Outlook { rps: level_rps, ahead_rps: level_rps, ..Outlook::default() };
        };
        self.partial_rate.add(partial_rps, 1.0, MEMORIES_S[BASE]);
        let mean_rps = self.partial_rate.mean().unwrap_or(partial_rps);
        let jump_rps = beyond(partial_rps - mean_rps, 2.0 * JUMP_DEVIATIONS * mean_rps.sqrt());
        let rps = level_rps.max(mean_rps + jump_rps.max(0.0));
        let spread_rps = self.spread_rps(rps + 0.1, rps);
        Outlook { rps, ahead_rps: rps, spread_rps, ..Outlook::default() }
    }

    fn forecast(&mut self, rps: f64, startup_s: f64) -> Outlook {
        self.partial_rate = Ewma::default();
        let lead_s = (startup_s.round() as usize).min(MAX_LEAD_S);
        let span_s = 3 + lead_s / 4;
        self.rates.push(rps, MAX_LEAD_S);
        self.learned.week.observe(self.learned.unix_s, rps);
        self.learned
            .means
            .iter_mut()
            .zip(MEMORIES_S)
            .for_each(|(mean, memory_s)| mean.add(rps, 1.0, memory_s));
        if let (Some(&due), Some(actual_rps)) =
            (self.issued.get(lead_s + span_s - 1), self.rates.mean_of_last(span_s))
        {
            self.learn(&due, actual_rps, lead_s + span_s, span_s);
        }

        let means = self.learned.means.map(|mean| mean.mean().unwrap_or(rps));
        let base_rps = means[BASE];
        let scale = 0.1 * means[2] + 0.9 * means[5] + 0.1;
        let spread_rps = self.spread_rps(scale, base_rps);
        // What lies far outside the usual swings is a new level, not a swing that will end.
        let swing_rps = SWING_DEVIATIONS * (spread_rps.powi(2) + scale / 4.0).sqrt();
        let pull_of = |mean_rps: f64| (mean_rps - base_rps).max(-swing_rps);
        let jump_rps = beyond(means[0] - means[2], JUMP_DEVIATIONS * (means[2] / 3.0).sqrt());
        let [short_cycle, long_cycle] = self.learned.cycles.each_ref().map(|cycle| {
            cycle.expected_change_rps(MEMORIES_S[2] as usize, lead_s + span_s, span_s)
        });
        let ahead_s = lead_s as f64 + span_s as f64 / 2.0;
        let week = self.learned.week.expected_change_rps(self.learned.unix_s, ahead_s);
        // What happens every day happened a week ago too, and must not count twice.
        let week = week - long_cycle.clamp(week.min(0.0), week.max(0.0));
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
            week,
        ];
        let highest_rps = means.into_iter().fold(0.0, f64::max) * 2.0
            + short_cycle.max(long_cycle).max(0.0)
            + week.max(0.0);
        let ahead_rps = (base_rps + dot(&self.learned.weights, &features)).clamp(0.0, highest_rps);
        let kept = 2 * (lead_s + span_s) + SPARE_FORECASTS;
        self.issued.push(Issued { features, base_rps, ahead_rps, scale }, kept);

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
            cycle_s: self
                .learned
                .cycles
                .iter()
                .find_map(Cycle::period_s)
                .or((week != 0.0).then_some(WEEK_S)),
        }
    }

    fn learn(&mut self, due: &Issued, actual_rps: f64, horizon_s: usize, span_s: usize) {
        let error_rps = actual_rps - due.ahead_rps;
        let squared_error = error_rps.powi(2) / due.scale;
        let usual = self.learned.usual_error.mean().unwrap_or(0.0).max(0.0) + 1.0 / span_s as f64;
        // One freak burst must neither set the weights nor widen the margin for an hour.
        let trust = (FULLY_TRUSTED_ERROR * usual / squared_error.max(1e-9)).min(1.0).sqrt();
        let excess = squared_error * trust - actual_rps / span_s as f64 / due.scale;
        self.learned.recent_error.add(excess, 1.0, RECENT_ERROR_MEMORY_S);
        self.learned.usual_error.add(excess, 1.0, USUAL_ERROR_MEMORY_S);

        let kept = 1.0 - 1.0 / WEIGHT_MEMORY_S;
        let weight = trust / due.scale / (usual * horizon_s as f64);
        for (row, feature) in due.features.iter().enumerate() {
            self.learned.moments[row] =
                self.learned.moments[row] * kept + weight * feature * (actual_rps - due.base_rps);
            for (sum, other) in self.learned.gram[row].iter_mut().zip(due.features) {
                *sum = *sum * kept + weight * feature * other;
            }
        }
        // One Gauss-Seidel sweep a second keeps up with sums that change this slowly.
        for (row, prior) in prior_weights(horizon_s).into_iter().enumerate() {
            let residual = self.learned.moments[row]
                - dot(&self.learned.gram[row], &self.learned.weights)
                + RIDGE * (prior - self.learned.weights[row]);
            self.learned.weights[row] += residual / (self.learned.gram[row][row] + RIDGE);
        }
    }

    fn spread_rps(&self, scale: f64, level_rps: f64) -> f64 {
        let [recent, usual] = [self.learned.recent_error, self.learned.usual_error]
            .map(|error| error.mean().unwrap_or(0.0).max(0.0));
        let measured = scale * (RECENT_ERROR_SHARE * recent + (1.0 - RECENT_ERROR_SHARE) * usual);
        // Until errors have been seen, assume that the load may move by a good part of itself.
        let doubt = (DOUBT_S / (DOUBT_S + self.learned.usual_error.weight)).powi(2);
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

#[cfg(test)]
mod tests;
