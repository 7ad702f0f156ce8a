//! One request's entry in the meter, from its arrival to its end.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use common::message::LoadBin;

use super::{
    Proxy,
    balancer::Lease,
    meter::RequestMeter,
    refusals::MAX_REFUSAL,
    route_kind::{RouteKind, StreamKind},
};

/// It is judged once; dropped before that, it has failed.
pub(super) struct Timing {
    proxy: Arc<Proxy>,
    pub(super) arrived: Instant,
    arrival_report: u32,
    route: usize,
    stage: Stage,
    /// It is judged, but is in none of the figures on load.
    is_weightless: bool,
    pub(super) lease: Option<Lease>,
    is_owed_answer: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Unanswered,
    /// It has been judged on its first byte, and is work until it ends.
    Streaming {
        since: Instant,
        longest_gap: Duration,
    },
    /// It has been judged, and is no work.
    Connection,
    Ended,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Served,
    TooManyRequests,
    Failed,
    /// By its client, or for want of an answer.
    Dropped,
}

impl Timing {
    /// It has a lease at once, unless it has to wait for one.
    pub(super) fn begin(proxy: Arc<Proxy>, path: &str) -> Self {
        let arrived = Instant::now();
        let mut lease = proxy.balancer.try_lease(arrived);
        let mut meter = proxy.meter.lock();
        let route = meter.routes.table.arrive(path);
        // A request that has to wait for a replica is a reason to start one, however small it is.
        let is_weightless = lease.is_some() && meter.routes.is_weightless(route);
        let arrival_report = meter.open(arrived, route, is_weightless);
        match &mut lease {
            Some(lease) if is_weightless => lease.set_aside(),
            Some(lease) => meter.enter(&lease.backend),
            None => {}
        }
        drop(meter);
        let stage = Stage::Unanswered;
        Self {
            proxy,
            arrived,
            arrival_report,
            route,
            stage,
            is_weightless,
            lease,
            is_owed_answer: true,
        }
    }

    pub(super) fn stage(&self) -> Stage {
        self.stage
    }

    pub(super) fn dispatch(&mut self, mut lease: Lease) -> &Lease {
        if self.is_weightless {
            lease.set_aside();
        } else {
            let mut meter = self.proxy.meter.lock();
            meter.advance(lease.dispatched);
            meter.enter(&lease.backend);
        }
        self.lease.insert(lease)
    }

    /// Gives back a lease whose replica did not serve the request.
    pub(super) fn release(&mut self) {
        if let Some(lease) = self.lease.take().filter(|_| !self.is_weightless) {
            let mut meter = self.proxy.meter.lock();
            meter.advance(Instant::now());
            meter.leave(&lease.backend, false);
        }
    }

    /// The replica's answer has begun, or goes on.
    pub(super) fn note_answer(&mut self) {
        self.is_owed_answer = false;
        if let Some(lease) = &self.lease {
            lease.backend.has_answered.store(true, Relaxed);
        }
    }

    /// Counts it as timed out against its replica, once it has waited that long for a first byte. It stays open.
    pub(super) fn note_if_overdue(&mut self, now: Instant) {
        let timeout = self.proxy.settings().timeout;
        if let Some(lease) = self.lease.as_ref().filter(|_| self.is_owed_answer)
            && timeout.is_some_and(|timeout| now - lease.dispatched >= timeout)
        {
            lease.backend.timed_out.fetch_add(1, Relaxed);
            self.is_owed_answer = false;
        }
    }

    /// The request is failing by its replica's fault. Call it before `end`.
    pub(super) fn blame_replica(&self) {
        if let Some(lease) = &self.lease {
            lease.backend.failed.fetch_add(1, Relaxed);
        }
    }

    /// The request is failing by its client's fault, so the lack of an answer is not the replica's.
    pub(super) fn excuse_replica(&mut self) {
        self.is_owed_answer = false;
    }

    pub(super) fn streams_of_route(&self) -> StreamKind {
        self.proxy.meter.lock().routes.table[self.route].known.streams()
    }

    pub(super) fn teach_route(&self, lesson: impl FnOnce(&mut RouteKind)) {
        if self.stage != Stage::Ended {
            lesson(&mut self.proxy.meter.lock().routes.table[self.route].known);
        }
    }

    /// Judges the request on its first byte.
    pub(super) fn become_stream(&mut self, first_byte: Instant) {
        let (Stage::Unanswered, Some(lease)) = (self.stage, &self.lease) else { return };
        if self.is_weightless {
            return;
        }
        let mut meter = self.proxy.meter.lock();
        let outstanding = lease.outstanding();
        self.judge(&mut meter, lease, outstanding, first_byte);
        let flowing = lease.backend.flowing.fetch_add(1, Relaxed) + 1;
        let streaming = meter.streaming();
        streaming.most_flowing = streaming.most_flowing.max(flowing);
        LoadBin::entry(&mut streaming.first_bytes, outstanding)
            .record((first_byte - lease.dispatched).as_secs_f64());
        self.stage = Stage::Streaming { since: first_byte, longest_gap: Duration::ZERO };
    }

