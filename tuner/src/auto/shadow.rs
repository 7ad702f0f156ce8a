//! Simulations that follow the real traffic second by second, each under other thresholds.

use common::{
    message::{DemandTuning, Observation, Step, Tuning},
    spec::{Policy, ServiceSpec},
};
use control::{GuardedPolicy, Situation};
use rand::RngExt;

use super::{
    budget::Windows,
    choice::{Score, Scores, grid},
    fluid::Fluid,
};
use twin::{
    Plant, Rng, Twin,
    pool::{Request, Site},
    seeded,
};

/// Above the first rate requests are simulated as a fluid, and below the second one by one again.
const FLUID_ABOVE_RPS: f64 = 300.0;
const REQUESTS_BELOW_RPS: f64 = 150.0;
/// More queued requests than this are not copied into a new simulation; they only show that it is overloaded.
const MAX_COPIED_BACKLOG: f64 = 5_000.0;

enum World {
    Requests(Box<Plant>),
    Fluid(Fluid),
}

struct Shadow {
    world: World,
    scaler: GuardedPolicy,
    replicas: u32,
}

pub(super) struct Shadows {
    rng: Rng,
    now_s: f64,
    is_fluid: bool,
    grid: Vec<Shadow>,
    /// Follows the thresholds in force.
    in_force: Option<Shadow>,
    /// Follows the real replica count, to check the twin.
    follower: Option<World>,
}

/// One round's seconds, as they happened and as simulated.
#[derive(Default)]
pub(super) struct Replay {
    pub(super) observed: Windows,
    pub(super) in_force: Windows,
    pub(super) follower: Windows,
    /// Requests, and their summed latency.
    pub(super) observed_latency: (f64, f64),
    pub(super) follower_latency: (f64, f64),
}

/// One second's arrivals, the same for every shadow.
struct Load<'a> {
    step: &'a Step,
    end_s: f64,
    requests: Vec<Request>,
}

impl World {
    /// A simulation in the state that `seen` describes, with `replicas` starting or ready.
    fn from_state(
        now_s: f64,
        spec: &ServiceSpec,
        twin: &Twin,
        seen: &Observation,
        is_fluid: bool,
        mut rng: Rng,
    ) -> Self {
        if is_fluid {
            return Self::Fluid(Fluid::new(seen));
        }
        let open = twin.draw_second(0.0, seen.in_flight.min(MAX_COPIED_BACKLOG) as u32, &mut rng);
        let mut plant = Plant::new(now_s, spec, twin.replica(), seen.replicas.ready, false, rng);
        (0..seen.replicas.starting).for_each(|_| plant.pool.start(Site::default()));
        // They arrived before any window that this simulation judges.
        let arrival_s = now_s - spec.measured_limit_s().min(spec.timeout_s / 2.0);
        open.into_iter()
            .for_each(|request| plant.pool.arrive(Request { arrival_s, ..request }, &mut |_| {}));
        Self::Requests(Box::new(plant))
    }

    /// Returns the observation, and the summed latency of the requests that succeeded.
    fn run_second(
        &mut self,
        spec: &ServiceSpec,
        twin: &Twin,
        replicas: u32,
        load: &Load<'_>,
    ) -> (Observation, f64) {
        match self {
            Self::Fluid(fluid) => fluid.run_second(spec, twin, replicas, load.step.observation.rps),
            Self::Requests(plant) => {
                let mut latency_s = 0.0;
                plant.pool.model = twin.replica();
                let seen = plant.run_second(replicas, &load.requests, |done| {
                    latency_s += if done.ok { done.latency_s } else { 0.0 }
                });
                (seen, latency_s)
            }
        }
    }
}

