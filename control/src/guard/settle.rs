//! Gives a level load a level count.

use common::message::Reason;
use serde::{Deserialize, Serialize};

use crate::rule::{Proposal, Situation};
const SETTLED_AFTER_S: f64 = 300.0;

/// Under a load that stays level, a count that had to go up does not come down again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settle {
    /// The count that was raised to, and the service time then.
    raised: Option<(u32, f64)>,
}

impl Settle {
    pub(crate) fn guard(&mut self, now: &Situation<'_>, wish: Proposal) -> Proposal {
        let service_s = now.capacity.service_s.unwrap_or(0.0);
        self.raised.take_if(|raised| service_s < 0.9 * raised.1);
        if now.outlook.steady_s < SETTLED_AFTER_S {
            self.raised = None;
            return wish;
        }
        if wish.replicas > now.current {
            if !fits_the_load(now) {
                return wish;
            }
            // Noise, since the load is level: a small step, and only once the count has proved too low.
            if now.seen.violated != Some(true) || now.seen.replicas.starting > 0 {
                return Proposal::new(now.current, Reason::Fits);
            }
            let stepped = wish.at_most(now.current + (now.current / 20).max(1), wish.reason);
            self.raised = Some((stepped.replicas, service_s));
            return stepped;
        }
        self.raised.map_or(wish, |raised| wish.at_least(raised.0.min(now.current), Reason::Settled))
    }
}

fn fits_the_load(now: &Situation<'_>) -> bool {
    let busy = now.outlook.ahead_rps * now.capacity.service_s.unwrap_or(0.0);
    busy < f64::from(now.current) * f64::from(now.capacity.slots)
}
