//! Trouble must look like trouble.

use common::{
    message::{Condition, Counts, Observation, Reason, Sight},
    spec::Objective,
};

use super::rig::Rig;
use crate::view::State;

/// 100 requests a second in time, for long enough to have much budget left.
async fn healthy(counts_requests: bool) -> Rig {
    let mut rig = Rig::start().await;
    if counts_requests {
        rig.decision.spec.objective = Objective::on_requests(0.3, 0.95);
        rig.decision.spec.request_window_s = Some(86_400.0);
    }
    rig.decision.writes = true;
    (rig.decision.step.verdict.replicas, rig.decision.step.verdict.reason) = (2, Reason::Fits);
    rig.decision.step.observation = Observation {
        rps: 100.0,
        succeeded_rps: 100.0,
        judged_requests: 100.0,
        violated: Some(false),
        replicas: Counts { ready: 2, ..Counts::default() },
        ..Observation::default()
    };
    rig.decision.notes.clear();
    decide_for(&mut rig, 400);
    assert_eq!(rig.view().health.state, if counts_requests { State::MetSoFar } else { State::Met });
    assert_eq!(rig.view().health.problems, [""; 0]);
    rig
}

fn decide_for(rig: &mut Rig, seconds: u32) {
    for _ in 0..seconds {
        rig.decide();
    }
}

#[tokio::test]
async fn a_service_without_a_replica_is_down_even_while_idle_but_not_while_it_starts() {
    let starting = Counts { starting: 1, ..Counts::default() };
    let cases = [
        (starting, 1, State::Down),
        (Counts::default(), 0, State::Down),
        (starting, 0, State::Starting),
    ];
    for (replicas, failed_starts, expected) in cases {
        let mut rig = healthy(false).await;
        rig.decision.step.observation =
            Observation { replicas, failed_starts, ..Observation::default() };
        decide_for(&mut rig, 5);
        let view = rig.view();
        assert_eq!(view.health.state, expected);
        assert_eq!(
            view.health.problems.concat().contains("check the service's command"),
            expected == State::Down
        );
        assert!(view.reason.explanation.contains("not all are ready"));
        rig.decision.step.verdict.replicas = 0;
        rig.decide();
        assert_ne!(rig.view().health.state, State::Down, "a count of zero may be wanted");
    }
}

#[tokio::test]
async fn an_overload_fails_now_though_budget_is_left_and_one_slow_second_does_not() {
    for counts_requests in [false, true] {
        let mut rig = healthy(counts_requests).await;
        let well = rig.decision.step.observation.clone();
        let seen = &mut rig.decision.step.observation;
        (seen.violated, seen.slow_requests) = (Some(true), 100.0);
        rig.decide();
        assert!(!rig.view().failing_now);
        decide_for(&mut rig, 5);
        let view = rig.view();
        assert!(
            view.health.state == State::Failing && view.budget_left_pct > Some(50.0),
            "{view:?}"
        );
        rig.decision.step.observation = well;
        decide_for(&mut rig, 10);
        assert!(!rig.view().failing_now);
    }
}

#[tokio::test]
async fn a_capped_service_says_how_many_it_needs_whatever_its_backlog() {
    let mut rig = healthy(false).await;
    let step = &mut rig.decision.step;
    (step.capacity.service_s, step.capacity.slots) = (Some(0.16), 1);
    (step.verdict.proposed, step.verdict.conditions) = (500, vec![Condition::AtMaximum]);
    (rig.decision.spec.min_replicas, rig.decision.spec.max_replicas) = (1, 2);
    rig.decide();
    let health = rig.view().health;
    assert_eq!(health.state, State::Attention);
    assert_eq!(
        health.problems,
        ["The load needs about 20 replicas, and the maximum is 2; raise replicas.max."]
    );
}

#[tokio::test]
async fn without_reports_nothing_is_met() {
    let mut rig = healthy(false).await;
    rig.decision.step.observation = Observation { sight: Sight::Blind, ..Observation::default() };
    decide_for(&mut rig, 5);
    assert_eq!((rig.view().health.state, rig.view().rps), (State::Unknown, None));
}

#[test]
fn every_condition_has_a_remedy() {
    for condition in Condition::ALL {
        assert!(condition.explanation().contains("; "), "{}", condition.name());
    }
}
