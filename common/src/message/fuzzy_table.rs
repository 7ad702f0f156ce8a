//! What fuzzy Q-learning has learned.

use std::fmt;

use serde::{Deserialize, Serialize};

const WORKLOADS: [&str; 3] = ["low", "medium", "high"];
const RESPONSE_TIMES: [&str; 3] = ["good", "fair", "bad"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FuzzyTable {
    /// A row for each rule, `3 × workload + response time`, and a column for each of [`Self::ACTIONS`].
    pub q: [[f64; 5]; 9],
    pub updates: u32,
    /// Whether updates have once become negligible.
    pub converged: bool,
    /// Whether it was trained in the twin.
    pub pretrained: bool,
    /// How often the coordinator has sent it, and the updates that it had then.
    pub version: u32,
    pub saved_updates: u32,
}

impl FuzzyTable {
    pub const ACTIONS: [i8; 5] = [-2, -1, 0, 1, 2];

    /// The column of a rule's highest q-value; among equals, that of the smallest step.
    pub fn best_column(&self, rule: usize) -> usize {
        let row = &self.q[rule];
        [3, 1, 4, 0]
            .into_iter()
            .fold(2, |best, column| if row[column] > row[best] { column } else { best })
    }

    fn best_actions(&self) -> [i8; 9] {
        std::array::from_fn(|rule| Self::ACTIONS[self.best_column(rule)])
    }

    pub fn rules_in_words(&self) -> Vec<String> {
        let in_words = |(rule, action): (usize, i8)| {
            let then = [
                "remove two steps",
                "remove one step",
                "keep the count",
                "add one step",
                "add two steps",
            ][(action + 2) as usize];
            format!(
                "If the workload is {} and the response time is {}, {then}.",
                WORKLOADS[rule / 3],
                RESPONSE_TIMES[rule % 3]
            )
        };
        self.best_actions().into_iter().enumerate().map(in_words).collect()
    }

    pub(super) fn is_sane(&self) -> bool {
        self.q.iter().flatten().all(|value| value.abs() <= 1e6)
    }
}

impl fmt::Display for FuzzyTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows: Vec<String> = self
            .best_actions()
            .chunks(3)
            .map(|row| format!("{:+} {:+} {:+}", row[0], row[1], row[2]))
            .collect();
        write!(f, "rules {}", rows.join(" / ").replace("+0", "0"))
    }
}
