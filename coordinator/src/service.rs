//! One service in one cluster: its latest decision, and the thresholds and orders on their way to it.

mod describe;
mod journal;

use std::{collections::VecDeque, sync::Arc};

use common::{
    bus::Bus,
    message::{Backfill, Decision, Orders, Overrides, Thresholds, Tuning},
    process::{self, Boot},
};
use journal::Journal;
pub(crate) use journal::Totals;
use serde::{Deserialize, Serialize};
use sim::tuner::{Memory, Round, Twin};

use crate::{
    Order,
    history::{EventKind, History},
    metrics::Metrics,
    tuning::{Remembered, Tuned},
};

const EARLIER_THRESHOLDS_KEPT: usize = 20;
const RECENT_DECISIONS: usize = 10;

/// What every service talks to.
pub(crate) struct Links {
    pub(crate) bus: Bus,
    pub(crate) history: History,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) boot: Boot,
}

/// An operator's standing orders, which outlive restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Standing {
    version: u64,
    orders: Orders,
    pinned_tuning: Option<Tuning>,
}

/// A change of thresholds, and what has happened since.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    unix_s: f64,
    round: Round,
    since: Totals,
}

pub(crate) struct Service {
    pub(crate) standing: Standing,
    pub(crate) heard_s: f64,
    pub(crate) latest: Arc<Decision>,
    pub(crate) twin: Option<Twin>,
    recent: VecDeque<Arc<Decision>>,
    journal: Journal,
    /// Repeated until a decision acknowledges them.
    unacknowledged: Option<Thresholds>,
    thresholds_since_s: Option<f64>,
    earlier: Vec<Tuning>,
    last_round: Option<(f64, Round)>,
    last_change: Option<Change>,
    memory: Option<Memory>,
}

impl Service {
    pub(crate) fn new(
        links: &Links,
        first: Arc<Decision>,
        standing: Standing,
        remembered: Option<&Remembered>,
    ) -> Self {
        let Remembered { memory, last_change, earlier, stored_through } =
            remembered.cloned().unwrap_or_default();
        Self {
            standing,
            heard_s: links.boot.uptime_s(),
            journal: Journal::open(links, &first, stored_through),
            latest: first,
            twin: None,
            recent: VecDeque::new(),
            unacknowledged: None,
            thresholds_since_s: None,
            earlier,
            last_round: None,
            last_change,
            memory,
        }
    }

    pub(crate) fn remembered(&self) -> Remembered {
        Remembered {
            memory: self.memory.clone(),
            last_change: self.last_change.clone(),
            earlier: self.earlier.clone(),
            stored_through: self.journal.stored_through(),
        }
    }

    /// False for one that has been seen already.
    pub(crate) fn take_decision(&mut self, links: &Links, decision: &Arc<Decision>) -> bool {
        let before = self.recent.back();
        if before.is_some_and(|before| !decision.stamp.supersedes(&before.stamp)) {
            links.bus.count_refused(&decision.service, "duplicate");
            return false;
        }
        links
            .metrics
            .services
            .record(decision, before.map_or(&[], |before| &before.step.verdict.conditions));
        let digest = decision.digest();
        self.last_change.iter_mut().for_each(|change| change.since.add(&digest));
        self.journal.add(links, decision, digest);
        if self.recent.len() >= RECENT_DECISIONS {
            self.recent.pop_front();
        }
        self.recent.push_back(decision.clone());
        (self.latest, self.heard_s) = (decision.clone(), links.boot.uptime_s());

        if decision.overrides_version >= self.standing.version {
            // Ours have arrived, or we have lost our state and the autoscaler has not.
            (self.standing.version, self.standing.orders) =
                (decision.overrides_version, decision.orders.clone());
        }
        let fits_policy = |tuning: &Tuning| {
            decision.tuning.as_ref().is_some_and(|in_force| is_same_policy(in_force, tuning))
        };
        self.standing.pinned_tuning.take_if(|pinned| !fits_policy(pinned));
        self.unacknowledged.take_if(|sent| {
            sent.version <= decision.thresholds_version || !fits_policy(&sent.tuning)
        });
        match self
            .standing
            .pinned_tuning
            .clone()
            .filter(|pinned| Some(pinned) != decision.tuning.as_ref())
        {
            Some(pinned) if self.unacknowledged.is_none() => self.send_thresholds(links, pinned),
            _ => self.repeat_unacknowledged(links),
        }
        true
    }

    pub(crate) fn take_backfill(&mut self, links: &Links, backfill: &Backfill) {
        self.journal.backfill(links, &self.latest, backfill);
    }

