//! The arithmetic of the paper's Algorithm 1 and equation 6.

use common::{message::FuzzyTable, spec::ServiceSpec};
use serde::{Deserialize, Serialize};

const LEARNING_RATE: f64 = 0.1;
const DISCOUNT: f64 = 0.8;

/// Each rule's firing level, and the column of the action picked for it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Choice {
    pub(super) firing: [f64; 9],
    pub(super) columns: [usize; 9],
}

/// A triangle between two trapezoids, each whole at its own peak. The three add up to 1.
fn membership((value, [low, middle, high]): (f64, [f64; 3])) -> [f64; 3] {
    let above = |from: f64, to: f64| ((value - from) / (to - from).max(1e-12)).clamp(0.0, 1.0);
    let (past_low, past_middle) = (above(low, middle), above(middle, high));
    [1.0 - past_low, past_low - past_middle, past_middle]
}

/// Each input is a value and its sets' peaks.
pub(super) fn firing(workload: (f64, [f64; 3]), response: (f64, [f64; 3])) -> [f64; 9] {
    let (workload, response) = (membership(workload), membership(response));
    std::array::from_fn(|rule| workload[rule / 3] * response[rule % 3])
}

pub(super) fn utility(spec: &ServiceSpec, replicas: u32, response_s: f64) -> f64 {
    let lateness = (response_s / spec.objective.latency_s - 1.0).clamp(0.0, 1.0);
    spec.fuzzy.cost_weight * (1.0 - f64::from(replicas) / f64::from(spec.max_replicas))
        + spec.fuzzy.latency_weight * (1.0 - lateness)
}

fn weighted(firing: &[f64; 9], of_rule: impl Fn(usize) -> f64) -> f64 {
    (0..9).map(|rule| firing[rule] * of_rule(rule)).sum()
}

impl Choice {
    pub(super) fn action(&self) -> f64 {
        weighted(&self.firing, |rule| f64::from(FuzzyTable::ACTIONS[self.columns[rule]]))
    }

    /// Learns from the reward and the state that this choice led to, and returns the largest change.
    pub(super) fn update(
        &self,
        table: &mut FuzzyTable,
        reward: f64,
        next_firing: &[f64; 9],
    ) -> f64 {
        let expected = weighted(&self.firing, |rule| table.q[rule][self.columns[rule]]);
        let next_value = weighted(next_firing, |rule| table.q[rule][table.best_column(rule)]);
        let change = LEARNING_RATE * (reward + DISCOUNT * next_value - expected);
        (0..9).for_each(|rule| table.q[rule][self.columns[rule]] += change * self.firing[rule]);
        change.abs() * self.firing.into_iter().fold(0.0, f64::max)
    }
}

#[cfg(test)]
mod tests {
    use common::spec::Objective;

    use super::*;

    #[test]
    fn one_update_gives_the_worked_example() {
        let is_near = |found: f64, expected: f64| (found - expected).abs() < 1e-12;
        let (workloads, responses) = ([10.0, 50.0, 100.0], [0.5, 1.0, 2.0]);
        let mut spec =
            ServiceSpec::new(Objective { latency_s: 1.0, percentile: 95.0, budget: 0.05 }, 1, 5);
        (spec.fuzzy.cost_weight, spec.fuzzy.latency_weight) = (1.0, 1.0);
        let mut table = FuzzyTable::default();
        (table.q[4][3], table.q[5][4], table.q[3][1]) = (0.2, 0.4, 0.5);

        // 50 requests/s is medium, and 1.75 s a quarter fair and three quarters bad; they pick +1 and +2.
        let choice = Choice {
            firing: firing((50.0, workloads), (1.75, responses)),
            columns: std::array::from_fn(|rule| table.best_column(rule)),
        };
        assert!(is_near(choice.action(), 1.75));
        // From 2 machines to 4, and to 0.75 s: U goes from 0.6 + 0.25 to 0.2 + 1.
        let reward = utility(&spec, 4, 0.75) - utility(&spec, 2, 1.75);
        assert!(is_near(reward, 0.35));
        // Q = 0.25 × 0.2 + 0.75 × 0.4 = 0.35, V = 0.5 × 0.5 + 0.5 × 0.2 = 0.35, ΔQ = 0.35 + 0.8 × 0.35 − 0.35 = 0.28.
        choice.update(&mut table, reward, &firing((50.0, workloads), (0.75, responses)));
        assert!(is_near(table.q[4][3], 0.207) && is_near(table.q[5][4], 0.421));
        assert!(is_near(table.q.iter().flatten().sum(), 0.207 + 0.421 + 0.5));
        assert_eq!(
            table.rules_in_words()[5],
            "If the workload is medium and the response time is bad, add two steps."
        );
    }
}
