//! The guards against a burning budget, noise and a slowdown, each by itself.

use common::{
    Sketch,
    message::{Capacity, Condition, Counts, LoadBin, Observation, Outlook, Reason},
    spec::{Objective, ServiceSpec},
};

use super::{Burn, Settle, Slowdown};
use crate::rule::{Proposal, Situation};

/// 100 requests a second of 50 ms each, 99% of them to be in time, on replicas that start at once.
struct Scene {
    now_s: f64,
    current: u32,
    slow_requests: f64,
    service_s: f64,
    steady_s: f64,
}

impl Scene {
    fn new() -> Self {
        Self { now_s: 0.0, current: 10, slow_requests: 0.0, service_s: 0.05, steady_s: 0.0 }
    }

    /// The last count that `guard` leaves of a wish for `wished` replicas.
    fn after(
        &mut self,
        seconds: u32,
        wished: u32,
        mut guard: impl FnMut(&Situation<'_>, Proposal) -> Proposal,
    ) -> u32 {
        let objective = Objective::on_requests(0.5, 0.99);
        let spec = ServiceSpec {
            request_window_s: Some(86_400.0),
            ..ServiceSpec::new(objective, 1, 1_000)
        };
        let outlook =
            Outlook { rps: 100.0, ahead_rps: 100.0, steady_s: self.steady_s, ..Outlook::default() };
        let capacity = Capacity {
            service_s: Some(self.service_s),
            slots: 1,
            slots_at_most: 1,
            ..Capacity::default()
        };
        for _ in 0..seconds {
            self.now_s += 1.0;
            let seen = Observation {
                rps: 100.0,
                succeeded_rps: 100.0,
                judged_requests: 100.0,
                slow_requests: self.slow_requests,
                replicas: Counts { ready: self.current, ..Counts::default() },
                ..Observation::default()
            };
            let now = Situation {
                now_s: self.now_s,
                current: self.current,
                spec: &spec,
                seen: &seen,
                capacity: &capacity,
                outlook: &outlook,
            };
            self.current = guard(&now, Proposal::new(wished, Reason::Demand)).replicas;
        }
        self.current
    }
}

#[test]
fn savings_may_be_spent_but_not_fast_and_a_debt_not_at_all() {
    let (mut scene, mut burn) = (Scene::new(), Burn::default());
    let mut after = |seconds, slow_requests| {
        scene.slow_requests = slow_requests;
        scene.after(seconds, 10, |now, wish| burn.guard(now, &[], wish))
    };
    assert_eq!([after(1_000, 0.0), after(400, 3.0), after(10, 50.0), after(10, 0.0)], [10; 4]);
    assert!(after(100, 3.0) > 10, "the savings are gone");
    assert_eq!(after(7_200, 0.0), 10);
    assert!(after(40, 7.0) > 10, "over six times the budget");
}

#[test]
fn a_burn_that_replicas_cannot_stop_raises_nothing() {
    let (mut scene, mut burn) = (Scene { slow_requests: 50.0, ..Scene::new() }, Burn::default());
    assert_eq!(
        scene.after(600, 10, |now, wish| burn.guard(now, &[Condition::OutOfReach], wish)),
        10
    );
}

#[test]
fn a_count_raised_under_a_level_load_stands_against_noise_alone() {
    let (mut scene, mut settle) = (Scene { steady_s: 400.0, ..Scene::new() }, Settle::default());
    let mut after =
        |seconds, wished| scene.after(seconds, wished, |now, wish| settle.guard(now, wish));
    assert_eq!([after(60, 11), after(600, 10), after(3_000, 10)], [11, 11, 10]);
    assert_eq!([after(60, 20), after(60, 10)], [20, 11]);
}

#[test]
fn after_a_slowdown_a_step_is_at_most_a_doubling() {
    let (mut scene, mut slowdown) = (Scene::new(), Slowdown::default());
    let mut guard = |now: &Situation<'_>, wish| {
        slowdown.observe(now, &mut Vec::new());
        slowdown.guard(now, wish)
    };
    scene.after(60, 10, &mut guard);
    scene.service_s = 0.5;
    assert_eq!(scene.after(3, 60, &mut guard), 20);
}

#[test]
fn a_backlog_waits_for_new_replicas_only_if_arrivals_show_that_they_will_do() {
    for (by_load, expected) in [(vec![LoadBin::default()], 11), (Vec::new(), 20)] {
        let (mut scene, mut slowdown) = (Scene::new(), Slowdown::default());
        let mut latency = Sketch::default();
        latency.record(3.0);
        let mut guard = |now: &Situation<'_>, wish: Proposal| {
            let (by_load, latency) = (by_load.clone(), latency.clone());
            let now =
                Situation { seen: &Observation { by_load, latency, ..now.seen.clone() }, ..*now };
            slowdown.observe(&now, &mut Vec::new());
            slowdown.guard(&now, Proposal::new(wish.replicas, Reason::Backlog))
        };
        assert_eq!(
            [scene.after(1, 11, &mut guard), scene.after(5, 20, &mut guard)],
            [11, expected]
        );
    }
}
