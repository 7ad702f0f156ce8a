//! Simulates single seconds request by request, and makes samples of them.

use std::collections::VecDeque;

use common::{Sketch, message::Observation};
use rand::RngExt;
use rand_distr::Exp1;
use twin::{
    Plant, Rng, Sampler,
    pool::{ReplicaModel, Request},
    seeded,
};

use super::{Backlog, Load};
use crate::{Setup, pilot::reads_latencies};

/// One simulated second.
pub(super) struct Sample {
    pub(super) load: Load,
    pub(super) before: Backlog,
    pub(super) after: Backlog,
    pub(super) seen: Observation,
    /// Of the requests that ended, as their clients saw them, failed ones included.
    pub(super) latencies: Sketch,
    pub(super) total_latency_s: f64,
}

/// What became of the requests that arrived in one second.
#[derive(Clone, Copy, Default)]
pub(super) struct Fate {
    pub(super) slow_share: f64,
    pub(super) is_violated: bool,
}

pub(super) struct Engine<'a> {
    setup: &'a Setup,
    plant: Plant,
    sampler: Sampler,
    rng: Rng,
    /// The run's second that it simulates next, and the first at which its queues are to be believed.
    pub(super) next_s: u64,
    settled_s: u64,
    /// The seconds whose fate is still open, oldest first.
    unjudged: VecDeque<Sample>,
    requests: Vec<Request>,
    latencies_s: Vec<f64>,
}

/// A second's fate is known this many seconds after its end.
pub(super) fn judging_lag_s(setup: &Setup) -> u64 {
    setup.spec.measured_limit_s().ceil().max(1.0) as u64
}

impl<'a> Engine<'a> {
    /// Begins idle at the second `from_s`, and gives no sample of a second before `settled_s`.
    pub(super) fn new(setup: &'a Setup, from_s: u64, settled_s: u64, ready: u32) -> Self {
        let is_detailed = reads_latencies(setup.spec.policy) || setup.wants_latencies;
        // It is told of replicas only once they are ready.
        let replica = ReplicaModel { startup_s: 0.0, ..setup.replica };
        let rng = |stream| seeded(seeded(setup.seed, from_s).random(), stream);
        Self {
            setup,
            plant: Plant::new(from_s as f64, &setup.spec, replica, ready, is_detailed, rng(2)),
            sampler: Sampler::new(&setup.service_time),
            rng: rng(1),
            next_s: from_s,
            settled_s,
            unjudged: VecDeque::new(),
            requests: Vec::new(),
            latencies_s: Vec::new(),
        }
    }

    /// The second that was simulated last.
    pub(super) fn latest(&self) -> Option<&Sample> {
        self.unjudged.back()
    }

    /// The time that stopped replicas have spent on their last requests.
    pub(super) fn draining_replica_s(&mut self) -> f64 {
        let integrals = self.plant.pool.integrals();
        integrals.replica_s - integrals.ready_replica_s
    }

    /// Simulates the next second. Returns the earlier one whose fate that has settled.
    pub(super) fn run_second(&mut self, load: Load) -> Option<(Sample, Fate)> {
        self.draw_requests(load.arrivals);
        let before = self.latest().map_or(Backlog::NONE, |last| last.after);
        let (network_s, end_s) = (self.setup.spec.network_s, (self.next_s + 1) as f64);
        let new_ages_s: f64 = self.requests.iter().map(|request| end_s - request.arrival_s).sum();
        let mut ages_s = before.open * (before.mean_age_s + 1.0) + new_ages_s;
        let seen = self.plant.run_second(load.ready, &self.requests, |done| {
            self.latencies_s.push(done.latency_s + network_s);
            ages_s -= end_s - done.request.arrival_s;
        });
        let open = f64::from(self.plant.pool.open_requests());
        let mean_age_s = if open > 0.0 { ages_s.max(0.0) / open } else { 0.0 };
        let fate = Fate {
            slow_share: seen.slow_requests / seen.judged_requests.max(1.0),
            is_violated: seen.violated == Some(true),
        };
        self.unjudged.push_back(Sample {
            load,
            before,
            after: Backlog { open, crowding: self.plant.pool.crowding(), mean_age_s },
            seen,
            total_latency_s: self.latencies_s.iter().sum(),
            latencies: self.latencies_s.drain(..).collect(),
        });
        self.next_s += 1;
        let lag_s = judging_lag_s(self.setup);
        let judged = (self.unjudged.len() as u64 > lag_s).then(|| self.unjudged.pop_front())??;
        (self.next_s > self.settled_s + lag_s).then_some((judged, fate))
    }

    /// Exponential gaps that are scaled to fill the second give moments that are spread at random.
    fn draw_requests(&mut self, count: u32) {
        let (start_s, mut sum) = (self.next_s as f64, 0.0);
        self.requests.clear();
        self.requests.extend((0..count).map(|_| {
            sum += self.rng.sample::<f64, _>(Exp1);
            Request { arrival_s: sum, work_s: 0.0, tag: 0 }
        }));
        self.sampler.draw_work(&mut self.rng, &mut self.requests);
        let unit_s = 1.0 / (sum + self.rng.sample::<f64, _>(Exp1));
        let last_s = (start_s + 1.0).next_down();
        for request in &mut self.requests {
            request.arrival_s = (start_s + request.arrival_s * unit_s).min(last_s);
        }
    }
}