    pub(crate) fn take_round(&mut self, links: &Links, tuned: Tuned) {
        (self.twin, self.memory) = (tuned.twin, tuned.memory);
        let Some(round) = tuned.round else { return };
        round.twin.into_iter().for_each(|check| links.history.add_twin_check(&tuned.key, check));
        let is_free = self.standing.pinned_tuning.is_none()
            && self.unacknowledged.is_none()
            && !self.standing.orders.paused;
        if let Some(tuning) = round
            .change()
            .filter(|_| is_free && self.latest.tuning.as_ref() == Some(&round.previous))
        {
            if self.earlier.len() >= EARLIER_THRESHOLDS_KEPT {
                self.earlier.remove(0);
            }
            self.earlier.push(round.previous.clone());
            self.send_thresholds(links, tuning.clone());
            let text = format!("{} → {tuning}: {}", round.previous, round.cause.explanation());
            tracing::info!(cluster = %tuned.key.0, service = %tuned.key.1, "thresholds: {text}");
            self.journal.note(links, EventKind::Thresholds, text);
            self.last_change = Some(Change {
                unix_s: process::unix_s(),
                round: round.clone(),
                since: Totals::default(),
            });
        }
        self.last_round = Some((links.boot.uptime_s(), round));
    }

    pub(crate) fn give_order(&mut self, links: &Links, order: Order) -> Result<(), String> {
        let mut orders = self.standing.orders.clone();
        let text = match order.apply(&mut orders, &self.latest.spec, process::unix_s())? {
            Some(text) => {
                (self.standing.version, self.standing.orders) = (self.standing.version + 1, orders);
                self.repeat_unacknowledged(links);
                text
            }
            None => self.order_thresholds(links, order)?,
        };
        tracing::info!(cluster = %self.latest.cluster, service = %self.latest.service, "an operator {text}");
        self.journal.note(links, EventKind::Order, format!("an operator {text}"));
        Ok(())
    }

    fn order_thresholds(&mut self, links: &Links, order: Order) -> Result<String, String> {
        let in_force =
            self.latest.tuning.clone().ok_or_else(|| {
                format!("the policy {} has no thresholds", self.latest.spec.policy)
            })?;
        let (verb, tuning) = match order {
            Order::PinThresholds { tuning } => {
                ("pinned thresholds at", tuning.unwrap_or_else(|| in_force.clone()))
            }
            Order::RollBackThresholds => (
                "rolled back and pinned thresholds at",
                self.earlier.pop().ok_or("there are no earlier thresholds")?,
            ),
            _ => {
                self.standing.pinned_tuning = None;
                return Ok("handed the thresholds back to the tuner".to_owned());
            }
        };
        if !tuning.is_sane() || !is_same_policy(&tuning, &in_force) {
            return Err(format!(
                "\"{tuning}\" is out of range, or not for the policy {}",
                self.latest.spec.policy
            ));
        }
        self.standing.pinned_tuning = Some(tuning.clone());
        let text = format!("{verb} {tuning}");
        self.send_thresholds(links, tuning);
        Ok(text)
    }

    fn send_thresholds(&mut self, links: &Links, tuning: Tuning) {
        let Decision { cluster, service, step, thresholds_version, .. } = &*self.latest;
        let capacity = step.capacity;
        self.unacknowledged = Some(Thresholds {
            cluster: cluster.clone(),
            service: service.clone(),
            version: self.unacknowledged.as_ref().map_or(*thresholds_version, |sent| sent.version)
                + 1,
            tuning,
            slots: (capacity.slots == capacity.slots_at_most).then_some(capacity.slots),
            startup_s: self
                .twin
                .as_ref()
                .map(|twin| twin.startup_s)
                .filter(|_| capacity.is_startup_measured),
        });
        self.thresholds_since_s = Some(links.boot.uptime_s());
        self.repeat_unacknowledged(links);
    }

    fn repeat_unacknowledged(&self, links: &Links) {
        self.unacknowledged.iter().for_each(|thresholds| links.bus.publish(thresholds));
        if self.latest.overrides_version < self.standing.version {
            let (cluster, service) = (self.latest.cluster.clone(), self.latest.service.clone());
            links.bus.publish(&Overrides {
                cluster,
                service,
                version: self.standing.version,
                orders: self.standing.orders.clone(),
            });
        }
    }
}

fn is_same_policy(a: &Tuning, b: &Tuning) -> bool {
    std::mem::discriminant(a) == std::mem::discriminant(b)
}
