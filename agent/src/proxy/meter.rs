//! Counts and times one service's requests between reports.

use std::{
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use common::{message::TrafficReport, process};

use super::{Proxy, backend::Backend, balancer::Lease};

pub(super) struct RequestMeter {
    traffic: TrafficReport,
    /// How many reports have been taken.
    report: u32,
    began: Instant,
    /// The wall clock at `began`, by which the clumps that several agents see line up.
    began_unix_s: f64,
    in_flight: u32,
    streams: u32,
    /// The integral of `in_flight` from `began` to `changed`.
    request_time_ns: u64,
    changed: Instant,
    /// `changed`, from the meter's start. It never runs backwards.
    changed_ns: u64,
    last_ended: Instant,
}

impl RequestMeter {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            traffic: TrafficReport::default(),
            report: 0,
            began: now,
            began_unix_s: process::unix_s(),
            in_flight: 0,
            streams: 0,
            request_time_ns: 0,
            changed: now,
            changed_ns: 0,
            last_ended: now,
        }
    }

    fn advance(&mut self, now: Instant) {
        // Another thread may have read the clock later and taken the lock sooner.
        if let Some(elapsed) = now.checked_duration_since(self.changed) {
            let elapsed_ns = elapsed.as_nanos() as u64;
            self.request_time_ns += elapsed_ns * u64::from(self.in_flight);
            self.changed_ns += elapsed_ns;
            self.changed = now;
        }
    }

    /// Returns the report in which the request arrived.
    fn begin(&mut self, now: Instant) -> u32 {
        self.advance(now);
        self.in_flight += 1;
        self.traffic.arrivals += 1;
        self.traffic.time_arrival(self.began_unix_s + (now - self.began).as_secs_f64());
        self.report
    }

    fn end(&mut self, now: Instant) {
        self.advance(now);
        self.in_flight -= 1;
        self.last_ended = now;
    }

    fn enter(&mut self, backend: &Backend) {
        backend.occupancy.enter(self.changed_ns, &mut self.traffic.occupancy);
    }

    fn leave(&mut self, backend: &Backend, was_served: bool) {
        backend.occupancy.leave(self.changed_ns, was_served, &mut self.traffic.occupancy);
    }

    fn record_latency(&mut self, arrival_report: u32, latency: Duration) {
        self.traffic.cohort(self.report.wrapping_sub(arrival_report)).record(latency.as_secs_f64());
    }

    pub(super) fn has_been_idle_for(&self, time: Duration) -> bool {
        self.in_flight + self.streams == 0 && self.last_ended.elapsed() >= time
    }

    pub(super) fn take(&mut self, now: Instant, backends: &[Arc<Backend>]) -> TrafficReport {
        self.advance(now);
        for backend in backends {
            backend.occupancy.advance(self.changed_ns, false, &mut self.traffic.occupancy);
        }
        self.report = self.report.wrapping_add(1);
        self.began_unix_s = process::unix_s();
        let interval_s = (now - mem::replace(&mut self.began, now)).as_secs_f64().max(1e-3);
        TrafficReport {
            interval_s,
            in_flight: self.in_flight,
            concurrency: mem::take(&mut self.request_time_ns) as f64 / 1e9 / interval_s,
            streams: self.streams,
            ..mem::take(&mut self.traffic)
        }
    }
}

/// One request's entry in the meter. It is recorded once; dropped unfinished, it has failed.
pub(super) struct Timing {
    proxy: Arc<Proxy>,
    pub(super) arrived: Instant,
    arrival_report: u32,
    stage: Stage,
    pub(super) lease: Option<Lease>,
    is_owed_answer: bool,
}

#[derive(PartialEq)]
enum Stage {
    InFlight,
    Streaming,
    Ended,
}

impl Timing {
    /// It has a lease at once, unless it has to wait for one.
    pub(super) fn begin(proxy: Arc<Proxy>) -> Self {
        let arrived = Instant::now();
        let lease = proxy.balancer.try_lease(arrived);
        let mut meter = proxy.meter.lock();
        let arrival_report = meter.begin(arrived);
        if let Some(lease) = &lease {
            meter.enter(&lease.backend);
        }
        drop(meter);
        Self { proxy, arrived, arrival_report, stage: Stage::InFlight, lease, is_owed_answer: true }
    }

    pub(super) fn dispatch(&mut self, lease: Lease) -> &Lease {
        let mut meter = self.proxy.meter.lock();
        meter.advance(lease.dispatched);
        meter.enter(&lease.backend);
        self.lease.insert(lease)
    }

    /// Gives back a lease whose replica did not serve the request.
    pub(super) fn release(&mut self) {
        if let Some(lease) = self.lease.take() {
            let mut meter = self.proxy.meter.lock();
            meter.advance(Instant::now());
            meter.leave(&lease.backend, false);
        }
    }

    /// The replica's answer has begun.
    pub(super) fn note_answer(&mut self) {
        self.is_owed_answer = false;
        if let Some(lease) = &self.lease {
            lease.backend.has_answered.store(true, Relaxed);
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

    /// Times the request up to its headers, and counts it as a stream from now on.
    pub(super) fn become_stream(&mut self, headers_at: Instant) {
        if self.stage == Stage::InFlight {
            self.record(Some(headers_at), Stage::Streaming);
            self.lease.iter_mut().for_each(Lease::become_stream);
        }
    }

    pub(super) fn end(&mut self, is_success: bool) {
        match self.stage {
            Stage::InFlight => self.record(is_success.then(Instant::now), Stage::Ended),
            Stage::Streaming => self.proxy.meter.lock().streams -= 1,
            Stage::Ended => {}
        }
        self.stage = Stage::Ended;
        self.lease = None;
    }

    fn record(&mut self, succeeded_at: Option<Instant>, next: Stage) {
        let is_stream = next == Stage::Streaming;
        let now = succeeded_at.filter(|_| !is_stream).unwrap_or_else(Instant::now);
        let mut meter = self.proxy.meter.lock();
        meter.end(now);
        if let Some(lease) = &self.lease {
            meter.leave(&lease.backend, succeeded_at.is_some());
            if succeeded_at.is_some() {
                lease.backend.served.fetch_add(1, Relaxed);
            } else if self.is_owed_answer {
                lease.backend.unanswered.fetch_add(1, Relaxed);
            }
        }
        meter.streams += u32::from(is_stream);
        match (succeeded_at, &self.lease) {
            (Some(at), Some(lease)) => {
                meter.record_latency(self.arrival_report, at - self.arrived);
                // The time to a stream's headers says nothing of the service time.
                if !is_stream {
                    meter
                        .traffic
                        .record_work(lease.outstanding, (at - lease.dispatched).as_secs_f64());
                }
            }
            _ => meter.traffic.failed += 1,
        }
        self.stage = next;
    }
}

impl Drop for Timing {
    fn drop(&mut self) {
        self.end(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_counts_in_each_interval_that_it_spans() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut meter = RequestMeter::new(start);
        let arrival_report = meter.begin(at(500));
        let first = meter.take(at(1_000), &[]);
        assert_eq!((first.arrivals, first.in_flight, first.concurrency), (1, 1, 0.5));

        meter.end(at(1_250));
        meter.record_latency(arrival_report, Duration::from_millis(750));
        let second = meter.take(at(2_000), &[]);
        assert_eq!((second.arrivals, second.in_flight, second.concurrency), (0, 0, 0.25));
        assert_eq!((second.finished[0].age, second.finished[0].latency.count()), (1, 1));
    }
}
