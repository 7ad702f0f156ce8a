//! Fuzzy Q-learning (FQL4KE): nine rules on workload and response time, whose actions are learned.

mod learning;

use common::{
    Sketch,
    message::{FuzzyTable, Reason, Tuning},
    spec::ServiceSpec,
};
use serde::{Deserialize, Serialize};

use crate::{
    rule::{Advice, Needs, Proposal, Rule, Situation},
    window::Every,
};
use learning::{Choice, firing, utility};

const LEAST_EXPLORATION: f64 = 0.2;
/// Until the table has converged, exploration falls by this factor with each update.
const EXPLORATION_DECAY: f64 = 0.99;
/// Converged is this many updates in a row that each move no q-value by more than a share of the weights.
const CALM_UPDATES: u32 = 20;
const NEGLIGIBLE_CHANGE: f64 = 0.005;
/// A starting rule's lead over the other actions, as a share of the weights.
const STARTING_RULE_VALUE: f64 = 0.1;
/// How long an action's effect is watched once its replicas are ready.
const WATCH_S: f64 = 2.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Fuzzy {
    table: FuzzyTable,
    /// The last choice, and the utility when it was made.
    pending: Option<(Choice, f64)>,
    calm_updates: u32,
    draws: u64,
    interval: Interval,
    evaluation: Every,
}

/// What has been seen since the last action.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Interval {
    seconds: f64,
    requests: f64,
    latency: Sketch,
}

/// The requests a second that are wholly low, medium and high, for replicas that each carry `replica_rps`.
pub fn workload_sets(spec: &ServiceSpec, replica_rps: f64) -> [f64; 3] {
    spec.fuzzy
        .workload
        .unwrap_or([0.1, 0.4, 0.7].map(|share| share * f64::from(spec.max_replicas) * replica_rps))
}

impl Fuzzy {
    pub(super) fn new() -> Self {
        Self::default()
    }
}

impl Rule for Fuzzy {
    fn needs(&self) -> Needs {
        Needs { burn_guard: false, ..Needs::ALL }
    }

    fn tuning(&self) -> Option<Tuning> {
        Some(Tuning::Fuzzy(Box::new(self.table.clone())))
    }

    fn tune(&mut self, tuning: &Tuning) -> bool {
        let Tuning::Fuzzy(table) = tuning else { return false };
        // The last action was another table's, so nothing is learned from it.
        (self.table, self.pending) = ((**table).clone(), None);
        true
    }

    fn propose(&mut self, now: &Situation<'_>, _: &Advice) -> Option<Proposal> {
        let (spec, settings) = (now.spec, &now.spec.fuzzy);
        self.interval.seconds += 1.0;
        self.interval.requests += now.seen.rps;
        self.interval.latency.merge(&now.seen.latency);
        self.interval.latency.record_many(spec.timeout_s, now.seen.failed_rps.round() as u32);
        let interval_s = settings.interval.map_or(now.capacity.startup_s + WATCH_S, |time| time.0);
        if !self.evaluation.is_due(interval_s.round() as u32) {
            return None;
        }
        let seen = std::mem::take(&mut self.interval);
        let desired_s = spec.objective.latency_s;
        // Where nothing has ended, whatever is open has waited for about the whole interval.
        let unanswered_s = if now.seen.in_flight > now.seen.rps { seen.seconds } else { 0.0 };
        let response_s =
            seen.latency.quantile_s(spec.objective.percentile / 100.0).unwrap_or(unanswered_s)
                + spec.network_s;
        let replica_rps =
            f64::from(now.capacity.slots.max(1)) / now.capacity.service_s.unwrap_or(desired_s);
        let response_sets = settings
            .response_time
            .map_or([0.6, 1.0, 2.0].map(|share| share * desired_s), |times| {
                times.map(|time| time.0)
            });
        let firing = firing(
            (seen.requests / seen.seconds, workload_sets(spec, replica_rps)),
            (response_s, response_sets),
        );

        let utility = utility(spec, now.current, response_s);
        self.learn(spec, utility, &firing);
        let choice = self.choose(spec, firing);
        self.pending = Some((choice, utility));
        let step = settings.step.unwrap_or(spec.max_replicas.div_ceil(20));
        let change = (choice.action() * f64::from(step)).round() as i32;
        Some(Proposal::new(now.current.saturating_add_signed(change), Reason::Rules))
    }
}

impl Fuzzy {
    fn exploration(&self, spec: &ServiceSpec) -> f64 {
        let least = spec.fuzzy.exploration.map(|share| share.0);
        if self.table.pretrained {
            return least.unwrap_or(0.0);
        }
        let is_informed = self.table.converged || spec.fuzzy.rules.is_some();
        let falling =
            if is_informed { 0.0 } else { EXPLORATION_DECAY.powf(f64::from(self.table.updates)) };
        falling.max(least.unwrap_or(LEAST_EXPLORATION))
    }

    fn learn(&mut self, spec: &ServiceSpec, utility: f64, firing: &[f64; 9]) {
        let weights = spec.fuzzy.cost_weight + spec.fuzzy.latency_weight;
        if let Some(rules) = spec.fuzzy.rules.filter(|_| self.table == FuzzyTable::default()) {
            for (row, action) in self.table.q.iter_mut().zip(rules.as_flattened()) {
                *row = FuzzyTable::ACTIONS.map(|column| {
                    if column == *action { STARTING_RULE_VALUE * weights } else { 0.0 }
                });
            }
        }
        // Without exploration only the favourites would be updated, and noise would unseat them.
        let Some((choice, before)) = self.pending.filter(|_| self.exploration(spec) > 0.0) else {
            return;
        };
        let largest_change = choice.update(&mut self.table, utility - before, firing);
        self.calm_updates = if largest_change <= NEGLIGIBLE_CHANGE * weights {
            self.calm_updates.saturating_add(1)
        } else {
            0
        };
        self.table.converged |= self.calm_updates >= CALM_UPDATES;
        self.table.updates = self.table.updates.saturating_add(1);
    }

    fn choose(&mut self, spec: &ServiceSpec, firing: [f64; 9]) -> Choice {
        let exploration = self.exploration(spec);
        let columns = std::array::from_fn(|rule| {
            let share = self.draw(spec.fuzzy.seed);
            if share < exploration {
                ((5.0 * share / exploration) as usize).min(4)
            } else {
                self.table.best_column(rule)
            }
        });
        Choice { firing, columns }
    }

    /// From 0 to below 1, by SplitMix64, whose whole state is a counter that a recording can carry.
    fn draw(&mut self, seed: u32) -> f64 {
        self.draws += 1;
        let mut bits = (self.draws ^ u64::from(seed) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((bits ^ bits >> 31) >> 11) as f64 / (1u64 << 53) as f64
    }
}
