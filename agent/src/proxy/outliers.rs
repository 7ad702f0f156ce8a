//! Finds the replicas that fail where others serve, or that answer nothing, and ejects them.
//!
//! As in Envoy's outlier detection, a replica is judged against its peers, an ejection ends by
//! itself and grows with each repeat, and at most half are out at once. So a fault that all
//! replicas share ejects none.

use std::{collections::BTreeMap, net::SocketAddr};

use common::message::Doubt;

/// Older outcomes fade as this many newer ones come for each replica, at whatever rate.
const REMEMBERED_REQUESTS: f64 = 20.0;
const MIN_FAILURES: u32 = 5;
/// By how much an outlier's share of failures exceeds that of the better half.
const MIN_SHARE_GAP: f64 = 0.5;
/// Pearson's statistic for those two shares. Chance gives more about once in 2,000 tests.
const MIN_CHI_SQUARED: f64 = 12.0;
const FIRST_EJECTION_S: f64 = 5.0;
const LONGEST_EJECTION_S: f64 = 300.0;
/// A replica that has served this many is proven, or cleared of its ejections.
const SERVED_TO_PROVE: u32 = 3;
/// One request that is never answered may be at fault itself.
const MIN_UNANSWERED: u32 = 2;
/// A service without a request for this long cannot prove a replica.
const IDLE_AFTER_S: f64 = 10.0;
/// Beyond a time-out, how long a replica may take to prove itself.
const PROOF_PATIENCE_S: f64 = 30.0;

/// What became of one replica's requests since the last review.
#[derive(Clone, Copy, Default)]
pub(super) struct Outcomes {
    pub(super) sent: u32,
    pub(super) served: u32,
    /// By the replica's fault: a server error, or a broken connection.
    pub(super) failed: u32,
    /// Given up before any answer, by the gateway or by the client.
    pub(super) unanswered: u32,
    /// Those of them that the gateway gave up.
    pub(super) timed_out: u32,
    /// At the review.
    pub(super) open: u32,
    /// Whether any answer began, a refusal too.
    pub(super) has_answered: bool,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    served: f64,
    failed: f64,
}

impl Tally {
    fn total(self) -> f64 {
        self.served + self.failed
    }

    fn failed_share(self) -> f64 {
        self.failed / self.total()
    }
}

struct Silence {
    since_s: f64,
    sent: u32,
    unanswered: u32,
    has_timed_out: bool,
}

#[derive(Default)]
struct Standing {
    joined_s: f64,
    recent: Tally,
    /// Since it joined or was last ejected.
    served: u32,
    failed: u32,
    silence: Option<Silence>,
    /// What it was last found guilty of, until it serves again.
    fault: Option<Doubt>,
    ejections: i32,
    ejected_until_s: Option<f64>,
}

#[derive(Default)]
pub(super) struct OutlierDetector {
    replicas: BTreeMap<SocketAddr, Standing>,
    last_request_s: Option<f64>,
    last_served_s: Option<f64>,
}

impl Standing {
    fn add(&mut self, now_s: f64, outcomes: Outcomes, kept_share: f64) {
        self.recent.served = self.recent.served * kept_share + f64::from(outcomes.served);
        self.recent.failed = self.recent.failed * kept_share + f64::from(outcomes.failed);
        self.served = self.served.saturating_add(outcomes.served);
        self.failed = self.failed.saturating_add(outcomes.failed);
        if outcomes.has_answered {
            self.silence = None;
            if self.fault == Some(Doubt::Silent) {
                (self.fault, self.ejected_until_s) = (None, None);
            }
        } else if outcomes.sent.max(outcomes.open) > 0 || self.silence.is_some() {
            let sent = outcomes.open.saturating_sub(outcomes.sent);
            let begun = Silence { since_s: now_s, sent, unanswered: 0, has_timed_out: false };
            let silence = self.silence.get_or_insert(begun);
            silence.sent = silence.sent.saturating_add(outcomes.sent);
            silence.unanswered = silence.unanswered.saturating_add(outcomes.unanswered);
            silence.has_timed_out |= outcomes.timed_out > 0;
        }
        let is_back = self.ejected_until_s.is_none();
        if is_back && self.served >= SERVED_TO_PROVE && self.served > self.failed {
            (self.fault, self.ejections) = (self.fault.filter(|it| *it == Doubt::Silent), 0);
        }
    }

    /// Calls with long deadlines of their own are no sign, unless most are given up.
    fn is_silent(&self, now_s: f64, timeout_s: f64) -> bool {
        self.silence.as_ref().is_some_and(|silence| {
            now_s - silence.since_s >= timeout_s
                && silence.sent >= MIN_UNANSWERED
                && (silence.has_timed_out || silence.unanswered > silence.sent / 2)
        })
    }

