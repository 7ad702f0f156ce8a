//! Thresholds and orders are repeated until a decision carries their version.

use common::{
    message::{
        DemandTuning, LabelledThresholds, Ladder, Overrides, Rung, Thresholds, TunedFor, Tuning,
    },
    spec::{Policy, ServiceSpec},
};
use tuner::{Candidate, Cause, Round};

use super::rig::{Rig, key};
use crate::{order::Order, tuning::Tuned};

fn headroom(headroom: f64) -> Tuning {
    Tuning::Demand(DemandTuning { headroom, hold_s: 30.0 })
}

/// The coordinator has heard a service with a headroom of 1.
async fn started() -> Rig {
    let mut rig = Rig::start().await;
    rig.decision.tuning = Some(headroom(1.0));
    rig.decide();
    rig
}

/// Hands in a round that would change the headroom.
fn propose(rig: &mut Rig, from: f64, to: f64) {
    propose_tuning(rig, headroom(from), headroom(to));
}

fn propose_tuning(rig: &mut Rig, previous: Tuning, tuning: Tuning) {
    propose_for(rig, Cause::Safer, previous, tuning);
}

fn propose_for(rig: &mut Rig, cause: Cause, previous: Tuning, tuning: Tuning) {
    let chosen = Candidate { tuning, violation_pct: 1.0, mean_replicas: 2.0, starts_per_hour: 3.0 };
    let round = Round {
        cause,
        previous,
        chosen,
        candidates: Vec::new(),
        allowed_violation_pct: None,
        twin: None,
    };
    let tuned_for = TunedFor::of(&rig.decision.spec);
    rig.coordinator.take_round(Tuned {
        key: key(),
        tuned_for,
        round: Some(round),
        twin: None,
        memory: None,
    });
}

fn sent_thresholds(rig: &mut Rig) -> Vec<(u64, Tuning)> {
    rig.sent::<Thresholds>().into_iter().map(|sent| (sent.version, sent.tuning)).collect()
}

/// Acknowledges the one set of thresholds that was sent, and returns it.
fn accept_thresholds(rig: &mut Rig) -> Tuning {
    let [(version, tuning)] = sent_thresholds(rig).try_into().unwrap();
    (rig.decision.thresholds_version, rig.decision.tuning) = (version, Some(tuning.clone()));
    rig.decide();
    tuning
}

#[tokio::test]
async fn thresholds_are_repeated_until_acknowledged() {
    let mut rig = started().await;
    propose(&mut rig, 1.0, 2.0);
    for _ in 0..3 {
        assert_eq!(sent_thresholds(&mut rig), [(1, headroom(2.0))]);
        assert!(!rig.view().acknowledged);
        rig.decide();
    }
    accept_thresholds(&mut rig);
    assert_eq!(sent_thresholds(&mut rig), []);
    assert!(rig.view().acknowledged);
}

#[tokio::test]
async fn a_round_changes_nothing_unless_it_began_from_the_thresholds_in_force() {
    let mut rig = started().await;
    propose(&mut rig, 1.0, 2.0);
    propose(&mut rig, 1.0, 3.0);
    assert_eq!(accept_thresholds(&mut rig), headroom(2.0));
    propose(&mut rig, 1.0, 4.0);
    assert_eq!(sent_thresholds(&mut rig), []);
}

#[tokio::test]
async fn only_safer_thresholds_are_sent_while_many_missed_decisions_are_fetched() {
    let mut rig = started().await;
    rig.decision.stamp.sequence += 100;
    rig.decide();
    assert_eq!(rig.sent::<common::message::Resend>().len(), 1);
    propose_for(&mut rig, Cause::Cheaper, headroom(1.0), headroom(0.5));
    assert_eq!(sent_thresholds(&mut rig), []);
    propose(&mut rig, 1.0, 2.0);
    assert_eq!(sent_thresholds(&mut rig), [(1, headroom(2.0))]);
}

