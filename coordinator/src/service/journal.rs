//! Turns a service's decisions into history, and fetches those that were missed.

use std::collections::VecDeque;

use common::{
    message::{Condition, DIGESTS_PER_BACKFILL, Decision, JudgedBackfill, JudgedDigest, Resend},
    process,
};
use formats::history::{EventKind, HistoryEvent, PeriodTotals};

use super::saved::DecisionId;
use crate::{
    account::{Account, Terms},
    key::ServiceKey,
    outlets::Outlets,
    recall::{Answer, DatedDigest, MINUTES_KEPT, Question},
};

/// Decisions that may wait for the history to be read.
const MAX_WAITING: usize = 900;
const MAX_GAPS: usize = 64;
/// Fewer missed decisions than this hardly move a budget.
const BEHIND_AT_MISSED: u64 = 60;

/// Sequence numbers of missed decisions, both ends included.
#[derive(Clone, Copy)]
struct Gap {
    first: u64,
    last: u64,
}

/// How far the figures that begin with the history have been read.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Unasked,
    Asked,
    Done,
}

pub(super) struct Journal {
    key: ServiceKey,
    /// The last decision taken.
    last: Option<DecisionId>,
    /// What is missing of that decision's boot, oldest first.
    gaps: VecDeque<Gap>,
    /// The first of each batch of fetched decisions that is being compared with the history, oldest first.
    fetched: VecDeque<DecisionId>,
    /// Turns the autoscaler's uptime into our wall clock. It is the least difference seen, which
    /// comes from the message that was delayed least.
    clock_offset_s: f64,
    raised: Vec<Condition>,
    terms: Option<Terms>,
    reading: Reading,
    /// Nothing is stored while the history is read, or it might count twice.
    waiting: Vec<DatedDigest>,
    minutes: VecDeque<PeriodTotals>,
    /// `None` for an objective on seconds, and until it has been read.
    pub(super) account: Option<Account>,
    pub(super) last_scale: Option<HistoryEvent>,
}

impl Journal {
    pub(super) fn new(first: &Decision, stored_through: Option<DecisionId>) -> Self {
        // What an autoscaler decided before we ever heard of it is history too.
        let last = stored_through
            .filter(|last| last.boot_id == first.stamp.boot_id)
            .or(Some(DecisionId { boot_id: first.stamp.boot_id, sequence: 0 }));
        Self {
            key: ServiceKey::of(first),
            last,
            gaps: VecDeque::new(),
            fetched: VecDeque::new(),
            clock_offset_s: f64::INFINITY,
            raised: Vec::new(),
            terms: Terms::of(&first.spec),
            reading: Reading::Unasked,
            waiting: Vec::new(),
            minutes: VecDeque::new(),
            account: None,
            last_scale: None,
        }
    }

    pub(super) fn stored_through(&self) -> Option<DecisionId> {
        let last = self.last?;
        let waiting = self.waiting.iter().map(|second| second.judged.digest.sequence);
        let fetched = self.fetched.iter().filter(|first| first.boot_id == last.boot_id);
        let first_lacking = waiting
            .chain(fetched.map(|first| first.sequence))
            .chain(self.gaps.front().map(|gap| gap.first))
            .min();
        let sequence = first_lacking.map_or(last.sequence, |first| first.saturating_sub(1));
        Some(DecisionId { sequence, ..last })
    }

    /// Until this ends, the account and the last hour are unknown.
    pub(super) fn is_loading(&self) -> bool {
        self.reading != Reading::Done
    }

