//! Checks the tuner against what then happened.

use common::{message::DemandTuning, spec::Objective};

use super::{budget::Windows, shadow::Replay};
use crate::TwinCheck;

/// Tuning stops above the first error, and resumes below the second.
const WRONG_ABOVE: f64 = 0.35;
const RIGHT_BELOW: f64 = 0.2;
/// One round's weight in the error.
const ERROR_GAIN: f64 = 0.1;
const LEAST_REQUESTS: f64 = 10.0;
const PROBATION_ROUNDS: u32 = 6;
const COOLING_OFF_ROUNDS: u32 = 30;

#[derive(Default)]
pub(super) struct Watchdog {
    /// The faded logarithm of observed over predicted mean latency.
    log_error: f64,
    is_twin_wrong: bool,
    probation: Option<Probation>,
    cooling_off_rounds: u32,
}

/// The time after a change that was meant to save.
struct Probation {
    before: DemandTuning,
    rounds_left: u32,
    observed: Windows,
    predicted_violations: f64,
}

impl Watchdog {
    pub(super) fn check(&mut self, replay: &Replay, was_refitted: bool) -> Option<TwinCheck> {
        self.cooling_off_rounds = self.cooling_off_rounds.saturating_sub(1);
        let mean_s = |(count, total_s): (f64, f64)| (count >= 1.0).then(|| total_s / count);
        let (observed_mean_s, predicted_mean_s) =
            (mean_s(replay.observed_latency)?, mean_s(replay.follower_latency)?);
        // One overload's length turns on chance, so no single round may decide.
        let log_ratio = (observed_mean_s / predicted_mean_s.max(1e-9)).ln().clamp(-1.0, 1.0);
        let gain = ERROR_GAIN * (replay.observed_latency.0 / LEAST_REQUESTS).min(1.0);
        self.log_error += gain * (log_ratio - self.log_error);
        if was_refitted {
            self.probation = None;
        }
        let error = self.log_error.abs().exp_m1();
        self.is_twin_wrong = error > if self.is_twin_wrong { RIGHT_BELOW } else { WRONG_ABOVE };
        Some(TwinCheck { predicted_mean_s, observed_mean_s, error })
    }

    pub(super) fn is_twin_wrong(&self) -> bool {
        self.is_twin_wrong
    }

    pub(super) fn is_cooling_off(&self) -> bool {
        self.cooling_off_rounds > 0
    }

    /// Savings in a row are judged together, against the thresholds before the first of them.
    pub(super) fn put_on_probation(&mut self, before: DemandTuning) {
        self.probation.get_or_insert(Probation {
            before,
            rounds_left: PROBATION_ROUNDS,
            observed: Windows::default(),
            predicted_violations: 0.0,
        });
    }

    /// The thresholds to go back to, if a saving has brought violations that the twin does not explain.
    pub(super) fn roll_back(
        &mut self,
        replay: &Replay,
        objective: &Objective,
    ) -> Option<DemandTuning> {
        let trial = self.probation.as_mut()?;
        trial.observed.count += replay.observed.count;
        trial.observed.violated += replay.observed.violated;
        trial.predicted_violations += replay.follower.violated;
        trial.rounds_left -= 1;
        let expected = trial.predicted_violations.max(objective.budget * trial.observed.count);
        let has_harmed = trial.observed.violated > 2.0 * expected + 12.0;
        let ended = self.probation.take_if(|trial| has_harmed || trial.rounds_left == 0)?;
        has_harmed.then(|| {
            self.cooling_off_rounds = COOLING_OFF_ROUNDS;
            ended.before
        })
    }
}
