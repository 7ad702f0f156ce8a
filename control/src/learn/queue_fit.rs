//! What a replica can do, where only means are known: the rate, the requests that are open, and perhaps CPU.
//!
//! A replica with `c` slots at the utilisation `ρ` has `c ρ (1 + a ρ^(√(2m + 2) − 1) ÷ (m (1 − ρ)))` requests open.
//! That is Sakasegawa's formula, for `m` slots in one queue and work of the variability `a`. So each candidate
//! `(c, a)` reads a utilisation from a window, and from that a service time. A candidate is plausible if its
//! service time stays the same as the load moves, and its utilisation is never below that of the CPU.
//!
//! Latency that is flat proves only that there are enough slots. So the estimate is the most plausible slots
//! within a step of the load that a replica has really carried, and it grows as the count falls.

use common::{
    message::{Observation, Sight},
    spec::{Balancer, ServiceSpec},
};
use serde::{Deserialize, Serialize};

use super::slots::CANDIDATES;

const VARIABILITIES: [f64; 9] = [0.04, 0.12, 0.25, 0.4, 0.6, 1.0, 1.5, 2.2, 3.5];
/// A window has at least so many seconds and requests. The first is shorter, so that scaling begins early.
const LEAST_WINDOW_S: f64 = 15.0;
const FIRST_WINDOW_S: f64 = 3.0;
const LEAST_REQUESTS: f64 = 20.0;
/// A request that fails ends without its work being done.
const MAX_FAILED_SHARE: f64 = 0.05;
/// A CPU that is less busy shows mostly what a replica does while idle.
const LEAST_CPU_SHARE: f64 = 0.1;
/// After the count has changed by this logarithm, the queues are not yet those of the new count.
const MAX_COUNT_CHANGE: f64 = 0.1;

