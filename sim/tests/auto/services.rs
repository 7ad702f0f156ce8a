//! Services as people run them: shared cores, a random balancer, clumps and objectives on requests.

use common::{
    message::{Condition, Step},
    service_time::ServiceTime,
    spec::{Balancer, DEFAULT_REQUEST_WINDOW_S, Objective, Policy, ServiceSpec},
};
use simuscale_sim::{Pattern, Setup, Traffic, pool::ReplicaModel, run, tuner::Tuner};

use crate::{counts, setup, steps_of};

/// `target` of the requests within `latency_s`; they take 100 ms, and a start takes 10 s.
pub fn on_requests(latency_s: f64, target: f64, balancer: Balancer) -> Setup {
    Setup {
        spec: ServiceSpec {
            balancer,
            request_window_s: Some(DEFAULT_REQUEST_WINDOW_S),
            ..ServiceSpec::new(Objective::on_requests(latency_s, target), 2, 400)
        },
        service_time: ServiceTime::lognormal(0.1, 0.6),
        ..setup(0.1, 10.0, 12)
    }
}

pub fn sharing(cores: f64, setup: Setup) -> Setup {
    Setup { replica: ReplicaModel { slots: 200, cores: Some(cores), ..setup.replica }, ..setup }
}

fn seconds_with(steps: &[Step], condition: Condition) -> usize {
    steps.iter().filter(|step| step.verdict.conditions.contains(&condition)).count()
}

#[test]
fn it_tells_shared_cores_from_slots_and_finds_the_work_behind_both() {
    for balancer in [Balancer::Random, Balancer::RoundRobin, Balancer::LeastOutstanding] {
        for (servers, shares_cores) in [(1, true), (2, true), (1, false), (4, false)] {
            let mut setup = on_requests(1.0, 0.95, balancer);
            if shares_cores {
                setup = sharing(f64::from(servers), setup);
            } else {
                setup.replica.slots = servers;
            }
            (setup.spec.min_replicas, setup.spec.max_replicas) = (6, 6);
            setup.spec.policy = Policy::Demand;
            let traffic = Traffic::steady(54.0 * f64::from(servers), 400.0);
            let learned = steps_of(&setup, &traffic).1.pop().unwrap().capacity;
            assert_eq!(
                (learned.slots, learned.shares_cores),
                (servers, shares_cores),
                "{balancer:?}: {learned:?}"
            );
            assert!((learned.service_s.unwrap() - 0.1).abs() < 0.005, "{balancer:?}: {learned:?}");
        }
    }
}

#[test]
fn a_target_is_kept_on_shared_cores_behind_a_random_balancer_at_a_high_rate() {
    let setup = Setup { initial: 70, ..sharing(1.0, on_requests(0.8, 0.99, Balancer::Random)) };
    let traffic = Pattern::Wave.traffic(320.0, 600.0, 1_800.0);
    let (measures, steps) = steps_of(&setup, &traffic);
    assert!((0.5..=1.0).contains(&measures.budget_spent), "{measures:?}");
    assert_eq!(seconds_with(&steps, Condition::OutOfReach), 0);

    let mut fixed = setup.clone();
    fixed.spec.policy = Policy::Fixed(measures.mean_replicas.ceil() as u32);
    assert!(!run(&fixed, &traffic, |_| {}).keeps_objective(), "as many fixed replicas miss it");
}

#[test]
fn out_of_reach_is_raised_for_a_slow_tail_and_not_for_a_crowded_core() {
    // 1% of the work takes over 310 ms, and 4% over 225 ms.
    let traffic = Traffic::steady(40.0, 600.0);
    let mut crowded = sharing(1.0, on_requests(0.45, 0.99, Balancer::Random));
    crowded.spec.max_replicas = 5;
    let (measures, steps) = steps_of(&crowded, &traffic);
    assert!(measures.budget_spent > 10.0 && seconds_with(&steps, Condition::AtMaximum) > 400);
    assert_eq!(seconds_with(&steps, Condition::OutOfReach), 0);

    let (_, steps) = steps_of(&on_requests(0.225, 0.99, Balancer::Random), &traffic);
    assert!(seconds_with(&steps, Condition::OutOfReach) > 400);
    assert!(steps.last().unwrap().verdict.replicas < 20, "{:?}", counts(&steps));
}

