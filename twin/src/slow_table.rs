//! How often a twin's requests are slow, by replica count, utilisation and limit, as the engine gives it.

use common::spec::{Balancer, ServiceSpec};
use rand::{RngExt, seq::SliceRandom};
use rand_distr::Exp1;

use crate::{
    Twin,
    fluid::QueueState,
    pool::{Finished, Pool, Request, Site},
    seeded,
};

const UTILISATIONS: [f64; 11] = [0.02, 0.2, 0.35, 0.48, 0.59, 0.69, 0.77, 0.84, 0.89, 0.93, 0.96];
/// Limits round the objective's are kept too, so that calibration can choose among them.
const LIMITS_PER_OCTAVE: f64 = 16.0;
pub const LIMITS: usize = 49;
pub const OWN_LIMIT: usize = LIMITS / 2;
/// A run has enough requests for this many to be slow at the budget, within these bounds.
const SLOW_PER_RUN: f64 = 300.0;
const RUN_REQUESTS: (f64, f64) = (30_000.0, 120_000.0);
const WARM_UP_SHARE: f64 = 0.1;
/// A larger pool is taken to be as safe as one of this size, which errs on the safe side.
const MAX_SIMULATED_SLOTS: u32 = 512;

pub struct SlowTable {
    limit_s: f64,
    service_s: f64,
    /// By `replicas^-½`, in which pooling is about linear; ascending.
    rows: Vec<(f64, LogShares)>,
}

type LogShares = [[f64; LIMITS]; UTILISATIONS.len()];

/// The limit of this index ÷ the objective's.
pub fn limit_ratio(limit: usize) -> f64 {
    ((limit as f64 - OWN_LIMIT as f64) / LIMITS_PER_OCTAVE).exp2()
}

/// The entry at or below `position`, the next, and the weight of the next.
fn around(length: usize, position_of: impl Fn(usize) -> f64, position: f64) -> (usize, usize, f64) {
    let above = (0..length).find(|index| position_of(*index) > position).unwrap_or(length - 1);
    let below = above.saturating_sub(1);
    let width = (position_of(above) - position_of(below)).max(1e-9);
    (below, above, ((position - position_of(below)) / width).clamp(0.0, 1.0))
}

impl SlowTable {
    /// `counts` are the fewest, the usual and the most replicas that matter.
    pub fn new(twin: &Twin, spec: &ServiceSpec, counts: [u32; 3], seed: u64) -> Self {
        let requests = (SLOW_PER_RUN / spec.objective.budget).clamp(RUN_REQUESTS.0, RUN_REQUESTS.1);
        // Every cell meets the same evenly spread service times and the same gaps, so that their
        // differences are less noisy than they are.
        let mut rng = seeded(seed, 1);
        let work_s = |index| twin.quantile_s((f64::from(index) + 0.5) / requests.floor());
        let mut draws: Vec<(f64, f64)> =
            (0..requests as u32).map(|index| (rng.sample(Exp1), work_s(index))).collect();
        draws.shuffle(&mut rng);

        let mut counts = match spec.balancer {
            Balancer::Random => vec![1],
            Balancer::RoundRobin => vec![counts[2], counts[0]],
            _ => vec![counts[2], counts[1], counts[0]],
        };
        for count in &mut counts {
            *count = (*count).min(MAX_SIMULATED_SLOTS / twin.slots).max(1);
        }
        counts.dedup();
        let row = |count: u32| {
            let mut logs = UTILISATIONS.map(|it| log_shares(twin, spec, &draws, count, it, seed));
            for busier in 1..logs.len() {
                logs[busier] = std::array::from_fn(|at| logs[busier][at].max(logs[busier - 1][at]));
            }
            (f64::from(count).sqrt().recip(), logs)
        };
        let rows = counts.into_iter().map(row).collect();
        Self { limit_s: spec.objective.latency_s, service_s: twin.service_s, rows }
    }

    /// The share of requests that are slower than the limit of this index.
    pub fn slow_share(&self, state: QueueState, limit: usize) -> f64 {
        self.slow_shares(state)(limit)
    }

    /// Adds those of `requests` that are slower than each limit to `slow`.
    pub fn count_slow(&self, state: QueueState, requests: f64, slow: &mut [f64; LIMITS]) {
        let share = self.slow_shares(state);
        for (limit, slow) in slow.iter_mut().enumerate() {
            *slow += requests * share(limit);
        }
    }

    fn slow_shares(&self, state: QueueState) -> impl Fn(usize) -> f64 {
        let (many, few, to_few) =
            around(self.rows.len(), |row| self.rows[row].0, state.replicas.sqrt().recip());
        let (calm, busy, to_busy) =
            around(UTILISATIONS.len(), |at| UTILISATIONS[at], state.utilisation);
        let is_beyond = state.utilisation > UTILISATIONS[UTILISATIONS.len() - 1];
        move |limit| {
            let in_row = |row: usize| {
                let logs = &self.rows[row].1;
                logs[calm][limit] + to_busy * (logs[busy][limit] - logs[calm][limit])
            };
            let log = in_row(many) + to_few * (in_row(few) - in_row(many));
            if is_beyond {
                // In heavy traffic the wait is exponential.
                let wait_s = (state.latency_s - self.service_s).max(1e-9);
                log.max(-self.limit_s * limit_ratio(limit) / wait_s).exp()
            } else {
                log.exp()
            }
        }
    }
}

fn log_shares(
    twin: &Twin,
    spec: &ServiceSpec,
    draws: &[(f64, f64)],
    replicas: u32,
    utilisation: f64,
    seed: u64,
) -> [f64; LIMITS] {
    let mut pool =
        Pool::new(0.0, twin.replica(), spec.balancer, f64::MAX, seeded(seed, 2)).unmetered();
    for _ in 0..replicas {
        pool.add_ready(Site::default());
    }
    let limits_s: [f64; LIMITS] =
        std::array::from_fn(|at| spec.objective.latency_s * limit_ratio(at));
    let mut by_limits_passed = [0u32; LIMITS + 1];
    let mut judge = |done: Finished| {
        let passed = limits_s.partition_point(|limit_s| *limit_s < done.latency_s);
        by_limits_passed[passed] += done.request.tag;
    };
    let rps = utilisation * f64::from(replicas) * twin.replica_rps();
    let warm_up = draws[..(WARM_UP_SHARE * draws.len() as f64) as usize].iter().rev();
    let mut arrival_s = 0.0;
    for (&(gap, work_s), is_judged) in
        warm_up.map(|it| (it, 0)).chain(draws.iter().map(|it| (it, 1)))
    {
        arrival_s += gap / rps;
        pool.advance(arrival_s, &mut judge);
        pool.arrive(Request { arrival_s, work_s, tag: is_judged }, &mut judge);
    }
    pool.advance(f64::MAX, &mut judge);
    // None that is slow in a run does not mean that none ever is.
    let slow = |limit: usize| f64::from(by_limits_passed[limit + 1..].iter().sum::<u32>()) + 0.1;
    std::array::from_fn(|limit| (slow(limit) / (draws.len() as f64 + 0.1)).ln())
}
