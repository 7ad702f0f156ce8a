//! One service in one cluster: its latest decision, and the thresholds and orders on their way to it.

mod describe;
mod journal;
mod saved;

use std::{cmp::Ordering, collections::VecDeque, sync::Arc};

use common::{
    message::{
        Decision, Judged, JudgedBackfill, JudgedDigest, LabelledThresholds, Observation, Overrides,
        Reason, Thresholds, TunedFor, Tuning,
    },
    process,
    spec::{Mode, Policy},
};
use control::{MAX_SCRAPE_INTERVAL_S, can_replicas_help};
use formats::history::{EventKind, PeriodTotals};
use journal::Journal;
use saved::ThresholdsChange;
pub(crate) use saved::{Remembered, Standing};
use sim::Telemetry;
use tuner::{Cause, Memory, Round};
use twin::Twin;

use crate::{order::Order, outlets::Outlets, recall::Answer, tuning::Tuned, what_if::Control};

const EARLIER_THRESHOLDS_KEPT: usize = 20;
const RECENT_DECISIONS: usize = 10;

struct PastRound {
    at_s: f64,
    round: Round,
}

pub(crate) struct TrackedService {
    pub(crate) standing: Standing,
    pub(crate) heard_s: f64,
    pub(crate) latest: Arc<Decision>,
    pub(crate) twin: Option<Twin>,
    recent: VecDeque<Arc<Decision>>,
    journal: Journal,
    /// The policy and objective of all that follows.
    tuned_for: TunedFor,
    /// Repeated until a decision acknowledges them.
    unacknowledged: Option<Thresholds>,
    thresholds_since_s: Option<f64>,
    earlier: Vec<Tuning>,
    last_round: Option<PastRound>,
    last_change: Option<ThresholdsChange>,
    pub(crate) memory: Option<Memory>,
    shadow_unix_s: Option<f64>,
}

/// A new ladder may be safer on one rung and cheaper on another. The cause must fit the rung that is shown.
fn cause_at(round: &Round, replicas: u32) -> Cause {
    let (Tuning::Ladder(old), Tuning::Ladder(new), Cause::Safer | Cause::Cheaper) =
        (&round.previous, &round.chosen.tuning, round.cause)
    else {
        return round.cause;
    };
    match new.rung_of(replicas).up_to_rps.total_cmp(&old.rung_of(replicas).up_to_rps) {
        Ordering::Less => Cause::Safer,
        Ordering::Equal => round.cause,
        Ordering::Greater => Cause::Cheaper,
    }
}

impl TrackedService {
    pub(crate) fn new(
        outlets: &Outlets,
        first: Arc<Decision>,
        standing: Standing,
        remembered: Option<&Remembered>,
    ) -> Self {
        let stored_through = remembered.and_then(|remembered| remembered.stored_through);
        let holds =
            |remembered: &&Remembered| TunedFor::holds(remembered.tuned_for.as_ref(), &first.spec);
        let Remembered { memory, last_change, earlier, .. } =
            remembered.filter(holds).cloned().unwrap_or_default();
        Self {
            standing,
            heard_s: outlets.boot.uptime_s(),
            journal: Journal::new(&first, stored_through),
            tuned_for: TunedFor::of(&first.spec),
            latest: first,
            twin: None,
            recent: VecDeque::new(),
            unacknowledged: None,
            thresholds_since_s: None,
            earlier,
            last_round: None,
            last_change,
            memory,
            shadow_unix_s: remembered.and_then(|remembered| remembered.shadow_unix_s),
        }
    }

    pub(crate) fn remembered(&self) -> Remembered {
        Remembered {
            tuned_for: Some(self.tuned_for.clone()),
            memory: self.memory.clone(),
            last_change: self.last_change.clone(),
            earlier: self.earlier.clone(),
            stored_through: self.journal.stored_through(),
            shadow_unix_s: self.shadow_unix_s,
            is_removed: false,
        }
    }

    pub(crate) fn control(&self) -> Control {
        let scraped = self.latest.step.observation.coarse.map(|coarse| Telemetry::Prometheus {
            interval_s: coarse.window_s.clamp(1.0, MAX_SCRAPE_INTERVAL_S).round() as u32,
        });
        Control {
            writes: self.latest.writes,
            active_s: self.shadow_unix_s.map_or(f64::INFINITY, |at_s| process::unix_s() - at_s),
            telemetry: scraped.unwrap_or_default(),
        }
    }

