//! A simulated gateway: it sends of a pool the reports that an agent would.

use std::net::{Ipv4Addr, SocketAddr};

use common::{
    Name,
    message::{
        BackendLoad, Cohort, LoadBin, Replica, ReplicaState, Report, RouteTraffic, RunnerReport,
        Stamp, StreamTraffic, TrafficReport, Usage, Work,
    },
    spec::ServiceSpec,
};
use control::Target;

use crate::pool::{Finished, Integrals, Pool, Request};

/// The room for older requests' latencies is given back each second, since only an overload needs it.
const KEPT_AGES: usize = 3;
/// [`LoadBin::level`] stands for one count up to this one.
const EXACT_LEVELS: usize = 15;

#[derive(Clone, Debug)]
pub struct Gateway {
    name: Name,
    second_end_s: f64,
    sequence: u64,
    traffic: TrafficReport,
    /// The requests that are judged, and those that the spec ignores.
    routes: [RouteMeter; 2],
    /// The first bins of `traffic.by_load`, which are found without a search.
    low_loads: [LoadBin; EXACT_LEVELS],
    is_detailed: bool,
    limit_s: f64,
    /// Of the streams that ended.
    work: Work,
    before: Integrals,
    /// Of an earlier report, to be written over.
    spare_replicas: Vec<Replica>,
}

#[derive(Clone, Debug, Default)]
struct RouteMeter {
    traffic: RouteTraffic,
    /// Without detail, by age in reports: the requests that were in time, and those that were late.
    /// Some policies read no sketch.
    coarse_counts: Vec<[u32; 2]>,
    /// With detail: the latencies by age, and the unqueued ones. They are sketched all at once, which is quicker.
    latencies_s: Vec<Vec<f64>>,
    unqueued_s: Vec<f64>,
}

impl RouteMeter {
    fn take(&mut self, limit_s: f64) -> RouteTraffic {
        for (age, [in_time, late]) in (0..).zip(self.coarse_counts.drain(..)) {
            let latencies = Cohort::entry(&mut self.traffic.finished, age);
            latencies.record_many(limit_s / 2.0, in_time);
            latencies.record_many(limit_s * 2.0, late);
        }
        for (age, times_s) in (0..).zip(&mut self.latencies_s).filter(|cohort| !cohort.1.is_empty())
        {
            self.traffic.finished.push(Cohort { age, latency: times_s.drain(..).collect() });
        }
        self.latencies_s.truncate(KEPT_AGES);
        if !self.unqueued_s.is_empty() {
            self.traffic.unqueued = self.unqueued_s.drain(..).collect();
        }
        let next = RouteTraffic { route: self.traffic.route.clone(), ..RouteTraffic::default() };
        std::mem::replace(&mut self.traffic, next)
    }
}

fn no_low_loads() -> [LoadBin; EXACT_LEVELS] {
    std::array::from_fn(|index| LoadBin { outstanding: index as u32 + 1, ..LoadBin::default() })
}

impl Gateway {
    /// The tag of a request that goes to the first of the paths that the spec ignores.
    pub const IGNORED: u32 = u32::MAX;

    /// Begins at the whole second `now_s`. With `is_detailed` it reports every latency.
    pub fn new(now_s: f64, spec: &ServiceSpec, is_detailed: bool) -> Self {
        let mut routes = <[RouteMeter; 2]>::default();
        routes[1].traffic.route = spec.ignore.first().cloned().unwrap_or_default();
        Self {
            name: Name::sanitized("simulated"),
            second_end_s: now_s + 1.0,
            sequence: 0,
            traffic: TrafficReport::default(),
            routes,
            low_loads: no_low_loads(),
            is_detailed,
            limit_s: spec.measured_limit_s(),
            work: Work::default(),
            before: Integrals::default(),
            spare_replicas: Vec::new(),
        }
    }

    #[inline]
    pub fn count_arrivals(&mut self, count: u32) {
        self.routes[0].traffic.arrivals += count;
    }

    /// Counts one request, and notes when within its second it came.
    #[inline]
    pub fn time_arrival(&mut self, request: &Request) {
        self.route_of(request).traffic.arrivals += 1;
        if self.is_detailed {
            self.traffic.time_arrival(request.arrival_s);
        }
    }

    #[inline]
    fn route_of(&mut self, request: &Request) -> &mut RouteMeter {
        &mut self.routes[usize::from(request.tag == Self::IGNORED)]
    }

    #[inline(always)]
    pub fn record(&mut self, finished: &Finished) {
        if !finished.ok {
            self.traffic.failed += 1;
            return;
        }
        if finished.longest_gap_s > 0.0 {
            self.route_of(&finished.request).traffic.longest_gaps.record(finished.longest_gap_s);
            self.work.record(finished.outstanding, finished.flowed_s);
        } else {
            self.record_answer(finished);
        }
        if self.is_detailed {
            let low = self.low_loads.get_mut(finished.outstanding.saturating_sub(1) as usize);
            low.unwrap_or_else(|| LoadBin::entry(&mut self.traffic.by_load, finished.outstanding))
                .record(finished.served_s);
        }
    }

