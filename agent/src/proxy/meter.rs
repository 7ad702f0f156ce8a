//! Counts and times one service's requests between reports.

use std::{
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use common::{
    message::{Cohort, LoadBin, StreamTraffic, TrafficReport, Work},
    process,
};

use super::{backend::Backend, route_kind::Routes};

pub(super) struct RequestMeter {
    /// Without what `routes` holds.
    pub(super) traffic: TrafficReport,
    pub(super) routes: Routes,
    work: Work,
    /// How many reports have been taken.
    report: u32,
    began: Instant,
    /// The wall clock at `began`, by which the clumps that several agents see line up.
    began_unix_s: f64,
    /// All requests that have not ended, those that are work, and those that stay open without being so.
    open: u32,
    in_flight: u32,
    pub(super) connections: u32,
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
            routes: Routes::default(),
            work: Work::default(),
            report: 0,
            began: now,
            began_unix_s: process::unix_s(),
            open: 0,
            in_flight: 0,
            connections: 0,
            request_time_ns: 0,
            changed: now,
            changed_ns: 0,
            last_ended: now,
        }
    }

    pub(super) fn advance(&mut self, now: Instant) {
        // Another thread may have read the clock later and taken the lock sooner.
        if let Some(elapsed) = now.checked_duration_since(self.changed) {
            let elapsed_ns = elapsed.as_nanos() as u64;
            self.request_time_ns += elapsed_ns * u64::from(self.in_flight);
            self.changed_ns += elapsed_ns;
            self.changed = now;
        }
    }

    /// Returns the report in which the request arrived.
    pub(super) fn open(&mut self, now: Instant, route: usize, is_weightless: bool) -> u32 {
        self.open += 1;
        self.routes.table[route].open += 1;
        if is_weightless {
            self.traffic.weightless.arrivals += 1;
        } else {
            self.advance(now);
            self.in_flight += 1;
            self.traffic.time_arrival(self.began_unix_s + (now - self.began).as_secs_f64());
        }
        self.report
    }

    pub(super) fn end_work(&mut self, now: Instant) {
        self.advance(now);
        self.in_flight -= 1;
    }

    pub(super) fn close(&mut self, now: Instant, route: usize) {
        self.open -= 1;
        self.routes.table[route].open -= 1;
        self.last_ended = now;
    }

    pub(super) fn enter(&mut self, backend: &Backend) {
        backend.occupancy.enter(self.changed_ns, &mut self.traffic.occupancy);
    }

    pub(super) fn leave(&mut self, backend: &Backend, was_served: bool) {
        backend.occupancy.leave(self.changed_ns, was_served, &mut self.traffic.occupancy);
    }

    pub(super) fn record_latency(&mut self, route: usize, arrival_report: u32, latency: Duration) {
        let finished = &mut self.routes.table[route].traffic.finished;
        Cohort::entry(finished, self.report.wrapping_sub(arrival_report))
            .record(latency.as_secs_f64());
    }

    /// `served` is from dispatch, and `work` is without any wait that is known of.
    pub(super) fn record_work(
        &mut self,
        route: usize,
        outstanding: u32,
        served: Duration,
        work: Duration,
    ) {
        LoadBin::entry(&mut self.traffic.by_load, outstanding).record(served.as_secs_f64());
        self.work.record(outstanding, work.as_secs_f64());
        self.routes.table[route].known.record(outstanding, work.as_secs_f64());
    }

    pub(super) fn record_weightless(&mut self, route: usize, outstanding: u32, served: Duration) {
        self.traffic.weightless.succeeded += 1;
        self.traffic.weightless.work_s += self.routes.weightless_work_s(route);
        self.routes.table[route].known.record(outstanding, served.as_secs_f64());
    }

    pub(super) fn streaming(&mut self) -> &mut StreamTraffic {
        self.traffic.streaming.get_or_insert_default()
    }

    pub(super) fn has_been_idle_for(&self, time: Duration) -> bool {
        self.open == 0 && self.last_ended.elapsed() >= time
    }

    pub(super) fn take(&mut self, now: Instant, backends: &[Arc<Backend>]) -> TrafficReport {
        self.advance(now);
        for backend in backends {
            backend.occupancy.advance(self.changed_ns, false, &mut self.traffic.occupancy);
        }
        self.routes.close_report(backends.len());
        self.routes.table.take().into_iter().for_each(|route| self.traffic.add_route(route));
        let work = mem::take(&mut self.work);
        let shows_work = self.traffic.streaming.is_none() && self.traffic.weightless.is_empty();
        self.report = self.report.wrapping_add(1);
        self.began_unix_s = process::unix_s();
        let interval_s = (now - mem::replace(&mut self.began, now)).as_secs_f64().max(1e-3);
        let traffic = TrafficReport {
            interval_s,
            in_flight: self.in_flight,
            concurrency: mem::take(&mut self.request_time_ns) as f64 / 1e9 / interval_s,
            streams: self.connections,
            work: (!shows_work).then_some(work),
            ..mem::take(&mut self.traffic)
        };
        let flowing = backends.iter().map(|backend| backend.flowing.load(Relaxed)).max();
        if let Some(flowing) = flowing.filter(|flowing| *flowing > 0) {
            self.streaming().most_flowing = flowing;
        }
        traffic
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
        let route = meter.routes.table.arrive("/");
        let arrival_report = meter.open(at(500), route, false);
        let first = meter.take(at(1_000), &[]);
        assert_eq!((first.arrivals, first.in_flight, first.concurrency), (1, 1, 0.5));

        meter.end_work(at(1_250));
        meter.record_latency(route, arrival_report, Duration::from_millis(750));
        let second = meter.take(at(2_000), &[]);
        assert_eq!((second.arrivals, second.in_flight, second.concurrency), (0, 0, 0.25));
        assert_eq!((second.finished[0].age, second.finished[0].latency.count()), (1, 1));
    }
}
