//! Services whose requests are not all alike.

use common::{
    message::{
        Cohort, Condition, LoadBin, Reason, Report, RouteTraffic, Source, Stamp, TrafficReport,
        Weightless,
    },
    spec::{Mode, ServiceSpec},
};

use crate::world::{World, name, report, serve, spec};

/// Changes the first replica's traffic.
fn on_first(mut change: impl FnMut(&mut TrafficReport)) -> impl FnMut(&mut Vec<Report>) {
    move |reports| change(reports[0].traffic.as_mut().unwrap())
}

fn refuse(traffic: &mut TrafficReport, outstanding: u32, count: u32) {
    (traffic.arrivals, traffic.failed) = (traffic.arrivals + count, traffic.failed + count);
    (0..count).for_each(|_| LoadBin::entry(&mut traffic.refusals, outstanding).record(1e-3));
}

fn route(name: &str, requests: u32, latency_s: f64) -> RouteTraffic {
    let mut finished = Cohort::default();
    finished.latency.record_many(latency_s, requests);
    RouteTraffic {
        route: name.into(),
        arrivals: requests,
        finished: vec![finished],
        work_s: Some(latency_s),
        ..RouteTraffic::default()
    }
}

/// Lists what a replica has served as one route.
fn name_route(traffic: &mut TrafficReport, name: &str, work_s: f64) {
    let finished = traffic.finished.clone();
    traffic.routes.push(RouteTraffic { finished, ..route(name, traffic.arrivals, work_s) });
}

#[test]
fn d19_a_rate_limits_429s_are_no_demand_but_those_of_full_replicas_are() {
    let mut world = World::settled(40.0);
    let before = world.count();
    world.run_with(
        300,
        on_first(|traffic| {
            refuse(traffic, 1, 60);
            refuse(traffic, 2, 40);
        }),
    );
    assert_eq!(world.counts(), [before]);
    assert!(world.has(Condition::RateLimited) && !world.has(Condition::Failing));

    let mut world = World::settled(40.0);
    world.run_with(20, on_first(|traffic| refuse(traffic, 2, 100)));
    assert!(world.count() >= 7 && !world.has(Condition::RateLimited), "{:?}", world.counts());
}

#[test]
fn weightless_requests_count_by_their_work() {
    let count_with = |work_s| {
        let mut world = World::settled(40.0);
        world.run_with(
            120,
            on_first(|traffic| {
                traffic.add_route(route("/healthz", 100, 0.002));
                traffic.weightless = Weightless { arrivals: 100, succeeded: 100, work_s };
            }),
        );
        world.peak()
    };
    let alone = World::settled(40.0).count();
    assert!(count_with(0.2) <= alone + 1 && count_with(3.0) >= alone + 3);
}

