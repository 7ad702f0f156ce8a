//! Raises the count while the budget burns, whatever the thresholds say. It needs no twin and no coordinator.
//!
//! Time is cut into blocks. A block strikes if it burns faster than the budget while that is overspent,
//! or at any time faster than [`MAX_BURN_RATE`]. Strikes in a row raise a floor under the count, which
//! sinks again once the debt is repaid and a little is saved.

use common::{
    message::{Capacity, Condition, Judged, Observation, Reason, Sight},
    spec::Mode,
};
use serde::{Deserialize, Serialize};

use crate::{
    HeldLoad,
    rule::{Proposal, Situation, whole_replicas},
    window::Ewma,
};

const MAX_BURN_RATE: f64 = 6.0;
const STRIKES: u32 = 3;
/// A block outlasts a queue's ordinary swings, which take some multiple of the objective's latency.
const LEAST_BLOCK_S: f64 = 10.0;
const BLOCK_LATENCIES: f64 = 10.0;
/// A block goes on until it has, or is allowed, this many bad requests or seconds.
const LEAST_BLOCK_BAD: f64 = 3.0;
/// In seconds of budget: the debt that counts as overspent, the savings that pay for sinking too far, the most debt, and the most savings.
const TOLERATED_DEBT_S: f64 = 300.0;
const RESERVE_S: f64 = 600.0;
const MAX_DEBT_S: f64 = 3_600.0;
const MAX_SAVINGS_S: f64 = 6.0 * 3_600.0;
/// What the floor is multiplied by: after a slow burn, after a fast one, and in each second with savings.
const SMALL_STEP: f64 = 1.08;
const LARGE_STEP: f64 = 1.25;
const EASING_PER_S: f64 = 0.9997;
const LOAD_HOLD_S: f64 = 120.0;
/// The floor follows the load, up to this multiple of the one that it was set at.
const MAX_LOAD_RATIO: f64 = 2.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Burn {
    units_per_s: Ewma,
    /// Bad requests or seconds that were allowed, less those that happened.
    balance: f64,
    block: Judged,
    block_s: f64,
    block_successes: f64,
    /// The requests that were open when the block began.
    block_in_flight: f64,
    strikes: u32,
    /// Until then, what is judged is of a count that has since been raised.
    stale_until_s: f64,
    load: HeldLoad,
    floor: Option<Floor>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Floor {
    replicas: f64,
    at_rps: f64,
}

/// Whether more replicas could have kept the objective in this second. Other seconds say nothing of the count.
pub fn can_replicas_help(
    seen: &Observation,
    capacity: &Capacity,
    conditions: &[Condition],
) -> bool {
    let slots = f64::from(seen.replicas.ready) * f64::from(capacity.slots);
    let is_unloaded =
        seen.in_flight <= slots && seen.rps * capacity.service_s.unwrap_or(0.0) <= slots;
    seen.sight == Sight::Full
        && conditions.iter().all(|condition| match condition {
            Condition::OutOfReach
            | Condition::DependencySaturated
            | Condition::Imbalance
            | Condition::FailingStarts => false,
            Condition::Failing => !is_unloaded,
            _ => true,
        })
}

impl Burn {
    pub(crate) fn guard(
        &mut self,
        now: &Situation<'_>,
        conditions: &[Condition],
        wish: Proposal,
    ) -> Proposal {
        let rps = self.load.push(now.now_s, now.outlook, 0.0, LOAD_HOLD_S).max(1e-3);
        if now.spec.mode == Mode::Active && can_replicas_help(now.seen, now.capacity, conditions) {
            self.watch(now, rps);
        } else if now.seen.sight == Sight::Full {
            (self.floor, self.strikes) = (None, 0);
        }
        let floor = self.floor.map_or(0, |floor| {
            let replicas = floor.replicas * (rps / floor.at_rps).min(MAX_LOAD_RATIO);
            whole_replicas(replicas - 0.5)
        });
        if wish.reason == Reason::Idle { wish } else { wish.at_least(floor, Reason::Burning) }
    }

    fn watch(&mut self, now: &Situation<'_>, rps: f64) {
        let (judged, budget) = (now.seen.judged(now.spec), now.spec.objective.budget);
        self.units_per_s.add(judged.units, 1.0, MAX_DEBT_S);
        let allowed_per_s = budget * self.units_per_s.mean().unwrap_or(0.0);
        self.balance = (self.balance + budget * judged.units - judged.bad)
            .min(MAX_SAVINGS_S * allowed_per_s)
            .max(-MAX_DEBT_S * allowed_per_s);

        let has_reserve = self.balance > RESERVE_S * allowed_per_s;
        if let Some(floor) = self.floor.as_mut().filter(|_| has_reserve && self.strikes == 0) {
            floor.replicas *= EASING_PER_S;
        }

        let limit_s = now.spec.measured_limit_s();
        if now.seen.replicas.starting > 0 {
            self.stale_until_s = now.now_s + 2.0 * (limit_s + now.seen.lag_s()) + 2.0;
        }
        if now.now_s < self.stale_until_s {
            return;
        }
        if self.block_s == 0.0 {
            self.block_in_flight = now.seen.in_flight;
        }
        self.block += judged;
        self.block_s += 1.0;
        self.block_successes += now.seen.succeeded_rps;
        let allowed = budget * self.block.units;
        if self.block_s < LEAST_BLOCK_S.max(BLOCK_LATENCIES * limit_s).max(now.seen.lag_s())
            || allowed.max(self.block.bad) < LEAST_BLOCK_BAD
        {
            return;
        }
        let burn_rate = self.block.bad / allowed.max(1e-9);
        // A service that answers nothing at all lacks something other than replicas.
        let is_answering = self.block_successes > 0.0;
        // And a backlog that shrinks shows that the count is enough.
        let slots = f64::from(now.seen.replicas.ready) * f64::from(now.capacity.slots);
        let is_draining =
            self.block_in_flight > 2.0 * slots && now.seen.in_flight < 0.9 * self.block_in_flight;
        (self.block, self.block_s, self.block_successes) = Default::default();
        let is_overspent = self.balance < -TOLERATED_DEBT_S * allowed_per_s;
        if !is_answering
            || is_draining
            || burn_rate <= if is_overspent { 1.0 } else { MAX_BURN_RATE }
        {
            self.strikes = 0;
            return;
        }
        self.strikes += 1;
        if self.strikes >= STRIKES {
            let (current, step) = (
                f64::from(now.current),
                if burn_rate > MAX_BURN_RATE { LARGE_STEP } else { SMALL_STEP },
            );
            self.floor = Some(Floor { replicas: (current * step).max(current + 1.0), at_rps: rps });
            // The next step needs less proof than the first.
            self.strikes = 1;
        }
    }
}