    /// `better` is the pooled tally of `count` peers.
    fn is_outlier(&self, better: Tally, count: f64) -> bool {
        let own = self.recent;
        let gap = own.failed_share() - better.failed_share();
        let pooled = (own.failed + better.failed) / (own.total() + better.total());
        let variance = pooled * (1.0 - pooled) * (1.0 / own.total() + 1.0 / better.total());
        // One that serves its share has only been the free one when a client's bad requests came.
        self.failed >= MIN_FAILURES
            && gap >= MIN_SHARE_GAP
            && gap * gap >= MIN_CHI_SQUARED * variance
            && own.served <= better.served / count / 2.0
    }
}

impl OutlierDetector {
    /// Call it each second, with every replica that is routed to.
    pub(super) fn review(&mut self, now_s: f64, timeout_s: f64, latest: &[(SocketAddr, Outcomes)]) {
        let ended: f64 =
            latest.iter().map(|(_, it)| f64::from(it.served) + f64::from(it.failed)).sum();
        let kept_share = (-ended / (REMEMBERED_REQUESTS * latest.len() as f64)).exp();
        let mut before = std::mem::take(&mut self.replicas);
        for &(address, outcomes) in latest {
            let new = || Standing { joined_s: now_s, ..Standing::default() };
            let mut standing = before.remove(&address).unwrap_or_else(new);
            standing.add(now_s, outcomes, kept_share);
            self.replicas.insert(address, standing);
            if outcomes.sent > 0 {
                self.last_request_s = Some(now_s);
            }
            if outcomes.served > 0 {
                self.last_served_s = Some(now_s);
            }
        }
        self.readmit(now_s);
        self.eject(now_s, timeout_s);
    }

    fn readmit(&mut self, now_s: f64) {
        let (mut room, mut has_any_returned) = (self.replicas.len() / 2, false);
        for standing in self.replicas.values_mut() {
            match standing.ejected_until_s {
                Some(until_s) if now_s < until_s && room > 0 => room -= 1,
                Some(_) => {
                    (standing.ejected_until_s, standing.silence) = (None, None);
                    (standing.served, standing.failed, has_any_returned) = (0, 0, true);
                }
                None => {}
            }
        }
        // All are compared over the same time, so the others' past goes too.
        for standing in self.replicas.values_mut().filter(|_| has_any_returned) {
            standing.recent = Tally::default();
        }
    }

    /// The pooled tally of the half that fails least, and their number.
    fn better_half(&self) -> (Tally, f64) {
        let in_rotation = self.replicas.values().filter(|it| it.ejected_until_s.is_none());
        let mut tallies: Vec<_> =
            in_rotation.map(|it| it.recent).filter(|tally| tally.total() > 0.0).collect();
        tallies.sort_by(|a, b| a.failed_share().total_cmp(&b.failed_share()));
        tallies.truncate(self.replicas.len().div_ceil(2));
        let served = tallies.iter().map(|tally| tally.served).sum();
        let failed = tallies.iter().map(|tally| tally.failed).sum();
        (Tally { served, failed }, tallies.len() as f64)
    }

    fn eject(&mut self, now_s: f64, timeout_s: f64) {
        let (better, count) = self.better_half();
        let ejected = self.replicas.values().filter(|it| it.ejected_until_s.is_some()).count();
        let mut room = self.replicas.len() / 2 - ejected;
        let is_any_serving = self.last_served_s.is_some_and(|at_s| now_s - at_s < timeout_s / 2.0);
        for standing in self.replicas.values_mut().filter(|it| it.ejected_until_s.is_none()) {
            let shortest_s = if standing.is_silent(now_s, timeout_s) {
                standing.fault = Some(Doubt::Silent);
                is_any_serving.then_some(timeout_s.max(FIRST_EJECTION_S))
            } else if room > 0 && standing.is_outlier(better, count) {
                let is_repeat = standing.ejections > 0;
                standing.fault = Some(if is_repeat { Doubt::Broken } else { Doubt::Outlier });
                Some(FIRST_EJECTION_S)
            } else {
                None
            };
            if let Some(shortest_s) = shortest_s.filter(|_| room > 0) {
                let ejection_s = shortest_s * 2_f64.powi(standing.ejections);
                standing.ejected_until_s = Some(now_s + ejection_s.min(LONGEST_EJECTION_S));
                (standing.ejections, room) = (standing.ejections + 1, room - 1);
            }
        }
    }

    pub(super) fn is_ejected(&self, address: SocketAddr) -> bool {
        self.replicas.get(&address).is_some_and(|standing| standing.ejected_until_s.is_some())
    }

    pub(super) fn doubt(&self, now_s: f64, timeout_s: f64, address: SocketAddr) -> Option<Doubt> {
        let standing = self.replicas.get(&address)?;
        let can_be_proven = now_s - standing.joined_s < timeout_s + PROOF_PATIENCE_S
            && (standing.silence.is_some()
                || self.last_request_s.is_some_and(|at_s| now_s - at_s < IDLE_AFTER_S));
        let has_never_served =
            standing.served == 0 && standing.failed >= if can_be_proven { MIN_FAILURES } else { 1 };
        standing
            .fault
            .or(has_never_served.then_some(Doubt::NeverServed))
            .or((standing.served < SERVED_TO_PROVE && can_be_proven).then_some(Doubt::Unproven))
    }
}

#[cfg(test)]
mod tests;
