//! The decision log and the charts' points.

use common::{
    message::{Pin, Reason},
    process::unix_s,
};
use formats::history::{EventKind, EventQuery, HistoryEvent};

use super::rig::{Rig, key};

#[tokio::test]
async fn the_end_of_a_pin_is_logged_once() {
    let mut rig = Rig::start().await;
    rig.decision.orders.pin = Some(Pin { replicas: 4, until_unix_s: unix_s() });
    for reason in [Reason::Pinned, Reason::Pinned, Reason::Fits, Reason::Fits] {
        rig.decision.step.verdict.reason = reason;
        rig.decide();
    }
    let events =
        rig.restart().await.history.read(&key(), 60.0, |recent| recent.events(10)).unwrap();
    let orders: Vec<_> = events
        .iter()
        .filter(|event| event.kind == EventKind::Order)
        .map(|event| &event.text)
        .collect();
    assert_eq!(orders, ["the pin at 4 replicas has expired"]);
}

#[tokio::test]
async fn pages_reach_every_event_and_any_moment() {
    let (rig, start_s) = (Rig::start().await, unix_s().floor() - 3_000.0);
    for number in 0..2_500 {
        let kind = if number % 500 == 0 { EventKind::Order } else { EventKind::Condition };
        let event =
            HistoryEvent { unix_s: start_s + f64::from(number), kind, text: number.to_string() };
        rig.history.add_event(&key(), event);
    }
    let rig = rig.restart().await;
    let page = |asked| {
        let page = rig.history.read(&key(), 3_600.0, |recent| recent.event_page(asked, 5)).unwrap();
        (page.total, page.events.iter().map(|event| &*event.text).collect::<Vec<_>>().join(" "))
    };
    let all = EventQuery::default();
    assert_eq!(page(EventQuery { offset: 2_498, ..all }), (2_500, "1 0".into()));
    assert_eq!(
        page(EventQuery { at_unix_s: Some(start_s + 100.5), ..all }).1,
        "103 102 101 100 99"
    );
    let orders =
        EventQuery { kind: Some(EventKind::Order), until_unix_s: Some(start_s + 1_200.0), ..all };
    assert_eq!(page(orders), (3, "1000 500 0".into()));
}

#[tokio::test]
async fn a_long_periods_point_lies_among_its_seconds_and_a_pinned_second_is_told_apart() {
    let (mut rig, at_s) = (Rig::start().await, unix_s().floor() - 1.0);
    rig.decision.step.verdict.reason = Reason::Pinned;
    rig.history.add_second(&key(), at_s, rig.decision.judged_digest());
    let (rig, week_s) = (rig.restart().await, 7.0 * 86_400.0);
    let series = rig.history.read(&key(), week_s, |recent| recent.series(week_s, 450)).unwrap();
    assert_eq!(series.unix_s, [at_s]);
    assert!(
        rig.history.read(&key(), 60.0, |recent| recent.seen_seconds(1)).unwrap()[0].is_overruled
    );
}
