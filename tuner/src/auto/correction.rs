//! Checks the twin against what happened, at the counts that really ran.
//!
//! `factor = (observed bad + doubt × prior) ÷ (predicted bad + prior)`, over the last hours. Every prediction is
//! multiplied by it, so a twin that is wrong costs accuracy and not the objective.

use common::message::Judged;
use serde::{Deserialize, Serialize};
use twin::Twin;

use crate::TwinCheck;

// Fitted on the two benchmark suites.
const MEMORY_S: f64 = 7_200.0;
/// The twin's word is worth this many seconds of budget.
const PRIOR_S: f64 = 1_000.0;
/// The twin knows the sizes of clumps but not their timing, so its word on them is taken with this factor.
const CLUMP_DOUBT: f64 = 2.0;

const LEAST_FACTOR: f64 = 0.1;
const MAX_FACTOR: f64 = 300.0;
/// One round's weight in the error of the mean latency, if it had this many requests.
const ERROR_GAIN: f64 = 0.1;
const LEAST_REQUESTS: f64 = 10.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Correction {
    observed: Judged,
    predicted_bad: f64,
    seconds: f64,
    /// The faded logarithm of observed over predicted mean latency.
    log_latency_error: f64,
}

/// One round, as it happened and as the twin would have it.
#[derive(Default)]
pub(super) struct Comparison {
    pub(super) seconds: f64,
    pub(super) observed: Judged,
    pub(super) predicted_bad: f64,
    pub(super) requests: f64,
    pub(super) observed_latency_s: f64,
    pub(super) predicted_latency_s: f64,
}

impl Correction {
    pub(super) fn fade(&mut self, kept: f64) {
        let Self { observed: Judged { units, bad }, predicted_bad, seconds, .. } = self;
        [units, bad, predicted_bad, seconds].into_iter().for_each(|sum| *sum *= kept);
    }

    pub(super) fn add(&mut self, round: &Comparison) -> Option<TwinCheck> {
        self.fade((-round.seconds / MEMORY_S).exp());
        self.observed += round.observed;
        self.predicted_bad += round.predicted_bad;
        self.seconds += round.seconds;

        let requests = Some(round.requests).filter(|requests| *requests >= 1.0)?;
        let [observed_mean_s, predicted_mean_s] =
            [round.observed_latency_s, round.predicted_latency_s].map(|total_s| total_s / requests);
        // One overload's length turns on chance, so no single round may decide.
        let log_ratio = (observed_mean_s / predicted_mean_s.max(1e-9)).ln().clamp(-1.0, 1.0);
        let gain = ERROR_GAIN * (requests / LEAST_REQUESTS).min(1.0);
        self.log_latency_error += gain * (log_ratio - self.log_latency_error);
        Some(TwinCheck {
            predicted_mean_s,
            observed_mean_s,
            error: self.log_latency_error.abs().exp_m1(),
        })
    }

    pub(super) fn factor(&self, budget: f64, twin: &Twin) -> f64 {
        let doubt = if twin.clumping.samples.is_empty() { 1.0 } else { CLUMP_DOUBT };
        let prior = (PRIOR_S * budget * self.observed.units / self.seconds.max(1.0)).max(1.0);
        ((self.observed.bad + doubt * prior) / (self.predicted_bad + prior))
            .clamp(LEAST_FACTOR, MAX_FACTOR)
    }
}
