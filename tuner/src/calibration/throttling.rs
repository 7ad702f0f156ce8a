//! Whether a request that has waited takes longer to serve than one that found a free slot, as under a CPU limit.
//!
//! The service time `S` is the mean of all requests, and the `1 − q` of them that found a free slot show their
//! own, `S₀`. The others' is then `S₀ + (S − S₀) ÷ q`. It is believed only where chance cannot explain it.
//! A replica with several slots needs none of this, since its throttling is learned as fewer slots.

use common::message::{LoadBin, Step};
use twin::Throttling;

/// About as long as that of the mean service time.
const MEMORY_S: f64 = 600.0;
const LEAST_REQUESTS: f64 = 40.0;
const LEAST_QUEUED_SHARE: f64 = 0.1;
/// What `S ÷ S₀ − 1` must exceed, outright and in standard errors. Half as much keeps a finding.
const LEAST_EXCESS: f64 = 0.06;
const STANDARD_ERRORS: f64 = 3.5;

#[derive(Default)]
pub(super) struct ThrottlingSurvey {
    unqueued: LoadBin,
    queued: f64,
    is_found: bool,
}

impl ThrottlingSurvey {
    pub(super) fn add(&mut self, step: &Step) {
        let replica = &step.capacity;
        let takes_turns =
            replica.slots_at_most == 1 && !replica.shares_cores && replica.pace.is_none();
        if !takes_turns {
            return *self = Self::default();
        }
        let LoadBin { count, sum_s, sum_squares_s2, .. } = &mut self.unqueued;
        for sum in [count, sum_s, sum_squares_s2, &mut self.queued] {
            *sum *= 1.0 - 1.0 / MEMORY_S;
        }
        for bin in &step.observation.by_load {
            if bin.outstanding == 1 {
                self.unqueued.merge(bin);
            } else {
                self.queued += bin.count;
            }
        }
    }

    pub(super) fn throttling(&mut self, service_s: f64) -> Option<Throttling> {
        let LoadBin { count: unqueued, sum_s, sum_squares_s2, .. } = self.unqueued;
        let (queued_share, unqueued_s) = (self.queued / (self.queued + unqueued), sum_s / unqueued);
        let dispersion = (sum_squares_s2 / unqueued / unqueued_s.powi(2) - 1.0).max(0.0);
        let excess = service_s / unqueued_s - 1.0;
        let doubt = LEAST_EXCESS.max(STANDARD_ERRORS * (dispersion / unqueued).sqrt());
        self.is_found = unqueued.min(self.queued) >= LEAST_REQUESTS
            && queued_share >= LEAST_QUEUED_SHARE
            && excess > if self.is_found { doubt / 2.0 } else { doubt };
        let queued_stretch = (1.0 + excess / queued_share).min(Throttling::MAX_STRETCH);
        self.is_found.then_some(Throttling { queued_stretch, queued_share })
    }
}
