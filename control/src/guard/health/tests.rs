use common::{
    message::{Capacity, Counts, Observation, Outlook},
    spec::{Objective, ServiceSpec},
};

use super::*;

/// Ten ready replicas of one slot, which start in 5 s and serve 100 requests a second at 50 ms each.
struct Guarded {
    health: Health,
    now_s: f64,
    seen: Observation,
    capacity: Capacity,
    conditions: Vec<Condition>,
}

impl Guarded {
    fn just_started() -> Self {
        Self {
            health: Health::default(),
            now_s: 0.0,
            seen: Observation {
                rps: 100.0,
                succeeded_rps: 100.0,
                replicas: Counts { ready: 10, ..Counts::default() },
                ..Observation::default()
            },
            capacity: Capacity {
                service_s: Some(0.05),
                slots: 1,
                slots_at_most: 1,
                startup_s: 5.0,
                ..Capacity::default()
            },
            conditions: Vec::new(),
        }
    }

    fn new() -> Self {
        let mut guarded = Self::just_started();
        guarded.health.skip_window();
        guarded
    }

    /// What the guards leave of a wish in the last of `seconds`, with the count at 10 throughout.
    fn after(&mut self, seconds: u32, wished: u32) -> (u32, Reason) {
        let objective = Objective { latency_s: 0.2, percentile: 95.0, budget: 0.05 };
        let spec = ServiceSpec::new(objective, 1, 100);
        let outlook =
            Outlook { rps: self.seen.rps, ahead_rps: self.seen.rps, ..Outlook::default() };
        let wish = Proposal::new(wished, Reason::default());
        let mut left = wish;
        for _ in 0..seconds {
            self.now_s += 1.0;
            let now = Situation {
                now_s: self.now_s,
                current: 10,
                spec: &spec,
                seen: &self.seen,
                capacity: &self.capacity,
                outlook: &outlook,
            };
            self.conditions.clear();
            self.health.observe(&now, &mut self.conditions);
            left = self.health.guard(&now, Health::guard_objective(&now, wish));
        }
        (left.replicas, left.reason)
    }
}

#[test]
fn a_start_delays_scale_in_for_a_minute_and_scale_out_not_at_all() {
    let mut guarded = Guarded::just_started();
    assert_eq!(guarded.after(1, 20).0, 20);
    assert_eq!(guarded.after(58, 5), (10, Reason::WindowFilling));
    assert_eq!(guarded.after(1, 5).0, 5);
    assert_eq!(guarded.conditions, []);
}

#[test]
fn missing_data_holds_and_a_longer_gap_costs_more_of_the_window() {
    for (sight, reason, condition) in [
        (Sight::Blind, Reason::NoData, Condition::NoData),
        (Sight::Partial, Reason::PartialData, Condition::PartialData),
    ] {
        for (gap_s, refill_s) in [(3, 6), (11, 60), (600, 60)] {
            let mut guarded = Guarded::new();
            guarded.seen.sight = sight;
            assert_eq!(guarded.after(gap_s, 5), (10, reason));
            assert_eq!(guarded.conditions, [condition]);
            guarded.seen.sight = Sight::Full;
            assert_eq!(guarded.after(refill_s - 1, 5), (10, Reason::WindowFilling));
            assert_eq!(guarded.after(1, 5).0, 5);
        }
    }
}

#[test]
fn failures_hold_only_beyond_what_the_percentile_allows() {
    let mut guarded = Guarded::new();
    (guarded.seen.succeeded_rps, guarded.seen.failed_rps) = (96.0, 4.0);
    assert_eq!(guarded.after(30, 5).0, 5);
    (guarded.seen.succeeded_rps, guarded.seen.failed_rps) = (94.0, 6.0);
    assert_eq!(guarded.after(30, 5), (10, Reason::ObjectiveBroken));
    assert_eq!(guarded.conditions, [Condition::Failing]);
    // Old failures must not keep an idle service large.
    (guarded.seen.succeeded_rps, guarded.seen.failed_rps) = (0.0, 0.0);
    assert_eq!(guarded.after(60, 5).0, 5);
}

#[test]
fn a_violated_window_holds_unless_replicas_cannot_help() {
    let mut guarded = Guarded::new();
    guarded.seen.violated = Some(true);
    assert_eq!(guarded.after(1, 5), (10, Reason::ObjectiveBroken));
    guarded.capacity.out_of_reach = true;
    assert_eq!(guarded.after(1, 5).0, 5);
    assert_eq!(guarded.conditions, [Condition::OutOfReach]);
}

#[test]
fn three_failed_starts_stop_scale_out_and_keep_one_replica_trying() {
    let mut guarded = Guarded::new();
    guarded.seen.replicas = Counts { ready: 6, starting: 4, ..Counts::default() };
    guarded.seen.failed_starts = 2;
    assert_eq!(guarded.after(1, 20).0, 20);
    guarded.seen.failed_starts = 3;
    assert_eq!(guarded.after(1, 20), (10, Reason::FailingStarts));
    assert_eq!(guarded.after(1, 2), (7, Reason::FailingStarts));
    assert_eq!(guarded.conditions, [Condition::FailingStarts]);
    guarded.seen.replicas = Counts { ready: 10, starting: 1, ..Counts::default() };
    assert_eq!(guarded.after(1, 20).0, 10, "a rolling update's surge is the one that tries");
    guarded.seen.replicas.starting = 0;
    assert_eq!(guarded.after(1, 20).0, 11);
}

#[test]
fn an_unready_majority_doubles_the_count_once_the_last_step_has_had_its_time() {
    let mut guarded = Guarded::new();
    guarded.seen.replicas = Counts { ready: 5, unready: 5, ..Counts::default() };
    assert_eq!(guarded.after(1, 5).0, 5);
    guarded.seen.replicas = Counts { ready: 4, unready: 5, starting: 1, draining: 0 };
    assert_eq!(guarded.after(1, 5), (10, Reason::Unready));
    guarded.seen.replicas = Counts { ready: 4, unready: 6, ..Counts::default() };
    assert_eq!(guarded.after(1, 5), (20, Reason::Unready));
    assert_eq!(guarded.after(20, 5), (10, Reason::Unready));
    assert_eq!(guarded.after(1, 5), (20, Reason::Unready));
}

#[test]
fn a_preferred_replica_is_an_imbalance_only_once_it_is_full() {
    let mut guarded = Guarded::new();
    guarded.seen.busiest_share = Some(0.8);
    guarded.seen.rps = 20.0;
    assert_eq!(guarded.after(60, 40).0, 40);
    guarded.seen.rps = 100.0;
    assert_eq!(guarded.after(60, 40), (10, Reason::Imbalance));
    assert_eq!(guarded.conditions, [Condition::Imbalance]);
    // The load itself still counts: 400 requests a second keep 20 replicas busy.
    guarded.seen.rps = 400.0;
    assert!((20..40).contains(&guarded.after(1, 40).0));
}