    /// The time between two chunks.
    pub(super) fn record_gap(&mut self, gap: Duration) {
        if let (Stage::Streaming { longest_gap, .. }, Some(lease)) = (&mut self.stage, &self.lease)
        {
            *longest_gap = gap.max(*longest_gap);
            let (mut meter, flowing) =
                (self.proxy.meter.lock(), lease.backend.flowing.load(Relaxed));
            LoadBin::entry(&mut meter.streaming().gaps, flowing).record(gap.as_secs_f64());
        }
    }

    /// A pause that no chunk has ended. It says nothing of the replica's pace.
    pub(super) fn record_open_pause(&mut self, pause: Duration) {
        if let Stage::Streaming { longest_gap, .. } = &mut self.stage {
            *longest_gap = pause.max(*longest_gap);
        }
    }

    /// Judges the gaps of a stream that should have ended, and is about to count as idle.
    pub(super) fn record_stall(&self, pause: Duration) {
        if let Stage::Streaming { longest_gap, .. } = self.stage {
            let mut meter = self.proxy.meter.lock();
            let gaps = &mut meter.routes.table[self.route].traffic.longest_gaps;
            gaps.record(pause.max(longest_gap).as_secs_f64());
        }
    }

    /// It stays open, but only its time until `answered` was work. If it has not been judged yet, it is on that.
    pub(super) fn become_idle(&mut self, answered: Instant) {
        self.note_answer();
        self.close(None, answered);
    }

    pub(super) fn end(&mut self, outcome: Outcome) {
        if self.stage != Stage::Ended {
            self.close(Some(outcome), Instant::now());
        }
    }

    /// Ends the request as work, `at` a moment. Without an outcome it stays open, as a connection.
    fn close(&mut self, outcome: Option<Outcome>, at: Instant) {
        let next = if outcome.is_some() { Stage::Ended } else { Stage::Connection };
        let mut meter = self.proxy.meter.lock();
        if matches!(self.stage, Stage::Unanswered | Stage::Streaming { .. }) {
            let was_work = self.record(&mut meter, outcome, at);
            if !self.is_weightless {
                meter.end_work(if next == Stage::Ended { at } else { Instant::now() });
                self.lease.iter().for_each(|lease| meter.leave(&lease.backend, was_work));
            }
        }
        meter.connections -= u32::from(self.stage == Stage::Connection);
        self.stage = next;
        if next == Stage::Connection {
            meter.connections += 1;
            self.lease.iter_mut().for_each(Lease::set_aside);
        } else {
            meter.close(at, self.route);
            self.lease = None;
        }
    }

    /// Returns whether the replica has done a request's work.
    fn record(&self, meter: &mut RequestMeter, outcome: Option<Outcome>, at: Instant) -> bool {
        let Some(lease) = &self.lease else {
            meter.traffic.failed += 1;
            return false;
        };
        let (served, was_streaming) = (at - lease.dispatched, self.stage != Stage::Unanswered);
        if was_streaming {
            lease.backend.flowing.fetch_sub(1, Relaxed);
        }
        let outstanding = lease.outstanding();
        match (outcome, self.stage) {
            (None, _) => {
                if !was_streaming {
                    self.judge(meter, lease, outstanding, at);
                    meter.traffic.weightless.work_s += served.as_secs_f64();
                }
                meter.traffic.weightless.arrivals += u32::from(!self.is_weightless);
                meter.traffic.weightless.succeeded += 1;
                false
            }
            // A client may stop a stream when it has had enough.
            (Some(outcome), Stage::Streaming { since, longest_gap }) => {
                let is_broken = matches!(outcome, Outcome::Failed | Outcome::TooManyRequests);
                let route = &mut meter.routes.table[self.route].traffic;
                if is_broken {
                    route.broken += 1;
                    meter.traffic.failed += 1;
                } else {
                    route.longest_gaps.record(longest_gap.as_secs_f64());
                    meter.record_work(self.route, outstanding, served, at - since);
                }
                !is_broken
            }
            (Some(Outcome::Served), _) => {
                self.judge(meter, lease, outstanding, at);
                if self.is_weightless {
                    meter.record_weightless(self.route, outstanding, served);
                } else {
                    meter.record_work(self.route, outstanding, served, served);
                }
                true
            }
            (Some(outcome), _) => {
                meter.traffic.failed += 1;
                if outcome == Outcome::TooManyRequests
                    && served <= MAX_REFUSAL
                    && !self.is_weightless
                {
                    meter.routes.table[self.route].traffic.refused += 1;
                    LoadBin::entry(&mut meter.traffic.refusals, outstanding)
                        .record(served.as_secs_f64());
                    lease.backend.refusals.add(lease.dispatched, at);
                }
                lease.backend.unanswered.fetch_add(u32::from(self.is_owed_answer), Relaxed);
                false
            }
        }
    }

    fn judge(&self, meter: &mut RequestMeter, lease: &Lease, outstanding: u32, answered: Instant) {
        lease.backend.served.fetch_add(1, Relaxed);
        meter.record_latency(self.route, self.arrival_report, answered - self.arrived);
        if outstanding == 1 && !self.is_weightless {
            let unqueued = &mut meter.routes.table[self.route].traffic.unqueued;
            unqueued.record((answered - lease.dispatched).as_secs_f64());
        }
    }
}

impl Drop for Timing {
    fn drop(&mut self) {
        self.end(Outcome::Dropped);
    }
}
