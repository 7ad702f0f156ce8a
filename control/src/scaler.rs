//! A policy under its guards and bounds.

use common::{
    message::{Capacity, Condition, Observation, Outlook, Reason, Sight, Tuning, Verdict},
    spec::{Mode, Policy, ServiceSpec},
};
use serde::{Deserialize, Serialize};

use crate::{
    guard::{Advice, Health, Settle, Slowdown},
    policy::{PolicyState, Proposal},
    window::TrailingMax,
};

/// Everything that one decision may depend on.
pub struct Situation<'a> {
    pub now_s: f64,
    /// The count last decided: ready, starting and not yet started replicas.
    pub current: u32,
    pub spec: &'a ServiceSpec,
    pub seen: &'a Observation,
    pub capacity: &'a Capacity,
    pub outlook: &'a Outlook,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scaler {
    policy: PolicyState,
    health: Health,
    slowdown: Slowdown,
    settle: Settle,
    operator_hold: TrailingMax,
}

impl Scaler {
    pub fn new(policy: Policy) -> Self {
        let policy = PolicyState::new(policy);
        let mut health = Health::default();
        if policy.is_peer() && !matches!(policy, PolicyState::Latency(_)) {
            // These keep what they find for a window of their own.
            health.skip_window();
        }
        Self {
            policy,
            health,
            slowdown: Slowdown::default(),
            settle: Settle::default(),
            operator_hold: TrailingMax::default(),
        }
    }

    /// A scaler for a simulation that continues a running one, and so need not wait for a window.
    pub fn continuing(policy: Policy, tuning: &Tuning) -> Self {
        let mut scaler = Self::new(policy);
        scaler.health.skip_window();
        scaler.tune(tuning);
        scaler
    }

    pub fn tuning(&self) -> Option<Tuning> {
        self.policy.tuning()
    }

    /// False, changing nothing, if the settings are out of range or another policy's.
    pub fn tune(&mut self, tuning: &Tuning) -> bool {
        tuning.is_sane() && self.policy.tune(tuning)
    }

    /// Call once a second.
    pub fn decide(&mut self, now: &Situation<'_>) -> Verdict {
        let mut conditions = Vec::new();
        self.health.observe(now, &mut conditions);
        let is_guarded = !self.policy.is_peer() && now.seen.sight != Sight::Blind;
        if is_guarded {
            self.slowdown.observe(now, &mut conditions);
        }

        let warming_s = self.slowdown.service_s_if_warming(now);
        let advice = Advice {
            service_s: warming_s.or(now.capacity.service_s),
            // In shadow mode the queue comes of a count that is not ours.
            trusts_backlog: now.spec.mode == Mode::Active
                && warming_s.is_none()
                && !self.health.is_imbalanced(),
        };
        let proposal = match now.seen.sight {
            Sight::Blind => Proposal::new(now.current, Reason::NoData),
            Sight::Full | Sight::Partial => self.policy.propose(now, &advice),
        };

        let mut wish = proposal;
        if now.seen.rps + now.seen.in_flight > 0.0 {
            wish = wish.at_least(1, Reason::Wake);
        }
        if let Some(hold_s) =
            now.spec.scale_in_hold_s.filter(|_| proposal.reason != Reason::Interval)
        {
            let held = self.operator_hold.push(now.now_s, f64::from(wish.replicas), hold_s) as u32;
            wish = wish.at_least(held.min(now.current), Reason::Hold);
        }
        if is_guarded {
            wish = self.settle.guard(now, Health::guard_objective(now, wish));
        }
        wish = self.health.guard(now, wish);
        if is_guarded {
            let floor = if now.seen.sight == Sight::Full { 0 } else { now.current };
            wish = self.slowdown.guard(now, wish).at_least(floor, Reason::PartialData);
        }
        if wish.replicas > now.spec.max_replicas {
            conditions.push(Condition::AtMaximum);
        }
        wish = wish
            .at_least(now.spec.min_replicas, Reason::Minimum)
            .at_most(now.spec.max_replicas, Reason::Maximum);
        Verdict {
            previous: now.current,
            proposed: proposal.replicas,
            replicas: wish.replicas,
            reason: wish.reason,
            conditions,
        }
    }
}
