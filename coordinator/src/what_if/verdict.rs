//! What may be claimed from a replay.

use common::spec::Policy;
use formats::history::SeenSecond;
use sim::compare::{self, LEAST_JUDGED_S, Saving};

use super::{Replay, SEED, period_of};
use crate::view::{Period, Simulated, WhatIfAnswer};

const REPEATS: u64 = 2;

fn keeps_objective(run: &Simulated) -> bool {
    run.budget_spent <= 1.0 + 1e-9
}

/// `peers` are the answer's last two policies, and `recent` is the hour whose end was replayed.
pub(super) fn judge(
    answer: &WhatIfAnswer,
    replay: &Replay<'_>,
    peers: [Policy; 2],
    recent: &[SeenSecond],
) -> (Option<Saving>, Vec<String>) {
    let [simulated, others @ ..] = &answer.simulated;
    let (our_replicas, is_kept) = if answer.is_ours_observed {
        let is_kept = |period: &Period| {
            period.bad_pct(answer.counts_requests).is_none_or(|pct| pct <= answer.budget_pct)
        };
        (answer.observed.mean_replicas, is_kept(&answer.observed) && is_kept(&period_of(recent)))
    } else {
        (simulated.mean_replicas, keeps_objective(simulated))
    };
    let baseline = (others.iter().zip(peers))
        .filter(|(run, _)| keeps_objective(run))
        .min_by(|a, b| a.0.mean_replicas.total_cmp(&b.0.mean_replicas));
    let minutes = LEAST_JUDGED_S / 60.0;
    let learned_s = recent.iter().skip_while(|second| second.rps == 0.0).count() as f64;
    let too_short = if learned_s < LEAST_JUDGED_S {
        Some(format!("It is too early to claim a saving: that takes {minutes} minutes of traffic."))
    } else {
        ((replay.seconds.len() as f64) < LEAST_JUDGED_S).then(|| {
            format!(
                "No saving is claimed, since {minutes} minutes are too many requests to replay here; \
                 run `simuscale backtest` on the coordinator's history."
            )
        })
    };
    let sentences = match baseline {
        None if !is_kept => {
            let run = sim::Run::new(&replay.setup, &replay.traffic);
            let cause = compare::why_no_count_helps(&run)
                .unwrap_or_else(|| compare::what_more_replicas_do(&run));
            vec!["No policy here keeps the objective.".to_owned(), cause]
        }
        _ if too_short.is_some() => Vec::new(),
        None => vec![
            "Neither other policy keeps the objective, so there is no saving to claim.".to_owned(),
        ],
        Some(_) if !is_kept => {
            vec!["SimuScale misses the objective in this time, so it claims no saving.".to_owned()]
        }
        Some((theirs, policy)) => {
            let repeat = |seed| {
                let replicas = |policy| replay.run(policy, seed).mean_replicas;
                let ours = if answer.is_ours_observed {
                    our_replicas
                } else {
                    replicas(replay.setup.spec.policy)
                };
                (ours, replicas(policy))
            };
            let repeats: Vec<_> = (SEED + 1..=SEED + REPEATS).map(repeat).collect();
            let run = (our_replicas, theirs.mean_replicas);
            let saving = Saving::new(theirs.policy.clone(), run, &repeats, answer.observed.seconds);
            let headline = saving.headline();
            return (Some(saving), vec![headline]);
        }
    };
    (None, sentences.into_iter().chain(too_short).collect())
}
