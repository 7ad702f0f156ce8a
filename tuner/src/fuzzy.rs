//! Trains the fuzzy policy's table in the twin, so that it need not explore in production.
//!
//! Q-learning on nine coarse rules is noisy, and its reward has no slope deep in an overload. So the
//! best of several learners' tables is then improved one rule at a time: first on made-up load, and
//! later on the load that has been seen.

mod workload;

use std::collections::VecDeque;

use common::{
    message::{FuzzyTable, Sight, Tuning},
    spec::{Policy, ServiceSpec},
};

use twin::{Rng, Twin, seeded};

use crate::{
    Cause, Round,
    search::{Evidence, Search},
};
use workload::{MAX_SECONDS, TrainingWorkload, table_of};

const LEARNERS: u32 = 4;
/// A twin whose capacity has moved by more than this needs another table, at most every few rounds.
const CAPACITY_CHANGE: f64 = 0.25;
const ROUNDS_BETWEEN_TRAININGS: u32 = 3;
/// The table is improved on the load seen, and what it has learned live is saved, this often.
const REVIEW_ROUNDS: u32 = 30;

struct Trainer {
    spec: ServiceSpec,
    rng: Rng,
    seen_rps: VecDeque<f64>,
    /// The last new table, until the autoscaler has it.
    unsent: Option<Round>,
    rounds: u32,
    /// The round of the last training, and the rate that one replica of its twin carried.
    trained: Option<(u32, f64)>,
}

pub(crate) fn search(spec: &ServiceSpec, seed: u64) -> Option<Box<dyn Search>> {
    let trainer = || Trainer {
        spec: spec.clone(),
        rng: seeded(seed, 6),
        seen_rps: VecDeque::new(),
        unsent: None,
        rounds: 0,
        trained: None,
    };
    (spec.policy == Policy::Fuzzy).then(|| Box::new(trainer()) as _)
}

impl Search for Trainer {
    fn round(&mut self, evidence: &Evidence<'_>) -> Option<Round> {
        let Evidence { steps, twin, in_force: Tuning::Fuzzy(in_force), .. } = *evidence else {
            return None;
        };
        let seen =
            steps.iter().map(|step| &step.observation).filter(|seen| seen.sight == Sight::Full);
        self.seen_rps.extend(seen.map(|seen| seen.rps));
        self.seen_rps.drain(..self.seen_rps.len().saturating_sub(MAX_SECONDS));
        self.rounds += 1;
        self.unsent.take_if(|round| {
            table_of(&mut round.chosen).is_some_and(|sent| sent.version == in_force.version)
        });

        let replica_rps = f64::from(twin.slots) / twin.service_s;
        let (trained_in, trained_rps) = *self.trained.get_or_insert((self.rounds, replica_rps));
        let is_outdated = (replica_rps / trained_rps).ln().abs() > CAPACITY_CHANGE
            && self.rounds >= trained_in + ROUNDS_BETWEEN_TRAININGS;
        let needs_training = self.spec.fuzzy.pretrain
            && (is_outdated || !in_force.pretrained && self.unsent.is_none());
        if needs_training {
            self.trained = Some((self.rounds, replica_rps));
        }
        if needs_training || self.rounds.is_multiple_of(REVIEW_ROUNDS) {
            self.unsent = self.review(twin, in_force, needs_training);
        }
        let previous = evidence.in_force.clone();
        self.unsent.clone().map(|round| Round { previous, ..round })
    }
}

impl Trainer {
    fn review(
        &mut self,
        twin: &Twin,
        in_force: &FuzzyTable,
        needs_training: bool,
    ) -> Option<Round> {
        let (spec, rng) = (&self.spec, &mut self.rng);
        let mut candidates = Vec::new();
        let (cause, mut chosen) = if needs_training {
            let (training, validation) = (
                TrainingWorkload::new(spec, twin, &[], rng),
                TrainingWorkload::new(spec, twin, &[], rng),
            );
            candidates = validation.evaluate_all(training.train(LEARNERS));
            (Cause::Trained, validation.improve(validation.best_of(&candidates)?.clone()))
        } else {
            let validation =
                TrainingWorkload::new(spec, twin, self.seen_rps.make_contiguous(), rng);
            candidates.push(validation.evaluate(in_force.clone()));
            let improved = if spec.fuzzy.pretrain {
                validation.improve(candidates[0].clone())
            } else {
                candidates[0].clone()
            };
            (if improved == candidates[0] { Cause::Saved } else { Cause::Trained }, improved)
        };
        if cause == Cause::Saved && in_force.updates == in_force.saved_updates {
            return None;
        }
        let table = table_of(&mut chosen)?;
        (table.version, table.saved_updates, table.pretrained) =
            (in_force.version.wrapping_add(1), table.updates, spec.fuzzy.pretrain);
        let previous = Tuning::Fuzzy(Box::new(in_force.clone()));
        Some(Round {
            cause,
            previous,
            chosen,
            candidates,
            allowed_violation_pct: Some(100.0 * spec.objective.budget),
            twin: None,
        })
    }
}