    /// False for a duplicate, or for a decision that is older than the latest.
    pub(crate) fn take_decision(&mut self, outlets: &Outlets, decision: &Arc<Decision>) -> bool {
        let before = self.recent.back();
        if before.is_some_and(|before| !decision.stamp.supersedes(&before.stamp)) {
            outlets.bus.count_refused(&decision.service, "duplicate");
            return false;
        }
        outlets
            .metrics
            .services
            .record(decision, before.map_or(&[], |before| &before.step.verdict.conditions));
        let was_pinned = before.is_some_and(|before| before.step.verdict.reason == Reason::Pinned);
        // An order to unpin takes the pin away, and is in the log already.
        if let Some(pin) = decision.orders.pin.filter(|_| was_pinned)
            && decision.step.verdict.reason != Reason::Pinned
        {
            let text = format!("the pin at {} replicas has expired", pin.replicas);
            self.journal.note(outlets, EventKind::Order, text);
        }
        self.follow_spec(outlets, decision);
        if decision.spec.mode == Mode::Shadow {
            self.shadow_unix_s = Some(process::unix_s());
        }
        let digest = decision.judged_digest();
        if let Some(change) = &mut self.last_change
            && change.rolled_back_unix_s.is_none()
        {
            change.since.add(&digest);
        }
        self.journal.add(outlets, decision, digest);
        if self.recent.len() >= RECENT_DECISIONS {
            self.recent.pop_front();
        }
        self.recent.push_back(decision.clone());
        (self.latest, self.heard_s) = (decision.clone(), outlets.boot.uptime_s());

        if decision.overrides_version >= self.standing.version {
            // Either this acknowledges our orders, or we lost our state file and the autoscaler
            // still has them. In both cases its copy is the one to keep.
            (self.standing.version, self.standing.orders) =
                (decision.overrides_version, decision.orders.clone());
        }
        let fits_policy = |tuning: &Tuning| {
            decision.tuning.as_ref().is_some_and(|in_force| in_force.is_of_same_policy(tuning))
        };
        self.standing.pinned_tuning.take_if(|pinned| !fits_policy(pinned));
        self.unacknowledged.take_if(|sent| {
            sent.version <= decision.thresholds_version || !fits_policy(&sent.tuning)
        });
        // An autoscaler of release 0.1 reads only the headroom and the hold of a ladder.
        let is_in_force = |pinned: &Tuning| {
            Some(pinned) == decision.tuning.as_ref()
                || pinned
                    .demand()
                    .map(Tuning::Demand)
                    .is_some_and(|read| Some(read) == decision.tuning)
        };
        match self.standing.pinned_tuning.clone().filter(|pinned| !is_in_force(pinned)) {
            Some(pinned) if self.unacknowledged.is_none() => self.send_thresholds(outlets, pinned),
            _ => self.repeat_unacknowledged(outlets),
        }
        true
    }

    /// Drops what was tuned or pinned for another policy or objective than `decision`'s.
    fn follow_spec(&mut self, outlets: &Outlets, decision: &Decision) {
        let (spec, standing) = (&decision.spec, &mut self.standing);
        let tuned_for = TunedFor::of(spec);
        let is_pin_dropped = standing
            .pinned_tuning
            .take_if(|_| !TunedFor::holds(standing.pinned_for.as_ref(), spec))
            .is_some();
        standing.pinned_for = standing.pinned_tuning.as_ref().map(|_| tuned_for.clone());
        if tuned_for == self.tuned_for && !is_pin_dropped {
            return;
        }
        self.tuned_for = tuned_for;
        (self.unacknowledged, self.thresholds_since_s, self.memory) = (None, None, None);
        (self.last_round, self.last_change, self.earlier) = (None, None, Vec::new());
        let text = format!(
            "{}thresholds were dropped: the policy is now {}, and the objective {}",
            if is_pin_dropped { "pinned " } else { "" },
            spec.policy,
            spec.objective_text()
        );
        tracing::info!(cluster = %decision.cluster, service = %decision.service, "{text}");
        self.journal.note(outlets, EventKind::Thresholds, text);
    }

    /// Returns the seconds that had been missed, and what they cost the budget while more replicas could have helped.
    pub(crate) fn take_backfill(
        &mut self,
        outlets: &Outlets,
        backfill: &JudgedBackfill,
    ) -> (f64, Judged) {
        let missed = self.journal.backfill(outlets, &self.latest, backfill);
        let mut spent = Judged::default();
        let could_replicas_help = |JudgedDigest { digest, .. }: &JudgedDigest| {
            let rps = digest.rps.unwrap_or(0.0);
            let seen = Observation { rps, replicas: digest.counts, ..Observation::default() };
            can_replicas_help(&seen, &self.latest.step.capacity, &digest.verdict.conditions)
        };
        for judged in missed.iter().filter(|judged| could_replicas_help(judged)) {
            spent += judged.judged(&self.latest.spec);
        }
        (missed.len() as f64, spent)
    }

    pub(crate) fn take_answer(&mut self, outlets: &Outlets, answer: Answer) {
        self.journal.take_answer(outlets, answer);
    }

