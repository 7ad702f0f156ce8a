//! Turns a service's decisions into history, and fetches those that were missed.

use std::collections::VecDeque;

use common::{
    message::{Condition, Decision, JudgedBackfill, JudgedDigest, Resend},
    process,
};
use formats::history::{EventKind, EventQuery, HistoryEvent, PeriodTotals, SAME_SECOND_S};

use super::{account::Account, saved::DecisionId};
use crate::{key::ServiceKey, outlets::Outlets};

/// Running figures cover this many minutes.
const MINUTES_KEPT: usize = 60;
const LAST_SCALE_SPAN_S: f64 = 7.0 * 86_400.0;
const MAX_GAPS: usize = 64;

/// Sequence numbers of missed decisions, both ends included.
#[derive(Clone, Copy)]
struct Gap {
    first: u64,
    last: u64,
}

pub(super) struct Journal {
    key: ServiceKey,
    /// The last decision taken.
    last: Option<DecisionId>,
    /// What is missing of that decision's boot, oldest first.
    gaps: VecDeque<Gap>,
    /// Turns the autoscaler's uptime into our wall clock. It is the least difference seen, which
    /// comes from the message that was delayed least.
    clock_offset_s: f64,
    raised: Vec<Condition>,
    minutes: VecDeque<PeriodTotals>,
    /// `None` for an objective on seconds.
    pub(super) account: Option<Account>,
    pub(super) last_scale: Option<HistoryEvent>,
}

impl Journal {
    pub(super) fn open(
        outlets: &Outlets,
        first: &Decision,
        stored_through: Option<DecisionId>,
    ) -> Self {
        let key = ServiceKey::of(first);
        let minutes = outlets
            .history
            .read(&key, MINUTES_KEPT as f64 * 60.0, |history| history.totals_by_minute())
            .unwrap_or_default()
            .into();
        let scalings = EventQuery { kind: Some(EventKind::Scale), ..EventQuery::default() };
        let last_scale = outlets
            .history
            .read(&key, LAST_SCALE_SPAN_S, |history| {
                Ok(history.event_page(scalings, 1)?.events.pop())
            })
            .unwrap_or_default();
        // What an autoscaler decided before we ever heard of it is history too.
        let last = stored_through
            .filter(|last| last.boot_id == first.stamp.boot_id)
            .or(Some(DecisionId { boot_id: first.stamp.boot_id, sequence: 0 }));
        Self {
            key,
            last,
            gaps: VecDeque::new(),
            clock_offset_s: f64::INFINITY,
            raised: Vec::new(),
            minutes,
            account: None,
            last_scale,
        }
    }

    pub(super) fn stored_through(&self) -> Option<DecisionId> {
        self.last.map(|last| DecisionId {
            sequence: self.gaps.front().map_or(last.sequence, |gap| gap.first - 1),
            ..last
        })
    }

    /// The last hour.
    pub(super) fn totals(&self) -> PeriodTotals {
        self.minutes.iter().fold(PeriodTotals::default(), PeriodTotals::plus)
    }

    pub(super) fn note(&self, outlets: &Outlets, kind: EventKind, text: String) {
        outlets
            .history
            .add_event(&self.key, HistoryEvent { unix_s: process::unix_s(), kind, text });
    }

