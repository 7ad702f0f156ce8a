//! A service that serves each second from the table where it can, and else from the engine.

use std::collections::VecDeque;

use common::message::{Cpu, Observation};
use twin::{Measures, Rng, seeded};

use super::{
    Backlog, Load,
    engine::{Engine, Fate, Sample, judging_lag_s},
    score::Score,
    table::Table,
};
use crate::Setup;

/// A queue of `d` requests for each server is forgotten after this many times `(1 + d)²` service times,
/// as in heavy traffic, or else after so many time-outs.
const MEMORY_FACTOR: f64 = 4.0;
const MEMORY_TIMEOUTS: f64 = 4.0;
const LEAST_WARM_UP_S: usize = 2;
const MAX_WARM_UP_S: usize = 1_200;
/// Once warmed up, the engine runs for this many times as long, and no less than this.
const RUN_PER_WARM_UP: u64 = 2;
const LEAST_RUN_S: u64 = 8;
/// One more request is left over at a second's end about as often as this power of the utilisation.
const SATURATION_POWER: i32 = 16;

pub(super) struct SampledService<'a> {
    setup: &'a Setup,
    service_s: f64,
    lag_s: u64,
    table: &'a mut Table,
    rng: Rng,
    engine: Engine<'a>,
    /// The engine serves the seconds before the first, and then follows until it has judged them.
    serves_until_s: u64,
    follows_until_s: u64,
    now_s: u64,
    backlog: Backlog,
    /// The last seconds, newest first, each with the backlog that it began with.
    past: VecDeque<(Load, Backlog)>,
    /// The arrivals of the seconds that are yet to be judged, oldest first; with their fate if they were replayed.
    unjudged: VecDeque<(u32, Option<Fate>)>,
    score: Score,
    /// Ready replicas that were stopped. Then those of them that the engine has seen, and the time that they drained.
    stops: f64,
    simulated_stops: f64,
    simulated_draining_s: f64,
}

/// A sample, made to fit a second that is a little different.
struct Replay<'a> {
    sample: &'a Sample,
    before: Backlog,
    scale: f64,
    /// Of any further requests, those that would still be open at its end.
    share_left: f64,
    /// The open requests that come of the difference.
    left_over: f64,
}

impl<'a> Replay<'a> {
    fn new(sample: &'a Sample, load: Load, before: Backlog) -> Self {
        let scale = f64::from(load.ready.max(1)) / f64::from(sample.load.ready.max(1));
        let offered = sample.before.open + f64::from(sample.load.arrivals);
        let saturation = sample.seen.cpu.map_or(1.0, |cpu| cpu.mean_share.powi(SATURATION_POWER));
        let share_left = saturation.max(sample.after.open / offered.max(1.0));
        Self {
            sample,
            before,
            scale,
            share_left,
            left_over: share_left * (before.open + f64::from(load.arrivals) - scale * offered),
        }
    }

    /// How this second's start differed from the sample's is carried over to its end.
    fn after(&self) -> Backlog {
        let Sample { before, after, .. } = self.sample;
        let share_of_age_left = (after.mean_age_s / before.mean_age_s).min(1.0);
        let extra_age_s = share_of_age_left * (self.before.mean_age_s - before.mean_age_s);
        Backlog {
            open: (self.scale * after.open + self.left_over).max(0.0),
            crowding: (after.crowding * self.before.crowding / before.crowding).max(1.0),
            mean_age_s: (after.mean_age_s + extra_age_s).max(0.0),
        }
    }

    /// The rest of an observation is read only for its ratios, and stays as it is.
    fn observation(&self, load: Load) -> Observation {
        let (seen, scale) = (&self.sample.seen, self.scale);
        // A row of the table spans more of the CPU's range than an HPA's decisions forgive.
        let load_ratio = (self.before.open + f64::from(load.arrivals)).max(1.0)
            / (scale * (self.sample.before.open + f64::from(self.sample.load.arrivals))).max(1.0);
        let cpu = seen.cpu.map(|cpu| {
            let extra_share = (1.0 - self.share_left) * (load_ratio - 1.0) * cpu.mean_share;
            Cpu { mean_share: (cpu.mean_share + extra_share).clamp(0.0, 1.0), ..cpu }
        });
        Observation {
            cpu,
            rps: load.arrivals.into(),
            succeeded_rps: scale * seen.succeeded_rps,
            failed_rps: scale * seen.failed_rps,
            in_flight: (scale * seen.in_flight + self.left_over).max(0.0),
            concurrency: (scale * seen.concurrency + self.left_over).max(0.0),
            ..seen.clone()
        }
    }
}

impl<'a> SampledService<'a> {
    pub(super) fn new(setup: &'a Setup, table: &'a mut Table, ready: u32) -> Self {
        Self {
            setup,
            service_s: setup.service_time.mean_s(),
            lag_s: judging_lag_s(setup),
            table,
            rng: seeded(setup.seed, 3),
            engine: Engine::new(setup, 0, 0, ready),
            serves_until_s: 0,
            follows_until_s: 0,
            now_s: 0,
            backlog: Backlog::NONE,
            past: VecDeque::new(),
            unjudged: VecDeque::new(),
            score: Score::default(),
            stops: 0.0,
            simulated_stops: 0.0,
            simulated_draining_s: 0.0,
        }
    }

