//! A stretch of load on the twin, on which fuzzy tables learn or are judged.

use common::{
    message::{Counts, FuzzyTable, Tuning},
    spec::{FuzzySettings, ServiceSpec},
    units::Share,
};
use rand::RngExt;
use rand_distr::Poisson;
use rayon::prelude::*;

use twin::{Rng, Twin, pool::Request};

use crate::{Candidate, rehearsal::Rehearsal};

/// A workload ends at this length or this many requests.
pub(super) const MAX_SECONDS: usize = 1_800;
const MAX_REQUESTS: f64 = 100_000.0;
const MAX_RPS: f64 = 10_000.0;
/// Made-up load holds a level or ramps to the next for this long.
const STRETCH_S: std::ops::Range<u32> = 30..150;
const EPOCHS: u32 = 2;
/// By response time: a fair one removes no replica, and a bad one adds some.
const LEAST_COLUMNS: [usize; 3] = [0, 2, 3];
const MAX_CHANGED_RULES: usize = 4;
/// A changed rule must do better by this factor, or it only fits the noise.
const LEAST_GAIN: f64 = 0.98;

pub(super) struct TrainingWorkload<'a> {
    spec: &'a ServiceSpec,
    twin: &'a Twin,
    seconds: Vec<Vec<Request>>,
}

pub(super) fn table_of(candidate: &mut Candidate) -> Option<&mut FuzzyTable> {
    if let Tuning::Fuzzy(table) = &mut candidate.tuning { Some(table) } else { None }
}

impl<'a> TrainingWorkload<'a> {
    /// Ends with the seconds seen. What they leave is filled with random levels, jumps and ramps
    /// across the workload's sets, since the traffic to come is unknown.
    pub(super) fn new(
        spec: &'a ServiceSpec,
        twin: &'a Twin,
        seen_rps: &[f64],
        rng: &mut Rng,
    ) -> Self {
        let high_rps =
            control::workload_sets(spec, f64::from(twin.slots) / twin.service_s)[2].min(MAX_RPS);
        let (mut counts, mut from_rps) = (Vec::new(), high_rps / 2.0);
        while counts.len() < MAX_SECONDS {
            // Two in five levels are an extreme, where mistakes cost most.
            let (to_rps, length_s) = (
                high_rps * rng.random_range(-0.35..1.35_f64).clamp(0.0, 1.0),
                rng.random_range(STRETCH_S),
            );
            if rng.random_bool(0.5) {
                from_rps = to_rps;
            }
            let rates = (0..length_s).map(|second| {
                from_rps + (to_rps - from_rps) * f64::from(second) / f64::from(length_s)
            });
            counts.extend(
                rates.map(|rps| Poisson::new(rps).map_or(0.0, |poisson| rng.sample(poisson))),
            );
            from_rps = to_rps;
        }
        counts.extend(seen_rps);
        Self::replaying(spec, twin, &counts, rng)
    }

    /// The last of these seconds, as many as fit.
    fn replaying(spec: &'a ServiceSpec, twin: &'a Twin, counts: &[f64], rng: &mut Rng) -> Self {
        let mut requests = 0.0;
        let fitting = counts.iter().rev().take(MAX_SECONDS).take_while(|count| {
            requests += **count;
            requests <= MAX_REQUESTS
        });
        let kept = counts[counts.len() - fitting.count()..].iter().enumerate();
        Self {
            spec,
            twin,
            seconds: kept
                .map(|(second, count)| twin.draw_second(second as f64, count.round() as u32, rng))
                .collect(),
        }
    }

    /// The tables of learners that each begin from nothing, or from the starting rules.
    pub(super) fn train(&self, learners: u32) -> Vec<FuzzyTable> {
        let learn =
            |learner: u32| {
                (0..EPOCHS).try_fold(FuzzyTable::default(), |table, repeat| {
                    let seed = self.spec.fuzzy.seed.wrapping_add(learner * EPOCHS + repeat);
                    table_of(&mut self.rehearse(
                        FuzzySettings { exploration: None, seed, ..self.spec.fuzzy },
                        table,
                    ))
                    .cloned()
                })
            };
        (0..learners).into_par_iter().filter_map(learn).map(without_traps).collect()
    }

