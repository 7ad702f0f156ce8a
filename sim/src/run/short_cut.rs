//! A run that simulates a sample of its seconds request by request, and replays those for the others.
//!
//! The controller and the tuner still take every second's step. What they are shown is a second that the
//! engine has simulated earlier in this run, with about as many ready replicas and arrivals, and a like backlog.
//! Where there are too few such seconds, the engine takes over.

mod engine;
mod score;
mod service;
mod table;

use std::cell::RefCell;

use common::message::{Counts, Cpu, Observation};
use control::Target;
use twin::{
    Measures,
    pool::{Pool, Site},
    seeded,
};

use super::{OnSecond, Run, Second, course::Course};
use crate::pilot::{Pilot, starting_count};
use service::SampledService;
use table::Table;

/// A sample can judge an objective if the whole budget would be this many bad seconds in it.
const LEAST_BAD_SECONDS: f64 = 20.0;
/// Or this many slow requests, which come in spells.
const LEAST_BAD_REQUESTS: f64 = 200.0;

/// The seconds that have been simulated so far. Runs may share one, in turn, if they differ only in a fixed count.
#[derive(Default)]
pub struct ShortCut(RefCell<Table>);

/// All that one second of a service depends on, besides its [`Backlog`].
#[derive(Clone, Copy)]
struct Load {
    ready: u32,
    arrivals: u32,
}

/// The requests that are open between two seconds. Their number alone does not tell the latencies to come:
/// a few long queues last longer than many short ones, and old requests end late.
#[derive(Clone, Copy)]
struct Backlog {
    open: f64,
    /// As [`Pool::crowding`].
    crowding: f64,
    mean_age_s: f64,
}

impl Backlog {
    const NONE: Self = Self { open: 0.0, crowding: 1.0, mean_age_s: 0.0 };
}

pub(super) fn is_precise(run: &Run<'_>) -> bool {
    let (spec, duration_s) = (&run.setup.spec, run.traffic.duration_s());
    let rps = run.traffic.expected_requests() / duration_s;
    let budget_s = spec.objective.budget * table::least_samples(duration_s);
    if spec.counts_requests() {
        budget_s * rps >= LEAST_BAD_REQUESTS
    } else {
        budget_s * rps.min(1.0) >= LEAST_BAD_SECONDS
    }
}

pub(super) fn measure(
    run: &Run<'_>,
    short_cut: &ShortCut,
    mut on_second: OnSecond<'_>,
) -> Measures {
    let (setup, spec) = (run.setup, &run.setup.spec);
    let mut replicas = starting_count(spec, setup.initial);
    // It is sent no request, and only starts and stops replicas.
    let mut roster =
        Pool::new(0.0, setup.replica, spec.balancer, spec.timeout_s, seeded(setup.seed, 2));
    for _ in 0..replicas {
        roster.add_ready(Site::default());
    }
    let mut pilot = run
        .needs_controller(&on_second)
        .then(|| Pilot::new(spec.clone(), replicas, setup.replica.slots, setup.seed));
    let mut table = short_cut.0.borrow_mut();
    let (mut service, mut counts) = (
        SampledService::new(setup, &mut table, replicas),
        run.traffic.counts_by_second(setup.seed),
    );
    let (mut course, mut peak_replicas, mut ready_s) = (Course::new(run), 0, 0.0);

    while let Some(start_s) = course.next_second(service.misses()) {
        roster.run_second(replicas, &[], &mut |_| {});
        peak_replicas = peak_replicas.max(replicas);
        let before_s = std::mem::replace(&mut ready_s, roster.integrals().ready_replica_s);
        let load =
            Load { ready: (ready_s - before_s + 0.5) as u32, arrivals: counts.next().unwrap_or(0) };
        let seen = service.run_second(load, pilot.is_some());
        let Some((pilot, seen)) = pilot.as_mut().zip(seen) else { continue };

        let counts = Counts { draining: seen.replicas.draining, ..roster.counts() };
        let cpu =
            seen.cpu.filter(|_| counts.ready > 0).map(|cpu| Cpu { replicas: counts.ready, ..cpu });
        let target = Target { counts, startup_s: roster.take_startup_s(), ..Target::default() };
        let seen = Observation { replicas: counts, cpu, ..seen };
        let (step, round) = pilot.step_on(start_s + 1.0, replicas, seen, target);
        if let Some(on_second) = &mut on_second {
            on_second(&Second { start_s, replicas, step: &step, round: round.as_ref() });
        }
        replicas = step.verdict.replicas;
    }
    Measures {
        mean_replicas: (roster.integrals().replica_s + service.draining_replica_s())
            / course.elapsed_s(),
        starts: roster.starts(),
        peak_replicas,
        threshold_updates: pilot.map_or(0, |pilot| pilot.threshold_updates),
        ..service.measures()
    }
}
