//! Who won, in words.

use common::spec::Policy;

use super::Row;
use crate::peers::{Trial, cheapest_within};

/// `swept` are the peers across their settings, if those have been tried.
pub(super) fn sentences(rows: &[Row], swept: &[Trial]) -> Vec<String> {
    let trials = || rows.iter().map(|row| &row.trial);
    let auto = trials().find(|trial| trial.policy == Policy::Auto);
    let best_other = cheapest_within(trials().filter(|trial| trial.policy != Policy::Auto));
    let first = match (auto, best_other) {
        (Some(auto), Some(other)) => compare(auto, other),
        (Some(auto), None) if auto.measures.keeps_objective() => {
            if rows.len() > 1 { "Only auto keeps the budget." } else { "auto keeps the budget." }.to_owned()
        }
        (None, Some(best)) if rows.len() > 1 => format!("{} is the cheapest within the budget.", best.policy),
        (None, Some(best)) => format!("{} keeps the budget.", best.policy),
        (_, None) => "No policy here keeps the budget. If even many replicas do not, requests are too slow without any queue.".to_owned(),
    };
    let in_hindsight = auto.zip(cheapest_within(swept)).map(|(auto, peer)| {
        format!("With every peer's settings picked in hindsight, {}", compare(auto, peer))
    });
    [first].into_iter().chain(in_hindsight).collect()
}

/// `peer` is within the budget.
fn compare(auto: &Trial, peer: &Trial) -> String {
    let (ours, theirs, name) =
        (auto.measures.mean_replicas, peer.measures.mean_replicas, peer.policy);
    let saving_pct = 100.0 * (1.0 - ours.min(theirs) / ours.max(theirs));
    if !auto.measures.keeps_objective() {
        format!("{name} wins: it keeps the budget, and auto does not.")
    } else if ours == theirs {
        format!("auto and {name} both keep the budget, at the same cost.")
    } else if ours < theirs {
        format!(
            "auto wins: it keeps the budget with {saving_pct:.1}% fewer replicas than {name}, the cheapest other that does."
        )
    } else {
        format!("{name} wins: it keeps the budget with {saving_pct:.1}% fewer replicas than auto.")
    }
}

#[cfg(test)]
mod tests {
    use sim::Measures;

    use super::*;

    #[test]
    fn a_peer_that_is_cheaper_or_alone_within_budget_is_named_the_winner() {
        let trial = |policy, mean_replicas, violation_pct: f64| Trial {
            policy,
            measures: Measures {
                mean_replicas,
                budget_spent: violation_pct / 5.0,
                ..Measures::default()
            },
        };
        let peer = trial(Policy::Fixed(8), 8.0, 5.0);
        let verdict =
            |replicas, violation_pct| compare(&trial(Policy::Auto, replicas, violation_pct), &peer);
        assert!(verdict(6.0, 4.0).starts_with("auto wins: it keeps the budget with 25.0% fewer"));
        assert!(
            verdict(10.0, 4.0).starts_with("fixed:8 wins: it keeps the budget with 20.0% fewer")
        );
        assert!(verdict(6.0, 5.1).starts_with("fixed:8 wins"));
    }
}