impl Shadow {
    fn run(&mut self, spec: &ServiceSpec, twin: &Twin, loads: &[Load<'_>], score: &mut Score) {
        for load in loads {
            let (seen, _) = self.world.run_second(spec, twin, self.replicas, load);
            let (capacity, outlook) = (&load.step.capacity, &load.step.outlook);
            let verdict = self.scaler.decide(&Situation {
                now_s: load.end_s,
                current: self.replicas,
                spec,
                seen: &seen,
                capacity,
                outlook,
            });
            score.windows.add(seen.violated);
            score.seconds += 1.0;
            score.replica_s += f64::from(self.replicas) + 0.5 * f64::from(seen.replicas.draining);
            score.starts += f64::from(verdict.replicas.saturating_sub(self.replicas));
            self.replicas = verdict.replicas;
        }
    }
}

impl Shadows {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            rng: seeded(seed, 3),
            now_s: 0.0,
            is_fluid: false,
            grid: Vec::new(),
            in_force: None,
            follower: None,
        }
    }

    pub(super) fn advance(
        &mut self,
        spec: &ServiceSpec,
        twin: &Twin,
        steps: &[&Step],
        in_force: DemandTuning,
        scores: &mut Scores,
    ) -> Replay {
        let mut replay = Replay::default();
        let Some(first) = steps.first() else { return replay };
        let peak_rps = steps.iter().map(|step| step.observation.rps).fold(0.0, f64::max);
        let is_fluid = peak_rps > if self.is_fluid { REQUESTS_BELOW_RPS } else { FLUID_ABOVE_RPS };
        if self.grid.is_empty() || is_fluid != self.is_fluid {
            self.is_fluid = is_fluid;
            self.restart(spec, twin, &first.observation);
        }
        let loads: Vec<Load<'_>> = steps.iter().map(|step| self.draw_load(twin, step)).collect();

        scores.fade_by_seconds(steps.len());
        for (shadow, score) in self.grid.iter_mut().zip(&mut scores.0) {
            shadow.run(spec, twin, &loads, score);
        }
        if let Some(shadow) = &mut self.in_force {
            let mut score = Score::default();
            shadow.scaler.tune(&Tuning::Demand(in_force));
            shadow.run(spec, twin, &loads, &mut score);
            replay.in_force = score.windows;
        }
        for load in &loads {
            let real = &load.step.observation;
            let Some(world) = &mut self.follower else { break };
            let (seen, latency_s) = world.run_second(spec, twin, real.replicas.alive(), load);
            let real_count = real.latency.count() as f64;
            replay.observed.add(real.violated);
            replay.follower.add(seen.violated);
            replay.observed_latency.0 += real_count;
            replay.observed_latency.1 += real_count * real.latency.mean_s().unwrap_or(0.0);
            replay.follower_latency.0 += seen.succeeded_rps;
            replay.follower_latency.1 += latency_s;
        }
        replay
    }

    fn draw_load<'a>(&mut self, twin: &Twin, step: &'a Step) -> Load<'a> {
        // Rates are counts over not quite a second, so they are rounded at random.
        let count =
            if self.is_fluid { 0.0 } else { step.observation.rps + self.rng.random::<f64>() };
        let requests = twin.draw_second(self.now_s, count as u32, &mut self.rng);
        self.now_s += 1.0;
        Load { step, end_s: self.now_s, requests }
    }

    /// Puts every simulation into the service's real state; running shadows keep their own counts.
    fn restart(&mut self, spec: &ServiceSpec, twin: &Twin, real: &Observation) {
        let world = |seen: &Observation| {
            World::from_state(self.now_s, spec, twin, seen, self.is_fluid, self.rng.clone())
        };
        let renewed = |old: Option<Shadow>, tuning: DemandTuning| match old {
            Some(old) => {
                let replicas =
                    common::message::Counts { ready: old.replicas, ..Default::default() };
                Shadow { world: world(&Observation { replicas, ..Observation::default() }), ..old }
            }
            None => Shadow {
                world: world(real),
                scaler: GuardedPolicy::continuing(Policy::Demand, &Tuning::Demand(tuning)),
                replicas: real.replicas.alive(),
            },
        };
        let mut old = std::mem::take(&mut self.grid).into_iter();
        let grid = grid().map(|tuning| renewed(old.next(), tuning)).collect();
        let in_force = renewed(self.in_force.take(), DemandTuning::default());
        (self.follower, self.grid, self.in_force) = (Some(world(real)), grid, Some(in_force));
    }
}
