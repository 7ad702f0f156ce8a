//! One service under the live controller and the live tuner, from the first request to the last.

use common::{message::Step, service_time::ServiceTime, spec::ServiceSpec};

use crate::{
    Measures, Plant, Sampler, Tally, Traffic,
    pilot::{Pilot, reads_latencies, starting_count},
    pool::{ReplicaModel, Request},
    seeded,
    tuner::Round,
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
    simulate(setup, traffic, &mut on_second)
}

/// Not generic, so that it is compiled here, with this crate's optimisation.
fn simulate(setup: &Setup, traffic: &Traffic, on_second: &mut dyn FnMut(&Second<'_>)) -> Measures {
    let spec = &setup.spec;
    let mut replicas = starting_count(spec, setup.initial);
    let mut plant = Plant::new(
        0.0,
        spec,
        setup.replica,
        replicas,
        reads_latencies(spec.policy) || setup.wants_latencies,
        seeded(setup.seed, 2),
    );
    let mut pilot = Pilot::new(spec.clone(), setup.replica.slots, setup.seed);
    let (sampler, mut work_rng) = (Sampler::new(&setup.service_time), seeded(setup.seed, 1));
    let mut arrivals = traffic.arrivals(setup.seed).peekable();
    let (mut tally, mut requests, mut peak_replicas) = (Tally::default(), Vec::new(), 0);

    let seconds = traffic.duration_s().ceil().max(1.0) as u64;
    for second in 0..seconds {
        let end_s = (second + 1) as f64;
        requests.clear();
        while let Some(arrival) = arrivals.next_if(|arrival| arrival.time_s < end_s) {
            let work_s = arrival.service_s.unwrap_or_else(|| sampler.draw(&mut work_rng));
            requests.push(Request { arrival_s: arrival.time_s, work_s, tag: 0 });
        }
        let seen = plant.run_second(replicas, &requests, |done| {
            tally.add_request(done.latency_s + spec.network_s, done.ok)
        });
        tally.add_window(seen.violated);
        peak_replicas = peak_replicas.max(replicas);
        let (step, round) = pilot.step(second + 1, replicas, seen);
        on_second(&Second { start_s: second as f64, replicas, step: &step, round: round.as_ref() });
        if second + 1 < seconds {
            replicas = step.verdict.replicas;
        }
    }

    let mean_replicas = plant.pool.integrals().replica_s / seconds as f64;
    let mut windows_open = spec.measured_limit_s().ceil();
    while windows_open > 0.0 || plant.pool.open_requests() > 0 {
        let seen = plant.run_second(replicas, &[], |done| {
            tally.add_request(done.latency_s + spec.network_s, done.ok)
        });
        tally.add_window(seen.violated);
        windows_open -= 1.0;
    }
    Measures {
        mean_replicas,
        starts: plant.pool.starts(),
        peak_replicas,
        threshold_updates: pilot.threshold_updates,
        ..tally.measures()
    }
}
