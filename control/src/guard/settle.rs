//! Gives a level load a level count.

use common::message::Reason;
use serde::{Deserialize, Serialize};

use crate::{
    rule::{Proposal, Situation},
    window::Ewma,
};

const SETTLED_AFTER_S: f64 = 300.0;
const LEVEL_MEMORY_S: f64 = 150.0;
/// A raised count stands until the work has fallen to this share, or for this long.
const STANDS_DOWN_TO: f64 = 0.95;
const STANDS_FOR_S: f64 = 3_600.0;
/// For this long, a wish that is lower by one replica more than noise is noise too.
const BRIEF_DIP_S: f64 = 60.0;

/// Under a load that stays level, a count that had to go up does not soon come down again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settle {
    busy_slots: Ewma,
    raised: Option<Raised>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Raised {
    replicas: u32,
    busy_slots: f64,
    at_s: f64,
    /// When the wish was last within noise of the count.
    #[serde(default)]
    wanted_s: f64,
}

/// How far noise moves a count.
fn noise(replicas: u32) -> u32 {
    (replicas / 10).max(1)
}

impl Settle {
    pub(crate) fn guard(&mut self, now: &Situation<'_>, mut wish: Proposal) -> Proposal {
        self.busy_slots.add(
            now.seen.rps * now.capacity.service_s.unwrap_or(0.0),
            1.0,
            LEVEL_MEMORY_S,
        );
        let busy_slots = self.busy_slots.mean().unwrap_or(0.0);
        let is_level = now.outlook.steady_s >= SETTLED_AFTER_S;
        self.raised.take_if(|raised| {
            !is_level
                || busy_slots < STANDS_DOWN_TO * raised.busy_slots
                || now.now_s - raised.at_s > STANDS_FOR_S
        });
        let fits_the_load = now.outlook.ahead_rps * now.capacity.service_s.unwrap_or(0.0)
            < f64::from(now.current) * f64::from(now.capacity.slots);
        if is_level && wish.reason == Reason::Backlog && fits_the_load {
            // The queue came by chance, so one small step at a time will do.
            let step = if now.seen.replicas.starting > 0 { 0 } else { noise(now.current) };
            wish = wish.at_most(now.current + step, Reason::Backlog);
        }
        if is_level && wish.replicas > now.current {
            self.raised = Some(Raised {
                replicas: wish.replicas,
                busy_slots,
                at_s: now.now_s,
                wanted_s: now.now_s,
            });
        }
        let Some(raised) = &mut self.raised else { return wish };
        let mut most = wish.replicas.saturating_add(noise(wish.replicas));
        if most >= now.current {
            raised.wanted_s = now.now_s;
        } else if now.now_s - raised.wanted_s < BRIEF_DIP_S {
            most += 1;
        }
        wish.at_least(raised.replicas.min(most).min(now.current), Reason::Settled)
    }
}
