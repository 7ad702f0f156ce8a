//! What may be claimed from a replay.

use common::spec::Policy;
use sim::compare::{self, LEAST_JUDGED_S, Saving};

use super::{Replay, SEED};
use crate::view::{Simulated, WhatIfAnswer};

const REPEATS: u64 = 2;

fn keeps_objective(run: &Simulated) -> bool {
    run.budget_spent <= 1.0 + 1e-9
}

/// `peers` are the answer's last two policies, and `learned_s` is how long the service has had traffic.
pub(super) fn judge(
    answer: &WhatIfAnswer,
    replay: &Replay<'_>,
    peers: [Policy; 2],
    learned_s: f64,
) -> (Option<Saving>, Vec<String>) {
    let [simulated, others @ ..] = &answer.simulated;
    let (our_replicas, is_kept) = if answer.is_ours_observed {
        let bad_pct = answer.observed.bad_pct(answer.counts_requests);
        (answer.observed.mean_replicas, bad_pct.is_none_or(|pct| pct <= answer.budget_pct))
    } else {
        (simulated.mean_replicas, keeps_objective(simulated))
    };
    let baseline = (others.iter().zip(peers))
        .filter(|(run, _)| keeps_objective(run))
        .min_by(|a, b| a.0.mean_replicas.total_cmp(&b.0.mean_replicas));
    let too_early = (learned_s < LEAST_JUDGED_S).then(|| {
        format!(
            "It is too early to claim a saving: that takes {} minutes of traffic.",
            LEAST_JUDGED_S / 60.0
        )
    });
    let sentences = match baseline {
        None if !is_kept => {
            let run = sim::Run::new(&replay.setup, &replay.traffic);
            let cause = compare::why_no_count_helps(&run)
                .unwrap_or_else(|| compare::what_more_replicas_do(&run));
            vec!["No policy here keeps the objective.".to_owned(), cause]
        }
        _ if too_early.is_some() => Vec::new(),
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
    (None, sentences.into_iter().chain(too_early).collect())
}
