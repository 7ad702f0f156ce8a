//! Decisions that were missed are asked for, and stored once.

use std::ops::RangeInclusive;

use common::{
    Name,
    message::{Backfill, DIGESTS_PER_BACKFILL, Digest, Resend, Stamp},
};

use super::rig::{Rig, key};

/// A resent decision has this rate plus its sequence number, far above the rate of the others.
const RESENT_RPS: f64 = 1_000.0;

/// Decisions 1 and 6 have come.
async fn with_a_gap() -> Rig {
    let mut rig = Rig::start().await;
    rig.decide();
    assert_eq!(asked(&mut rig), []);
    rig.decision.stamp.sequence += 4;
    rig.decide();
    assert_eq!(asked(&mut rig), [2..=5]);
    rig
}

fn asked(rig: &mut Rig) -> Vec<RangeInclusive<u64>> {
    let requests = rig.sent::<Resend>();
    assert!(requests.iter().all(|request| request.boot_id == rig.decision.stamp.boot_id));
    requests.iter().map(|request| request.first_sequence..=request.last_sequence).collect()
}

fn asked_after_a_decision(rig: &mut Rig) -> Vec<RangeInclusive<u64>> {
    rig.decide();
    asked(rig)
}

/// The answer to a request that began at `first`.
fn answer(rig: &Rig, first: u64, sequences: impl IntoIterator<Item = u64>) -> Backfill {
    let digest = |sequence: u64| Digest {
        sequence,
        uptime_s: 10.0 * sequence as f64,
        rps: Some(RESENT_RPS + sequence as f64),
        ..rig.decision.digest()
    };
    Backfill {
        cluster: key().cluster,
        service: key().service,
        stamp: Stamp { sequence: first, ..rig.decision.stamp },
        digests: sequences.into_iter().map(digest).collect(),
    }
}

/// The sequence numbers of the resent decisions in the history's file, in order of time.
async fn stored(rig: Rig) -> Vec<u64> {
    let rig = rig.restart().await;
    let seconds = rig.history.read(&key(), 3_600.0, |recent| recent.seen_seconds(100)).unwrap();
    let resent = seconds.iter().filter(|second| second.rps >= RESENT_RPS);
    resent.map(|second| (second.rps - RESENT_RPS) as u64).collect()
}

#[tokio::test]
async fn a_gap_is_asked_for_until_answered_and_is_filled_once() {
    let mut rig = with_a_gap().await;
    assert_eq!(asked_after_a_decision(&mut rig), [2..=5]);
    for _ in 0..2 {
        rig.deliver(&answer(&rig, 2, 1..=6));
        rig.deliver(&rig.decision.clone());
        assert_eq!(rig.view().last_hour.seconds, 7.0);
    }
    assert_eq!(asked_after_a_decision(&mut rig), []);
    assert_eq!(stored(rig).await, [2, 3, 4, 5]);
}

#[tokio::test]
async fn the_rest_of_a_partial_answer_is_asked_for_before_the_next_gap() {
    let mut rig = with_a_gap().await;
    rig.deliver(&answer(&rig, 2, 2..=3));
    rig.decision.stamp.sequence += 2;
    assert_eq!(asked_after_a_decision(&mut rig), [4..=5]);
    rig.deliver(&answer(&rig, 4, 4..=5));
    assert_eq!(asked_after_a_decision(&mut rig), [7..=8]);
    assert_eq!(stored(rig).await, [2, 3, 4, 5]);
}

#[tokio::test]
async fn what_the_autoscaler_no_longer_has_is_given_up() {
    let mut rig = with_a_gap().await;
    rig.deliver(&answer(&rig, 2, []));
    assert_eq!(asked_after_a_decision(&mut rig), []);
}

#[tokio::test]
async fn a_new_boot_ends_the_gaps_of_the_old_one() {
    let mut rig = with_a_gap().await;
    let late = answer(&rig, 2, 2..=5);
    rig.decision.stamp = Stamp { boot_id: 7, sequence: 0, uptime_s: 1.0, ..rig.decision.stamp };
    assert_eq!(asked_after_a_decision(&mut rig), []);
    rig.decision.stamp.sequence += 2;
    assert_eq!(asked_after_a_decision(&mut rig), [2..=3]);
    rig.deliver(&late);
    assert_eq!(asked_after_a_decision(&mut rig), [2..=3]);
    assert!(stored(rig).await.is_empty());
}

#[tokio::test]
async fn a_restarted_coordinator_asks_from_the_first_decision_that_it_lacks() {
    let mut rig = with_a_gap().await.restart().await;
    assert_eq!(asked_after_a_decision(&mut rig), [2..=6]);
}

#[tokio::test]
async fn decisions_from_before_the_first_contact_are_asked_for() {
    let mut rig = Rig::start().await;
    rig.decision.stamp.sequence = 40;
    assert_eq!(asked_after_a_decision(&mut rig), [1..=40]);
}

#[tokio::test]
async fn decisions_that_waited_for_the_history_at_a_stop_are_asked_for_again() {
    let mut rig = Rig::start().await;
    let decision = rig.next_decision();
    rig.deliver_before_history_is_read(&decision);
    assert_eq!(asked_after_a_decision(&mut rig.restart().await), [1..=1]);
}

#[tokio::test]
async fn fetched_decisions_that_were_not_yet_stored_at_a_stop_are_asked_for_again() {
    let mut rig = with_a_gap().await;
    rig.deliver_before_history_is_read(&answer(&rig, 2, 2..=5));
    assert_eq!(asked_after_a_decision(&mut rig.restart().await), [2..=6]);
}

#[tokio::test]
async fn a_service_is_not_green_until_a_long_gap_has_been_fetched() {
    let mut rig = with_a_gap().await;
    assert!(!rig.view().loading);
    rig.deliver(&answer(&rig, 2, 2..=5));
    rig.decision.stamp.sequence += 60;
    rig.decide();
    let view = rig.view();
    assert!(view.loading && view.notes.iter().any(|note| note.contains("still fetching")));
    rig.deliver(&answer(&rig, 7, 7..=66));
    assert!(!rig.view().loading);
}

#[tokio::test]
async fn no_more_is_asked_for_in_a_second_than_the_history_can_queue() {
    let mut rig = Rig::start().await;
    let services_at_once = rig.history.room_for_backfill() / DIGESTS_PER_BACKFILL;
    rig.decision.stamp.sequence = 3_600;
    for number in 0..services_at_once + 5 {
        rig.decision.service = Name::sanitized(&format!("s{number}"));
        rig.decide();
    }
    assert_eq!(asked(&mut rig).len(), services_at_once);
    rig.coordinator.each_second(1.0);
    assert_eq!(asked_after_a_decision(&mut rig).len(), 1);
}
