//! Who won, in words.

use common::spec::Policy;

use super::Row;
use crate::peers::{Trial, cheapest_within};

/// `swept` are the peers across their settings, if those have been tried.
pub(super) fn sentences(rows: &[Row], swept: &[Trial], budget: f64) -> Vec<String> {
    let trials = || rows.iter().map(|row| &row.trial);
    let auto = trials().find(|trial| trial.policy == Policy::Auto);
    let best_other = cheapest_within(budget, trials().filter(|trial| trial.policy != Policy::Auto));
    let first = match (auto, best_other) {
        (Some(auto), Some(other)) => compare(auto, other, budget),
        (Some(auto), None) if auto.is_within(budget) => {
            if rows.len() > 1 { "Only auto keeps the budget." } else { "auto keeps the budget." }.to_owned()
        }
        (None, Some(best)) if rows.len() > 1 => format!("{} is the cheapest within the budget.", best.policy),
        (None, Some(best)) => format!("{} keeps the budget.", best.policy),
        (_, None) => "No policy here keeps the budget. If even many replicas do not, requests are too slow without any queue.".to_owned(),
    };
    let in_hindsight = auto.zip(cheapest_within(budget, swept)).map(|(auto, peer)| {
        format!("With every peer's settings picked in hindsight, {}", compare(auto, peer, budget))
    });
    [first].into_iter().chain(in_hindsight).collect()
}

/// `peer` is within the budget.
fn compare(auto: &Trial, peer: &Trial, budget: f64) -> String {
    let (ours, theirs, name) =
        (auto.measures.mean_replicas, peer.measures.mean_replicas, peer.policy);
    let saving_pct = 100.0 * (1.0 - ours.min(theirs) / ours.max(theirs));
    if !auto.is_within(budget) {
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
        let trial = |policy, mean_replicas, violation_pct| Trial {
            policy,
            measures: Measures { mean_replicas, violation_pct, ..Measures::default() },
        };
        let peer = trial(Policy::Fixed(8), 8.0, 5.0);
        let verdict = |replicas, violation_pct| {
            compare(&trial(Policy::Auto, replicas, violation_pct), &peer, 0.05)
        };
        assert!(verdict(6.0, 4.0).starts_with("auto wins: it keeps the budget with 25.0% fewer"));
        assert!(
            verdict(10.0, 4.0).starts_with("fixed:8 wins: it keeps the budget with 20.0% fewer")
        );
        assert!(verdict(6.0, 5.1).starts_with("fixed:8 wins"));
    }
}
