//! How much of the violation budget is left, and so how much may be spent from now on.

use common::spec::Objective;
use serde::{Deserialize, Serialize};

/// The worth, in violations, of the episode length that the start-up time suggests.
const PRIOR_EPISODE_WEIGHT: f64 = 30.0;
/// The part of the budget that is never planned for.
const RESERVE_SHARE: f64 = 0.06;
const LEAST_RESERVE_WINDOWS: f64 = 4.0;
/// Savings are spent, and debts repaid, over at least this many windows.
const LEAST_HORIZON_WINDOWS: f64 = 300.0;
/// The slowest and the fastest spending, as multiples of the budget.
const LEAST_PACE: f64 = 0.3;
const MOST_PACE: f64 = 1.6;
/// Savings and debts older than about this are forgotten, so that neither lasts for days.
const ACCOUNT_WINDOWS: f64 = 7_200.0;

/// One-second windows that had a request, and those of them that were violated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Windows {
    pub(super) count: f64,
    pub(super) violated: f64,
}

/// What the next thresholds are chosen for.
pub(super) struct Aim {
    /// The share of windows that the coming minutes may violate.
    pub(super) allowed_share: f64,
    /// How many windows a spell of violations tends to take.
    pub(super) episode_windows: f64,
    pub(super) startup_s: f64,
}

impl Windows {
    pub(super) fn add(&mut self, violated: Option<bool>) {
        self.count += f64::from(violated.is_some());
        self.violated += f64::from(violated == Some(true));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Budget {
    /// Violations allowed so far, less those that happened.
    balance: f64,
    windows: f64,
    /// The faded sum of each round's violations, and of their squares: how they clump.
    violations: f64,
    clumped: f64,
    run: f64,
}

impl Budget {
    pub(super) fn spend(&mut self, objective: &Objective, round: Windows) {
        let most = objective.budget * ACCOUNT_WINDOWS / 4.0 + 120.0;
        self.balance =
            (self.balance + objective.budget * round.count - round.violated).clamp(-most, most);
        self.windows = (self.windows + round.count).min(ACCOUNT_WINDOWS);
        let kept = 1.0 - round.count / ACCOUNT_WINDOWS;
        // An episode's length squared, added up as it grows.
        self.clumped = self.clumped * kept + round.violated * (round.violated + 2.0 * self.run);
        self.violations = self.violations * kept + round.violated;
        self.run = if round.violated > 0.2 * round.count { self.run + round.violated } else { 0.0 };
    }

    pub(super) fn aim(&self, objective: &Objective, startup_s: f64) -> Aim {
        // A burst violates until new replicas are ready and the queue is cleared. One such must always be affordable.
        let prior_episode = 3.0 + 0.6 * startup_s;
        let episode = (self.clumped + PRIOR_EPISODE_WEIGHT * prior_episode)
            / (self.violations + PRIOR_EPISODE_WEIGHT);
        let reserve =
            LEAST_RESERVE_WINDOWS + episode + RESERVE_SHARE * objective.budget * self.windows;
        let horizon = LEAST_HORIZON_WINDOWS + 0.1 * self.windows;
        let surplus = (self.balance - reserve) / (objective.budget.max(1e-3) * horizon);
        Aim {
            allowed_share: objective.budget * surplus.exp().clamp(LEAST_PACE, MOST_PACE),
            episode_windows: episode,
            startup_s,
        }
    }
}