    #[inline(always)]
    fn record_answer(&mut self, answer: &Finished) {
        let age = (self.second_end_s - answer.request.arrival_s).next_down() as u32 as usize;
        let (is_detailed, is_late) = (self.is_detailed, answer.latency_s > self.limit_s);
        let route = self.route_of(&answer.request);
        if is_detailed {
            if route.latencies_s.len() <= age {
                route.latencies_s.resize_with(age + 1, Vec::new);
            }
            route.latencies_s[age].push(answer.latency_s);
            if answer.outstanding == 1 {
                route.unqueued_s.push(answer.served_s);
            }
        } else {
            if route.coarse_counts.len() <= age {
                route.coarse_counts.resize(age + 1, [0; 2]);
            }
            route.coarse_counts[age][usize::from(is_late)] += 1;
        }
    }

    /// Call it once the occupancy has been taken, from which the chunks follow.
    fn record_streams(&mut self, pool: &mut Pool) {
        let (first_bytes, most_flowing) = pool.take_streams();
        let mut streaming = StreamTraffic { most_flowing, ..StreamTraffic::default() };
        for answer in first_bytes.iter().map(|byte| &byte.answer).filter(|answer| answer.ok) {
            self.record_answer(answer);
            LoadBin::entry(&mut streaming.first_bytes, answer.outstanding).record(answer.served_s);
        }
        for bin in self.traffic.occupancy.bins() {
            let flowing = bin.outstanding.min(pool.model.slots);
            let (sum_s, gap_s) = (bin.seconds * f64::from(flowing), pool.model.gap_s(flowing));
            let gaps = LoadBin {
                outstanding: flowing,
                count: sum_s / gap_s,
                sum_s,
                sum_squares_s2: sum_s * gap_s,
            };
            LoadBin::entry(&mut streaming.gaps, flowing).merge(&gaps);
        }
        self.traffic.streaming = Some(streaming);
        self.traffic.work = Some(std::mem::take(&mut self.work));
    }

    fn take_traffic(&mut self, pool: &mut Pool) -> TrafficReport {
        if self.is_detailed {
            self.traffic.occupancy = pool.take_occupancy();
            let low = std::mem::replace(&mut self.low_loads, no_low_loads());
            self.traffic.by_load.splice(0..0, low.into_iter().filter(|bin| bin.count > 0.0));
        }
        if pool.model.pace.is_some() {
            self.record_streams(pool);
        }
        let mut traffic = std::mem::take(&mut self.traffic);
        let judged = self.routes[0].take(self.limit_s);
        if self.routes[1].traffic.route.is_empty() && traffic.streaming.is_none() {
            // The totals say it all.
            let RouteTraffic { arrivals, finished, unqueued, .. } = judged;
            return TrafficReport { arrivals, finished, unqueued, ..traffic };
        }
        traffic.add_route(judged);
        traffic.add_route(self.routes[1].take(self.limit_s));
        traffic
    }

    /// Takes back one of its own reports, which spares it listing the replicas anew.
    pub(crate) fn reuse(&mut self, report: Report) {
        self.spare_replicas = report.runner.unwrap_or_default().replicas;
    }

    /// Closes the second to whose end `pool` has been advanced. The target is what a platform would tell of the pool.
    pub fn report(&mut self, pool: &mut Pool) -> (Report, Target) {
        let now = pool.integrals();
        let before = std::mem::replace(&mut self.before, now);
        let mut traffic = TrafficReport {
            interval_s: 1.0,
            in_flight: pool.open_requests(),
            concurrency: (now.request_s - before.request_s).max(0.0),
            ..self.take_traffic(pool)
        };

        let ready_s = now.ready_replica_s - before.ready_replica_s;
        let cpu_share = (now.busy_replica_s - before.busy_replica_s) / ready_s;
        let usage = Usage {
            cpu_cores: (ready_s > 0.0).then(|| cpu_share.clamp(0.0, 1.0)),
            cpu_limit_cores: Some(1.0),
            ..Usage::default()
        };
        let counts = pool.counts();
        let (mut replicas, mut listed) = (std::mem::take(&mut self.spare_replicas), 0);
        replicas.reserve((counts.total() as usize).saturating_sub(replicas.len()));
        traffic.backends.reserve(counts.total() as usize);
        for load in pool.take_loads() {
            let address = SocketAddr::from((Ipv4Addr::from(load.index), 1));
            traffic.backends.push(BackendLoad {
                address,
                requests: load.requests,
                outstanding: load.outstanding,
            });
            let usage = if load.state == ReplicaState::Ready { usage } else { Usage::default() };
            let state = load.state;
            match replicas.get_mut(listed) {
                Some(spare) => (spare.address, spare.state, spare.usage) = (address, state, usage),
                None => {
                    let owner = self.name.clone();
                    replicas.push(Replica { owner, address, state, startup_s: None, usage });
                }
            }
            listed += 1;
        }
        replicas.truncate(listed);

        self.sequence += 1;
        let (uptime_s, unix_s) = (self.second_end_s, self.second_end_s);
        self.second_end_s += 1.0;
        let report = Report {
            cluster: self.name.clone(),
            service: self.name.clone(),
            node: self.name.clone(),
            stamp: Stamp { boot_id: 1, sequence: self.sequence, uptime_s, unix_s },
            traffic: Some(traffic),
            runner: Some(RunnerReport { replicas, ..RunnerReport::default() }),
            usage: None,
            leaving: false,
        };
        (report, Target { counts, startup_s: pool.take_startup_s(), ..Target::default() })
    }
}