    /// With `is_observed`, it returns what the intake would make of the second.
    pub(super) fn run_second(&mut self, load: Load, is_observed: bool) -> Option<Observation> {
        let picked = self
            .table
            .pick(load, self.backlog, &mut self.rng)
            .filter(|_| self.now_s >= self.serves_until_s);
        if picked.is_none() {
            self.catch_up();
            self.follows_until_s = self.now_s + 1 + self.lag_s;
        }
        self.stops +=
            self.past.front().map_or(0.0, |last| last.0.ready.saturating_sub(load.ready).into());
        self.past.truncate(MAX_WARM_UP_S - 1);
        self.past.push_front((load, self.backlog));
        let simulated_fate =
            (self.now_s < self.follows_until_s).then(|| self.simulate(load)).flatten();
        self.now_s += 1;

        let (mut seen, replayed_fate) = match picked {
            Some(index) => {
                let entry = &mut self.table.entries[index];
                let replay = Replay::new(&entry.sample, load, self.backlog);
                entry.replays += replay.scale;
                self.backlog = replay.after();
                (is_observed.then(|| replay.observation(load)), Some(entry.fate))
            }
            None => {
                let sample = self.engine.latest()?;
                self.score.add_ends(sample, 1.0);
                self.backlog = sample.after;
                (is_observed.then(|| sample.seen.clone()), None)
            }
        };

        self.score.requests += u64::from(load.arrivals);
        self.unjudged.push_back((load.arrivals, replayed_fate));
        let due =
            (self.unjudged.len() as u64 > self.lag_s).then(|| self.unjudged.pop_front()).flatten();
        let (arrivals, fate) = due.unwrap_or_default();
        let fate = fate.or(simulated_fate).unwrap_or_default();
        self.score.add_fate(arrivals, fate);
        if let Some(seen) = &mut seen {
            seen.violated = (arrivals > 0).then_some(fate.is_violated);
            seen.judged_requests = arrivals.into();
            seen.slow_requests = seen.judged_requests * fate.slow_share;
        }
        seen
    }

    /// Returns the fate of an earlier second, if this one has settled it.
    fn simulate(&mut self, load: Load) -> Option<Fate> {
        let stops =
            self.engine.latest().map_or(0, |last| last.load.ready.saturating_sub(load.ready));
        let before_s = self.engine.draining_replica_s();
        let judged = self.engine.run_second(load);
        self.simulated_stops += f64::from(stops);
        self.simulated_draining_s += self.engine.draining_replica_s() - before_s;
        let (sample, fate) = judged?;
        if let Some(evicted) = self.table.add(sample, fate, &mut self.rng) {
            self.score.add_ends(&evicted.sample, evicted.replays);
        }
        Some(fate)
    }

    /// Brings the engine to the present: from where it stopped, or afresh from a second that the queues have forgotten.
    fn catch_up(&mut self) {
        let mut behind_s = (self.now_s - self.engine.next_s) as usize;
        let is_forgotten = |age_s: &usize| *age_s as f64 >= self.memory_s(self.past[*age_s - 1]);
        let known_s = behind_s.min(self.past.len());
        let warm_up_s = (LEAST_WARM_UP_S..known_s).find(is_forgotten).unwrap_or(known_s);
        if warm_up_s < behind_s {
            let (first, Backlog { open, .. }) = self.past[warm_up_s - 1];
            self.engine =
                Engine::new(self.setup, self.now_s - warm_up_s as u64, self.now_s, first.ready);
            self.simulate(Load { arrivals: first.arrivals.saturating_add(open as u32), ..first });
            self.serves_until_s = self.now_s + LEAST_RUN_S.max(RUN_PER_WARM_UP * warm_up_s as u64);
            behind_s = warm_up_s - 1;
        }
        for age in (0..behind_s).rev() {
            self.simulate(self.past[age].0);
        }
    }

    fn memory_s(&self, (load, backlog): (Load, Backlog)) -> f64 {
        let depth = (backlog.open / f64::from(load.ready.max(1))).max(backlog.crowding - 1.0);
        (MEMORY_FACTOR * self.service_s * (1.0 + depth / self.setup.replica.servers()).powi(2))
            .min(MEMORY_TIMEOUTS * self.setup.spec.timeout_s)
    }

    pub(super) fn misses(&self) -> f64 {
        self.score.misses(&self.setup.spec)
    }

    pub(super) fn draining_replica_s(&self) -> f64 {
        self.stops * self.simulated_draining_s / self.simulated_stops.max(1.0)
    }

    /// Those about replicas are left at zero.
    pub(super) fn measures(mut self) -> Measures {
        for entry in self.table.entries.iter_mut().filter(|entry| entry.replays > 0.0) {
            self.score.add_ends(&entry.sample, std::mem::take(&mut entry.replays));
        }
        self.score.measures(&self.setup.spec)
    }
}
