//! Knative's pod autoscaler with a concurrency target.

use common::message::Reason;
use serde::{Deserialize, Serialize};

use crate::{
    rule::{Advice, Needs, Proposal, Rule, Situation, whole_replicas},
    window::{Every, Recent},
};

const PERIOD_S: u32 = 2;
const STABLE_WINDOW_S: usize = 60;
const PANIC_WINDOW_S: usize = 6;
const PANIC_RATIO: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Kpa {
    target: f64,
    concurrency: Recent<f64>,
    panic: Option<Panic>,
    evaluation: Every,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Panic {
    since_s: f64,
    highest: u32,
}

impl Kpa {
    pub(super) fn new(target: f64) -> Self {
        Self { target, concurrency: Recent::default(), panic: None, evaluation: Every::default() }
    }
}

impl Rule for Kpa {
    fn needs(&self) -> Needs {
        Needs::NONE
    }

    fn propose(&mut self, now: &Situation<'_>, _: &Advice) -> Option<Proposal> {
        if self.concurrency.get(0).is_none() && now.current > 1 {
            // It starts in panic, so that it keeps what it finds while its window fills.
            self.panic = Some(Panic { since_s: now.now_s, highest: now.current });
        }
        self.concurrency.push(now.seen.concurrency, STABLE_WINDOW_S);
        if !self.evaluation.is_due(PERIOD_S) {
            return None;
        }
        let ready = now.seen.replicas.ready.max(1);
        let per_replica = self.target * f64::from(now.capacity.slots.max(1));
        let wanted_over = |window_s| {
            Some(
                whole_replicas(self.concurrency.mean_of_last(window_s)? / per_replica)
                    .max(ready / 2),
            )
        };
        let (stable, burst) = (wanted_over(STABLE_WINDOW_S)?, wanted_over(PANIC_WINDOW_S)?);

        if burst >= PANIC_RATIO * ready {
            self.panic = Some(Panic {
                since_s: now.now_s,
                highest: self.panic.map_or(0, |panic| panic.highest),
            });
        }
        self.panic.take_if(|panic| now.now_s - panic.since_s > STABLE_WINDOW_S as f64);
        let replicas = self.panic.as_mut().map_or(stable, |panic| {
            panic.highest = panic.highest.max(stable).max(burst);
            panic.highest
        });
        Some(Proposal::new(replicas, Reason::Concurrency))
    }
}