#[tokio::test]
async fn orders_are_repeated_until_acknowledged_also_after_a_restart() {
    let mut rig = started().await;
    rig.order(Order::Pause).unwrap();
    let [sent] = rig.sent::<Overrides>().try_into().unwrap();
    assert!(sent.version == 1 && sent.orders.paused);

    let mut rig = rig.restart().await;
    for _ in 0..2 {
        rig.decide();
        assert_eq!(rig.sent::<Overrides>(), std::slice::from_ref(&sent));
        assert!(!rig.view().acknowledged);
    }
    (rig.decision.overrides_version, rig.decision.orders) = (sent.version, sent.orders);
    rig.decide();
    assert_eq!(rig.sent::<Overrides>(), []);
    assert!(rig.view().acknowledged);

    propose(&mut rig, 1.0, 2.0);
    assert_eq!(sent_thresholds(&mut rig), [], "a paused service is not tuned");
}

#[tokio::test]
async fn a_coordinator_without_its_files_goes_on_from_the_autoscalers_orders() {
    let mut rig = Rig::start().await;
    (rig.decision.overrides_version, rig.decision.orders.paused) = (7, true);
    rig.decide();
    assert!(rig.order(Order::Pin { replicas: 99, for_s: 60.0 }).is_err());
    rig.order(Order::Pin { replicas: 4, for_s: 60.0 }).unwrap();
    let [sent] = rig.sent::<Overrides>().try_into().unwrap();
    assert_eq!((sent.version, sent.orders.paused, sent.orders.pin.unwrap().replicas), (8, true, 4));
}

#[tokio::test]
async fn pinned_thresholds_hold_until_unpinned() {
    let mut rig = started().await;
    rig.order(Order::PinThresholds { tuning: Some(headroom(5.0)) }).unwrap();
    assert_eq!(accept_thresholds(&mut rig), headroom(5.0));
    propose(&mut rig, 5.0, 2.0);
    assert_eq!(sent_thresholds(&mut rig), []);

    // Both restart, and the autoscaler has lost its state.
    let mut rig = rig.restart().await;
    (rig.decision.thresholds_version, rig.decision.tuning) = (0, Some(headroom(1.0)));
    rig.decide();
    assert_eq!(accept_thresholds(&mut rig), headroom(5.0));

    rig.order(Order::UnpinThresholds).unwrap();
    propose(&mut rig, 5.0, 2.0);
    assert_eq!(accept_thresholds(&mut rig), headroom(2.0));
}

#[tokio::test]
async fn thresholds_for_another_policy_are_dropped_or_refused() {
    let mut rig = started().await;
    let pin = Order::PinThresholds { tuning: Some(headroom(5.0)) };
    rig.order(pin.clone()).unwrap();
    assert_eq!(sent_thresholds(&mut rig).len(), 1);
    rig.decision.tuning = Some(Tuning::Latency { threshold_s: 0.5 });
    rig.decide();
    assert!(rig.order(pin).is_err());
    assert_eq!(sent_thresholds(&mut rig), []);
    assert!(!rig.view().thresholds.unwrap().pinned);
}

#[tokio::test]
async fn each_rollback_goes_one_change_back_and_pins() {
    let mut rig = started().await;
    for (from, to) in [(1.0, 2.0), (2.0, 3.0)] {
        propose(&mut rig, from, to);
        accept_thresholds(&mut rig);
    }
    let mut rig = rig.restart().await;
    rig.decide();
    for earlier in [2.0, 1.0] {
        rig.order(Order::RollBackThresholds).unwrap();
        assert_eq!(accept_thresholds(&mut rig), headroom(earlier));
        assert!(rig.view().thresholds.unwrap().pinned);
        let undone = rig.view().last_change.unwrap();
        assert!(
            undone.rolled_back_unix_s.is_some() && undone.observed.seconds == 2.0,
            "{undone:?}"
        );
    }
    assert!(rig.order(Order::RollBackThresholds).unwrap_err().contains("no earlier"));
}

