//! How each shadow has fared, and which thresholds that makes best.

use common::message::{DemandTuning, Tuning};
use serde::{Deserialize, Serialize};

use super::budget::{Aim, Windows};
use crate::Candidate;

const SCORE_MEMORY_S: f64 = 2400.0;
/// Windows of a typical service that every shadow is credited with, so that no share is zero.
const PRIOR_WINDOWS: f64 = 60.0;
/// A history's weight against the typical service: this, times its length in episodes.
const EPISODE_WORTH: f64 = 0.012;
const UNAVOIDABLE_FACTOR: f64 = 1.3;
/// What a start counts against a candidate, in replica-seconds, beyond the time that it takes.
const START_COST_S: f64 = 2.0;
const OTHER_HOLD_HANDICAP: f64 = 0.01;
const HEADROOMS: [f64; 9] = [0.0, 0.35, 0.7, 1.1, 1.5, 2.0, 2.7, 3.8, 6.0];
const HOLDS_S: [f64; 3] = [4.0, 12.0, 45.0];

/// The thresholds that run in shadow, by hold and then by headroom.
pub(super) fn grid() -> impl Iterator<Item = DemandTuning> {
    HOLDS_S
        .into_iter()
        .flat_map(|hold_s| HEADROOMS.map(|headroom| DemandTuning { headroom, hold_s }))
}

/// Faded sums over the seconds that one shadow has run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Score {
    pub(super) windows: Windows,
    pub(super) seconds: f64,
    pub(super) replica_s: f64,
    pub(super) starts: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Scores(pub(super) Vec<Score>);

impl Default for Scores {
    fn default() -> Self {
        Self(grid().map(|_| Score::default()).collect())
    }
}

/// The value at `x` of the straight lines through `(HEADROOMS[i], ys[i])`.
fn interpolate(ys: [f64; HEADROOMS.len()], x: f64) -> f64 {
    let upper = HEADROOMS.partition_point(|headroom| *headroom < x).clamp(1, HEADROOMS.len() - 1);
    let share =
        ((x - HEADROOMS[upper - 1]) / (HEADROOMS[upper] - HEADROOMS[upper - 1])).clamp(0.0, 1.0);
    ys[upper - 1] + share * (ys[upper] - ys[upper - 1])
}

/// The violation share of a typical bursty service.
fn typical_share(headroom: f64, hold_s: f64, startup_s: f64) -> f64 {
    let slope = 1.7 * (5.0 / startup_s.max(1.0)).powf(0.2);
    0.35 * (-slope * headroom).exp() * (HOLDS_S[0] / hold_s).powf(0.15)
}

impl Scores {
    pub(super) fn fits_grid(&self) -> bool {
        self.0.len() == grid().count()
    }

    pub(super) fn fade_by_seconds(&mut self, seconds: usize) {
        self.fade((-(seconds as f64) / SCORE_MEMORY_S).exp());
    }

    pub(super) fn fade(&mut self, kept: f64) {
        for score in &mut self.0 {
            let Score { windows: Windows { count, violated }, seconds, replica_s, starts } = score;
            [count, violated, seconds, replica_s, starts].into_iter().for_each(|sum| *sum *= kept);
        }
    }

    /// One figure of each shadow with the hold nearest to `hold_s`.
    fn row(&self, hold_s: f64, figure: impl Fn(&Score) -> f64) -> [f64; HEADROOMS.len()] {
        let row = HOLDS_S.partition_point(|hold| *hold < hold_s).min(HOLDS_S.len() - 1);
        std::array::from_fn(|column| figure(&self.0[row * HEADROOMS.len() + column]))
    }

    /// Logarithms of the violation shares to expect. Violations come in episodes, and a history with
    /// few of them says little, so it is mixed with that of a typical bursty service.
    fn expected_log_shares(&self, hold_s: f64, aim: &Aim) -> [f64; HEADROOMS.len()] {
        let (violated, count) = (
            self.row(hold_s, |score| score.windows.violated),
            self.row(hold_s, |score| score.windows.count),
        );
        let mut shares = std::array::from_fn(|column| {
            let typical = typical_share(HEADROOMS[column], hold_s, aim.startup_s);
            let seen =
                (violated[column] + PRIOR_WINDOWS * typical) / (count[column] + PRIOR_WINDOWS);
            let episodes = count[column] * EPISODE_WORTH / aim.episode_windows;
            (episodes * seen.ln() + typical.ln()) / (episodes + 1.0)
        });
        // More headroom never harms; where a shadow says so, it was luck.
        (1..HEADROOMS.len())
            .rev()
            .for_each(|column| shares[column - 1] = shares[column - 1].max(shares[column]));
        shares
    }

    pub(super) fn predict(&self, tuning: DemandTuning) -> Candidate {
        let at = |figure: fn(&Score) -> f64| {
            interpolate(self.row(tuning.hold_s, figure), tuning.headroom)
        };
        Candidate {
            tuning: Tuning::Demand(tuning),
            violation_pct: 100.0
                * at(|score| score.windows.violated / score.windows.count.max(1.0)),
            mean_replicas: at(|score| score.replica_s / score.seconds.max(1.0)),
            starts_per_hour: 3_600.0 * at(|score| score.starts / score.seconds.max(1.0)),
        }
    }

    pub(super) fn candidates(&self) -> Vec<Candidate> {
        grid().map(|tuning| self.predict(tuning)).collect()
    }

    /// The cheapest thresholds that are expected to violate no more than the aim allows.
    pub(super) fn best(&self, aim: &Aim, in_force: DemandTuning) -> DemandTuning {
        let rows = HOLDS_S.map(|hold_s| (hold_s, self.expected_log_shares(hold_s, aim)));
        // Some violations no headroom prevents; chasing those would only cost.
        let unavoidable =
            rows.iter().map(|row| row.1[HEADROOMS.len() - 1].exp()).fold(1.0, f64::min);
        let limit = aim.allowed_share.max(UNAVOIDABLE_FACTOR * unavoidable).ln();
        let fitting = rows.into_iter().filter_map(|(hold_s, shares)| {
            let upper = shares.iter().position(|share| *share <= limit)?;
            let lower = upper.saturating_sub(1);
            let within = if upper == 0 {
                0.0
            } else {
                (shares[lower] - limit) / (shares[lower] - shares[upper])
            };
            Some(DemandTuning {
                headroom: HEADROOMS[lower] + within * (HEADROOMS[upper] - HEADROOMS[lower]),
                hold_s,
            })
        });
        let cost = |tuning: &DemandTuning| {
            let predicted = self.predict(*tuning);
            let churn = predicted.starts_per_hour / 3_600.0 * START_COST_S;
            let is_same_hold = tuning.hold_s == in_force.hold_s;
            // What a long hold costs shows only once the load has fallen.
            let haste =
                0.04 * (tuning.hold_s / HOLDS_S[0]).ln() * 200.0 / (200.0 + self.0[0].seconds);
            (predicted.mean_replicas + churn)
                * (1.0 + haste + if is_same_hold { 0.0 } else { OTHER_HOLD_HANDICAP })
        };
        fitting.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(in_force)
    }
}