    /// Runs a table as it is, without exploring or learning.
    pub(super) fn evaluate(&self, table: FuzzyTable) -> Candidate {
        let settings = FuzzySettings { exploration: Some(Share(0.0)), ..self.spec.fuzzy };
        self.rehearse(settings, FuzzyTable { pretrained: true, ..table })
    }

    pub(super) fn evaluate_all(&self, tables: Vec<FuzzyTable>) -> Vec<Candidate> {
        tables.into_par_iter().map(|table| self.evaluate(table)).collect()
    }

    /// The replicas' share of the maximum; any violations beyond the budget outweigh it.
    fn cost(&self, candidate: &Candidate) -> f64 {
        let overspent_pct = (candidate.violation_pct - 100.0 * self.spec.objective.budget).max(0.0);
        candidate.mean_replicas / f64::from(self.spec.max_replicas) + overspent_pct
    }

    pub(super) fn best_of<'c>(&self, candidates: &'c [Candidate]) -> Option<&'c Candidate> {
        candidates.iter().min_by(|a, b| self.cost(a).total_cmp(&self.cost(b)))
    }

    /// Changes one rule's action at a time, for as long as that helps.
    pub(super) fn improve(&self, mut best: Candidate) -> Candidate {
        for _ in 0..MAX_CHANGED_RULES {
            let neighbours = self
                .evaluate_all(table_of(&mut best).map_or(Vec::new(), |table| neighbours(table)));
            match self
                .best_of(&neighbours)
                .filter(|better| self.cost(better) < LEAST_GAIN * self.cost(&best))
            {
                Some(better) => best = better.clone(),
                None => break,
            }
        }
        best
    }

    fn rehearse(&self, fuzzy: FuzzySettings, table: FuzzyTable) -> Candidate {
        let spec = ServiceSpec { fuzzy, ..self.spec.clone() };
        let first_rps = self.seconds.iter().take(10).map(Vec::len).sum::<usize>() as f64 / 10.0;
        let enough =
            (1.3 * first_rps * self.twin.service_s / f64::from(self.twin.slots)).ceil() as u32;
        let replicas = Counts {
            ready: enough.max(1).clamp(spec.min_replicas, spec.max_replicas),
            ..Counts::default()
        };
        let rehearsal =
            Rehearsal { spec: &spec, twin: self.twin, replicas, seconds: &self.seconds };
        rehearsal.run(&Tuning::Fuzzy(Box::new(table))).candidate
    }
}

fn prefer(table: &mut FuzzyTable, rule: usize, column: usize) {
    let best = table.best_column(rule);
    table.q[rule].swap(best, column);
    table.q[rule][column] += 1e-3;
}

/// The utility is flat beyond twice the objective, so a learner finds that removing replicas pays there.
fn without_traps(mut table: FuzzyTable) -> FuzzyTable {
    for rule in 0..9 {
        if table.best_column(rule) < LEAST_COLUMNS[rule % 3] {
            prefer(&mut table, rule, LEAST_COLUMNS[rule % 3]);
        }
    }
    table
}

/// The tables in which one rule prefers another action.
fn neighbours(table: &FuzzyTable) -> Vec<FuzzyTable> {
    let changes =
        (0..9).flat_map(|rule| (LEAST_COLUMNS[rule % 3]..5).map(move |column| (rule, column)));
    let changed = |(rule, column): (usize, usize)| {
        let mut other = table.clone();
        prefer(&mut other, rule, column);
        other
    };
    changes.filter(|(rule, column)| table.best_column(*rule) != *column).map(changed).collect()
}