#[tokio::test]
async fn d17_pins_and_earlier_thresholds_end_with_their_policy_or_objective() {
    let changes: [fn(&mut ServiceSpec); 4] = [
        |spec| spec.policy = Policy::Demand,
        |spec| spec.objective.latency_s /= 2.0,
        |spec| spec.request_window_s = Some(86_400.0),
        |spec| spec.max_replicas += 1,
    ];
    for (change, holds) in changes.into_iter().zip([false, false, false, true]) {
        for restarts in [false, true] {
            let mut rig = started().await;
            propose(&mut rig, 1.0, 2.0);
            accept_thresholds(&mut rig);
            rig.order(Order::PinThresholds { tuning: Some(headroom(3.0)) }).unwrap();
            let label = Some(TunedFor::of(&rig.decision.spec));
            assert_eq!(rig.sent::<LabelledThresholds>()[0].tuned_for, label);
            if restarts {
                rig = rig.restart().await;
            }
            change(&mut rig.decision.spec);
            rig.decide();
            assert_eq!(rig.view().thresholds.unwrap().pinned, holds);
            assert_eq!(rig.view().last_change.is_some(), holds);
            assert_eq!(sent_thresholds(&mut rig).len(), usize::from(holds));
            assert_eq!(rig.order(Order::RollBackThresholds).is_ok(), holds);
        }
    }
}

fn ladder(each_rps: f64) -> Tuning {
    let rung = |replicas: u32| Rung { replicas, up_to_rps: f64::from(replicas) * each_rps };
    Tuning::Ladder(Box::new(Ladder {
        demand: DemandTuning { headroom: 1.0, hold_s: 30.0 },
        rungs: (1..=8).map(rung).collect(),
        margin_deviations: 1.0,
        service_s: 0.03,
        slots: 1,
        shares_cores: false,
    }))
}

#[tokio::test]
async fn a_ladder_is_shown_by_its_rung_and_is_pinned_and_rolled_back_whole() {
    let mut rig = started().await;
    (rig.decision.tuning, rig.decision.step.verdict.replicas) = (Some(ladder(25.0)), 7);
    rig.decide();
    propose_tuning(&mut rig, ladder(25.0), ladder(26.0));
    accept_thresholds(&mut rig);
    let shown = rig.view().thresholds.unwrap();
    assert_eq!(shown.text, "7 replicas up to 182 requests/s, hold 30s");
    let rungs: Vec<_> = shown.rungs.iter().map(|rung| (&rung.text[..1], rung.in_use)).collect();
    assert_eq!(rungs, [("5", false), ("6", false), ("7", true), ("8", false), ("9", false)]);
    assert_eq!(rig.view().last_change.unwrap().from, "7 replicas up to 175 requests/s, hold 30s");
    assert_eq!(
        rig.view().last_change.unwrap().cause.name,
        "Cheaper",
        "this rung carries more than before"
    );

    for (order, expected) in [
        (Order::PinThresholds { tuning: None }, ladder(26.0)),
        (Order::PinThresholds { tuning: Some(headroom(2.0)) }, headroom(2.0)),
        (Order::RollBackThresholds, ladder(25.0)),
    ] {
        rig.order(order).unwrap();
        assert_eq!(accept_thresholds(&mut rig), expected);
    }
    // What an autoscaler of release 0.1 makes of the pinned ladder.
    rig.decision.tuning = Some(headroom(1.0));
    rig.decide();
    assert_eq!(sent_thresholds(&mut rig), []);

    rig.decision.spec.policy = Policy::Demand;
    rig.decide();
    assert!(rig.order(Order::PinThresholds { tuning: Some(ladder(25.0)) }).is_err());
    assert!(rig.order(Order::PinThresholds { tuning: Some(headroom(2.0)) }).is_ok());
}
