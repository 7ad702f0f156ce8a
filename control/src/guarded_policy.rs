//! A policy under its guards and bounds.

use common::{
    message::{Condition, Reason, Sight, Tuning, Verdict},
    spec::{Mode, Policy},
};
use serde::{Deserialize, Serialize};

use crate::{
    guard::{Burn, Health, Settle, Slowdown},
    policy::AnyRule,
    rule::{Advice, Needs, Proposal, Situation, whole_replicas},
    window::TrailingMax,
};

const MAX_UNSIZED_S: f64 = 60.0;
/// The clients of a stopped replica connect again, so the count for connections falls only after this long.
const CONNECTIONS_HOLD_S: f64 = 120.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GuardedPolicy {
    policy: AnyRule,
    health: Health,
    slowdown: Slowdown,
    settle: Settle,
    burn: Burn,
    operator_hold: TrailingMax,
    /// Seconds with traffic since the policy last knew how to size.
    #[serde(default)]
    unsized_s: f64,
    #[serde(default)]
    connections: TrailingMax,
}

impl GuardedPolicy {
    pub fn new(policy: Policy) -> Self {
        let policy = AnyRule::new(policy);
        let mut health = Health::default();
        if !policy.get().needs().start_window {
            health.skip_window();
        }
        Self {
            policy,
            health,
            slowdown: Slowdown::default(),
            settle: Settle::default(),
            burn: Burn::default(),
            operator_hold: TrailingMax::default(),
            unsized_s: 0.0,
            connections: TrailingMax::default(),
        }
    }

    /// For a simulation that continues a running service, and so need not wait for a window of data.
    pub fn continuing(policy: Policy, tuning: &Tuning) -> Self {
        let mut guarded = Self::new(policy);
        guarded.health.skip_window();
        guarded.tune(tuning);
        guarded
    }

    pub(crate) fn needs(&self) -> Needs {
        self.policy.get().needs()
    }

    pub fn tuning(&self) -> Option<Tuning> {
        self.policy.get().tuning()
    }

    /// False, changing nothing, if the settings are out of range or another policy's.
    pub fn tune(&mut self, tuning: &Tuning) -> bool {
        tuning.is_sane() && self.policy.get_mut().tune(tuning)
    }

    fn watch_sizing(
        &mut self,
        now: &Situation<'_>,
        proposal: Proposal,
        conditions: &mut Vec<Condition>,
    ) {
        let has_connections = now.seen.streams > 0 && now.spec.max_connections.is_none();
        match proposal.reason {
            Reason::Learning if has_connections || now.seen.rps + now.seen.in_flight > 0.0 => {
                self.unsized_s += 1.0;
            }
            Reason::Learning | Reason::NoData => {}
            _ => self.unsized_s = 0.0,
        }
        if self.unsized_s >= MAX_UNSIZED_S {
            conditions.push(Condition::CannotSize);
        }
    }

    /// Call once a second.
    pub fn decide(&mut self, now: &Situation<'_>) -> Verdict {
        let mut conditions = Vec::new();
        self.health.observe(now, &mut conditions);
        let is_guarded = self.needs().guards && now.seen.sight != Sight::Blind;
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
            Sight::Full | Sight::Partial => self
                .policy
                .get_mut()
                .propose(now, &advice)
                .unwrap_or(Proposal::new(now.current, Reason::Interval)),
        };

        self.watch_sizing(now, proposal, &mut conditions);

        let mut wish = proposal;
        if now.seen.rps + now.seen.weightless_rps + now.seen.in_flight > 0.0 {
            wish = wish.at_least(1, Reason::Wake);
        }
        if let Some(hold_s) =
            now.spec.scale_in_hold_s.filter(|_| proposal.reason != Reason::Interval)
        {
            let held = self.operator_hold.push(now.now_s, f64::from(wish.replicas), hold_s) as u32;
            wish = wish.at_least(held.min(now.current), Reason::Hold);
        }
        if is_guarded {
            if self.needs().burn_guard {
                wish = self.burn.guard(now, &conditions, wish);
            }
            wish = self.settle.guard(now, Health::guard_objective(now, wish));
        }
        wish = self.health.guard(now, wish);
        if is_guarded {
            let floor = if now.seen.sight == Sight::Full { 0 } else { now.current };
            wish = self.slowdown.guard(now, wish).at_least(floor, Reason::PartialData);
        }
        if let Some(each) = now.spec.max_connections {
            let open = f64::from(now.seen.streams);
            let most = self.connections.push(now.now_s, open, CONNECTIONS_HOLD_S);
            wish = wish.at_least(whole_replicas(most / f64::from(each)), Reason::Connections);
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
