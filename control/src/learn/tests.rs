//! The capacity estimators, on seconds worked out from queueing theory.

use common::{
    message::{Capacity, Counts, LoadBin, Observation},
    spec::{Objective, ServiceSpec},
};

use super::CapacityEstimator;

fn spec() -> ServiceSpec {
    ServiceSpec {
        request_window_s: Some(3_600.0),
        ..ServiceSpec::new(Objective::on_requests(1.0, 0.99), 1, 100)
    }
}

/// A second of ten replicas with `servers` each and exponential work, at a utilisation of 70%.
/// `stretch` gives a request's mean time, in service times, from the count that it makes.
fn second(servers: u32, service_s: f64, stretch: impl Fn(f64) -> f64) -> Observation {
    let offered = 0.7 * f64::from(servers);
    let mut chances = vec![1.0];
    for count in 1..16 {
        chances.push(chances[count - 1] * offered / (count as f64).min(f64::from(servers)));
    }
    let (total, rps) = (chances.iter().sum::<f64>(), 10.0 * offered / service_s);
    let replicas = Counts { ready: 10, ..Counts::default() };
    let mut seen = Observation { rps, succeeded_rps: rps, replicas, ..Observation::default() };
    for (outstanding, pair) in (1..).zip(chances.windows(2)) {
        let (count, mean_s) = (rps * pair[0] / total, service_s * stretch(f64::from(outstanding)));
        seen.by_load.push(LoadBin {
            outstanding,
            count,
            sum_s: count * mean_s,
            sum_squares_s2: 2.0 * count * mean_s * mean_s,
        });
        seen.occupancy.add(outstanding, 10.0 * pair[1] / total, count);
    }
    seen
}

fn in_turn(slots: u32, service_s: f64) -> Observation {
    second(slots, service_s, |count| (count / f64::from(slots)).max(1.0))
}

fn after(
    estimator: &mut CapacityEstimator,
    spec: &ServiceSpec,
    seconds: u32,
    seen: &Observation,
) -> Capacity {
    (0..seconds).map(|_| estimator.observe(spec, &mut seen.clone(), true)).last().unwrap()
}

#[test]
fn slots_are_the_knee_of_the_latency() {
    for slots in [1, 2, 4] {
        let learned = after(&mut CapacityEstimator::default(), &spec(), 120, &in_turn(slots, 0.05));
        assert_eq!(
            (learned.slots, learned.slots_at_most, learned.shares_cores),
            (slots, slots, false)
        );
        assert!((learned.service_s.unwrap() / 0.05 - 1.0).abs() < 0.02, "{learned:?}");
    }
}

#[test]
fn a_shared_core_is_found_even_behind_a_configured_concurrency() {
    // Coffman, Muntz and Trotter's mean time under processor sharing.
    let seen = second(1, 0.05, |count| (count + 1.0) / (2.0 - 0.7));
    for slots in [None, Some(200)] {
        let learned =
            after(&mut CapacityEstimator::default(), &ServiceSpec { slots, ..spec() }, 120, &seen);
        assert_eq!((learned.slots, learned.shares_cores), (1, true));
        assert!((learned.service_s.unwrap() / 0.05 - 1.0).abs() < 0.02, "{learned:?}");
    }
}

#[test]
fn a_slower_release_shows_within_seconds_and_is_not_taken_for_a_queue() {
    let mut estimator = CapacityEstimator::default();
    after(&mut estimator, &spec(), 300, &in_turn(2, 0.05));
    let learned = after(&mut estimator, &spec(), 20, &in_turn(2, 0.1));
    assert!(learned.slots == 2 && learned.service_s.unwrap() > 0.09, "{learned:?}");
}

#[test]
fn out_of_reach_needs_more_unqueued_misses_than_the_budget_and_ends_with_them() {
    let with_slow = |slow: u32| {
        let mut seen = Observation { rps: 200.0, ..Observation::default() };
        seen.unqueued.record_many(0.05, 200 - slow);
        seen.unqueued.record_many(2.0, slow);
        seen
    };
    let on_seconds =
        ServiceSpec::new(Objective { latency_s: 1.0, percentile: 95.0, budget: 0.05 }, 1, 100);
    // 1% of the requests; or 6 in 200, with which one second in twenty has over 10.
    for (spec, affordable) in [(spec(), 2), (on_seconds, 6)] {
        let mut estimator = CapacityEstimator::default();
        assert!(!after(&mut estimator, &spec, 600, &with_slow(affordable)).out_of_reach);
        assert!(after(&mut estimator, &spec, 30, &with_slow(2 * affordable)).out_of_reach);
        assert!(!after(&mut estimator, &spec, 15, &with_slow(0)).out_of_reach);
    }
}

#[test]
fn connections_that_were_refused_and_tried_again_are_not_taken_for_quick_requests() {
    let mut seen = in_turn(1, 0.1);
    seen.occupancy.add(3, 0.01, 4_000.0);
    let learned = after(&mut CapacityEstimator::default(), &spec(), 60, &seen);
    assert!(learned.slots == 1 && learned.service_s.unwrap() > 0.09, "{learned:?}");
}