#[test]
fn d16_clumps_are_sized_for() {
    // Every so many seconds, so many requests at once; a steady rate; the service time and the objective.
    for (period_s, clump, rps, service_s, latency_s, best_fixed) in
        [(1, 10, 0.0, 0.01, 0.025, 5), (1, 10, 100.0, 0.01, 0.025, 6), (5, 20, 10.0, 0.2, 0.6, 11)]
    {
        let mut times_s: Vec<f64> =
            Traffic::steady(rps, 900.0).arrivals(1).map(|each| each.time_s).collect();
        times_s
            .extend((0..900).step_by(period_s).flat_map(|second| vec![f64::from(second); clump]));
        times_s.sort_by(f64::total_cmp);
        let mut setup = setup(service_s, 5.0, best_fixed);
        setup.spec.objective.latency_s = latency_s;
        setup.service_time =
            ServiceTime::lognormal(service_s, if period_s == 1 { 0.05 } else { 0.3 });
        let measures = run(&setup, &Traffic::Requests { times_s, service_s: Vec::new() }, |_| {});
        assert!(
            measures.keeps_objective() && measures.mean_replicas <= 1.2 * f64::from(best_fixed),
            "{clump} every {period_s} s and {rps} a second: {measures:?}"
        );
    }
}

#[test]
fn a_few_stalls_of_the_network_do_not_double_the_count() {
    let mean_replicas = |seed: u64, stalls_at_s: &[f64]| {
        let mut setup = Setup { seed, ..sharing(1.0, on_requests(0.7, 0.98, Balancer::Random)) };
        setup.replica.startup_s = 3.0;
        // What was sent during a stall arrives at its end, as a clump.
        let delayed = |sent_s: f64| {
            let stall = stalls_at_s.iter().find(|&&at_s| (at_s..at_s + 0.4).contains(&sent_s));
            stall.map_or(sent_s, |at_s| at_s + 0.4)
        };
        let sent = Pattern::Wave.traffic(30.0, 70.0, 260.0);
        let times_s = sent.arrivals(seed).map(|each| delayed(each.time_s)).collect();
        run(&setup, &Traffic::Requests { times_s, service_s: Vec::new() }, |_| {}).mean_replicas
    };
    let ratios: Vec<f64> =
        (0..8).map(|seed| mean_replicas(seed, &[15.0, 25.0]) / mean_replicas(seed, &[])).collect();
    assert!(ratios.iter().all(|ratio| *ratio < 1.3), "{ratios:?}");
}

#[test]
fn a_steady_service_with_slow_starts_is_left_in_peace() {
    let (mut holds_s, mut steps) = (Vec::new(), Vec::new());
    run(&setup(0.2, 16.0, 2), &Traffic::steady(10.0, 3_600.0), |second| {
        steps.push(second.step.clone());
        if second.step.capacity.is_startup_measured {
            holds_s.extend(
                second.round.and_then(|round| round.change()?.demand()).map(|it| it.hold_s),
            );
        }
    });
    assert!(!holds_s.is_empty() && holds_s.iter().all(|hold_s| *hold_s >= 16.0), "{holds_s:?}");
    assert!(counts(&steps[300..]).len() <= 8, "{:?}", counts(&steps));
}

#[test]
fn an_idle_spell_before_the_traffic_is_no_reason_to_overscale() {
    let mean_replicas = |idle_s: usize| {
        let mut setup = sharing(1.0, on_requests(0.7, 0.98, Balancer::Random));
        setup.replica.startup_s = 4.0;
        let steps = vec![(0.0, 0.0), (idle_s as f64, 40.0)];
        let (_, steps) =
            steps_of(&setup, &Traffic::Rates { steps, duration_s: idle_s as f64 + 300.0 });
        steps[idle_s..].iter().map(|step| f64::from(step.verdict.replicas)).sum::<f64>() / 300.0
    };
    let [busy, briefly_idle, idle] = [0, 4, 30].map(mean_replicas);
    assert!(briefly_idle.max(idle) < 1.2 * busy, "{busy} {briefly_idle} {idle}");
}

