//! Trains the fuzzy policy's table in the twin, so that it need not explore in production.

use common::{
    message::{Counts, FuzzyTable, Tuning},
    spec::{FuzzySettings, ServiceSpec},
    units::Share,
};
use rand::RngExt;
use rand_distr::Poisson;
use rayon::prelude::*;

use super::{Candidate, Cause, Round, Twin, rehearsal::Rehearsal};
use crate::{Rng, pool::Request, seeded};

/// Q-learning on nine coarse rules is noisy, so several learners learn apart and the best table wins.
const LEARNERS: u32 = 4;
const LESSONS: usize = 4;
/// A lesson and the exam each end at this length or this many requests.
const LESSON_S: usize = 2_400;
const LESSON_REQUESTS: usize = 200_000;
/// The training load holds a level or ramps to the next for this long.
const STRETCH_S: std::ops::Range<u32> = 30..150;
/// A table that learns live is sent back after this many updates, and so is stored.
const SAVE_EVERY_UPDATES: u32 = 30;
/// A service that keeps changing is trained again at most this often.
const ROUNDS_BETWEEN_TRAININGS: u32 = 30;

pub(super) struct Trainer {
    spec: ServiceSpec,
    rng: Rng,
    /// The result of the last training, until the autoscaler has it.
    unsent: Option<Round>,
    is_outdated: bool,
    rounds_to_wait: u32,
}

impl Trainer {
    pub(super) fn new(spec: ServiceSpec, seed: u64) -> Self {
        Self { spec, rng: seeded(seed, 6), unsent: None, is_outdated: false, rounds_to_wait: 0 }
    }

    pub(super) fn round(
        &mut self,
        twin: &Twin,
        was_refitted: bool,
        in_force: &FuzzyTable,
    ) -> Option<Round> {
        let previous = Tuning::Fuzzy(Box::new(in_force.clone()));
        self.is_outdated |= was_refitted;
        self.rounds_to_wait = self.rounds_to_wait.saturating_sub(1);
        self.unsent.take_if(|round| matches!(&round.chosen.tuning, Tuning::Fuzzy(sent) if in_force.pretrained && sent.saved_at == in_force.saved_at));
        let is_due = self.is_outdated && self.rounds_to_wait == 0
            || !in_force.pretrained && self.unsent.is_none();
        if self.spec.fuzzy.pretrain && is_due {
            self.unsent = self.train(twin, in_force);
            (self.is_outdated, self.rounds_to_wait) = (false, ROUNDS_BETWEEN_TRAININGS);
        }
        if let Some(round) = &self.unsent {
            return Some(Round { previous, ..round.clone() });
        }
        if in_force.updates.saturating_sub(in_force.saved_at) < SAVE_EVERY_UPDATES {
            return None;
        }
        let exam = self.draw_load(twin, LESSON_REQUESTS / 10);
        let tuning =
            Tuning::Fuzzy(Box::new(FuzzyTable { saved_at: in_force.updates, ..in_force.clone() }));
        let chosen = Candidate { tuning, ..self.examine(twin, &exam, in_force.clone()) };
        Some(Round {
            cause: Cause::Saved,
            previous,
            chosen,
            candidates: Vec::new(),
            allowed_violation_pct: None,
            twin: None,
        })
    }

    fn train(&mut self, twin: &Twin, in_force: &FuzzyTable) -> Option<Round> {
        let exam = self.draw_load(twin, LESSON_REQUESTS);
        let mut tables = vec![FuzzyTable::default(); LEARNERS as usize];
        let mut candidates: Vec<Candidate> = Vec::new();
        for _ in 0..LESSONS {
            let (lesson, seed) = (self.draw_load(twin, LESSON_REQUESTS), self.rng.random::<u32>());
            let examined: Vec<Candidate> = (tables.par_iter_mut().zip(0..LEARNERS))
                .map(|(table, learner)| {
                    let settings = FuzzySettings {
                        exploration: None,
                        seed: seed ^ learner,
                        ..self.spec.fuzzy
                    };
                    if let Tuning::Fuzzy(learned) =
                        self.rehearse(twin, &lesson, settings, table.clone()).tuning
                    {
                        *table = *learned;
                    }
                    // Its count of updates goes on from the table in force, so that the two can be told apart.
                    let updates = in_force.updates.saturating_add(table.updates).saturating_add(1);
                    self.examine(
                        twin,
                        &exam,
                        FuzzyTable { updates, saved_at: updates, ..table.clone() },
                    )
                })
                .collect();
            candidates.extend(examined);
        }
        let budget_pct = 100.0 * self.spec.objective.budget;
        let rank = |candidate: &Candidate| {
            (candidate.violation_pct.max(budget_pct), candidate.mean_replicas)
        };
        let chosen = candidates
            .iter()
            .min_by(|a, b| rank(a).0.total_cmp(&rank(b).0).then(rank(a).1.total_cmp(&rank(b).1)))?
            .clone();
        let previous = Tuning::Fuzzy(Box::new(in_force.clone()));
        Some(Round {
            cause: Cause::Trained,
            previous,
            chosen,
            candidates,
            allowed_violation_pct: Some(budget_pct),
            twin: None,
        })
    }

    /// Runs a table as it is, without exploring or learning.
    fn examine(&self, twin: &Twin, exam: &[Vec<Request>], table: FuzzyTable) -> Candidate {
        let settings = FuzzySettings { exploration: Some(Share(0.0)), ..self.spec.fuzzy };
        self.rehearse(twin, exam, settings, FuzzyTable { pretrained: true, ..table })
    }

    fn rehearse(
        &self,
        twin: &Twin,
        seconds: &[Vec<Request>],
        fuzzy: FuzzySettings,
        table: FuzzyTable,
    ) -> Candidate {
        let spec = ServiceSpec { fuzzy, ..self.spec.clone() };
        let replicas = Counts {
            ready: spec.min_replicas.midpoint(spec.max_replicas).max(1),
            ..Counts::default()
        };
        Rehearsal { spec: &spec, twin, replicas, seconds }
            .run(&Tuning::Fuzzy(Box::new(table)))
            .candidate
    }

    /// Random levels, jumps and ramps across the workload's sets, since the traffic to come is unknown.
    fn draw_load(&mut self, twin: &Twin, most_requests: usize) -> Vec<Vec<Request>> {
        let high_rps =
            control::workload_sets(&self.spec, f64::from(twin.slots) / twin.service_s)[2].min(1e5);
        let (mut seconds, mut requests, mut from_rps) = (Vec::new(), 0, high_rps / 2.0);
        loop {
            let (to_rps, length_s) =
                (high_rps * self.rng.random::<f64>(), self.rng.random_range(STRETCH_S));
            if self.rng.random_bool(0.5) {
                from_rps = to_rps;
            }
            for second in 0..length_s {
                let rps = from_rps + (to_rps - from_rps) * f64::from(second) / f64::from(length_s);
                let count =
                    Poisson::new(rps).map_or(0.0, |poisson| self.rng.sample(poisson)) as u32;
                seconds.push(twin.draw_second(seconds.len() as f64, count, &mut self.rng));
                requests += count as usize;
                if seconds.len() >= LESSON_S || requests >= most_requests {
                    return seconds;
                }
            }
            from_rps = to_rps;
        }
    }
}
