//! One headline that can be quoted, or the reason why there is none.

use common::spec::{Policy, ServiceSpec};
use rayon::prelude::*;
use sim::compare::{self, LEAST_JUDGED_S, Price, STOCK_HPA, Saving, phrase};

use super::{Row, bad_pct};
use crate::peers::{Trial, Trials, cheapest_within};

/// The comparison is repeated with other random draws, for its range. Chance matters less in a long one.
const REPEATS: u64 = 4;
const LONG_RUN_REPEATS: u64 = 2;
const LONG_RUN_REQUESTS: u64 = 2_000_000;
const LONG_RUN_S: f64 = 6.0 * 3_600.0;
/// A peer within these multiples of the budget and of the baseline's cost may be the baseline under other draws.
const CONTENDING_BUDGET: f64 = 2.0;
const CONTENDING_COST: f64 = 1.3;

pub(super) struct Verdict {
    /// Against the cheapest peer that keeps the objective, if `auto` keeps it too.
    pub(super) saving: Option<Saving>,
    pub(super) is_too_short: bool,
    /// The headline comes first.
    pub(super) sentences: Vec<String>,
}

/// What other random draws make of a comparison.
struct Repeats {
    /// The mean replicas of `auto` and of the cheapest peer within budget, for each run that has such a peer.
    costs: Vec<(f64, f64)>,
    missed_by_auto: usize,
}

impl Verdict {
    /// `best_fixed` is the fixed count among `rows` that was picked in hindsight, if any was.
    pub(super) fn of(
        trials: &Trials<'_>,
        rows: &[Row],
        best_fixed: Option<u32>,
        price: Option<&Price>,
    ) -> Self {
        let all = || rows.iter().map(|row| &row.trial);
        let auto = all().find(|trial| trial.policy == Policy::Auto);
        let peers: Vec<&Trial> = all().filter(|trial| trial.policy != Policy::Auto).collect();
        let baseline = cheapest_within(peers.iter().copied());
        let duration_s = trials.traffic.duration_s();
        let is_too_short = duration_s < LEAST_JUDGED_S;
        let (mut saving, mut sentences) = (None, Vec::new());
        if is_too_short {
            sentences.push(format!(
                "This traffic is too short to judge: it lasts {}. Give at least {}, and better a whole day. \
                 What follows is only a hint.",
                output::span(duration_s),
                output::span(LEAST_JUDGED_S)
            ));
        }
        match (auto.filter(|auto| auto.measures.keeps_objective()), baseline) {
            (Some(auto), Some(baseline)) => {
                let contenders = contenders(&trials.setup.spec, &peers, baseline, best_fixed);
                let repeats = repeat(trials, &contenders, auto.measures.requests);
                let row = rows.iter().find(|row| row.trial.policy == baseline.policy);
                let name = row.map(|row| row.name.clone()).unwrap_or_default();
                let run = (auto.measures.mean_replicas, baseline.measures.mean_replicas);
                let found = saving.insert(Saving::new(name, run, &repeats.costs, duration_s));
                if let Some(price) = price {
                    found.set_price(price);
                }
                sentences.extend([found.headline(), found.worth(), baseline_sentence(&repeats)]);
            }
            (Some(_), None) if peers.is_empty() => sentences.push("SimuScale keeps the objective.".to_owned()),
            (Some(_), None) => sentences.push(
                "Only SimuScale keeps the objective here, so there is nothing to measure a saving against.".to_owned(),
            ),
            (None, Some(best)) => {
                let ours = if auto.is_some() { " SimuScale misses it, so it claims no saving." } else { "" };
                sentences.push(format!("The cheapest here that keeps the objective is {}.{ours}", phrase(best.policy)));
            }
            (None, None) => {
                sentences.push("No policy here keeps the objective.".to_owned());
                // The search takes several runs, which one who tries a single peer has not asked for.
                let searches = auto.is_some() || rows.len() > 1;
                let (setup, traffic) = (&trials.setup, trials.traffic);
                sentences.extend(
                    compare::why_no_count_helps(setup, traffic, trials.ignored)
                        .or_else(|| searches.then(|| compare::what_more_replicas_do(setup, traffic, trials.ignored))),
                );
            }
        }
        let is_familiar = |trial: &&Trial| {
            [Some(Policy::Auto), Some(STOCK_HPA), best_fixed.map(Policy::Fixed)]
                .contains(&Some(trial.policy))
        };
        if rows.len() > 1 {
            sentences.extend(all().filter(is_familiar).map(|trial| outcome(trial, trials)));
        }
        Self { saving, is_too_short, sentences }
    }
}

fn contenders(
    spec: &ServiceSpec,
    peers: &[&Trial],
    baseline: &Trial,
    best_fixed: Option<u32>,
) -> Vec<Policy> {
    let most_replicas = CONTENDING_COST * baseline.measures.mean_replicas;
    let near = peers.iter().filter(|peer| {
        peer.measures.budget_spent <= CONTENDING_BUDGET
            && peer.measures.mean_replicas <= most_replicas
    });
    let mut policies: Vec<Policy> = near.map(|peer| peer.policy).collect();
    // Other draws may make a neighbour the best fixed count.
    if let Some(count) = best_fixed.filter(|count| policies.contains(&Policy::Fixed(*count))) {
        let allowed = spec.min_replicas.max(1)..=spec.max_replicas;
        policies.extend(
            [count - 1, count + 1]
                .into_iter()
                .filter(|count| allowed.contains(count))
                .map(Policy::Fixed),
        );
    }
    policies
}

fn repeat(trials: &Trials<'_>, peers: &[Policy], requests: u64) -> Repeats {
    let policies: Vec<&Policy> = [&Policy::Auto].into_iter().chain(peers).collect();
    let is_long = requests >= LONG_RUN_REQUESTS || trials.traffic.duration_s() >= LONG_RUN_S;
    let repeats = if is_long { LONG_RUN_REPEATS } else { REPEATS };
    trials.expect(repeats as usize * policies.len());
    let run_all = |number: u64| -> Vec<Trial> {
        let again = trials.with_seed(trials.setup.seed.wrapping_add(number));
        policies.par_iter().map(|policy| again.run(**policy, |_| {})).collect()
    };
    let runs: Vec<Vec<Trial>> = (1..=repeats).into_par_iter().map(run_all).collect();
    let cost = |run: &Vec<Trial>| {
        Some((run[0].measures.mean_replicas, cheapest_within(&run[1..])?.measures.mean_replicas))
    };
    Repeats {
        costs: runs.iter().filter_map(cost).collect(),
        missed_by_auto: runs.iter().filter(|run| !run[0].measures.keeps_objective()).count(),
    }
}

fn baseline_sentence(repeats: &Repeats) -> String {
    let misses = match repeats.missed_by_auto {
        0 => String::new(),
        runs => format!(" SimuScale missed the objective in {runs} of the repeated runs."),
    };
    format!(
        "The baseline is the cheapest other policy here that keeps the objective, in each run; the runs \
         differ only in their random draws.{misses}"
    )
}

fn outcome(trial: &Trial, trials: &Trials<'_>) -> String {
    let counts_requests = trials.setup.spec.counts_requests();
    format!(
        "{}: {:.1} replicas on average, with {:.*}% of the {} too slow, which {} the objective.",
        compare::title(trial.policy),
        trial.measures.mean_replicas,
        1 + usize::from(counts_requests),
        bad_pct(&trial.measures, counts_requests),
        if counts_requests { "requests" } else { "seconds" },
        if trial.measures.keeps_objective() { "keeps" } else { "misses" }
    )
}
