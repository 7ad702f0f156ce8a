use common::{
    message::{
        Condition, DemandTuning, Reason, ReplicaState, Report, Thresholds, TrafficReport, Tuning,
    },
    spec::ServiceSpec,
};
use simuscale_control::{Controller, Input, Rejection};

use crate::world::{World, name, spec};

fn each_traffic(change: impl Fn(&mut TrafficReport)) -> impl FnMut(&mut Vec<Report>) {
    move |reports| reports.iter_mut().flat_map(|report| &mut report.traffic).for_each(&change)
}

/// Twenty replicas that have been needed until now.
fn twenty_busy() -> World {
    let mut world = World::new(ServiceSpec { max_replicas: 20, ..spec() }, 20, 322.0);
    world.run(200);
    world.controller.handle(world.now_s, &Input::Spec(spec())).unwrap();
    world.run(10);
    assert_eq!(world.count(), 20, "{:?}", world.counts());
    world.outcomes.clear();
    world
}

#[test]
fn d1_a_dead_bus_holds_and_fresh_zeros_scale_in() {
    let mut world = twenty_busy();
    world.rps = 0.0;
    world.run_with(600, Vec::clear);
    assert!(world.counts() == [20] && world.has(Condition::NoData));
    world.run(150);
    assert!(world.count() == 2 && !world.has(Condition::NoData));
}

#[test]
fn d1_twelve_silent_replicas_of_twenty_hold() {
    let mut world = twenty_busy();
    world.run_with(600, |reports| reports.truncate(8));
    assert!(world.counts() == [20] && world.has(Condition::PartialData), "{:?}", world.counts());
}

#[test]
fn d2_absurd_figures_are_refused_and_move_nothing() {
    let mut world = World::settled(100.0);
    let (count, tuning) = (world.count(), world.controller.tuning());
    for absurd in [f64::NAN, f64::INFINITY, -1.0, 1e308] {
        let mut spoilt = Vec::new();
        world.run_with(1, |reports| spoilt = vec![reports[0].clone(); 4]);
        spoilt.iter_mut().for_each(|report| report.stamp.sequence += 1);
        spoilt[0].traffic.as_mut().unwrap().interval_s = absurd;
        spoilt[1].traffic.as_mut().unwrap().concurrency = absurd;
        spoilt[2].traffic.as_mut().unwrap().by_load[0].sum_s = absurd;
        spoilt[3].stamp.uptime_s = absurd;
        let tuning = Tuning::Demand(DemandTuning { headroom: absurd, hold_s: 10.0 });
        let thresholds = Thresholds {
            cluster: name("edge"),
            service: name("api"),
            version: 9,
            tuning,
            slots: None,
            startup_s: None,
        };
        for input in spoilt
            .into_iter()
            .map(|report| Input::Report(Box::new(report)))
            .chain([Input::Thresholds(Box::new(thresholds))])
        {
            assert_eq!(world.controller.handle(world.now_s, &input), Err(Rejection::OutOfRange));
        }
    }
    world.run(60);
    assert_eq!((world.counts(), world.controller.tuning()), (vec![count], tuning));
}

/// Lets 4% of the requests succeed.
fn keep_few(traffic: &mut TrafficReport) {
    let few = traffic.arrivals.div_ceil(25);
    traffic.finished[0].latency.clear();
    traffic.finished[0].latency.record_many(0.05, few);
    traffic.failed = traffic.arrivals - few;
}

#[test]
fn d3_fast_refusals_break_the_objective_and_count_as_demand() {
    let mut world = twenty_busy();
    world.rps = 100.0;
    world.run_with(300, each_traffic(keep_few));
    assert!(world.counts() == [20] && world.has(Condition::Failing), "{:?}", world.counts());
    assert_eq!(world.outcomes.last().unwrap().step.observation.violated, Some(true));

    let mut world = World::settled(60.0);
    world.rps = 400.0;
    world.run_with(30, each_traffic(keep_few));
    assert!(world.count() >= 20);
}

#[test]
fn d3_requests_that_never_finish_are_no_reason_to_scale_in() {
    let mut world = twenty_busy();
    world.rps = 20.0;
    world.run_with(
        300,
        each_traffic(|traffic| (traffic.finished, traffic.by_load) = (Vec::new(), Vec::new())),
    );
    assert_eq!(world.counts(), [20]);
}

