//! The tuning thread: when it runs a round, and what it keeps. Nothing here depends on what a tuner picks.

use common::message::{
    DemandTuning, JudgedBackfill, Observation, Sight, Stamp, Thresholds, Tuning,
};
use tuner::{Memory, ROUND_S};

use super::rig::{Rig, key};
use crate::tuning::Tuned;

/// Delivers one round's decisions, hands the round to the coordinator, and returns its memory.
async fn run_round(rig: &mut Rig) -> Option<Memory> {
    for _ in 0..ROUND_S {
        rig.decide();
    }
    // The limit only keeps a missing round from hanging the test.
    let round = tokio::time::timeout(std::time::Duration::from_secs(120), rig.rounds.recv());
    let tuned: Tuned = round.await.unwrap().unwrap();
    assert_eq!(tuned.key, key());
    let memory = tuned.memory.clone();
    rig.coordinator.take_round(tuned);
    memory
}

/// Lets the tuner learn from traffic. Later decisions are blind, so that they teach it nothing.
async fn learn(rig: &mut Rig) -> Option<Memory> {
    let mut memory = None;
    for _ in 0..6 {
        memory = run_round(rig).await;
    }
    assert_eq!(judged_s(&memory), 60.0);
    rig.decision.step.observation = Observation { sight: Sight::Blind, ..Observation::default() };
    memory
}

/// The seconds that the budget's account has judged. Blind ones add none, though they age it.
fn judged_s(memory: &Option<Memory>) -> f64 {
    serde_json::to_value(memory).unwrap()["account"]["units"].as_f64().unwrap().round()
}

fn has_twin(rig: &Rig) -> bool {
    rig.coordinator.services[&key()].twin.is_some()
}

#[tokio::test]
async fn traffic_yields_a_twin_and_a_round_to_show() {
    let mut rig = Rig::start().await;
    learn(&mut rig).await;
    assert!(has_twin(&rig) && rig.view().last_round.is_some());
}

#[tokio::test]
async fn a_round_follows_each_full_set_of_new_decisions() {
    let mut rig = Rig::start().await;
    for _ in 0..3 * ROUND_S - 1 {
        rig.decide();
        rig.deliver(&rig.decision.clone());
    }
    // The thread ends once it has worked off what was queued.
    drop(rig.coordinator);
    let mut rounds = 0;
    while rig.rounds.recv().await.is_some() {
        rounds += 1;
    }
    assert_eq!(rounds, 2);
}

#[tokio::test]
async fn a_changed_spec_restarts_the_tuner_and_keeps_its_memory_for_the_same_objective() {
    let mut rig = Rig::start().await;
    let learned = learn(&mut rig).await;
    rig.decision.spec.max_replicas += 1;
    assert_eq!(judged_s(&run_round(&mut rig).await), judged_s(&learned));
    assert!(has_twin(&rig));

    rig.decision.spec.objective.latency_s *= 2.0;
    assert_eq!(judged_s(&run_round(&mut rig).await), 0.0);
}

#[tokio::test]
async fn memory_outlives_a_restart() {
    let mut rig = Rig::start().await;
    let learned = learn(&mut rig).await;
    let mut rig = rig.restart().await;
    assert_eq!(judged_s(&run_round(&mut rig).await), judged_s(&learned));
    assert!(has_twin(&rig));
}

#[tokio::test]
async fn d17_memory_does_not_outlive_its_objective_over_a_restart() {
    let mut rig = Rig::start().await;
    learn(&mut rig).await;
    let (mut rig, mut fresh) = (rig.restart().await, Rig::start().await);
    rig.decision.spec.objective.latency_s *= 2.0;
    fresh.decision = rig.decision.clone();
    assert_eq!(run_round(&mut rig).await, run_round(&mut fresh).await);
}

#[tokio::test]
async fn backfilled_misses_are_charged_to_the_tuner() {
    let mut rig = Rig::start().await;
    rig.decision.step.observation.violated = Some(true);
    rig.decision.stamp.sequence = 1;
    let missed = rig.decision.judged_digest();
    rig.decision.step.observation.violated = Some(false);
    rig.decide();
    let stamp = Stamp { sequence: 1, ..rig.decision.stamp };
    rig.deliver(&JudgedBackfill {
        cluster: key().cluster,
        service: key().service,
        stamp,
        digests: vec![missed],
    });
    let memory = serde_json::to_value(run_round(&mut rig).await).unwrap();
    assert!((0.99..=1.0).contains(&memory["account"]["bad"].as_f64().unwrap()), "{memory}");
}

/// The rig's decisions are the frozen ones of release 0.1, which count no judged requests.
#[tokio::test]
async fn an_autoscaler_of_release_0_1_is_sent_a_plain_headroom() {
    let mut rig = Rig::start().await;
    let capacity = &mut rig.decision.step.capacity;
    capacity.slots_at_most = capacity.slots;
    rig.decision.tuning = Some(Tuning::Demand(DemandTuning { headroom: 19.0, hold_s: 3_000.0 }));
    for _ in 0..12 {
        run_round(&mut rig).await;
    }
    let sent = rig.sent::<Thresholds>();
    assert!(!sent.is_empty(), "{:?}", rig.view().last_round);
    assert!(sent.iter().all(|sent| matches!(sent.tuning, Tuning::Demand(_))), "{sent:?}");
    assert!(rig.view().budget_left_pct.is_some() && rig.view().account.is_none());
}

#[tokio::test]
async fn a_service_that_is_silent_for_a_day_leaves_the_tuning_file() {
    let mut rig = Rig::start().await;
    rig.decide();
    for (uptime_s, is_kept) in [(80_000.0, true), (90_000.0, false)] {
        rig = rig.restart().await;
        for _ in 0..30 {
            rig.coordinator.each_second(uptime_s);
        }
        rig = rig.restart().await;
        assert_eq!(rig.state_file("tuning.json").contains("\"api\""), is_kept);
    }
}
