//! The tuning thread: when it runs a round, and what it keeps. Nothing here depends on what a tuner picks.

use common::message::{Observation, Sight};
use tuner::{Memory, ROUND_S, Tuner};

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

fn blank_memory(rig: &Rig) -> Option<Memory> {
    Tuner::new(&rig.decision.spec, 0).memory()
}

/// Lets the tuner learn from traffic. Later decisions are blind, so that they teach it nothing.
async fn learn(rig: &mut Rig) -> Option<Memory> {
    let mut memory = None;
    for _ in 0..6 {
        memory = run_round(rig).await;
    }
    assert_ne!(memory, blank_memory(rig));
    rig.decision.step.observation = Observation { sight: Sight::Blind, ..Observation::default() };
    memory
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
    assert_eq!(run_round(&mut rig).await, learned);
    assert!(!has_twin(&rig));

    rig.decision.spec.objective.latency_s *= 2.0;
    assert_eq!(run_round(&mut rig).await, blank_memory(&rig));
}

#[tokio::test]
async fn memory_outlives_a_restart() {
    let mut rig = Rig::start().await;
    let learned = learn(&mut rig).await;
    let mut rig = rig.restart().await;
    assert_eq!(run_round(&mut rig).await, learned);
}