#[test]
fn d4_an_objective_out_of_reach_is_sized_for_the_load_alone() {
    let mut world = World::settled(20.0);
    world.service_s = |_, _| 0.8;
    world.run(400);
    assert!((16..=22).contains(&world.count()), "16 are busy: {:?}", world.counts());
    assert!(world.has(Condition::OutOfReach) && !world.has(Condition::DependencySaturated));
    assert!(
        world.outcomes.last().unwrap().step.observation.in_flight < 25.0,
        "the backlog is cleared"
    );
}

#[test]
fn d5_a_saturated_dependency_gets_two_trials_and_the_extras_back() {
    let mut world = World::settled(100.0);
    let before = world.count();
    // However many replicas ask, it serves 70 requests a second.
    world.service_s = |ready, _| (ready / 70.0).max(0.05);
    world.run(600);
    // What is asked for within one start-up time is one step.
    let asked_at: Vec<usize> = world
        .verdicts()
        .enumerate()
        .filter(|pair| pair.1.replicas > pair.1.previous)
        .map(|pair| pair.0)
        .collect();
    let steps_up = asked_at.chunk_by(|earlier, later| later - earlier <= 3).count();
    assert!(steps_up <= 2 && world.count() <= before, "{:?}", world.counts());
    assert!(world.has(Condition::DependencySaturated));

    world.service_s = |_, _| 0.05;
    world.run(300);
    assert!(
        !world.has(Condition::DependencySaturated) && (6..=8).contains(&world.count()),
        "{:?}",
        world.counts()
    );
}

#[test]
fn d5_d8_a_tripled_load_scales_at_once_even_after_a_scale_in() {
    let mut world = twenty_busy();
    world.rps = 100.0;
    while world.count() > 9 {
        world.run(1);
    }
    world.run(10);
    let before = world.count();
    world.rps = 300.0;
    world.run(1);
    assert!(world.count() > before);
    world.run(4);
    assert!(world.count() >= 15);
    world.run(60);
    assert!(
        world
            .verdicts()
            .all(|verdict| !verdict.conditions.contains(&Condition::DependencySaturated))
    );
}

#[test]
fn d9_replicas_that_warm_up_slowly_bring_no_further_scale_out() {
    let (mut warm, mut cold) = (World::settled(100.0), World::settled(100.0));
    cold.service_s = |_, age_s| if age_s < 45.0 { 0.15 } else { 0.05 };
    for world in [&mut warm, &mut cold] {
        world.rps = 170.0;
        world.run(55);
    }
    assert!(cold.peak() <= warm.peak(), "{:?} against {:?}", cold.counts(), warm.counts());
}

#[test]
fn d9_a_rolling_update_that_surges_changes_nothing() {
    let mut world = World::settled(100.0);
    let count = world.count();
    for _ in 0..count {
        world.add_pod(ReplicaState::Starting);
        world.run(6);
        world.pods.remove(0);
    }
    assert_eq!(world.counts(), [count]);
}

#[test]
fn d10_all_unready_doubles_the_count_and_waits_for_each_step() {
    let mut world = World::settled(100.0);
    let before = world.count();
    // So high that only the guard limits the count.
    let roomy = ServiceSpec { max_replicas: 1_000, ..spec() };
    world.controller.handle(world.now_s, &Input::Spec(roomy)).unwrap();
    for _ in 0..70 {
        world
            .pods
            .iter_mut()
            .filter(|pod| pod.state == ReplicaState::Ready)
            .for_each(|pod| pod.state = ReplicaState::Unready);
        world.run(1);
    }
    let steps: Vec<_> =
        (0..).zip(world.verdicts()).filter(|(_, step)| step.replicas != step.previous).collect();
    let counts: Vec<u32> = steps.iter().map(|(_, step)| step.replicas).collect();
    assert_eq!(counts, [2 * before, 4 * before, 8 * before, 16 * before]);
    let waits_s: Vec<u32> = steps.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    assert!(waits_s.iter().all(|wait_s| *wait_s > 3 + 15), "a start-up and 15 s: {waits_s:?}");
    assert!(world.has(Condition::Unready));
}

