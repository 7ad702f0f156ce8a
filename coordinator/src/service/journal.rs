//! Turns a service's decisions into history, and fetches those that were missed.

use std::collections::VecDeque;

use common::{
    message::{Backfill, Condition, Decision, Digest, Resend},
    process,
};
use serde::{Deserialize, Serialize};

use super::Links;
use crate::{
    history::{Event, EventKind},
    world::Key,
};

/// Running figures cover this many minutes.
const MINUTES_KEPT: usize = 60;
const MAX_GAPS: usize = 64;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) seconds: f64,
    pub(crate) windows: f64,
    pub(crate) violations: f64,
    pub(crate) replica_s: f64,
    pub(crate) decided_replica_s: f64,
}

pub(super) struct Journal {
    key: Key,
    /// The boot id and sequence of the last decision taken.
    last: Option<(u32, u64)>,
    /// Missed sequence numbers of that boot, both ends included.
    gaps: VecDeque<(u64, u64)>,
    /// Our wall clock less the autoscaler's uptime, for its quickest message.
    clock_offset_s: f64,
    raised: Vec<Condition>,
    minutes: VecDeque<Totals>,
    pub(super) last_scale: Option<Event>,
}

impl Totals {
    pub(super) fn add(&mut self, digest: &Digest) {
        self.seconds += 1.0;
        self.windows += f64::from(digest.violated.is_some());
        self.violations += f64::from(digest.violated == Some(true));
        self.replica_s += f64::from(digest.counts.total());
        self.decided_replica_s += f64::from(digest.verdict.replicas);
    }

    pub(crate) fn violation_pct(&self) -> Option<f64> {
        (self.windows > 0.0).then(|| 100.0 * self.violations / self.windows)
    }

    pub(crate) fn plus(self, other: &Self) -> Self {
        Self {
            seconds: self.seconds + other.seconds,
            windows: self.windows + other.windows,
            violations: self.violations + other.violations,
            replica_s: self.replica_s + other.replica_s,
            decided_replica_s: self.decided_replica_s + other.decided_replica_s,
        }
    }
}

impl Journal {
    pub(super) fn open(
        links: &Links,
        first: &Decision,
        stored_through: Option<(u32, u64)>,
    ) -> Self {
        let key = (first.cluster.clone(), first.service.clone());
        let minutes = links
            .history
            .totals_by_minute(&key, MINUTES_KEPT as f64 * 60.0)
            .unwrap_or_default()
            .into();
        // What an autoscaler decided before we ever heard of it is history too.
        let last = stored_through
            .filter(|last| last.0 == first.stamp.boot_id)
            .or(Some((first.stamp.boot_id, 0)));
        Self {
            key,
            last,
            gaps: VecDeque::new(),
            clock_offset_s: f64::INFINITY,
            raised: Vec::new(),
            minutes,
            last_scale: None,
        }
    }

    pub(super) fn stored_through(&self) -> Option<(u32, u64)> {
        self.last.map(|(boot_id, sequence)| {
            (boot_id, self.gaps.front().map_or(sequence, |gap| gap.0 - 1))
        })
    }

    /// The last hour.
    pub(super) fn totals(&self) -> Totals {
        self.minutes.iter().fold(Totals::default(), Totals::plus)
    }

    pub(super) fn note(&self, links: &Links, kind: EventKind, text: String) {
        links.history.add_event(&self.key, Event { unix_s: process::unix_s(), kind, text });
    }

    pub(super) fn add(&mut self, links: &Links, decision: &Decision, digest: Digest) {
        let stamp = decision.stamp;
        match self.last.replace((stamp.boot_id, stamp.sequence)) {
            Some((boot_id, sequence)) if boot_id == stamp.boot_id => {
                if stamp.sequence > sequence + 1 && self.gaps.len() < MAX_GAPS {
                    self.gaps.push_back((sequence + 1, stamp.sequence - 1));
                }
            }
            _ => (self.gaps, self.clock_offset_s) = (VecDeque::new(), f64::INFINITY),
        }
        // The creep lets the offset follow our own clock when it is stepped forward.
        self.clock_offset_s = (self.clock_offset_s + 0.05).min(process::unix_s() - stamp.uptime_s);
        if let Some(&(first_sequence, last_sequence)) = self.gaps.front() {
            let (cluster, service) = self.key.clone();
            links.bus.publish(&Resend {
                cluster,
                service,
                boot_id: stamp.boot_id,
                first_sequence,
                last_sequence,
            });
        }

        let raised = std::mem::replace(&mut self.raised, digest.verdict.conditions.clone());
        for condition in self.raised.iter().filter(|condition| !raised.contains(condition)) {
            self.note(
                links,
                EventKind::Condition,
                format!("{}: {}", condition.name(), condition.explanation()),
            );
        }
        for condition in raised.iter().filter(|condition| !self.raised.contains(condition)) {
            self.note(links, EventKind::Condition, format!("{} has cleared", condition.name()));
        }
        if self.minutes.back().is_none_or(|minute| minute.seconds >= 60.0) {
            self.minutes.push_back(Totals::default());
        }
        if self.minutes.len() > MINUTES_KEPT {
            self.minutes.pop_front();
        }
        self.last_scale = self.store(links, decision.writes, digest).or(self.last_scale.take());
    }

    pub(super) fn backfill(&mut self, links: &Links, latest: &Decision, backfill: &Backfill) {
        let is_answer = |gap: &mut (u64, u64)| {
            backfill.stamp.boot_id == latest.stamp.boot_id && backfill.stamp.sequence == gap.0
        };
        let Some((first, last)) = self.gaps.pop_front_if(is_answer) else { return };
        let missed =
            backfill.digests.iter().filter(|digest| (first..=last).contains(&digest.sequence));
        missed.clone().for_each(|digest| _ = self.store(links, latest.writes, digest.clone()));
        if let Some(reached) =
            missed.map(|digest| digest.sequence).max().filter(|reached| *reached < last)
        {
            self.gaps.push_front((reached + 1, last));
        }
    }

    /// Returns the event if the count changed.
    fn store(&mut self, links: &Links, writes: bool, digest: Digest) -> Option<Event> {
        let (unix_s, verdict) = (digest.uptime_s + self.clock_offset_s, &digest.verdict);
        self.minutes.back_mut().into_iter().for_each(|minute| minute.add(&digest));
        let scaled = (verdict.replicas != verdict.previous).then(|| {
            let load = digest.rps.map_or(String::new(), |rps| format!(" at {rps:.0} requests/s"));
            let verb = if writes { "scaled" } else { "recommended" };
            let text = format!(
                "{verb} {} → {}{load}: {}",
                verdict.previous,
                verdict.replicas,
                verdict.reason.explanation()
            );
            Event { unix_s, kind: EventKind::Scale, text }
        });
        scaled.iter().for_each(|event| links.history.add_event(&self.key, event.clone()));
        links.history.add_second(&self.key, unix_s, digest);
        scaled
    }
}