#[test]
fn an_overloaded_core_is_not_taken_for_many_slots_and_a_slow_service() {
    // Behind this balancer all replicas are as crowded, so all requests are slow alike.
    let mut setup = sharing(1.0, on_requests(5.0, 0.99, Balancer::LeastOutstanding));
    (setup.service_time, setup.replica.startup_s) = (ServiceTime::lognormal(0.7, 0.6), 60.0);
    let steps = vec![(0.0, 22.0), (1_200.0, 45.0), (1_260.0, 22.0)];
    for seed in 1..=3 {
        let traffic = Traffic::Rates { steps: steps.clone(), duration_s: 1_700.0 };
        let (_, steps) = steps_of(&Setup { seed, initial: 25, ..setup.clone() }, &traffic);
        let most_slots = steps[1_200..].iter().map(|step| step.capacity.slots).max();
        let least_replicas = steps[1_200..].iter().map(|step| step.verdict.replicas).min();
        assert!(
            most_slots <= Some(2) && least_replicas >= Some(16),
            "{most_slots:?} {least_replicas:?}"
        );
    }
}

#[test]
fn a_tight_budget_keeps_room_for_a_burst_that_it_could_not_afford() {
    let mut setup = on_requests(1.0, 0.999, Balancer::LeastOutstanding);
    setup.replica.startup_s = 120.0;
    let steps = vec![(0.0, 100.0), (1_800.0, 160.0), (1_980.0, 100.0)];
    let traffic = Traffic::Rates { steps, duration_s: 2_400.0 };
    let measures = run(&Setup { initial: 30, ..setup }, &traffic, |_| {});
    assert!(measures.keeps_objective() && measures.mean_replicas < 30.0, "{measures:?}");
}

#[test]
fn evenly_spaced_arrivals_get_fewer_replicas_than_random_ones() {
    let mut setup = setup(0.1, 5.0, 14);
    (setup.spec.objective.latency_s, setup.service_time) =
        (0.13, ServiceTime::lognormal(0.1, 0.05));
    let times_s = (0..60_000).map(|index| f64::from(index) / 100.0).collect();
    let [even, random] =
        [Traffic::Requests { times_s, service_s: Vec::new() }, Traffic::steady(100.0, 600.0)]
            .map(|traffic| run(&setup, &traffic, |_| {}));
    assert!(
        even.keeps_objective() && even.mean_replicas + 2.0 < random.mean_replicas,
        "{even:?} {random:?}"
    );
}

#[test]
fn regular_arrivals_and_work_are_not_taken_for_more_cores() {
    for cores in [1, 2] {
        let mut setup = sharing(f64::from(cores), on_requests(1.0, 0.95, Balancer::RoundRobin));
        setup.service_time = ServiceTime::lognormal(0.1, 0.3);
        (setup.spec.min_replicas, setup.spec.max_replicas) = (11, 11);
        setup.spec.policy = Policy::Demand;
        let (_, steps) = steps_of(&setup, &Traffic::steady(88.0 * f64::from(cores), 600.0));
        let most = steps[100..].iter().map(|step| step.capacity.slots).max();
        assert_eq!(most, Some(cores));
    }
}

#[test]
fn the_twin_finds_what_a_throttled_replica_carries_and_no_throttling_elsewhere() {
    for (seed, slots, queued_stretch) in [(1, 1, 1.4), (2, 4, 1.4), (3, 1, 1.0), (4, 4, 1.0)] {
        let mut setup = Setup { seed, ..on_requests(1.0, 0.95, Balancer::Random) };
        setup.replica = ReplicaModel { slots, queued_stretch, ..setup.replica };
        (setup.spec.min_replicas, setup.spec.max_replicas) = (2, 2);
        setup.spec.policy = Policy::Demand;
        let mut tuner = Tuner::new(&setup.spec, seed);
        let traffic = Traffic::steady(11.0 * f64::from(slots), 600.0);
        for steps in steps_of(&setup, &traffic).1.chunks(10) {
            steps.iter().for_each(|step| tuner.observe(step));
            tuner.round(None);
        }
        let twin = tuner.twin().unwrap();
        let carried_rps = f64::from(slots) / (0.1 * queued_stretch);
        assert_eq!(twin.throttling.is_some(), queued_stretch > 1.0 && slots == 1, "{twin:?}");
        assert!((twin.replica_rps() / carried_rps - 1.0).abs() < 0.1, "{twin:?}");
        assert!((twin.work_s() / 0.1 - 1.0).abs() < 0.05, "{twin:?}");
    }
}