#[test]
fn a_slow_route_is_named_with_the_line_that_leaves_it_out() {
    let last_with = |ignore: &[&str]| {
        let ignore = ignore.iter().map(|pattern| (*pattern).to_owned()).collect();
        let mut world = World::new(ServiceSpec { ignore, ..spec() }, 2, 10.0);
        world.run_with(120, |reports| {
            let mut all = reports.iter_mut().flat_map(|report| &mut report.traffic).peekable();
            let first = all.next().unwrap();
            name_route(first, "/orders", 0.05);
            first.add_route(route("/export/*", 1, 2.0));
            all.for_each(|traffic| name_route(traffic, "/orders", 0.05));
        });
        world.outcomes.pop().unwrap()
    };
    let judged = last_with(&["/healthz"]);
    assert_eq!(judged.step.observation.violated, Some(true));
    assert!(judged.step.verdict.conditions.contains(&Condition::SlowRoutes));
    assert!(
        judged.notes[0].contains(r#"ignore = ["/healthz", "/export/*"]"#),
        "{:?}",
        judged.notes
    );

    let ignored = last_with(&["/exp*"]);
    let seen = &ignored.step.observation;
    assert_eq!((seen.violated, seen.judged_requests, seen.rps), (Some(false), 10.0, 11.0));
    assert_eq!((ignored.notes.len(), ignored.step.verdict.conditions.len()), (0, 0));
}

#[test]
fn no_line_is_offered_that_would_also_leave_out_a_sound_route() {
    let mut world = World::new(spec(), 2, 10.0);
    world.run_with(120, |reports| {
        let mut all = reports.iter_mut().flat_map(|report| &mut report.traffic);
        let first = all.next().unwrap();
        name_route(first, "/users/*/orders", 0.05);
        first.add_route(route("/users/*", 1, 2.0));
        all.for_each(|traffic| name_route(traffic, "/users/*/orders", 0.05));
    });
    let note = &world.outcomes.last().unwrap().notes[0];
    assert!(note.contains("leave out /users/*/orders too") && !note.contains("ignore ="), "{note}");
}

#[test]
fn ignoring_paths_that_nobody_reports_is_said_to_have_no_effect() {
    let mut world = World::new(ServiceSpec { ignore: vec!["/a".into()], ..spec() }, 2, 10.0);
    world.run(10);
    assert!(world.outcomes.last().unwrap().notes[0].contains("are not left out"));
}

#[test]
fn a_shift_toward_a_heavier_route_is_no_slow_dependency() {
    let reasons_after = |name: &str, work_s: f64| {
        let mut world = World::new(spec(), 10, 100.0);
        let name_all = |reports: &mut Vec<Report>, name: &str, work_s| {
            let all = reports.iter_mut().flat_map(|report| &mut report.traffic);
            all.for_each(|traffic| name_route(traffic, name, work_s));
        };
        world.run_with(300, |reports| name_all(reports, "/list", 0.05));
        world.service_s = |_, _| 0.15;
        world.run_with(60, |reports| name_all(reports, name, work_s));
        assert!(world.count() >= 15, "{:?}", world.counts());
        world.verdicts().map(|verdict| verdict.reason).collect::<Vec<_>>()
    };
    assert!(reasons_after("/list", 0.15).contains(&Reason::Trial));
    assert!(!reasons_after("/search", 0.15).contains(&Reason::Trial));
}

#[test]
fn a_scraped_service_is_learned_with_or_without_a_platform() {
    for replicas in [0, 4] {
        let spec = ServiceSpec { mode: Mode::Shadow, ..spec() };
        let (mut world, mut uptime_s) = (World::new(spec, replicas, 0.0), 0.0);
        world.run_with(30, |reports| {
            uptime_s += 1.0;
            let stamp = Stamp { uptime_s, sequence: uptime_s as u64, ..Stamp::default() };
            let traffic = serve(Source::Scrape, 4, &mut 0.0, 20.0, 0.05);
            let traffic = TrafficReport { by_load: Vec::new(), ..traffic };
            *reports = vec![report(name("ingress"), stamp, Some(traffic))];
        });
        let service_s = world.outcomes.last().unwrap().step.capacity.service_s.unwrap();
        assert!((0.04..0.052).contains(&service_s), "{replicas}: {service_s}");
    }
}

#[test]
fn idle_connections_are_no_work_and_are_sized_only_by_a_limit() {
    let world_with = |max_connections| {
        let mut world = World::new(ServiceSpec { max_connections, ..spec() }, 3, 0.0);
        world.run_with(59, on_first(|traffic| traffic.streams = 4_500));
        assert!(!world.has(Condition::CannotSize));
        world.run_with(10, on_first(|traffic| traffic.streams = 4_500));
        world
    };
    let unlimited = world_with(None);
    assert!(unlimited.counts() == [3] && unlimited.has(Condition::CannotSize));

    let mut limited = world_with(Some(1_000));
    assert!(limited.count() == 5 && !limited.has(Condition::CannotSize));
    limited.run_with(200, on_first(|traffic| traffic.streams = 100));
    assert_eq!(limited.count(), 2);
}
