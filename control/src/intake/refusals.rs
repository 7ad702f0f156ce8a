//! Tells the 429s of a rate limit from those of full replicas, which are demand.
//!
//! A rate limit refuses the same share of arrivals however busy their replica is, and a full replica
//! refuses none of those that find it least busy. So the limit's share is `refused ÷ arrivals` among those.

use common::message::{LoadBin, TrafficReport};
use serde::{Deserialize, Serialize};

/// What is left of the admitted requests after each report, which gives a memory of five.
const KEPT: f64 = 0.8;
/// Refusals beyond the limit's share count as demand only past this many standard deviations.
const DEVIATIONS: f64 = 3.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Refusals {
    /// Requests in a report, on average, that were not refused.
    admitted: Vec<LoadBin>,
    /// Likewise, those that were refused among the least busy.
    refused_low: f64,
}

impl Refusals {
    /// How many of the report's refusals are a rate limit's.
    pub(super) fn limited(&mut self, traffic: &TrafficReport) -> f64 {
        if traffic.refusals.is_empty() {
            self.admitted.clear();
            return 0.0;
        }
        // A stream is known to be admitted at its first byte, long before it ends.
        let latest = traffic.streaming.as_ref().map_or(&traffic.by_load, |it| &it.first_bytes);
        let kept = if self.admitted.is_empty() { 0.0 } else { KEPT };
        self.admitted.iter_mut().for_each(|bin| bin.count *= kept);
        for bin in latest {
            LoadBin::entry(&mut self.admitted, bin.outstanding).count += (1.0 - kept) * bin.count;
        }
        let count_up_to = |bins: &[LoadBin], level: u32| -> f64 {
            bins.iter().filter(|bin| bin.outstanding <= level).map(|bin| bin.count).sum()
        };
        let half = count_up_to(&self.admitted, u32::MAX) / 2.0;
        let mut levels = self.admitted.iter().map(|bin| bin.outstanding);
        let low = levels.find(|level| count_up_to(&self.admitted, *level) >= half).unwrap_or(1);
        let latest_low = count_up_to(&traffic.refusals, low);
        self.refused_low = kept * self.refused_low + (1.0 - kept) * latest_low;
        // The latest shows a flood at once, and the mean bridges a second in which all replicas were busy.
        let refused_low = latest_low.max(self.refused_low);
        let share = refused_low / (refused_low + count_up_to(&self.admitted, low)).max(1e-9);
        let arrivals = f64::from(traffic.arrivals.saturating_sub(traffic.weightless.arrivals));
        let most = share * arrivals + DEVIATIONS * (share * (1.0 - share) * arrivals).sqrt();
        most.min(count_up_to(&traffic.refusals, u32::MAX))
    }
}
