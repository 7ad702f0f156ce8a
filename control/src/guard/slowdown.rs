//! What to do when the service itself slows down, which sizing by demand would answer with more replicas.
//!
//! ```text
//!           slower, just after a scale-out          still slow
//! Normal ──────────────────────────────► Warming ────────────► Trial ──two vain steps──► Saturated
//!   │  ▲                                                        ▲ │                          │
//!   │  └───────────── a step added throughput, or the slowness ended ─────────────────────────┘
//!   └───────────────────────────── slower ──────────────────────┘
//! ```

use common::message::{Condition, Reason};
use serde::{Deserialize, Serialize};

use crate::{
    rule::{Proposal, Situation},
    window::{Ewma, TrailingMax},
};

/// A service time this many times the proven one is a slowdown.
const SLOWDOWN_RATIO: f64 = 1.3;
const RECOVERED_RATIO: f64 = 1.1;
const PROVEN_MEMORY_S: f64 = 120.0;
/// The service time shows a shift in the mix up to this much later than the arrivals do.
const MIX_LAG_S: f64 = 15.0;
const WARM_UP_S: f64 = 60.0;
/// Seconds that a step's replicas serve before it is judged.
const PROOF_S: f64 = 8.0;
const MAX_VAIN_STEPS: u32 = 2;
const RETRY_AFTER_S: f64 = 900.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Slowdown {
    state: State,
    /// The service time at which more replicas are known to add throughput.
    proven_s: Option<f64>,
    throughput: Ewma,
    violations: Ewma,
    last_ready: u32,
    last_slots: u32,
    /// When the ready count last rose, and the ready replicas that are older than a warm-up.
    grown: Option<(f64, u32)>,
    /// How much of a rise in the service time comes of a shift toward heavier routes, and not of slowness.
    #[serde(default)]
    heavier_mix: f64,
    #[serde(default)]
    mix_ratios: TrailingMax,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
enum State {
    #[default]
    Normal,
    Warming {
        until_s: f64,
    },
    Trial(TrialStep),
    Saturated {
        ceiling: u32,
        until_s: f64,
        recovered_s: f64,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct TrialStep {
    vain_steps: u32,
    replicas_before: u32,
    rps_before: f64,
    serving_s: f64,
}

impl Slowdown {
    pub(crate) fn observe(&mut self, now: &Situation<'_>, conditions: &mut Vec<Condition>) {
        let seen = now.seen;
        self.heavier_mix =
            self.mix_ratios.push(now.now_s, seen.mix_ratio.unwrap_or(1.0), MIX_LAG_S);
        self.throughput.add(seen.succeeded_rps, 1.0, 3.0);
        self.violations.add(f64::from(seen.violated == Some(true)), 1.0, 3.0);
        self.grown.take_if(|grown| now.now_s - grown.0 > WARM_UP_S);
        if seen.replicas.ready > self.last_ready && self.last_ready > 0 {
            self.grown = Some((
                now.now_s,
                self.grown.map_or(self.last_ready, |grown| grown.1.min(self.last_ready)),
            ));
        }
        self.last_ready = seen.replicas.ready;

        let Some(service_s) = now.capacity.service_s else { return };
        // Until the slots are known and stay, a change in service time may only be a better estimate.
        let last_slots = std::mem::replace(&mut self.last_slots, now.capacity.slots);
        let proven_s = self
            .proven_s
            .filter(|_| [last_slots, now.capacity.slots_at_most] == [now.capacity.slots; 2])
            .unwrap_or(service_s);
        self.state = self.next_state(now, service_s / proven_s, proven_s);
        self.proven_s = Some(match self.state {
            State::Normal if service_s > SLOWDOWN_RATIO * proven_s => service_s,
            State::Normal => service_s.min(proven_s + (service_s - proven_s) / PROVEN_MEMORY_S),
            _ => proven_s,
        });
        if matches!(self.state, State::Saturated { .. }) {
            conditions.push(Condition::DependencySaturated);
        }
    }

    fn next_state(&self, now: &Situation<'_>, ratio: f64, proven_s: f64) -> State {
        let rps = self.throughput.mean().unwrap_or(0.0);
        let proven_rps_each = f64::from(now.capacity.slots) / proven_s;
        let trial = |vain_steps| {
            State::Trial(TrialStep {
                vain_steps,
                // A scale-out that is under way is part of the first step.
                replicas_before: now.current.min(now.seen.replicas.ready.max(1)),
                rps_before: rps,
                serving_s: 0.0,
            })
        };
        // Replicas that are warming up take nothing away from the old ones.
        let may_be_warming =
            |old: u32| rps >= 0.6 * now.outlook.rps.min(f64::from(old) * proven_rps_each);
        match (self.state, self.grown) {
            (State::Saturated { ceiling, until_s, recovered_s }, _) => {
                let is_recovered = ratio < RECOVERED_RATIO
                    || self.violations.mean().is_some_and(|share| share < 0.2);
                let recovered_s = if is_recovered { recovered_s + 1.0 } else { 0.0 };
                if recovered_s > 2.0 * PROOF_S {
                    State::Normal
                } else if now.now_s > until_s {
                    trial(0)
                } else {
                    State::Saturated { ceiling, until_s, recovered_s }
                }
            }
            (State::Normal, _) if ratio <= SLOWDOWN_RATIO * self.heavier_mix.max(1.0) => {
                State::Normal
            }
            _ if ratio < RECOVERED_RATIO => State::Normal,
            (State::Normal, Some((at_s, old))) if may_be_warming(old) => {
                State::Warming { until_s: at_s + WARM_UP_S }
            }
            (State::Warming { until_s }, Some((_, old)))
                if now.now_s < until_s && may_be_warming(old) =>
            {
                self.state
            }
            (State::Warming { until_s }, _) if now.now_s >= until_s => trial(1),
            (State::Normal | State::Warming { .. }, _) => trial(0),
            (State::Trial(step), _) if now.seen.replicas.starting > 0 => {
                State::Trial(TrialStep { serving_s: 0.0, ..step })
            }
            (State::Trial(step), _) if step.serving_s < PROOF_S + 2.0 * now.seen.lag_s() => {
                let rps_before =
                    if now.current > step.replicas_before { step.rps_before } else { rps };
                State::Trial(TrialStep { serving_s: step.serving_s + 1.0, rps_before, ..step })
            }
            (State::Trial(step), _) => {
                let growth = f64::from(now.current) / f64::from(step.replicas_before.max(1)) - 1.0;
                let is_violating = self.violations.mean().is_some_and(|share| share > 0.5);
                let keeps_up = rps >= 0.9 * now.outlook.rps
                    && now.seen.in_flight
                        < 2.0 * f64::from(now.current) * f64::from(now.capacity.slots);
                if growth <= 0.0
                    || !is_violating
                    || keeps_up
                    || rps > step.rps_before * (1.0 + 0.35 * growth)
                {
                    State::Normal
                } else if step.vain_steps + 1 < MAX_VAIN_STEPS {
                    trial(step.vain_steps + 1)
                } else {
                    // A quarter more than the dependency can feed, so that its recovery shows as speed.
                    let ceiling = (1.25 * rps / proven_rps_each).ceil().max(1.0) as u32;
                    State::Saturated {
                        ceiling,
                        until_s: now.now_s + RETRY_AFTER_S,
                        recovered_s: 0.0,
                    }
                }
            }
        }
    }

    /// While new replicas warm up, the proven service time, which is the one that they will have.
    pub(crate) fn service_s_if_warming(&self, now: &Situation<'_>) -> Option<f64> {
        self.proven_s.filter(|proven_s| match self.state {
            State::Warming { .. } => true,
            State::Normal => {
                let expected_s = RECOVERED_RATIO * self.heavier_mix.max(1.0) * proven_s;
                self.grown.is_some() && now.capacity.service_s > Some(expected_s)
            }
            State::Trial(_) | State::Saturated { .. } => false,
        })
    }

    pub(crate) fn guard(&self, now: &Situation<'_>, wish: Proposal) -> Proposal {
        let busy = now.outlook.rps * self.proven_s.unwrap_or(0.0);
        // A log or a scrape counts requests as they end, so by it even an overload would seem to fit.
        // A coarse view adds the backlog's growth, and its backlog may be older than the new replicas.
        let sees_only_ends = now.seen.by_load.is_empty()
            && now.seen.latency.count() > 0
            && now.seen.coarse.is_none();
        let fits_once_warm = self.grown.is_some()
            && !sees_only_ends
            && busy < f64::from(now.seen.replicas.ready) * f64::from(now.capacity.slots);
        match self.state {
            State::Normal if wish.reason == Reason::Backlog && fits_once_warm => {
                wish.at_most(now.current, Reason::WarmingUp)
            }
            State::Normal => wish,
            State::Warming { .. } if wish.replicas <= now.current => {
                Proposal::new(now.current, Reason::WarmingUp)
            }
            State::Warming { .. } => wish,
            State::Trial(step) if now.current > step.replicas_before && step.serving_s > 0.0 => {
                wish.at_most(now.current, Reason::Trial)
            }
            State::Trial(step) => wish.at_most(
                now.current.max(step.replicas_before + step.replicas_before.max(2)),
                Reason::Trial,
            ),
            State::Saturated { ceiling, .. } => wish.at_most(ceiling, Reason::DependencySaturated),
        }
    }
}
