//! `auto` as a whole, controller and tuner, on simulated requests.

mod feedback;
mod histogram;
mod services;
mod streams;

use common::{
    message::Step,
    service_time::ServiceTime,
    spec::{Objective, ServiceSpec},
};
use simuscale_sim::{Measures, Pattern, Setup, Traffic, pool::ReplicaModel, run};

fn setup(service_s: f64, startup_s: f64, initial: u32) -> Setup {
    Setup {
        spec: ServiceSpec::new(
            Objective { latency_s: 3.0 * service_s, percentile: 95.0, budget: 0.05 },
            1,
            2_000,
        ),
        replica: ReplicaModel::new(1, startup_s),
        service_time: ServiceTime::lognormal(service_s, 0.3),
        initial,
        seed: 1,
        wants_latencies: false,
    }
}

fn steps_of(setup: &Setup, traffic: &Traffic) -> (Measures, Vec<Step>) {
    let mut steps = Vec::new();
    (run(setup, traffic, |second| steps.push(second.step.clone())), steps)
}

fn counts(steps: &[Step]) -> Vec<u32> {
    let mut counts: Vec<u32> = steps.iter().map(|step| step.verdict.replicas).collect();
    counts.dedup();
    counts
}

#[test]
fn d6_starting_replicas_count_through_a_slow_start() {
    let traffic = Traffic::Rates { steps: vec![(0.0, 55.0), (600.0, 125.0)], duration_s: 1_000.0 };
    let (_, steps) = steps_of(&setup(0.05, 60.0, 4), &traffic);
    let backlog_s = steps.iter().map(|step| step.observation.in_flight * 0.05).fold(0.0, f64::max);
    let peak = counts(&steps[600..]).into_iter().max().unwrap();
    assert!(
        peak >= 8 && f64::from(peak) <= 9.0 + (backlog_s / 30.0).ceil(),
        "{:?} for {backlog_s} s of work",
        counts(&steps)
    );
}

#[test]
fn d7_a_level_load_gets_a_level_count() {
    for (seed, rps) in [(1, 12.0), (2, 40.0), (3, 47.0), (4, 100.0)] {
        let steps = (0..420)
            .map(|index| (10.0 * f64::from(index), rps * (1.0 + 0.05 * f64::from(index).sin())));
        let traffic = Traffic::Rates { steps: steps.collect(), duration_s: 4_200.0 };
        let (measures, steps) = steps_of(&Setup { seed, ..setup(0.2, 5.0, 12) }, &traffic);
        let settled = counts(&steps[600..]);
        let turns = settled
            .windows(3)
            .filter(|three| (three[0] < three[1]) != (three[1] < three[2]))
            .count();
        assert!(turns <= 2 && measures.violation_pct <= 5.0, "{rps}: {settled:?}, {measures:?}");
        assert!(measures.mean_replicas < 0.2 * rps + 4.5, "{rps}: {measures:?}");
    }
}

#[test]
fn it_keeps_any_budget_and_a_looser_one_costs_less() {
    let traffic = Pattern::Variations.traffic(10.0, 80.0, 2_400.0);
    let costs = [0.01, 0.1].map(|budget| {
        let mut setup = setup(0.2, 10.0, 6);
        setup.spec.objective.budget = budget;
        let measures = run(&setup, &traffic, |_| {});
        assert!(
            measures.violation_pct <= 100.0 * budget && measures.threshold_updates > 0,
            "{measures:?}"
        );
        measures.mean_replicas
    });
    assert!(costs[1] < costs[0], "{costs:?}");
}

#[test]
fn it_keeps_the_budget_at_high_rates() {
    let measures =
        run(&setup(0.2, 5.0, 150), &Pattern::Wave.traffic(600.0, 1_500.0, 900.0), |_| {});
    assert!(
        measures.violation_pct <= 5.0
            && measures.mean_replicas < 1.2 * 0.2 * measures.requests as f64 / 900.0,
        "{measures:?}"
    );
}

#[test]
fn what_comes_later_changes_no_earlier_decision() {
    let ending_in = |rps| Traffic::Rates {
        steps: vec![(0.0, 20.0), (100.0, 60.0), (300.0, rps)],
        duration_s: 400.0,
    };
    let [quiet, busy] = [5.0, 200.0].map(|rps| steps_of(&setup(0.2, 5.0, 6), &ending_in(rps)).1);
    assert!(quiet[..300] == busy[..300] && counts(&quiet) != counts(&busy));
}

#[test]
fn it_learns_slots_service_time_and_start_up_time() {
    for slots in [1, 4, 16] {
        let setup = Setup { replica: ReplicaModel::new(slots, 7.0), ..setup(0.1, 0.0, 1) };
        let traffic = Traffic::Rates {
            steps: vec![(0.0, 3.0 * f64::from(slots)), (30.0, 25.0 * f64::from(slots))],
            duration_s: 200.0,
        };
        let learned = steps_of(&setup, &traffic).1.pop().unwrap().capacity;
        assert!(
            learned.slots.abs_diff(slots) <= slots / 8 && learned.startup_s == 7.0,
            "{slots}: {learned:?}"
        );
        assert!((learned.service_s.unwrap() - 0.1).abs() < 0.005, "{learned:?}");
    }
}

#[test]
fn an_overload_beyond_the_maximum_is_not_learned_as_a_slow_service() {
    let mut setup = setup(0.2, 5.0, 4);
    setup.spec.max_replicas = 20;
    let traffic = Traffic::Rates { steps: vec![(0.0, 160.0), (200.0, 30.0)], duration_s: 400.0 };
    let (_, steps) = steps_of(&setup, &traffic);
    let is_wrong = |step: &Step| step.capacity.slots != 1 || step.capacity.out_of_reach;
    assert_eq!(steps[10..].iter().find(|step| is_wrong(step)).map(|step| step.capacity), None);
    assert!(
        steps[280..].iter().filter(|step| step.observation.violated == Some(true)).count() < 12
    );
}

#[test]
fn a_service_that_never_queues_is_not_scaled_out() {
    let traffic = Traffic::Rates { steps: vec![(0.0, 4.0), (30.0, 40.0)], duration_s: 120.0 };
    for (seed, service_s) in (0..10).zip([0.1, 0.4].into_iter().cycle()) {
        let setup =
            Setup { replica: ReplicaModel::new(1_000, 1.0), seed, ..setup(service_s, 0.0, 1) };
        assert_eq!(counts(&steps_of(&setup, &traffic).1), [1], "seed {seed}");
    }
}

#[test]
fn it_scales_out_before_a_burst_that_it_has_seen_recur() {
    let steps =
        (0..240).map(|index| (20.0 * f64::from(index), if index % 10 == 9 { 80.0 } else { 20.0 }));
    let (measures, steps) = steps_of(
        &setup(0.2, 15.0, 6),
        &Traffic::Rates { steps: steps.collect(), duration_s: 4_800.0 },
    );
    let ready_at = |second: usize| steps[second].observation.replicas.ready;
    assert!(
        steps[4_700].outlook.cycle_s.is_some_and(|cycle_s| cycle_s % 200.0 == 0.0),
        "{:?}",
        steps[4_700].outlook
    );
    assert!(
        ready_at(4_782) >= ready_at(4_700) + 6,
        "{} then {}; {measures:?}",
        ready_at(4_700),
        ready_at(4_782)
    );
}
