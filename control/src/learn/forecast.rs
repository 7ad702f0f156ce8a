//! The arrival rate one start-up time ahead, and how far off that tends to be.
//!
//! The forecast is a weighted sum of moving means of several lengths, of the latest jump, and of
//! what earlier cycles did next. The weights are refitted each second by ridge regression on the
//! forecasts that have just come due, so one model follows a trend, distrusts a burst or averages
//! out noise, whichever this service's traffic has rewarded.

use common::message::Outlook;
use serde::{Deserialize, Serialize};

use super::cycle::Cycle;
use crate::{
    k,
    window::{Fading, Recent},
};

const MEMORIES_S: [f64; 6] = [1.0, 4.0, 12.0, 40.0, 150.0, 600.0];
/// The mean that the others correct.
const BASE: usize = 1;
const FEATURES: usize = 9;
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
    means: [Fading; MEMORIES_S.len()],
    rates: Recent<f64>,
    /// One for patterns of up to 100 minutes, one for those of up to 25 hours.
    cycles: [Cycle; 2],
    issued: Recent<Issued>,
    gram: [Vector; FEATURES],
    moments: Vector,
    weights: Vector,
    recent_error: Fading,
    usual_error: Fading,
    steady_s: f64,
}

fn prior_weights(horizon_s: usize) -> Vector {
    let far = horizon_s as f64 / (horizon_s as f64 + 20.0) - 0.5;
    [
        k!("P0", 0.3) + far * k!("Q0", 0.0),
        k!("P1", 0.2) + far * k!("Q1", 0.0),
        k!("P2", 0.0) + far * k!("Q2", 0.0),
        k!("P3", 0.1) + far * k!("Q3", 0.2),
        k!("P4", 0.22) + far * k!("Q4", 0.55),
        k!("P5", 0.35) + far * k!("Q5", 0.0),
        k!("P6", 0.0),
        k!("P7", 0.5),
        0.3,
    ]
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
            recent_error: Fading::default(),
            usual_error: Fading::default(),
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
        let span_s = (k!("SPAN0", 3.0) + k!("SPAN1", 0.25) * lead_s as f64) as usize;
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
        let scale = (1.0 - k!("SCL", 0.85)) * means[2] + k!("SCL", 0.85) * means[5] + 0.1;
        let jump_rps = beyond(means[0] - means[2], k!("JUMP", 1.5) * (means[2] / 3.0).sqrt());
        let [short_cycle, long_cycle] = self.cycles.each_ref().map(|cycle| {
            cycle.expected_change_rps(k!("CPAST", 12.0) as usize, lead_s + span_s, span_s)
        });
        let features = [
            means[0] - base_rps,
            means[2] - base_rps,
            means[3] - base_rps,
            means[4] - base_rps,
            means[5] - base_rps,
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
            rps: base_rps + jump_rps * k!("NOWJ", 0.7),
            ahead_rps,
            spread_rps: self.spread_rps(scale, base_rps),
            steady_s: self.steady_s,
            cycle_s: self.cycles.iter().find_map(Cycle::period_s),
        }
        .floored()
    }

    fn learn(&mut self, due: &Issued, actual_rps: f64, horizon_s: usize, span_s: usize) {
        let error_rps = actual_rps - due.ahead_rps;
        let squared_error = error_rps.powi(2) / due.scale;
        let usual = self.usual_error.mean().unwrap_or(0.0).max(0.0) + 1.0 / span_s as f64;
        // One freak burst must neither set the weights nor widen the margin for an hour.
        let trust = (k!("HUB", 2.5) * usual / squared_error.max(1e-9)).min(1.0).sqrt();
        let sided = if error_rps > 0.0 { k!("UP", 1.0) } else { 2.0 - k!("UP", 1.0) };
        let excess = sided * squared_error * trust - actual_rps / span_s as f64 / due.scale;
        self.recent_error.add(excess, 1.0, k!("RMEM", 80.0));
        self.usual_error.add(excess, 1.0, k!("UMEM", 600.0));

        let kept = 1.0 - 1.0 / k!("WMEM", 3000.0);
        let weight = trust / due.scale / (usual * horizon_s as f64);
        for (row, feature) in due.features.iter().enumerate() {
            self.moments[row] =
                self.moments[row] * kept + weight * feature * (actual_rps - due.base_rps);
            for (sum, other) in self.gram[row].iter_mut().zip(due.features) {
                *sum = *sum * kept + weight * feature * other;
            }
        }
        // One Gauss-Seidel sweep a second keeps up with sums that change this slowly.
        let ridge = k!("RIDGE", 14.0);
        for (row, prior) in prior_weights(horizon_s).into_iter().enumerate() {
            let residual = self.moments[row] - dot(&self.gram[row], &self.weights)
                + ridge * (prior - self.weights[row]);
            self.weights[row] += residual / (self.gram[row][row] + ridge);
        }
    }

    fn spread_rps(&self, scale: f64, level_rps: f64) -> f64 {
        let [recent, usual] =
            [self.recent_error, self.usual_error].map(|error| error.mean().unwrap_or(0.0).max(0.0));
        let measured = scale * (k!("RW", 0.2) * recent + (1.0 - k!("RW", 0.2)) * usual);
        // Until errors have been seen, assume that the load may move by a good part of itself.
        let doubt = (k!("DOUBT", 10.0) / (k!("DOUBT", 10.0) + self.usual_error.weight)).powi(2);
        (doubt * (0.2 * level_rps).powi(2) + (1.0 - doubt) * measured).sqrt()
    }
}

trait Floored {
    fn floored(self) -> Self;
}
impl Floored for Outlook {
    fn floored(self) -> Self {
        Self { rps: self.rps.max(0.0), ..self }
    }
}

fn dot(left: &Vector, right: &Vector) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

/// The part of `value` that lies outside ±`noise`.
fn beyond(value: f64, noise: f64) -> f64 {
    value - value.clamp(-noise, noise)
}