    /// Whether so many decisions are still to be fetched that the budget may be spent without our knowing.
    pub(super) fn is_behind(&self) -> bool {
        self.gaps.iter().map(|gap| gap.last - gap.first + 1).sum::<u64>() >= BEHIND_AT_MISSED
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
        let terms = Terms::of(&decision.spec);
        if std::mem::replace(&mut self.terms, terms) != terms {
            (self.account, self.reading) = (None, Reading::Unasked);
        }
        if self.reading == Reading::Unasked && outlets.recall.ask(&self.key, Question::Past(terms))
        {
            self.reading = Reading::Asked;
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
        if let Some(gap) = self.gaps.front()
            && outlets
                .allow_backfill(((gap.last - gap.first + 1) as usize).min(DIGESTS_PER_BACKFILL))
        {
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
        self.store_once_loaded(outlets, [self.dated(decision.writes, judged)]);
    }

    pub(super) fn take_answer(&mut self, outlets: &Outlets, answer: Answer) {
        match answer {
            Answer::Past(past) if self.is_loading() && past.terms == self.terms => {
                (self.account, self.reading) = (past.account, Reading::Done);
                // When only the objective has changed, ours are fresher than the file's.
                if self.minutes.is_empty() {
                    (self.minutes, self.last_scale) = (past.minutes.into(), past.last_scale);
                }
                let waiting = std::mem::take(&mut self.waiting);
                self.store_once_loaded(outlets, waiting);
            }
            Answer::Past(_) => {}
            Answer::Unstored(seconds) => {
                self.fetched.pop_front();
                self.store_once_loaded(outlets, seconds);
            }
        }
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
        let dated = missed.iter().map(|&judged| self.dated(latest.writes, judged.clone()));
        if !outlets.recall.ask(&self.key, Question::Unstored(dated.collect())) {
            self.gaps.push_front(Gap { first, last });
            return Vec::new();
        }
        self.fetched.push_back(DecisionId { boot_id: latest.stamp.boot_id, sequence: first });
        let reached = missed.iter().map(|judged| judged.digest.sequence).max();
        if let Some(reached) = reached.filter(|reached| *reached < last) {
            self.gaps.push_front(Gap { first: reached + 1, last });
        }
        missed
    }

    fn dated(&self, writes: bool, judged: JudgedDigest) -> DatedDigest {
        DatedDigest { unix_s: judged.digest.uptime_s + self.clock_offset_s, writes, judged }
    }

    fn store_once_loaded(
        &mut self,
        outlets: &Outlets,
        seconds: impl IntoIterator<Item = DatedDigest>,
    ) {
        for second in seconds {
            if !self.is_loading() {
                self.store(outlets, second);
            } else if self.waiting.len() < MAX_WAITING {
                self.waiting.push(second);
            } else {
                outlets.metrics.history_dropped.inc();
            }
        }
    }

    fn store(&mut self, outlets: &Outlets, DatedDigest { unix_s, writes, judged }: DatedDigest) {
        if self.minutes.back().is_none_or(|minute| minute.seconds >= 60.0) {
            self.minutes.push_back(PeriodTotals::default());
        }
        if self.minutes.len() > MINUTES_KEPT {
            self.minutes.pop_front();
        }
        if let Some(minute) = self.minutes.back_mut() {
            minute.add(&judged);
        }
        if let Some(account) = &mut self.account {
            account.add(unix_s, &judged);
        }
        let (digest, verdict) = (&judged.digest, &judged.digest.verdict);
        if verdict.replicas != verdict.previous {
            let load = digest.rps.map_or(String::new(), |rps| format!(" at {rps:.0} requests/s"));
            let verb = if writes { "scaled" } else { "recommended" };
            let text = format!(
                "{verb} {} → {}{load}: {}",
                verdict.previous,
                verdict.replicas,
                verdict.reason.explanation()
            );
            let event = HistoryEvent { unix_s, kind: EventKind::Scale, text };
            outlets.history.add_event(&self.key, event.clone());
            // A resent decision is older than the latest. The clock's offset moves by less than a second.
            if self.last_scale.as_ref().is_none_or(|last| last.unix_s < unix_s + 0.5) {
                self.last_scale = Some(event);
            }
        }
        outlets.history.add_second(&self.key, unix_s, judged);
    }
}
