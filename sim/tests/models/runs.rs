//! The quicker ways through a run, against the run that does everything.

use std::cell::Cell;

use common::{service_time::ServiceTime, spec::Balancer};
use simuscale_sim::{Run, Setup, ShortCut, Traffic, run};

use super::{assert_within, setup};

fn fixed(count: u32) -> Setup {
    let mut setup = setup(&format!("fixed:{count}"), ServiceTime::lognormal(0.2, 0.3));
    (setup.spec.min_replicas, setup.spec.max_replicas) = (count, count);
    setup
}

/// From 100 to 300 requests/s and back each hour.
fn waves(hours: u32) -> Traffic {
    let rps =
        |minute: u32| 200.0 - 100.0 * (std::f64::consts::TAU * f64::from(minute) / 60.0).cos();
    let steps = (0..60 * hours).map(|minute| (60.0 * f64::from(minute), rps(minute))).collect();
    Traffic::Rates { steps, duration_s: 3_600.0 * f64::from(hours) }
}

#[test]
fn a_fixed_count_gives_the_same_measures_without_its_controller() {
    let traffic = Traffic::Rates { steps: vec![(0.0, 40.0), (100.0, 70.0)], duration_s: 400.0 };
    let watched = run(&fixed(12), &traffic, |_| {});
    assert!(watched.failed > 0 && watched.violation_pct < 80.0, "{watched:?}");
    assert_eq!(Run::new(&fixed(12), &traffic).measure(None), watched);
}

#[test]
fn a_run_gives_up_only_once_it_is_lost_and_its_progress_is_still_whole() {
    let (setup, traffic) = (fixed(9), Traffic::steady(40.0, 1_000.0));
    let whole = Run::new(&setup, &traffic).measure(None);
    let told_s = Cell::new(0);
    let on_progress = &|seconds| told_s.set(told_s.get() + seconds);
    let within = |budgets: f64| {
        Run { gives_up_beyond: Some(budgets), on_progress, ..Run::new(&setup, &traffic) }
            .measure(None)
    };
    assert_eq!(within(1.001 * whole.budget_spent), whole);
    let part = within(0.25 * whole.budget_spent);
    assert!(
        part.requests < whole.requests / 2 && part.budget_spent > 0.25 * whole.budget_spent,
        "{part:?}"
    );
    assert_eq!(told_s.get(), 2_000);
}

#[test]
fn the_short_cut_replays_most_seconds_and_stays_near_the_exact_run() {
    let traffic = waves(4);
    for (policy, balancer) in [
        ("auto", Balancer::LeastOutstanding),
        ("hpa:70%", Balancer::Random),
        ("kpa:70%", Balancer::RoundRobin),
        ("fixed:17", Balancer::LeastOutstanding),
    ] {
        let mut setup = Setup {
            initial: 10,
            wants_latencies: true,
            ..setup(policy, ServiceTime::lognormal(0.05, 1.0))
        };
        (setup.spec.balancer, setup.spec.max_replicas, setup.spec.objective.latency_s) =
            (balancer, 100, 0.3);
        let exact = Run::new(&setup, &traffic).measure(None);
        let mut sums_s = std::collections::BTreeSet::new();
        let quick = Run { short_cut: Some(&ShortCut::default()), ..Run::new(&setup, &traffic) }
            .measure(Some(&mut |second| {
                sums_s
                    .extend(second.step.observation.by_load.first().map(|bin| bin.sum_s.to_bits()));
            }));
        assert!(sums_s.len() < 14_400 / 2, "{policy}: {} distinct seconds", sums_s.len());
        assert_eq!(quick.requests, exact.requests);
        assert_within(0.02, quick.mean_replicas, exact.mean_replicas);
        assert_within(0.05, quick.mean_ms, exact.mean_ms);
        assert_within(0.05, quick.p95_ms, exact.p95_ms);
        assert!(
            (quick.budget_spent - exact.budget_spent).abs() < 0.2 * exact.budget_spent.max(1.0)
        );
    }
}
