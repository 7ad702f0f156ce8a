//! One service under the live controller and the live tuner, from the first request to the last.

use common::{message::Step, service_time::ServiceTime, spec::ServiceSpec, units::Seconds};
use control::{Input, MAX_SCRAPE_INTERVAL_S};
use tuner::Round;
use twin::{
    Gateway, Measures, Sampler, Scorekeeper, Traffic,
    pool::{Finished, Pool, ReplicaModel, Request, Site},
    seeded,
};

use crate::{
    Ignored,
    pilot::{Pilot, reads_latencies, starting_count},
    scraper::Scraper,
};

/// The controller is told only `spec`. The rest is the truth that it has to find out.
#[derive(Clone, Debug)]
pub struct Setup {
    pub spec: ServiceSpec,
    pub replica: ReplicaModel,
    pub service_time: ServiceTime,
    /// Replicas that are ready at the start.
    pub initial: u32,
    pub seed: u64,
    /// Fill each observation's latency sketch, even if the policy does not read it.
    pub wants_latencies: bool,
}

/// What the controller sees of the requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Telemetry {
    /// A gateway's reports, each second.
    #[default]
    Agent,
    /// A latency histogram and the CPU, scraped at this interval.
    Prometheus { interval_s: u32 },
}

impl std::str::FromStr for Telemetry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let interval_s = match text.split_once(':').unwrap_or((&text, "30s")) {
            ("agent", _) => return Ok(Self::Agent),
            ("prometheus", interval) => {
                interval.parse::<Seconds>().map_err(|error| error.to_string())?.0
            }
            _ => {
                return Err(
                    "give agent, or prometheus and its scrape interval, as in prometheus:30s"
                        .into(),
                );
            }
        };
        if interval_s.fract() != 0.0 || !(1.0..=MAX_SCRAPE_INTERVAL_S).contains(&interval_s) {
            return Err(format!(
                "give a scrape interval of whole seconds, from 1 to {MAX_SCRAPE_INTERVAL_S}"
            ));
        }
        Ok(Self::Prometheus { interval_s: interval_s as u32 })
    }
}

/// One simulated second.
pub struct Second<'a> {
    pub start_s: f64,
    /// Starting and ready replicas from `start_s` on.
    pub replicas: u32,
    /// What the controller saw and decided at the second's end.
    pub step: &'a Step,
    pub round: Option<&'a Round>,
}

/// Every policy meets the same arrivals and the same service times for one seed.
pub fn run(setup: &Setup, traffic: &Traffic, mut on_second: impl FnMut(&Second<'_>)) -> Measures {
    run_with(setup, Telemetry::Agent, traffic, None, &mut on_second)
}

/// As [`run`]. It is not generic, so that it is compiled here, with this crate's optimisation.
///
/// If the spec ignores paths and `ignored` does not say which requests go there, they are taken to be
/// those that would be too slow even without a queue.
pub fn run_with(
    setup: &Setup,
    telemetry: Telemetry,
    traffic: &Traffic,
    ignored: Option<&Ignored>,
    on_second: &mut dyn FnMut(&Second<'_>),
) -> Measures {
    let spec = &setup.spec;
    let mut replicas = starting_count(spec, setup.initial);
    let mut pool =
        Pool::new(0.0, setup.replica, spec.balancer, spec.timeout_s, seeded(setup.seed, 2));
    for _ in 0..replicas {
        pool.add_ready(Site::default());
    }
    let mut scraper = match telemetry {
        Telemetry::Agent => None,
        Telemetry::Prometheus { interval_s } => Some(Scraper::new(interval_s)),
    };
    let is_detailed = scraper.is_none() && (reads_latencies(spec.policy) || setup.wants_latencies);
    let mut gateway = Gateway::new(0.0, spec, is_detailed);
    let mut pilot = Pilot::new(spec.clone(), replicas, setup.replica.slots, setup.seed);
    let (sampler, mut work_rng) = (Sampler::new(&setup.service_time), seeded(setup.seed, 1));
    let mut arrivals = traffic.arrivals(setup.seed).peekable();
    let (mut score, mut requests, mut peak_replicas) = (Scorekeeper::new(spec), Vec::new(), 0);

    let judge = |score: &mut Scorekeeper, done: &Finished| {
        if done.request.tag != Gateway::IGNORED {
            score.end_simulated(done, spec);
        }
    };
    let mut marks = ignored.map(|ignored| ignored.marks.iter().copied().cycle());
    let ignored_sampler = ignored.and_then(|it| it.service_time.as_ref()).map(Sampler::new);
    let guesses_ignored =
        ignored.is_none() && !spec.ignore.is_empty() && setup.replica.pace.is_none();

    let seconds = traffic.duration_s().ceil().max(1.0) as u64;
    for second in 0..seconds {
        let end_s = (second + 1) as f64;
        requests.clear();
        while let Some(arrival) = arrivals.next_if(|arrival| arrival.time_s < end_s) {
            let is_marked = marks.as_mut().and_then(Iterator::next).unwrap_or(false);
            let sampler = ignored_sampler.as_ref().filter(|_| is_marked).unwrap_or(&sampler);
            let work_s = arrival.service_s.unwrap_or_else(|| sampler.draw(&mut work_rng));
            let is_ignored = is_marked || guesses_ignored && work_s > spec.measured_limit_s();
            let tag = if is_ignored { Gateway::IGNORED } else { 0 };
            requests.push(Request { arrival_s: arrival.time_s, work_s, tag });
        }
        let judged = requests.iter().filter(|request| request.tag != Gateway::IGNORED);
        score.begin(second as f64, judged.count() as u32);
        requests.iter().for_each(|request| gateway.time_arrival(request));
        pool.run_second(replicas, &requests, &mut |done| {
            gateway.record(&done);
            scraper.iter_mut().for_each(|scraper| scraper.record(&done));
            judge(&mut score, &done);
        });
        score.judge_ended_windows();
        peak_replicas = peak_replicas.max(replicas);
        let (report, target) = gateway.report(&mut pool);
        let seen = match &mut scraper {
            Some(scraper) => scraper.end_second(&report).map(Box::new).map(Input::Histogram),
            None => Some(Input::Report(Box::new(report))),
        };
        let (step, round) = pilot.step(end_s, replicas, seen, target);
        on_second(&Second { start_s: second as f64, replicas, step: &step, round: round.as_ref() });
        if second + 1 < seconds {
            replicas = step.verdict.replicas;
        }
    }

    let mean_replicas = pool.integrals().replica_s / seconds as f64;
    while pool.open_requests() > 0 {
        pool.run_second(replicas, &[], &mut |done| judge(&mut score, &done));
    }
    score.judge_ended_windows();
    Measures {
        mean_replicas,
        starts: pool.starts(),
        peak_replicas,
        threshold_updates: pilot.threshold_updates,
        ..score.measures()
    }
}
