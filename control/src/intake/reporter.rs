//! One agent's stream of reports about one service.

use std::collections::VecDeque;

use common::{
    Sketch,
    message::{
        LoadBin, Observation, Occupancy, PHASES, Report, Source, Stamp, StreamTraffic,
        TrafficReport, Work,
    },
    spec::ServiceSpec,
};
use serde::{Deserialize, Serialize};

use super::{WindowLedger, routes::Judging};
use crate::Rejection;

/// A report older than this says nothing about now.
const FRESH_S: f64 = 3.0;
/// Monotonic clocks drift, and links get slower; the least delay seen is forgotten at this rate.
const DELAY_CREEP: f64 = 0.01;
/// If every report is late for this long, the sender's clock stood still, as in a paused VM.
const REANCHOR_AFTER_S: f64 = 10.0;
/// A report of this length covers each phase of a second about once.
const WHOLE_SECOND_S: std::ops::Range<f64> = 0.8..1.3;
const MAX_SETTLED_WINDOWS: usize = 3;

/// Tells late and repeated messages by the sender's monotonic clock, whatever its wall clock says.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Timeline {
    pub(crate) stamp: Stamp,
    earlier_boot_id: Option<u32>,
    /// Our time less the sender's uptime, for its quickest message.
    offset_s: f64,
    pub(crate) heard_s: f64,
    late_since_s: Option<f64>,
}

impl Timeline {
    pub(crate) fn new(now_s: f64, stamp: Stamp) -> Self {
        Self {
            stamp,
            earlier_boot_id: None,
            offset_s: now_s - stamp.uptime_s,
            heard_s: now_s,
            late_since_s: None,
        }
    }

    /// How many messages were lost since the last accepted one; `None` after the sender's restart.
    pub(crate) fn advance(&mut self, now_s: f64, stamp: Stamp) -> Result<Option<u64>, Rejection> {
        if stamp.boot_id != self.stamp.boot_id {
            if self.earlier_boot_id == Some(stamp.boot_id) && self.is_fresh(now_s) {
                return Err(Rejection::Late);
            }
            *self = Self { earlier_boot_id: Some(self.stamp.boot_id), ..Self::new(now_s, stamp) };
            return Ok(None);
        }
        // A sender that has been quiet for long may have begun this subject's numbers again.
        let is_renumbered = stamp.uptime_s > self.stamp.uptime_s;
        if stamp.sequence <= self.stamp.sequence && !is_renumbered {
            return Err(Rejection::Duplicate);
        }
        let offset_s = now_s - stamp.uptime_s;
        if offset_s - self.offset_s > FRESH_S {
            if now_s - *self.late_since_s.get_or_insert(now_s) < REANCHOR_AFTER_S {
                return Err(Rejection::Late);
            }
            self.offset_s = offset_s;
        }
        let lost = stamp.sequence.checked_sub(self.stamp.sequence + 1);
        *self = Self {
            stamp,
            offset_s: offset_s.min(self.offset_s + DELAY_CREEP),
            heard_s: now_s,
            late_since_s: None,
            ..*self
        };
        Ok(lost)
    }

    pub(crate) fn is_fresh(&self, now_s: f64) -> bool {
        now_s - self.heard_s <= FRESH_S
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reporter {
    pub(super) timeline: Timeline,
    pub(super) is_leaving: bool,
    /// The last report's figures; `None` if it had none.
    pub(super) latest: Option<TrafficReport>,
    pub(super) source: Option<Source>,
    pub(super) cpu_shares: Vec<f64>,
    pub(super) is_throttled: bool,
    pending: Pending,
    rates: [f64; 3],
    /// As [`Pending::asides`].
    #[serde(default)]
    aside_rates: [f64; 3],
    #[serde(default)]
    pub(super) refusals: super::refusals::Refusals,
    ledger: WindowLedger,
    settled: VecDeque<(f64, f64)>,
}

/// What has come in since the last tick.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Pending {
    interval_s: f64,
    /// Arrived, succeeded, failed.
    counts: [f64; 3],
    /// Weightless requests, their work in seconds, and requests that a rate limit refused.
    #[serde(default)]
    asides: [f64; 3],
    #[serde(default)]
    work: Option<Work>,
    #[serde(default)]
    streaming: Option<StreamTraffic>,
    latency: Sketch,
    unqueued: Sketch,
    by_load: Vec<LoadBin>,
    occupancy: Occupancy,
    /// Of the latest report alone, since two seconds laid over each other would double a regular clump.
    arrivals_by_phase: Vec<u32>,
}

impl Reporter {
    pub(super) fn new(timeline: Timeline) -> Self {
        Self {
            timeline,
            is_leaving: false,
            latest: None,
            source: None,
            cpu_shares: Vec::new(),
            is_throttled: false,
            pending: Pending::default(),
            rates: [0.0; 3],
            aside_rates: [0.0; 3],
            refusals: Default::default(),
            ledger: WindowLedger::default(),
            settled: VecDeque::new(),
        }
    }

    pub(super) fn has_news(&self) -> bool {
        self.pending.interval_s > 0.0
    }