#[test]
fn d10_replicas_that_crash_for_ever_hold_the_count() {
    let mut world = World::settled(100.0);
    (world.startup_s, world.rps) = (f64::INFINITY, 200.0);
    world.run(3);
    let asked = world.count();
    world.platform.failed_starts = 3;
    world.run(600);
    assert!(world.peak() == asked && world.has(Condition::FailingStarts), "{:?}", world.counts());
}

#[test]
fn d18_failed_starts_with_none_pending_do_not_latch() {
    let mut world = World::settled(100.0);
    let before = world.count();
    (world.platform.failed_starts, world.rps, world.startup_s) = (3, 200.0, f64::INFINITY);
    world.run(30);
    assert_eq!(world.count(), before + 1, "one start is tried");
    world.platform.failed_starts = 0;
    world.run(30);
    assert!(world.count() > before + 1 && !world.has(Condition::FailingStarts));
}

#[test]
fn d11_a_restart_in_a_lull_waits_a_window_but_scales_out_at_once() {
    let restarted = |rps| {
        let mut world = twenty_busy();
        (world.controller, world.rps) = (Controller::new(world.now_s, spec(), 2), rps);
        world
    };
    let mut lull = restarted(10.0);
    lull.run(60);
    assert_eq!(
        (lull.counts(), lull.verdicts().last().unwrap().reason),
        (vec![20], Reason::WindowFilling)
    );
    lull.run(10);
    assert!(lull.count() < 20);

    let mut rush = restarted(600.0);
    rush.run(3);
    assert!(rush.count() >= 30);
}

#[test]
fn d12_wrong_and_stepped_clocks_change_no_decision() {
    let (mut plain, mut skewed) = (World::settled(100.0), World::settled(100.0));
    for (rps, skew_s) in [(200.0, -90.0), (60.0, 3_600.0), (150.0, -90.0)] {
        (plain.rps, skewed.rps) = (rps, rps);
        plain.run(100);
        skewed.run_with(100, |reports| reports[0].stamp.unix_s += skew_s);
    }
    assert!(
        plain.counts().len() > 3
            && plain
                .verdicts()
                .map(|verdict| verdict.replicas)
                .eq(skewed.verdicts().map(|verdict| verdict.replicas))
    );
    assert!(skewed.has(Condition::ClockSkew) && !plain.has(Condition::ClockSkew));
}

#[test]
fn d12_a_backlog_of_reports_after_a_reconnect_is_no_spike() {
    let mut world = World::settled(100.0);
    let (count, mut backlog) = (world.count(), Vec::new());
    world.run_with(120, |reports| backlog.append(reports));
    world.run_with(30, |reports| drop(reports.splice(0..0, backlog.drain(..))));
    assert_eq!(world.counts(), [count]);
    assert!(world.outcomes.iter().all(|outcome| outcome.step.observation.rps < 110.0));
}

#[test]
fn d13_one_hot_replica_is_reported_and_not_chased() {
    let mut world = World::new(spec(), 4, 50.0);
    world.first_share = Some(0.9);
    world.run(600);
    assert!(
        world.has(Condition::Imbalance) && world.peak() <= 12 && world.count() <= 5,
        "{:?}",
        world.counts()
    );
}

#[test]
fn d14_draining_and_gone_replicas_weigh_nothing() {
    let spec = ServiceSpec { min_replicas: 1, ..spec() };
    let (mut plain, mut haunted) = (World::new(spec.clone(), 1, 5.0), World::new(spec, 1, 5.0));
    (0..9).for_each(|_| haunted.add_pod(ReplicaState::Draining));
    plain.run(100);
    haunted.run_with(100, |reports| {
        reports.push(Report { node: name("gone"), ..reports[0].clone() });
        reports[1..]
            .iter_mut()
            .flat_map(|report| &mut report.traffic)
            .for_each(|traffic| (traffic.in_flight, traffic.arrivals) = (500, 500));
    });
    assert!(plain.counts() == [1] && plain.verdicts().eq(haunted.verdicts()));
}

#[test]
fn a_controller_that_is_stored_and_loaded_decides_alike() {
    let (mut kept, mut loaded) = (World::settled(100.0), World::settled(100.0));
    loaded.controller =
        serde_json::from_str(&serde_json::to_string(&kept.controller).unwrap()).unwrap();
    for world in [&mut kept, &mut loaded] {
        world.rps = 250.0;
        world.run(100);
    }
    assert!(kept.counts().len() > 1 && kept.outcomes == loaded.outcomes);
}
