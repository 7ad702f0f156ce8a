//! The default policy: it looks the load up in the ladder that the coordinator's tuner has worked out.
//! Until it has one, it is the demand policy.

use common::message::{Capacity, Ladder, Reason, Tuning};
use serde::{Deserialize, Serialize};

use super::demand::{Demand, slots_for_backlog};
use crate::{
    HeldLoad,
    rule::{Advice, Needs, Proposal, Rule, Situation, whole_replicas},
};

/// As a logarithm. A smaller change in a replica's speed may be noise, and is left to the tuner.
const LEAST_SPEED_CHANGE: f64 = 0.12;
/// While no count can keep the objective, a ladder that was straining for it is followed only this far.
const OUT_OF_REACH_UTILISATION: f64 = 0.5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Auto {
    demand: Demand,
    /// Always a ladder; as a `Tuning` it is stored whole.
    ladder: Option<Tuning>,
    held: HeldLoad,
}

/// The rate that one of the ladder's replicas carries ÷ the rate that one of today's does. Slots that have
/// been lost count at once; more are left to the tuner.
fn slowness(ladder: &Ladder, capacity: &Capacity, service_s: f64) -> f64 {
    let slots = ladder.slots.min(capacity.slots_at_most.max(1));
    let change = (service_s / ladder.service_s * f64::from(ladder.slots) / f64::from(slots)).ln();
    (change * (change.abs() / LEAST_SPEED_CHANGE - 1.0).clamp(0.0, 1.0)).exp()
}

impl Auto {
    pub(super) fn new() -> Self {
        Self { demand: Demand::new(), ladder: None, held: HeldLoad::default() }
    }
}

impl Rule for Auto {
    fn needs(&self) -> Needs {
        Needs::ALL
    }

    fn tuning(&self) -> Option<Tuning> {
        self.ladder.clone().or_else(|| self.demand.tuning())
    }

    fn tune(&mut self, tuning: &Tuning) -> bool {
        let Some(demand) = tuning.demand() else { return false };
        self.ladder = matches!(tuning, Tuning::Ladder(_)).then(|| tuning.clone());
        self.demand.tune(&Tuning::Demand(demand))
    }

    fn propose(&mut self, now: &Situation<'_>, advice: &Advice) -> Option<Proposal> {
        let by_demand = self.demand.propose(now, advice)?;
        let (Some(Tuning::Ladder(ladder)), Some(service_s)) = (&self.ladder, advice.service_s)
        else {
            return Some(by_demand);
        };
        let held_rps =
            self.held.push(now.now_s, now.outlook, ladder.margin_deviations, ladder.demand.hold_s);
        if by_demand.reason == Reason::Idle || now.capacity.slack_s(now.spec, service_s) < 0.0 {
            return Some(by_demand);
        }
        let slowness = slowness(ladder, now.capacity, service_s);
        let replicas_for = |rps: f64| {
            let busy = rps * service_s / f64::from(now.capacity.slots.max(1));
            let most = if now.capacity.out_of_reach {
                whole_replicas(busy / OUT_OF_REACH_UTILISATION)
            } else {
                u32::MAX
            };
            ladder.rung_for(rps * slowness).replicas.min(most.max(1))
        };
        let (for_load, for_now) = (replicas_for(held_rps), replicas_for(now.outlook.ahead_rps));
        let reason = match for_load.cmp(&now.current) {
            std::cmp::Ordering::Greater => Reason::Demand,
            std::cmp::Ordering::Less => Reason::Surplus,
            _ if for_now + 1 < now.current => Reason::Hold,
            _ => Reason::Fits,
        };
        let backlog_slots =
            if advice.trusts_backlog { slots_for_backlog(now, service_s) } else { 0.0 };
        let clearing = match whole_replicas(backlog_slots / f64::from(now.capacity.slots_at_most)) {
            0 => 0,
            extra => extra.saturating_add(replicas_for(
                now.outlook.ahead_rps + ladder.margin_deviations * now.outlook.spread_rps,
            )),
        };
        let by_ladder = Proposal::new(for_load, reason).at_least(clearing, Reason::Backlog);
        if now.capacity.slots < now.capacity.slots_at_most && by_ladder.replicas > now.current {
            // The ladder is for the slots proven so far. That is a reason to stay, but not to grow.
            return Some(by_demand.at_least(now.current, Reason::Hold));
        }
        Some(by_ladder)
    }
}
