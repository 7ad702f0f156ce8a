//! Token servers, and services with a route that the objective leaves out.

use common::{
    message::{Condition, Pace},
    spec::{Balancer, Policy},
};
use simuscale_sim::{Ignored, Telemetry, run_with};

use crate::*;

/// A batch of 8, in which a stream takes about 5 s. Only the objective of 1 s is configured.
fn token_server(startup_s: f64, initial: u32) -> Setup {
    let pace = Pace { first_byte_s: 0.15, gap_s: 0.025, slowdown: 0.04 };
    let mut setup = setup(4.0, startup_s, initial);
    setup.spec.objective.latency_s = 1.0;
    Setup { replica: ReplicaModel { pace: Some(pace), ..ReplicaModel::new(8, startup_s) }, ..setup }
}

fn slow_share(steps: &[Step]) -> f64 {
    let sum = |of: fn(&Step) -> f64| steps.iter().map(of).sum::<f64>();
    sum(|step| step.observation.slow_requests) / sum(|step| step.observation.judged_requests)
}

fn mean_count(steps: &[Step]) -> f64 {
    steps.iter().map(|step| f64::from(step.verdict.replicas)).sum::<f64>() / steps.len() as f64
}

#[test]
fn d22_a_full_batch_scales_out_and_late_first_tokens_are_misses() {
    let traffic = Traffic::Rates { steps: vec![(0.0, 1.0), (120.0, 6.0)], duration_s: 900.0 };
    for seed in 1..=5 {
        let (measures, steps) = steps_of(&Setup { seed, ..token_server(5.0, 2) }, &traffic);
        let (settled, capacity) = (&steps[240..], steps[899].capacity);
        let pace = capacity.pace.unwrap();
        assert_eq!((capacity.slots, capacity.slots_at_most), (8, 8));
        assert!((pace.slowdown - 0.04).abs() < 0.005 && (pace.gap_s - 0.025).abs() < 0.002);
        assert!((capacity.service_s.unwrap() / 5.12 - 1.0).abs() < 0.1, "{capacity:?}");
        // 3.84 replicas are kept full.
        assert!(slow_share(settled) < 0.05 && mean_count(settled) < 6.5, "{:?}", counts(&steps));
        assert!(measures.failed == 0 && steps[899].verdict.conditions.is_empty());
    }

    let mut capped = token_server(5.0, 2);
    capped.spec.max_replicas = 2;
    let (measures, steps) = steps_of(&capped, &traffic);
    assert!(measures.slow_pct > 90.0 && slow_share(&steps[240..]) > 0.99);
    assert!(steps[899].verdict.conditions.contains(&Condition::AtMaximum));
}

#[test]
fn an_objective_on_gaps_keeps_batches_from_filling() {
    let mut setup = token_server(10.0, 4);
    setup.replica.slots = 64;
    let traffic = Traffic::steady(20.0, 3_600.0);
    let loose = run(&setup, &traffic, |_| {});
    // 15 streams together are 39 ms apart.
    setup.spec.chunk_gap_s = Some(0.04);
    let (tight, steps) = steps_of(&setup, &traffic);
    assert!(loose.keeps_objective() && tight.keeps_objective(), "{loose:?} {tight:?}");
    assert!(
        (8.0..13.0).contains(&tight.mean_replicas) && loose.mean_replicas < 7.0,
        "{loose:?} {tight:?}"
    );
    assert!(steps[3_599].capacity.slots <= 16);

    setup.spec.policy = Policy::Fixed(loose.mean_replicas as u32);
    let (crowded, steps) = steps_of(&setup, &traffic);
    assert!(crowded.slow_pct > 90.0 && crowded.p95_ms < 1e3 && slow_share(&steps) > 0.9);
}

#[test]
fn streams_keep_the_objective_whatever_their_batch_length_and_balancer() {
    let traffic = Pattern::Wave.traffic(0.5, 1.5, 7_200.0);
    for (batch, length_s, rate, balancer) in [
        (1, 2.0, 3.0, Balancer::LeastOutstanding),
        (4, 30.0, 1.0, Balancer::LeastOutstanding),
        (32, 8.0, 15.0, Balancer::Random),
        (1_000, 3.0, 30.0, Balancer::RoundRobin),
    ] {
        let Traffic::Rates { steps, duration_s } = traffic.clone() else { panic!() };
        let steps = steps.into_iter().map(|(time_s, rps)| (time_s, rate * rps)).collect();
        let mut setup = token_server(30.0, 10);
        (setup.replica.slots, setup.spec.balancer) = (batch, balancer);
        setup.service_time = ServiceTime::lognormal(length_s, 0.8);
        let (measures, steps) = steps_of(&setup, &Traffic::Rates { steps, duration_s });
        assert!(measures.keeps_objective(), "{batch}: {measures:?}");
        assert!(measures.mean_replicas < 16.0, "{batch}: {measures:?} {:?}", counts(&steps));
    }
}

#[test]
fn an_ignored_export_is_load_but_no_miss() {
    let marks = (0..100).map(|index| index == 0).collect();
    let export = Ignored { marks, service_time: Some(ServiceTime::Constant { mean_s: 2.0 }) };
    let mut setup = setup(0.05, 5.0, 3);
    setup.spec.objective.latency_s = 0.3;
    setup.spec.ignore = vec!["/export/*".into()];
    let (traffic, mut last) = (Traffic::steady(15.0, 3_600.0), Step::default());
    let measures = run_with(&setup, Telemetry::Agent, &traffic, Some(&export), &mut |second| {
        last = second.step.clone();
    });
    assert!(measures.keeps_objective() && measures.mean_replicas < 4.0, "{measures:?}");
    assert!((0.06..0.085).contains(&last.capacity.service_s.unwrap()), "{last:?}");
    assert_eq!(last.verdict.conditions, []);
}