    pub(super) fn add(&mut self, outlets: &Outlets, decision: &Decision, judged: JudgedDigest) {
        if !self.account.as_ref().is_some_and(|account| account.is_for(&decision.spec)) {
            self.account = Account::open(&outlets.history, &self.key, &decision.spec);
        }
        let stamp = decision.stamp;
        match self.last.replace(DecisionId { boot_id: stamp.boot_id, sequence: stamp.sequence }) {
            Some(DecisionId { boot_id, sequence }) if boot_id == stamp.boot_id => {
                if stamp.sequence > sequence + 1 && self.gaps.len() < MAX_GAPS {
                    self.gaps.push_back(Gap { first: sequence + 1, last: stamp.sequence - 1 });
                }
            }
            _ => (self.gaps, self.clock_offset_s) = (VecDeque::new(), f64::INFINITY),
        }
        // The offset may rise by 50 ms a decision, so that it follows a step forward of our own clock.
        self.clock_offset_s = (self.clock_offset_s + 0.05).min(process::unix_s() - stamp.uptime_s);
        if let Some(gap) = self.gaps.front() {
            let ServiceKey { cluster, service } = self.key.clone();
            outlets.bus.publish(&Resend {
                cluster,
                service,
                boot_id: stamp.boot_id,
                first_sequence: gap.first,
                last_sequence: gap.last,
            });
        }

        let raised = std::mem::replace(&mut self.raised, judged.digest.verdict.conditions.clone());
        for condition in self.raised.iter().filter(|condition| !raised.contains(condition)) {
            self.note(
                outlets,
                EventKind::Condition,
                format!("{}: {}", condition.name(), condition.explanation()),
            );
        }
        for condition in raised.iter().filter(|condition| !self.raised.contains(condition)) {
            self.note(outlets, EventKind::Condition, format!("{} has cleared", condition.name()));
        }
        if self.minutes.back().is_none_or(|minute| minute.seconds >= 60.0) {
            self.minutes.push_back(PeriodTotals::default());
        }
        if self.minutes.len() > MINUTES_KEPT {
            self.minutes.pop_front();
        }
        self.last_scale = self.store(outlets, decision.writes, judged).or(self.last_scale.take());
    }

    /// Returns the decisions that had been missed.
    pub(super) fn backfill<'a>(
        &mut self,
        outlets: &Outlets,
        latest: &Decision,
        backfill: &'a JudgedBackfill,
    ) -> Vec<&'a JudgedDigest> {
        let is_answer = |gap: &mut Gap| {
            backfill.stamp.boot_id == latest.stamp.boot_id && backfill.stamp.sequence == gap.first
        };
        let Some(Gap { first, last }) = self.gaps.pop_front_if(is_answer) else {
            return Vec::new();
        };
        let is_missed = |judged: &&JudgedDigest| (first..=last).contains(&judged.digest.sequence);
        let missed: Vec<_> = backfill.digests.iter().filter(is_missed).collect();
        for judged in self.unstored(outlets, &missed) {
            self.store(outlets, latest.writes, judged.clone());
        }
        let reached = missed.iter().map(|judged| judged.digest.sequence).max();
        if let Some(reached) = reached.filter(|reached| *reached < last) {
            self.gaps.push_front(Gap { first: reached + 1, last });
        }
        missed
    }

    /// After a kill, the history has more decisions than the state file knew of. They must not count twice.
    fn unstored<'a>(
        &self,
        outlets: &Outlets,
        missed: &[&'a JudgedDigest],
    ) -> Vec<&'a JudgedDigest> {
        let unix_s = |judged: &JudgedDigest| judged.digest.uptime_s + self.clock_offset_s;
        let Some(first) = missed.first() else { return Vec::new() };
        let span_s = process::unix_s() - unix_s(first) + 1.0;
        let stored_s = outlets
            .history
            .read(&self.key, span_s, |recent| recent.decision_times_s(2 * missed.len() as u32 + 2))
            .unwrap_or_default();
        let is_new = |judged: &&JudgedDigest| {
            stored_s.iter().all(|stored_s| (stored_s - unix_s(judged)).abs() > SAME_SECOND_S)
        };
        missed.iter().copied().filter(is_new).collect()
    }

    /// Returns the event if the count changed.
    fn store(
        &mut self,
        outlets: &Outlets,
        writes: bool,
        judged: JudgedDigest,
    ) -> Option<HistoryEvent> {
        let digest = &judged.digest;
        let (unix_s, verdict) = (digest.uptime_s + self.clock_offset_s, &digest.verdict);
        if let Some(minute) = self.minutes.back_mut() {
            minute.add(&judged);
        }
        if let Some(account) = &mut self.account {
            account.add(unix_s, &judged);
        }
        let scaled = (verdict.replicas != verdict.previous).then(|| {
            let load = digest.rps.map_or(String::new(), |rps| format!(" at {rps:.0} requests/s"));
            let verb = if writes { "scaled" } else { "recommended" };
            let text = format!(
                "{verb} {} → {}{load}: {}",
                verdict.previous,
                verdict.replicas,
                verdict.reason.explanation()
            );
            HistoryEvent { unix_s, kind: EventKind::Scale, text }
        });
        if let Some(event) = &scaled {
            outlets.history.add_event(&self.key, event.clone());
        }
        outlets.history.add_second(&self.key, unix_s, judged);
        scaled
    }
}
