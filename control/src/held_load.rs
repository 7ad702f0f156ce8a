//! The rate that a ladder is looked up with.

use common::message::Outlook;
use serde::{Deserialize, Serialize};

use crate::window::TrailingMax;

/// The rate follows a fall only once it is this far, so that noise at a rung does not flap the count.
const DEAD_BAND: f64 = 0.02;

/// The greatest `forecast + margin × its spread` of the hold. It rises at once, and falls late.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeldLoad {
    peak: TrailingMax,
    rps: f64,
}

impl HeldLoad {
    /// Call once a second.
    #[inline]
    pub fn push(
        &mut self,
        now_s: f64,
        outlook: &Outlook,
        margin_deviations: f64,
        hold_s: f64,
    ) -> f64 {
        let peak_rps = self.peak.push(
            now_s,
            outlook.ahead_rps + margin_deviations * outlook.spread_rps,
            hold_s,
        );
        self.rps = self.rps.min(peak_rps * (1.0 + DEAD_BAND)).max(peak_rps);
        self.rps
    }
}
