//! Guards for missing data, failing requests, failing replicas and uneven balancing.

use common::message::{Condition, Reason, Sight};
use serde::{Deserialize, Serialize};

use crate::{
    policy::demand::replicas_for_load,
    rule::{Proposal, Situation},
    window::Ewma,
};

/// Seconds of full sight needed before any scale-in, after a start or an outage.
const WINDOW_S: f64 = 60.0;
const FAILED_STARTS_LIMIT: u32 = 3;
const FAILING_MEMORY_S: f64 = 5.0;
const REFUSED_MEMORY_S: f64 = 10.0;
const NOTABLE_REFUSED_SHARE: f64 = 0.05;
const IMBALANCE_MEMORY_S: f64 = 10.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Health {
    seen_s: f64,
    unseen_s: f64,

    failed_share: Ewma,
    #[serde(default)]
    refused_share: Ewma,
    /// The busiest replica's share of requests beyond its fair one, out of the most that it could be.
    unevenness: Ewma,
    unready_step_s: Option<f64>,
}

impl Health {
    pub(crate) fn skip_window(&mut self) {
        self.seen_s = WINDOW_S;
    }

    pub(crate) fn observe(&mut self, now: &Situation<'_>, conditions: &mut Vec<Condition>) {
        let seen = now.seen;
        if seen.sight == Sight::Full {
            (self.seen_s, self.unseen_s) = ((self.seen_s + 1.0).min(WINDOW_S), 0.0);
        } else {
            // A short gap costs the window little; a long one empties it.
            self.unseen_s += 1.0;
            self.seen_s = (self.seen_s - self.unseen_s).max(0.0);
        }
        self.failed_share.add(
            seen.failed_rps,
            seen.failed_rps + seen.succeeded_rps,
            FAILING_MEMORY_S,
        );
        self.refused_share.add(seen.refused_rps, seen.refused_rps + seen.rps, REFUSED_MEMORY_S);
        let is_rate_limited = self.refused_share.weight >= 1.0
            && self.refused_share.mean() > Some(NOTABLE_REFUSED_SHARE);
        let fair_share = 1.0 / f64::from(seen.replicas.ready.max(1));
        // A preferred replica may take every request for as long as it has time for them.
        let busy_replicas =
            seen.rps * now.capacity.service_s.unwrap_or(0.0) / f64::from(now.capacity.slots);
        let uneven = seen.busiest_share.filter(|share| {
            fair_share < 1.0 && seen.rps >= 2.0 / fair_share && share * busy_replicas > 0.9
        });
        self.unevenness.add(
            uneven.map_or(0.0, |share| (share - fair_share) / (1.0 - fair_share)),
            1.0,
            IMBALANCE_MEMORY_S,
        );

        let raised = [
            (seen.sight == Sight::Blind, Condition::NoData),
            (seen.sight == Sight::Partial, Condition::PartialData),
            (self.is_failing(now), Condition::Failing),
            (is_rate_limited, Condition::RateLimited),
            (now.capacity.out_of_reach, Condition::OutOfReach),
            (self.is_imbalanced(), Condition::Imbalance),
            (seen.replicas.unready > 0, Condition::Unready),
            (seen.failed_starts >= FAILED_STARTS_LIMIT, Condition::FailingStarts),
        ];
        conditions.extend(raised.into_iter().filter(|pair| pair.0).map(|pair| pair.1));
    }

    fn is_failing(&self, now: &Situation<'_>) -> bool {
        let allowed = 1.0 - now.spec.objective.percentile / 100.0;
        self.failed_share.weight >= 0.5
            && self.failed_share.mean().is_some_and(|share| share > allowed.max(1e-3))
    }

    pub(crate) fn is_imbalanced(&self) -> bool {
        self.unevenness.mean().is_some_and(|unevenness| unevenness > 0.5)
    }

    /// What holds for every policy.
    pub(crate) fn guard(&mut self, now: &Situation<'_>, mut wish: Proposal) -> Proposal {
        let (counts, current) = (now.seen.replicas, now.current);
        if now.seen.failed_starts >= FAILED_STARTS_LIMIT && current > 0 {
            // Only a start that succeeds ends this, so there is room for one if none is pending.
            let ceiling =
                if counts.starting == 0 { current.max(counts.ready + 1) } else { current };
            return wish
                .at_most(ceiling, Reason::FailingStarts)
                .at_least(current.min(counts.ready + 1), Reason::FailingStarts);
        }
        if counts.unready > counts.ready {
            // Unready replicas get no traffic, so their reports hide the load that overwhelmed them.
            let is_due = counts.starting == 0
                && self
                    .unready_step_s
                    .is_none_or(|at_s| now.now_s - at_s > now.capacity.startup_s + 15.0);
            if is_due {
                self.unready_step_s = Some(now.now_s);
            }
            let steps_ceiling = 4 * counts.ready.max(1) + 2 * counts.unready;
            return wish.at_least(
                if is_due { (2 * current).min(steps_ceiling) } else { current },
                Reason::Unready,
            );
        }
        if let (true, Some(service_s)) = (self.is_imbalanced(), now.capacity.service_s) {
            wish = wish.at_most(current.max(replicas_for_load(now, service_s)), Reason::Imbalance);
        }
        match now.seen.sight {
            Sight::Blind => wish.at_least(current, Reason::NoData),
            Sight::Partial => wish.at_least(current, Reason::PartialData),
            Sight::Full if self.is_failing(now) => wish.at_least(current, Reason::ObjectiveBroken),
            Sight::Full if self.seen_s < WINDOW_S => wish.at_least(current, Reason::WindowFilling),
            Sight::Full => wish,
        }
    }

    /// Keeps the count while windows are being violated, if replicas can help.
    pub(crate) fn guard_objective(now: &Situation<'_>, wish: Proposal) -> Proposal {
        let is_broken = now.seen.violated == Some(true);
        if is_broken && !now.capacity.out_of_reach {
            wish.at_least(now.current, Reason::ObjectiveBroken)
        } else {
            wish
        }
    }
}

#[cfg(test)]
mod tests;
