//! The SimuScale paper's tuners of the latency threshold: random search and gradient descent.

use std::collections::VecDeque;

use common::{
    message::{Counts, Reason, Sight, Step, Tuning},
    spec::{PaperMode, PaperSearch, PaperTuner, Policy, ServiceSpec},
};
use rand::RngExt;

use twin::{Rng, Twin, pool::Request, seeded};

use crate::{
    Cause, Round, TwinCheck,
    rehearsal::{Rehearsal, Rehearsed},
    search::{Evidence, Search},
};

const RANDOM_SETS: usize = 5;
const RANDOM_SPREAD: f64 = 0.15;
const ITERATIONS: usize = 3;
const LEARNING_RATE: f64 = 0.1;
const EPSILON: f64 = 0.2;
/// The rate and epsilon are for this objective, and scale with another.
const PAPER_OBJECTIVE_S: f64 = 0.6;
const RESOURCE_TARGET: f64 = 0.5;
/// The most that one round multiplies or divides the threshold by.
const MAX_FACTOR: f64 = 1.5;
/// The threshold is not moved out of these multiples of the objective.
const RANGE: (f64, f64) = (0.25, 3.0);
/// A larger service is simulated as a part of itself with this rate, or at least this many replicas.
const THINNED_RPS: f64 = 200.0;
const THINNED_REPLICAS: f64 = 20.0;

struct Paper {
    spec: ServiceSpec,
    settings: PaperTuner,
    rng: Rng,
    /// Arrivals in each second since the last search, up to one horizon.
    recent_rps: VecDeque<f64>,
}

pub(crate) fn search(spec: &ServiceSpec, seed: u64) -> Option<Box<dyn Search>> {
    let Policy::Latency { tuner: Some(settings), .. } = spec.policy else { return None };
    Some(Box::new(Paper {
        spec: spec.clone(),
        settings,
        rng: seeded(seed, 5),
        recent_rps: VecDeque::new(),
    }))
}

fn is_usable(step: &&Step) -> bool {
    step.observation.sight == Sight::Full
        && !matches!(step.verdict.reason, Reason::Pinned | Reason::Paused | Reason::SetToZero)
}

impl Search for Paper {
    fn watch(&mut self, steps: &[Step], _: Option<&Twin>) -> Option<TwinCheck> {
        self.recent_rps.extend(steps.iter().filter(is_usable).map(|step| step.observation.rps));
        self.recent_rps
            .drain(..self.recent_rps.len().saturating_sub(self.settings.horizon_s as usize));
        None
    }

    /// Searches once a horizon, as the paper's longer simulations also give fewer updates.
    fn round(&mut self, evidence: &Evidence<'_>) -> Option<Round> {
        let Evidence {
            steps, twin, in_force: &Tuning::Latency { threshold_s: in_force_s }, ..
        } = *evidence
        else {
            return None;
        };
        if self.recent_rps.len() < self.settings.horizon_s as usize {
            return None;
        }
        let now = &steps.last().filter(is_usable)?.observation;
        let recent_rps = std::mem::take(&mut self.recent_rps);
        let peak_rps = recent_rps.iter().copied().reduce(f64::max).filter(|rps| *rps > 0.0)?;

        let part = (THINNED_RPS / peak_rps)
            .max(THINNED_REPLICAS / f64::from(now.replicas.ready.max(1)))
            .min(1.0);
        let thin = |count: u32| (part * f64::from(count)).ceil() as u32;
        let spec = ServiceSpec {
            min_replicas: thin(self.spec.min_replicas),
            max_replicas: thin(self.spec.max_replicas),
            ..self.spec.clone()
        };
        let mut draw = |start_s: usize, count: f64| {
            twin.draw_second(start_s as f64, (part * count).round().min(1e5) as u32, &mut self.rng)
        };
        let mut seconds: Vec<Vec<Request>> =
            recent_rps.iter().enumerate().map(|(second, rps)| draw(second, *rps)).collect();
        let backlog =
            draw(0, now.in_flight).into_iter().map(|request| Request { arrival_s: 0.0, ..request });
        seconds[0].splice(0..0, backlog);
        let replicas = Counts {
            ready: thin(now.replicas.ready),
            starting: thin(now.replicas.starting),
            ..Counts::default()
        };
        let mut round =
            self.search(&Rehearsal { spec: &spec, twin, replicas, seconds: &seconds }, in_force_s);
        for candidate in round.candidates.iter_mut().chain([&mut round.chosen]) {
            candidate.mean_replicas /= part;
            candidate.starts_per_hour /= part;
        }
        Some(round)
    }
}