    /// `limited` of the report's refusals are a rate limit's.
    pub(super) fn absorb(
        &mut self,
        report: &Report,
        follows_last: bool,
        spec: &ServiceSpec,
        limited: f64,
    ) {
        self.is_leaving = report.leaving;
        let replicas = report.runner.iter().flat_map(|runner| &runner.replicas);
        let serving = replicas.filter(|replica| {
            replica.state == common::message::ReplicaState::Ready && replica.owner == report.cluster
        });
        let usages = serving.map(|replica| &replica.usage).chain(&report.usage);
        self.cpu_shares = usages.clone().filter_map(|usage| usage.cpu_share()).collect();
        self.is_throttled =
            usages.filter_map(|usage| usage.throttled_share).any(|share| share > 0.25);
        if !follows_last || report.traffic.is_none() {
            // The missing report held the fate of the open windows' requests.
            self.ledger = WindowLedger::default();
        }
        self.latest = report.traffic.as_ref().map(|traffic| {
            self.source = Some(traffic.source);
            self.add(traffic, spec, limited);
            TrafficReport {
                finished: Vec::new(),
                unqueued: Sketch::default(),
                by_load: Vec::new(),
                occupancy: Occupancy::default(),
                arrivals_by_phase: Vec::new(),
                backends: traffic.backends.clone(),
                routes: Vec::new(),
                refusals: Vec::new(),
                streaming: None,
                work: None,
                ..*traffic
            }
        });
    }

    fn add(&mut self, traffic: &TrafficReport, spec: &ServiceSpec, limited: f64) {
        let (pending, limit_s) = (&mut self.pending, spec.measured_limit_s());
        let succeeded: u64 = traffic.finished.iter().map(|cohort| cohort.latency.count()).sum();
        let weightless = traffic.weightless;
        pending.interval_s += traffic.interval_s;
        pending.counts[0] += f64::from(traffic.arrivals) - f64::from(weightless.arrivals) - limited;
        pending.counts[1] += succeeded as f64 - f64::from(weightless.succeeded);
        pending.counts[2] += f64::from(traffic.failed) - limited;
        pending.asides[0] += f64::from(weightless.arrivals);
        pending.asides[1] += weightless.work_s;
        pending.asides[2] += limited;
        LoadBin::merge_all(&mut pending.by_load, &traffic.by_load);
        pending.occupancy.merge(&traffic.occupancy);
        if let Some(streaming) = &traffic.streaming {
            pending.streaming.get_or_insert_default().merge(streaming);
        }
        if WHOLE_SECOND_S.contains(&traffic.interval_s) && limited == 0.0 {
            pending.arrivals_by_phase.clone_from(&traffic.arrivals_by_phase);
        }

        let judging = Judging::of(traffic, spec, limited);
        match &traffic.work {
            Some(work) => pending.work.get_or_insert_default().merge(work),
            None if spec.ignore.is_empty() => {}
            None => {
                let work = pending.work.get_or_insert_default();
                traffic.finished.iter().for_each(|cohort| work.all.merge(&cohort.latency));
                work.unqueued.merge(&traffic.unqueued);
            }
        }
        pending.unqueued.merge(&judging.unqueued);
        self.ledger.open_window();
        self.ledger.add_arrivals(judging.arrivals);
        self.ledger.add_spoiled(judging.spoiled);
        for cohort in judging.finished.iter() {
            pending.latency.merge(&cohort.latency);
            self.ledger.add_fast(cohort.age as usize, cohort.latency.count_within(limit_s));
        }
        while let Some(window) = self.ledger.settle(limit_s) {
            self.settled.truncate(MAX_SETTLED_WINDOWS - 1);
            self.settled.push_front(window);
        }
    }

    /// Adds this second's figures to `seen`, and returns its request rate and a settled window.
    ///
    /// Counts become rates over the time that they cover, so reports that come in a bunch are no spike.
    pub(super) fn drain_into(
        &mut self,
        seen: &mut Observation,
        arrivals_by_phase: &mut [u64; PHASES],
    ) -> (f64, (f64, f64)) {
        let pending = std::mem::take(&mut self.pending);
        if pending.interval_s > 0.0 {
            // An early report, sent to wake a service or to say goodbye, must not magnify its few requests.
            let interval_s =
                if pending.interval_s < WHOLE_SECOND_S.start { 1.0 } else { pending.interval_s };
            // What is set aside may have arrived a report earlier, so a difference can be negative.
            self.rates = pending.counts.map(|count| count.max(0.0) / interval_s);
            self.aside_rates = pending.asides.map(|sum| sum / interval_s);
        }
        seen.weightless_rps += self.aside_rates[0];
        seen.weightless_slots += self.aside_rates[1];
        seen.refused_rps += self.aside_rates[2];
        if let Some(work) = &pending.work {
            seen.work.get_or_insert_default().merge(work);
        }
        if let Some(streaming) = &pending.streaming {
            seen.streaming.get_or_insert_default().merge(streaming);
        }
        seen.rps += self.rates[0];
        seen.succeeded_rps += self.rates[1];
        seen.failed_rps += self.rates[2];
        seen.latency.merge(&pending.latency);
        seen.unqueued.merge(&pending.unqueued);
        LoadBin::merge_all(&mut seen.by_load, &pending.by_load);
        seen.occupancy.merge(&pending.occupancy);
        for (sum, count) in arrivals_by_phase.iter_mut().zip(pending.arrivals_by_phase) {
            *sum += u64::from(count);
        }
        if let Some(traffic) = &self.latest {
            seen.in_flight += f64::from(traffic.in_flight);
            seen.concurrency += traffic.concurrency;
            seen.streams = seen.streams.saturating_add(traffic.streams);
        }
        (self.rates[0], self.settled.pop_back().unwrap_or_default())
    }

    pub(super) fn discard_pending(&mut self) {
        self.pending = Pending::default();
        self.settled.clear();
    }
}
