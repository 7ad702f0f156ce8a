//! One headline that can be quoted, or the reason why there is none.

use common::spec::{Policy, ServiceSpec};
use rayon::prelude::*;
use sim::compare::{self, LEAST_JUDGED_S, Price, STOCK_HPA, Saving, phrase};

use super::{Row, bad_pct};
use crate::peers::{Trial, Trials, cheapest_within};

/// The comparison is repeated with other random draws, for its range. Chance matters less in a long one.
const REPEATS: u64 = 4;
const LONG_RUN_REPEATS: u64 = 2;
const LONG_RUN_REQUESTS: f64 = 2e6;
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
                let repeats = repeat(trials, &contenders);
                let row = rows.iter().find(|row| row.trial.policy == baseline.policy);
                let name = row.map(|row| row.name.clone()).unwrap_or_default();
                let run = (auto.measures.mean_replicas, baseline.measures.mean_replicas);
                let found = saving.insert(Saving::new(name, run, &repeats.costs, duration_s));
                if let Some(price) = price {
                    found.set_price(price);
                }
                sentences.extend([found.headline(), found.worth(), baseline_sentence(trials, &repeats)]);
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
                let short_cut = sim::ShortCut::default();
                let run = trials.template(&short_cut);
                sentences.extend(
                    compare::why_no_count_helps(&run)
                        .or_else(|| searches.then(|| compare::what_more_replicas_do(&run))),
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

fn repeat_count(trials: &Trials<'_>) -> u64 {
    let is_long = trials.traffic.expected_requests() >= LONG_RUN_REQUESTS
        || trials.traffic.duration_s() >= LONG_RUN_S;
    match (trials.takes_short_cut, is_long) {
        (true, _) => 0,
        (false, true) => LONG_RUN_REPEATS,
        (false, false) => REPEATS,
    }
}

/// Runs like those that will be repeated, if `auto` and one of the `given` policies or of the default ones keep the objective.
pub(super) fn likely_repeats(trials: &Trials<'_>, given: &[(String, Policy)]) -> Vec<Policy> {
    let compares =
        given.is_empty() || given.len() > 1 && given.iter().any(|named| named.1 == Policy::Auto);
    [Policy::Auto, STOCK_HPA, STOCK_HPA].repeat(if compares {
        repeat_count(trials) as usize
    } else {
        0
    })
}

fn repeat(trials: &Trials<'_>, peers: &[Policy]) -> Repeats {
    let policies: Vec<&Policy> = [&Policy::Auto].into_iter().chain(peers).collect();
    let repeats = repeat_count(trials);
    trials.expect((0..repeats).flat_map(|_| policies.iter().map(|policy| **policy)));
    let run_all = |number: u64| -> Vec<Trial> {
        let again = trials.with_seed(trials.setup.seed.wrapping_add(number));
        policies.par_iter().map(|policy| again.run(**policy)).collect()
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

fn baseline_sentence(trials: &Trials<'_>, repeats: &Repeats) -> String {
    if trials.takes_short_cut {
        return "The baseline is the cheapest other policy here that keeps the objective. With the short cut \
                the comparison is run once; --exact repeats it, and gives a range."
            .to_owned();
    }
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