    pub(crate) fn take_round(&mut self, outlets: &Outlets, tuned: Tuned) {
        if tuned.tuned_for != self.tuned_for {
            return;
        }
        (self.twin, self.memory) = (tuned.twin, tuned.memory);
        let Some(mut round) = tuned.round else { return };
        round.cause = cause_at(&round, self.latest.step.verdict.replicas);
        if let Some(check) = round.twin {
            outlets.history.add_twin_check(&tuned.key, check);
        }
        let is_free = self.standing.pinned_tuning.is_none()
            && self.unacknowledged.is_none()
            && !self.standing.orders.paused
            // The tuner has yet to be charged for the seconds that were missed.
            && (round.cause == Cause::Safer || !self.journal.is_behind());
        if let Some(tuning) = round
            .change()
            .filter(|_| is_free && self.latest.tuning.as_ref() == Some(&round.previous))
        {
            if self.earlier.len() >= EARLIER_THRESHOLDS_KEPT {
                self.earlier.remove(0);
            }
            self.earlier.push(round.previous.clone());
            self.send_thresholds(outlets, tuning.clone());
            let replicas = self.latest.step.verdict.replicas;
            let (from, to) = (round.previous.cut_to(replicas), tuning.cut_to(replicas));
            let text = format!("{from} → {to}: {}", round.cause.explanation());
            tracing::info!(cluster = %tuned.key.cluster, service = %tuned.key.service, "thresholds: {text}");
            self.journal.note(outlets, EventKind::Thresholds, text);
            self.last_change = Some(ThresholdsChange {
                unix_s: process::unix_s(),
                replicas,
                round: round.clone(),
                since: PeriodTotals::default(),
                rolled_back_unix_s: None,
            });
        }
        self.last_round = Some(PastRound { at_s: outlets.boot.uptime_s(), round });
    }

    pub(crate) fn give_order(&mut self, outlets: &Outlets, order: Order) -> Result<(), String> {
        let mut orders = self.standing.orders.clone();
        let text = match order.apply(&mut orders, &self.latest, process::unix_s())? {
            Some(text) => {
                (self.standing.version, self.standing.orders) = (self.standing.version + 1, orders);
                self.repeat_unacknowledged(outlets);
                text
            }
            None => self.order_thresholds(outlets, order)?,
        };
        tracing::info!(cluster = %self.latest.cluster, service = %self.latest.service, "an operator {text}");
        self.journal.note(outlets, EventKind::Order, format!("an operator {text}"));
        Ok(())
    }

    fn order_thresholds(&mut self, outlets: &Outlets, order: Order) -> Result<String, String> {
        let in_force =
            self.latest.tuning.clone().ok_or_else(|| {
                format!("the policy {} has no thresholds", self.latest.spec.policy)
            })?;
        let (verb, tuning) = match order {
            Order::PinThresholds { tuning } => {
                ("pinned thresholds at", tuning.unwrap_or_else(|| in_force.clone()))
            }
            Order::RollBackThresholds => {
                let earlier = self.earlier.pop().ok_or("there are no earlier thresholds")?;
                if let Some(change) = &mut self.last_change {
                    change.rolled_back_unix_s.get_or_insert(process::unix_s());
                }
                ("rolled back and pinned thresholds at", earlier)
            }
            _ => {
                self.standing.pinned_tuning = None;
                return Ok("handed the thresholds back to the tuner".to_owned());
            }
        };
        let is_ladder_misplaced =
            matches!(tuning, Tuning::Ladder(_)) && self.latest.spec.policy != Policy::Auto;
        if !tuning.is_sane() || !tuning.is_of_same_policy(&in_force) || is_ladder_misplaced {
            return Err(format!(
                "\"{tuning}\" is out of range, or not for the policy {}",
                self.latest.spec.policy
            ));
        }
        self.standing.pinned_tuning = Some(tuning.clone());
        self.standing.pinned_for = Some(self.tuned_for.clone());
        let text = format!("{verb} {}", tuning.cut_to(self.latest.step.verdict.replicas));
        self.send_thresholds(outlets, tuning);
        Ok(text)
    }

    fn send_thresholds(&mut self, outlets: &Outlets, tuning: Tuning) {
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
        self.thresholds_since_s = Some(outlets.boot.uptime_s());
        self.repeat_unacknowledged(outlets);
    }

    fn repeat_unacknowledged(&self, outlets: &Outlets) {
        if let Some(thresholds) = &self.unacknowledged {
            let tuned_for = Some(self.tuned_for.clone());
            outlets.bus.publish(&LabelledThresholds { thresholds: thresholds.clone(), tuned_for });
        }
        if self.latest.overrides_version < self.standing.version {
            let (cluster, service) = (self.latest.cluster.clone(), self.latest.service.clone());
            outlets.bus.publish(&Overrides {
                cluster,
                service,
                version: self.standing.version,
                orders: self.standing.orders.clone(),
            });
        }
    }
}
