//! The account of an objective on requests.

use common::{
    message::{Digest, JudgedBackfill, JudgedDigest, Observation, Sight, Stamp},
    process::unix_s,
    spec::Objective,
};

use super::rig::{Rig, key};
use crate::view::{AccountView, State};

/// 99% within 300 ms over 30 days, with 100 requests a second of which `slow` are slow.
async fn started(slow: f64) -> Rig {
    let mut rig = Rig::start().await;
    rig.decision.spec.objective = Objective::on_requests(0.3, 0.99);
    rig.decision.spec.request_window_s = Some(30.0 * 86_400.0);
    rig.decision.stamp.uptime_s = 1e7;
    let seen = &mut rig.decision.step.observation;
    (seen.judged_requests, seen.slow_requests) = (100.0, slow);
    rig
}

/// Answers for the decisions from 1 on, each of which is so old and had so many slow requests.
fn backfill(rig: &mut Rig, ages_s_and_slow: &[(f64, f64)]) {
    let digest = |(sequence, &(age_s, slow_requests)): (u64, &(f64, f64))| JudgedDigest {
        digest: Digest { sequence, uptime_s: 1e7 - age_s, ..rig.decision.digest() },
        slow_requests,
        ..rig.decision.judged_digest()
    };
    let digests = (1..).zip(ages_s_and_slow).map(digest).collect();
    let stamp = Stamp { sequence: 1, ..rig.decision.stamp };
    rig.deliver(&JudgedBackfill { cluster: key().cluster, service: key().service, stamp, digests });
}

fn account(rig: &Rig) -> AccountView {
    rig.view().account.unwrap()
}

fn rounded(figures: [Option<f64>; 4]) -> [f64; 4] {
    figures.map(|figure| (figure.unwrap() * 1e3).round() / 1e3)
}

#[tokio::test]
async fn each_figure_covers_its_own_time_also_after_a_backfill_and_a_restart() {
    let mut rig = started(0.0).await;
    rig.decision.stamp.sequence = 4;
    rig.decide();
    let day_s = 86_400.0;
    backfill(
        &mut rig,
        &[(31.0 * day_s, 100.0), (20.0 * day_s, 0.0), (2.0 * day_s, 1.0), (900.0, 2.0)],
    );
    for _ in 0..2 {
        let AccountView { seen_s, good_pct, budget_left_pct, burn_rate_1h, burn_rate_5m, .. } =
            account(&rig);
        assert_eq!(
            rounded([good_pct, budget_left_pct, burn_rate_1h, burn_rate_5m]),
            [99.25, 25.0, 1.0, 0.0]
        );
        assert_eq!((seen_s, rig.view().budget_left_pct), (4.0, budget_left_pct));
        rig = rig.restart().await;
        rig.decision.step.observation =
            Observation { sight: Sight::Blind, ..Observation::default() };
        rig.decide();
    }
}

#[tokio::test]
async fn a_resent_second_that_the_history_has_counts_once() {
    let mut rig = started(1.0).await;
    rig.decision.stamp.sequence = 3;
    rig.decide();
    let began_s = unix_s();
    rig.history.add_second(&key(), began_s - 20.0, rig.decision.judged_digest());
    let mut rig = rig.restart().await;
    // The autoscaler's clock has run on. The decision that is delayed least sets the offset.
    for _ in 0..5 {
        rig.decision.stamp.uptime_s = 1e7 + unix_s() - began_s;
        rig.decide();
    }
    let before = account(&rig).requests;
    backfill(&mut rig, &[(20.0, 1.0), (10.0, 1.0)]);
    assert_eq!(account(&rig).requests - before, 100.0);
}

#[tokio::test]
async fn nothing_unseen_is_good_and_another_latency_starts_another_account() {
    let mut rig = started(2.0).await;
    rig.decide();
    assert_eq!(rig.view().budget_left_pct, Some(-100.0));
    rig.decision.spec.objective = Objective::on_requests(0.3, 0.96);
    rig.decide();
    assert_eq!((account(&rig).requests, rig.view().budget_left_pct), (200.0, Some(50.0)));

    rig.decision.spec.objective.latency_s = 0.5;
    rig.decision.step.observation = Observation::default();
    rig.decide();
    let AccountView { good_pct, budget_left_pct, burn_rate_1h, .. } = account(&rig);
    assert_eq!([good_pct, budget_left_pct, burn_rate_1h, rig.view().budget_left_pct], [None; 4]);
    rig.decision.spec.request_window_s = None;
    rig.decide();
    assert!(rig.view().account.is_none());
}

#[tokio::test]
async fn a_restart_shows_no_budget_until_the_history_is_read_and_loses_no_second_meanwhile() {
    let mut rig = started(50.0).await;
    rig.decide();
    let mut rig = rig.restart().await;
    rig.decision.step.observation.slow_requests = 0.0;
    for _ in 0..3 {
        let decision = rig.next_decision();
        rig.deliver_before_history_is_read(&decision);
        let view = rig.view();
        assert!(view.loading && view.account.is_none() && view.budget_left_pct.is_none());
        assert_eq!(view.health.state, State::Unknown);
        assert!(view.health.problems.concat().contains("still reading its history"));
    }
    rig.take_answers();
    let view = rig.view();
    assert_eq!((view.loading, view.health.state), (false, State::Missed));
    assert_eq!((account(&rig).requests, view.last_hour.seconds), (400.0, 4.0));
}

#[tokio::test]
async fn an_account_that_was_read_for_an_earlier_objective_is_not_taken() {
    let mut rig = started(50.0).await;
    for latency_s in [0.3, 0.5] {
        rig.decision.spec.objective.latency_s = latency_s;
        let decision = rig.next_decision();
        rig.deliver_before_history_is_read(&decision);
        rig.decision.step.observation.slow_requests = 0.0;
    }
    rig.take_answers();
    assert_eq!((account(&rig).requests, account(&rig).slow_requests), (100.0, 0.0));
}