// Fitted on the 24 settings of the benchmark.
/// As logarithms: how far the formula may be off in latency, and the CPU in utilisation.
const LATENCY_ERROR: f64 = 0.03;
const CPU_ERROR: f64 = 0.04;
/// A candidate this far behind the best is ruled out, and none falls further behind than the second.
const REJECTED_LOSS: f64 = 12.0;
const MAX_LOSS: f64 = 80.0;
/// Another count takes the place of the standing one only if it is within this of the best.
const NEWCOMER_LOSS: f64 = 3.0;
/// How much a CPU that is less busy than the slots counts against them.
const IDLE_CPU_WEIGHT: f64 = 0.1;
/// The slots are taken for shared cores if the CPU has been at least this share as busy as they have.
const CPU_BOUND_SHARE: f64 = 0.7;
/// In windows: the memory of the losses, of the service time that they are judged by, and of the greatest load.
const LOSS_MEMORY: f64 = 240.0;
const USUAL_MEMORY: f64 = 60.0;
const PEAK_MEMORY: f64 = 3_000.0;
/// The service time in use rests on this many requests, within these windows.
const RECENT_REQUESTS: f64 = 10_000.0;
const RECENT_WINDOWS: (f64, f64) = (4.0, 30.0);
/// The step past the greatest load carried, and what a busy CPU adds to it by showing where the limit is.
const STEP: f64 = 1.25;
const STEP_PER_CPU_SHARE: f64 = 2.5;
/// As a logarithm. A greater change of the service time in two windows running is a deploy.
const LEAST_JUMP: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FittedReplica {
    pub(super) slots: u32,
    pub(super) service_s: f64,
    pub(super) is_cpu_bound: bool,
    /// The last window's mean latency ÷ its service time.
    pub(super) stretch: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct QueueFit {
    window: Window,
    windows: f64,
    last_ready: f64,
    candidates: Vec<Candidate>,
    peak_cpu_share: f64,
    /// Of late, the seconds of a replica's whole CPU that a request takes.
    cpu_s: f64,
    was_off: bool,
    pub(super) replica: Option<FittedReplica>,
}

/// Sums over its seconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Window {
    seconds: f64,
    requests: f64,
    failed: f64,
    request_s: f64,
    replica_s: f64,
    cpu_share_s: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Candidate {
    slots: u32,
    variability: f64,
    loss: f64,
    /// Logarithms of the service time: over the long run, of late, and in the last window.
    usual: f64,
    recent: f64,
    latest: f64,
    utilisation: f64,
    peak_utilisation: f64,
}

/// How many replicas act as one: in sparing a request from waiting at all, and in shortening its wait.
#[derive(Clone, Copy)]
struct Pooling {
    of_arrivals: f64,
    of_queues: f64,
}

impl Pooling {
    fn of(balancer: Balancer, ready: f64) -> Self {
        match balancer {
            Balancer::Random => Self { of_arrivals: 1.0, of_queues: 1.0 },
            Balancer::RoundRobin => Self { of_arrivals: ready.min(3.0), of_queues: 1.0 },
            _ => Self { of_arrivals: ready, of_queues: ready },
        }
    }
}

/// A squared error in standard deviations, of which a freak one counts for little more than a large one.
fn robust(deviations: f64) -> f64 {
    4.0 * (deviations * deviations / 4.0).ln_1p()
}

impl Window {
    fn cpu_s(&self) -> f64 {
        self.cpu_share_s / self.seconds * self.replica_s / self.requests
    }
}

impl Candidate {
    /// The requests that are open on one replica.
    fn open_at(&self, utilisation: f64, pooling: Pooling) -> f64 {
        let slots = f64::from(self.slots);
        let waits = utilisation.powf((2.0 * slots * pooling.of_arrivals + 2.0).sqrt() - 1.0);
        let queued = self.variability * waits / (slots * pooling.of_queues * (1.0 - utilisation));
        slots * utilisation * (1.0 + queued)
    }

    /// Returns how much of a change in latency is one in service time, as a share.
    fn read(&mut self, window: &Window, pooling: Pooling) -> f64 {
        let open = window.request_s / window.replica_s;
        let (mut low, mut high) = (0.0, (open / f64::from(self.slots)).min(0.998));
        for _ in 0..12 {
            let middle = f64::midpoint(low, high);
            if self.open_at(middle, pooling) < open { low = middle } else { high = middle }
        }
        self.utilisation = high;
        self.latest = (high * f64::from(self.slots) * window.replica_s / window.requests).ln();
        let [here, above] = [high, 1.001 * high].map(|each| self.open_at(each, pooling));
        0.001 / (above / here - 1.0)
    }
}

impl QueueFit {
    /// Call once a second. True if the service time has jumped.
    pub(super) fn observe(&mut self, spec: &ServiceSpec, seen: &Observation) -> bool {
        if seen.sight != Sight::Full || seen.serving_replicas() < 0.5 {
            return false;
        }
        let window = &mut self.window;
        window.seconds += 1.0;
        window.requests += seen.succeeded_rps;
        window.failed += seen.failed_rps;
        window.request_s += seen.concurrency;
        window.replica_s += seen.serving_replicas();
        let cpu = seen.cpu.filter(|cpu| cpu.mean_share >= LEAST_CPU_SHARE);
        window.cpu_share_s += cpu.map_or(0.0, |cpu| cpu.mean_share.min(1.0));
        let is_first = self.replica.is_none();
        let least_s = if is_first { FIRST_WINDOW_S } else { LEAST_WINDOW_S.max(seen.lag_s()) };
        if window.seconds < least_s || window.requests < LEAST_REQUESTS {
            return false;
        }
        let window = std::mem::take(window);
        let ready = window.replica_s / window.seconds;
        let is_settled = (ready / self.last_ready).ln().abs() < MAX_COUNT_CHANGE
            && window.failed <= MAX_FAILED_SHARE * window.requests;
        self.last_ready = ready;
        if window.request_s <= 0.0 || !(is_settled || is_first) {
            return false;
        }
        self.weigh(spec, &window);
        self.conclude(&window, spec.slots)
    }

    fn weigh(&mut self, spec: &ServiceSpec, window: &Window) {
        // Configured slots may be threads that share fewer cores.
        let fewer =
            CANDIDATES.into_iter().filter(|count| spec.slots.is_none_or(|slots| *count < slots));
        let counts: Vec<u32> = fewer.chain(spec.slots).collect();
        if !self.candidates.iter().step_by(VARIABILITIES.len()).map(|each| &each.slots).eq(&counts)
        {
            let of = |&slots| {
                VARIABILITIES.map(|variability| Candidate {
                    slots,
                    variability,
                    ..Default::default()
                })
            };
            (self.candidates, self.windows) = (counts.iter().flat_map(of).collect(), 0.0);
        }
        self.windows += 1.0;
        let pooling = Pooling::of(spec.balancer, self.last_ready.max(1.0));
        let (cpu_share, noise) =
            (window.cpu_share_s / window.seconds, window.requests.sqrt().recip());
        let kept_peak = 1.0 - 1.0 / PEAK_MEMORY;
        self.peak_cpu_share = (kept_peak * self.peak_cpu_share).max(cpu_share);
        let recent_windows =
            (RECENT_REQUESTS / window.requests).clamp(RECENT_WINDOWS.0, RECENT_WINDOWS.1);
        self.cpu_s += (window.cpu_s() - self.cpu_s) / self.windows.min(recent_windows);
        for candidate in &mut self.candidates {
            let telling = candidate.read(window, pooling);
            let error = if self.windows > 1.0 { candidate.latest - candidate.usual } else { 0.0 };
            let under_cpu = (cpu_share / candidate.utilisation).ln() / CPU_ERROR.hypot(noise);
            candidate.loss = candidate.loss * (1.0 - 1.0 / LOSS_MEMORY)
                + robust(error / noise.hypot(LATENCY_ERROR * telling))
                // A CPU that is less busy than the slots may well not be their limit.
                + if under_cpu > 0.0 { robust(under_cpu) } else { IDLE_CPU_WEIGHT * under_cpu.powi(2).min(9.0) };
            candidate.usual +=
                (candidate.latest - candidate.usual) / self.windows.min(USUAL_MEMORY);
            candidate.recent +=
                (candidate.latest - candidate.recent) / self.windows.min(recent_windows);
            candidate.peak_utilisation =
                (kept_peak * candidate.peak_utilisation).max(candidate.utilisation);
        }
        let best = self.candidates.iter().map(|each| each.loss).fold(f64::INFINITY, f64::min);
        self.candidates.iter_mut().for_each(|each| each.loss = (each.loss - best).min(MAX_LOSS));
    }

    fn conclude(&mut self, window: &Window, configured_slots: Option<u32>) -> bool {
        let step = STEP + STEP_PER_CPU_SHARE * self.peak_cpu_share;
        let standing = self.replica.map(|replica| replica.slots);
        // A count stands until it is ruled out, since each change makes the tuner begin again.
        let plausible = || {
            self.candidates.iter().filter(|each| {
                each.loss < if Some(each.slots) == standing { REJECTED_LOSS } else { NEWCOMER_LOSS }
            })
        };
        let within_step = plausible().rfind(|each| {
            step * each.peak_utilisation >= 1.0 || Some(each.slots) == configured_slots
        });
        let slots = within_step.or(plausible().next()).map(|each| each.slots);
        let of_slots = plausible().filter(|each| Some(each.slots) == slots);
        let Some(mut chosen) = of_slots.min_by(|a, b| a.loss.total_cmp(&b.loss)).copied() else {
            return false;
        };

        let is_off =
            (chosen.latest - chosen.recent).abs() > LEAST_JUMP + 3.0 / window.requests.sqrt();
        let has_jumped = std::mem::replace(&mut self.was_off, is_off) && is_off;
        if has_jumped {
            self.candidates.iter_mut().for_each(|each| each.recent = each.latest);
            (chosen.recent, self.cpu_s, self.windows) = (chosen.latest, window.cpu_s(), 0.0);
        }
        // CPU that is spent while idle, or by a start, is no part of a request's time.
        let cpu_s = self.cpu_s * f64::from(chosen.slots);
        let latency_s =
            self.candidates.iter().map(|each| each.recent).fold(f64::MIN, f64::max).exp();
        self.replica = Some(FittedReplica {
            slots: chosen.slots,
            service_s: chosen.recent.exp().max(cpu_s.min(latency_s)),
            is_cpu_bound: self.peak_cpu_share > CPU_BOUND_SHARE * chosen.peak_utilisation,
            stretch: window.request_s / window.requests / chosen.latest.exp(),
        });
        has_jumped
    }
}
