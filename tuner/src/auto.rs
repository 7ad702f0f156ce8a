//! The tuner of `auto`: many demand policies run in shadow on the real traffic, and the cheapest
//! that fits the budget left is put in force.

mod budget;
mod choice;
mod fluid;
mod shadow;
mod watchdog;

use common::{
    message::{Condition, DemandTuning, Reason, Sight, Step, Tuning},
    spec::{Mode, Policy, ServiceSpec},
};
use serde::{Deserialize, Serialize};

use crate::{
    Cause, Round,
    search::{Evidence, Search},
};
use budget::Budget;
use choice::Scores;
use shadow::Shadows;
use watchdog::Watchdog;

/// The most that headroom moves in one round.
const MAX_STEP_DOWN: f64 = 0.5;
const MAX_STEP_UP: f64 = 1.5;
/// A smaller change is not worth a new version.
const LEAST_STEP: f64 = 0.08;

/// What the tuner has learned about a service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    budget: Budget,
    scores: Scores,
}

struct Auto {
    /// As simulated, where our decisions always apply.
    spec: ServiceSpec,
    is_shadow_mode: bool,
    memory: Memory,
    shadows: Shadows,
    watchdog: Watchdog,
}

/// Whether replicas could have kept the objective in this second. Others say nothing about thresholds.
fn is_tunable(step: &Step) -> bool {
    let is_beyond_replicas = |condition: &Condition| {
        matches!(
            condition,
            Condition::OutOfReach
                | Condition::DependencySaturated
                | Condition::Imbalance
                | Condition::FailingStarts
        )
    };
    let seen = &step.observation;
    let slots = f64::from(seen.replicas.ready) * f64::from(step.capacity.slots);
    let fails_unloaded = step.verdict.conditions.contains(&Condition::Failing)
        && seen.in_flight <= slots
        && seen.rps * step.capacity.service_s.unwrap_or(0.0) <= slots;
    let is_overruled =
        matches!(step.verdict.reason, Reason::Pinned | Reason::Paused | Reason::SetToZero);
    seen.sight == Sight::Full
        && !fails_unloaded
        && !is_overruled
        && !step.verdict.conditions.iter().any(is_beyond_replicas)
}

pub(crate) fn search(spec: &ServiceSpec, seed: u64) -> Option<Box<dyn Search>> {
    (spec.policy == Policy::Auto).then(|| Box::new(Auto::new(spec.clone(), seed)) as _)
}

impl Auto {
    fn new(spec: ServiceSpec, seed: u64) -> Self {
        let is_shadow_mode = spec.mode == Mode::Shadow;
        Self {
            spec: ServiceSpec { mode: Mode::Active, ..spec },
            is_shadow_mode,
            memory: Memory::default(),
            shadows: Shadows::new(seed),
            watchdog: Watchdog::default(),
        }
    }
}

impl Search for Auto {
    fn memory(&self) -> Option<Memory> {
        Some(self.memory.clone())
    }

    fn restore(&mut self, memory: Memory) {
        self.memory = Memory {
            scores: if memory.scores.fits_grid() { memory.scores } else { Scores::default() },
            ..memory
        };
    }

    fn round(&mut self, evidence: &Evidence<'_>) -> Option<Round> {
        let Evidence { steps, twin, was_refitted, in_force: &Tuning::Demand(in_force) } = *evidence
        else {
            return None;
        };
        if was_refitted {
            self.memory.scores.fade(0.3);
        }
        let tunable: Vec<&Step> = steps.iter().filter(|step| is_tunable(step)).collect();
        let replay =
            self.shadows.advance(&self.spec, twin, &tunable, in_force, &mut self.memory.scores);
        // In shadow mode the real violations are another autoscaler's, so ours are those simulated.
        let is_in_charge = tunable.iter().all(|step| {
            step.observation.replicas.alive().abs_diff(step.verdict.previous)
                <= step.verdict.previous / 2
        }) && !self.is_shadow_mode;
        let spent = if is_in_charge { replay.observed } else { replay.in_force };
        self.memory.budget.spend(&self.spec.objective, spent);
        let check = self.watchdog.check(&replay, was_refitted);

        let aim = self.memory.budget.aim(&self.spec.objective, twin.startup_s);
        let (cause, tuning) = if 2 * tunable.len() < steps.len().max(1) {
            (Cause::Unfit, in_force)
        } else if let Some(before) =
            self.watchdog.roll_back(&replay, &self.spec.objective).filter(|_| is_in_charge)
        {
            (Cause::RolledBack, before)
        } else if self.watchdog.is_twin_wrong() {
            // Savings that only the twin vouched for are given up.
            (
                Cause::TwinMispredicts,
                DemandTuning {
                    headroom: in_force.headroom.max(DemandTuning::default().headroom),
                    ..in_force
                },
            )
        } else {
            self.step_toward(self.memory.scores.best(&aim, in_force), in_force)
        };
        Some(Round {
            cause,
            previous: Tuning::Demand(in_force),
            chosen: self.memory.scores.predict(tuning),
            candidates: self.memory.scores.candidates(),
            allowed_violation_pct: Some(100.0 * aim.allowed_share),
            twin: check,
        })
    }
}

impl Auto {
    fn step_toward(&mut self, best: DemandTuning, in_force: DemandTuning) -> (Cause, DemandTuning) {
        let most_down = if self.watchdog.is_cooling_off() { 0.0 } else { MAX_STEP_DOWN };
        let step = (best.headroom - in_force.headroom).clamp(-most_down, MAX_STEP_UP);
        let hold_s = if self.watchdog.is_cooling_off() {
            best.hold_s.max(in_force.hold_s)
        } else {
            best.hold_s
        };
        if step.abs() < LEAST_STEP && hold_s == in_force.hold_s {
            return (Cause::Kept, in_force);
        }
        let next =
            DemandTuning { headroom: ((in_force.headroom + step) * 100.0).round() / 100.0, hold_s };
        let cost = |tuning| self.memory.scores.predict(tuning).mean_replicas;
        if cost(next) < cost(in_force) || (step < 0.0 && hold_s == in_force.hold_s) {
            self.watchdog.put_on_probation(in_force);
            return (Cause::Cheaper, next);
        }
        (Cause::Safer, next)
    }
}
