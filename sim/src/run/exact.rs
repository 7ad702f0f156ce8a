//! A run in which every request is simulated.

use control::Input;
use twin::{
    Gateway, Measures, Sampler, Scorekeeper, Traffic,
    pool::{Finished, Pool, Request, Site},
    seeded,
};

use super::{OnSecond, Run, Second, Telemetry, course::Course};
use crate::{
    pilot::{Pilot, reads_latencies, starting_count},
    scraper::Scraper,
};

/// All that lies between the requests and the next count.
struct ControlLoop {
    gateway: Gateway,
    scraper: Option<Scraper>,
    pilot: Pilot,
    is_detailed: bool,
}

impl ControlLoop {
    fn new(run: &Run<'_>, replicas: u32) -> Self {
        let (setup, spec) = (run.setup, &run.setup.spec);
        let scraper = match run.telemetry {
            Telemetry::Agent => None,
            Telemetry::Prometheus { interval_s } => Some(Scraper::new(interval_s)),
        };
        let is_detailed =
            scraper.is_none() && (reads_latencies(spec.policy) || setup.wants_latencies);
        Self {
            gateway: Gateway::new(0.0, spec, is_detailed),
            scraper,
            is_detailed,
            pilot: Pilot::new(spec.clone(), replicas, setup.replica.slots, setup.seed),
        }
    }

    /// Serves the second that begins at `start_s`, and returns the count that is decided at its end.
    fn run_second(
        &mut self,
        pool: &mut Pool,
        start_s: f64,
        replicas: u32,
        requests: &[Request],
        judge: &mut impl FnMut(Finished),
        on_second: &mut OnSecond<'_>,
    ) -> u32 {
        let Self { gateway, scraper, pilot, .. } = self;
        for request in requests {
            gateway.time_arrival(request);
        }
        pool.run_second(replicas, requests, &mut |done| {
            gateway.record(&done);
            if let Some(scraper) = scraper {
                scraper.record(&done);
            }
            judge(done);
        });
        let (report, target) = gateway.report(pool);
        let seen = match scraper {
            Some(scraper) => scraper.end_second(&report).map(Box::new).map(Input::Histogram),
            None => Some(Input::Report(Box::new(report))),
        };
        let (step, round) = pilot.step(start_s + 1.0, replicas, seen, target);
        if let Some(on_second) = on_second {
            on_second(&Second { start_s, replicas, step: &step, round: round.as_ref() });
        }
        step.verdict.replicas
    }
}

/// Fills a list with the requests that arrive before a time and have not been listed yet. Returns how many are judged.
fn request_source<'a>(run: &Run<'a>) -> impl FnMut(f64, &mut Vec<Request>) -> usize + 'a {
    let (setup, ignored) = (run.setup, run.ignored);
    let (sampler, mut rng) = (Sampler::new(&setup.service_time), seeded(setup.seed, 1));
    let mut add_arrivals = run.traffic.arrivals_before(setup.seed);
    let mut own_times = match run.traffic {
        Traffic::Requests { service_s, .. } => service_s.len(),
        _ => 0,
    };
    let mut marks = ignored.map(|ignored| ignored.marks.iter().copied().cycle());
    let ignored_sampler = ignored.and_then(|it| it.service_time.as_ref()).map(Sampler::new);
    let guesses_ignored =
        ignored.is_none() && !setup.spec.ignore.is_empty() && setup.replica.pace.is_none();
    move |end_s, requests| {
        requests.clear();
        add_arrivals(end_s, requests);
        let timed = own_times.min(requests.len());
        own_times -= timed;
        if marks.is_none() && !guesses_ignored {
            sampler.draw_work(&mut rng, &mut requests[timed..]);
            return requests.len();
        }
        for (index, request) in requests.iter_mut().enumerate() {
            let is_marked = marks.as_mut().and_then(Iterator::next).unwrap_or(false);
            if index >= timed {
                request.work_s = ignored_sampler
                    .as_ref()
                    .filter(|_| is_marked)
                    .unwrap_or(&sampler)
                    .draw(&mut rng);
            }
            if is_marked || guesses_ignored && request.work_s > setup.spec.measured_limit_s() {
                request.tag = Gateway::IGNORED;
            }
        }
        requests.iter().filter(|request| request.tag != Gateway::IGNORED).count()
    }
}

pub(super) fn measure(run: &Run<'_>, mut on_second: OnSecond<'_>) -> Measures {
    let (setup, spec) = (run.setup, &run.setup.spec);
    let mut replicas = starting_count(spec, setup.initial);
    let mut pool =
        Pool::new(0.0, setup.replica, spec.balancer, spec.timeout_s, seeded(setup.seed, 2));
    for _ in 0..replicas {
        pool.add_ready(Site::default());
    }
    let mut control = run.needs_controller(&on_second).then(|| ControlLoop::new(run, replicas));
    pool = match &control {
        Some(control) => pool.metered(control.is_detailed),
        None => pool.unmetered(),
    };
    let (mut list_requests, mut requests) = (request_source(run), Vec::new());
    let (mut score, mut peak_replicas) = (Scorekeeper::new(spec), 0);
    let judge = |score: &mut Scorekeeper, done: Finished| {
        if done.request.tag != Gateway::IGNORED {
            score.end_simulated(&done, spec);
        }
    };

    let mut course = Course::new(run);
    let mut decided = replicas;
    while let Some(start_s) = course.next_second(score.misses() as f64) {
        replicas = decided;
        score.begin(start_s, list_requests(start_s + 1.0, &mut requests) as u32);
        let judge = &mut |done| judge(&mut score, done);
        match &mut control {
            Some(control) => {
                decided = control.run_second(
                    &mut pool,
                    start_s,
                    replicas,
                    &requests,
                    judge,
                    &mut on_second,
                );
            }
            None => pool.run_second(replicas, &requests, judge),
        }
        score.judge_ended_windows();
        peak_replicas = peak_replicas.max(replicas);
    }

    let mean_replicas = pool.integrals().replica_s / course.elapsed_s();
    while pool.open_requests() > 0 {
        pool.run_second(replicas, &[], &mut |done| judge(&mut score, done));
    }
    score.judge_ended_windows();
    Measures {
        mean_replicas,
        starts: pool.starts(),
        peak_replicas,
        threshold_updates: control.map_or(0, |control| control.pilot.threshold_updates),
        ..score.measures()
    }
}