impl Paper {
    fn search(&mut self, rehearsal: &Rehearsal<'_>, in_force_s: f64) -> Round {
        let (objective_s, mode) = (self.spec.objective.latency_s, self.settings.mode);
        let lowest_s = (in_force_s / MAX_FACTOR).max((RANGE.0 * objective_s).min(in_force_s));
        let highest_s = (in_force_s * MAX_FACTOR).min((RANGE.1 * objective_s).max(in_force_s));
        let mut candidates = Vec::new();
        let mut cost_of = |threshold_s: f64| {
            let outcome = rehearsal.run(&Tuning::Latency { threshold_s });
            candidates.push(outcome.candidate.clone());
            cost(mode, rehearsal.spec, &outcome)
        };
        let threshold_s = match self.settings.search {
            PaperSearch::Random => {
                let drawn_s = (0..RANDOM_SETS).map(|_| {
                    in_force_s * (1.0 + self.rng.random_range(-RANDOM_SPREAD..=RANDOM_SPREAD))
                });
                // The threshold in force comes first, and so wins a tie.
                let tried_s = [in_force_s]
                    .into_iter()
                    .chain(drawn_s.map(|drawn_s| drawn_s.clamp(lowest_s, highest_s)));
                tried_s
                    .map(|tried_s| (cost_of(tried_s), tried_s))
                    .min_by(|a, b| a.0.total_cmp(&b.0))
                    .map_or(in_force_s, |best| best.1)
            }
            PaperSearch::Gradient => {
                descend(in_force_s, objective_s / PAPER_OBJECTIVE_S, (lowest_s, highest_s), cost_of)
            }
        };
        Round {
            cause: if threshold_s == in_force_s { Cause::Kept } else { Cause::LowerCost },
            previous: Tuning::Latency { threshold_s: in_force_s },
            chosen: rehearsal.run(&Tuning::Latency { threshold_s }).candidate,
            candidates,
            allowed_violation_pct: None,
            twin: None,
        }
    }
}

/// Gradient descent by central differences, in which the paper's second is `unit_s` long.
fn descend(
    start_s: f64,
    unit_s: f64,
    range_s: (f64, f64),
    mut cost_of: impl FnMut(f64) -> f64,
) -> f64 {
    (0..ITERATIONS).fold(start_s, |at_s, _| {
        let (below_s, above_s) =
            ((at_s - EPSILON * unit_s).max(at_s / 4.0), at_s + EPSILON * unit_s);
        let slope = (cost_of(above_s) - cost_of(below_s)) / ((above_s - below_s) / unit_s);
        (at_s - LEARNING_RATE * slope * unit_s).clamp(range_s.0, range_s.1)
    })
}

fn cost(mode: PaperMode, spec: &ServiceSpec, outcome: &Rehearsed) -> f64 {
    let (performance_weight, resource_weight) = match mode {
        PaperMode::Performance => (1.0, 0.0),
        PaperMode::Balanced => (0.5, 1.0),
        PaperMode::BalancedPerf => (1.0, 0.5),
    };
    let resource_share = outcome.candidate.mean_replicas / f64::from(spec.max_replicas);
    performance_weight * outcome.percentile_s / spec.objective.latency_s
        + resource_weight * resource_share / RESOURCE_TARGET
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descent_takes_three_bounded_steps() {
        // On (x − 0.5)², each step leaves 0.8 of the distance.
        let parabola = |x: f64| (x - 0.5).powi(2);
        assert!((descend(0.9, 1.0, (0.1, 2.0), parabola) - (0.5 + 0.4 * 0.512)).abs() < 1e-12);
        assert_eq!(descend(0.9, 1.0, (0.8, 2.0), parabola), 0.8);
    }
}
