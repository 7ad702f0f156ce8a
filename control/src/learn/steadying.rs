//! Takes the noise out of a forecast where requests are long.
//!
//! Busy slots follow the arrivals of a whole service time, so a swing that is over sooner is no change in
//! load. A hold would keep each such peak, and at the low rates of long requests they are large.

use common::message::Outlook;
use serde::{Deserialize, Serialize};

// Fitted on a token server under a step in load, and on the Azure LLM trace.
/// The mean is over this many service times, less what the forecast smooths by itself.
const SERVICE_TIMES: f64 = 3.0;
const OWN_MEMORY_S: f64 = 4.5;
const MAX_MEMORY_S: f64 = 30.0;
/// A forecast further from the mean than this multiple of the root of the rate is news.
const NOISE_ROOTS: f64 = 1.2;
/// The variance of the forecast's errors that a long mean takes out, as a share of the rate.
const ABSORBED_VARIANCE: f64 = 0.4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Steadying {
    mean_rps: Option<f64>,
}

impl Steadying {
    /// Call once a second.
    pub(crate) fn apply(&mut self, outlook: Outlook, service_s: f64) -> Outlook {
        let memory_s = (SERVICE_TIMES * service_s - OWN_MEMORY_S).min(MAX_MEMORY_S);
        let latest_rps = outlook.ahead_rps;
        let Some(before_rps) = self.mean_rps.filter(|_| memory_s > 0.0) else {
            self.mean_rps = Some(latest_rps);
            return outlook;
        };
        let noise_rps = NOISE_ROOTS * before_rps.sqrt();
        let mean_rps = (before_rps + (latest_rps - before_rps) / (1.0 + memory_s))
            .clamp(latest_rps - noise_rps, latest_rps + noise_rps);
        self.mean_rps = Some(mean_rps);
        let absorbed = ABSORBED_VARIANCE * before_rps * memory_s / (memory_s + OWN_MEMORY_S);
        let spread_rps = (outlook.spread_rps.powi(2) - absorbed).max(0.0).sqrt();
        Outlook { ahead_rps: mean_rps, spread_rps, ..outlook }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_of(service_s: f64, forecasts_rps: &[f64]) -> f64 {
        let mut steadying = Steadying::default();
        let steadied = forecasts_rps.iter().map(|&ahead_rps| {
            steadying.apply(Outlook { ahead_rps, ..Outlook::default() }, service_s).ahead_rps
        });
        steadied.fold(0.0, |_, rps| rps)
    }

    #[test]
    fn a_swing_is_evened_out_only_for_long_requests_and_a_jump_never() {
        assert_eq!(last_of(1.0, &[6.0, 8.0]), 8.0);
        assert!(last_of(5.0, &[6.0, 8.0]) < 6.3);
        assert!(last_of(5.0, &[6.0, 30.0]) > 27.0);
    }
}
