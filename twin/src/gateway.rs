//! A simulated gateway: it sends of a pool the reports that an agent would.

use std::net::{Ipv4Addr, SocketAddr};

use common::{
    Name,
    message::{
        BackendLoad, Replica, ReplicaState, Report, RunnerReport, Stamp, TrafficReport, Usage,
    },
    spec::ServiceSpec,
};
use control::Target;

use crate::pool::{Finished, Integrals, Pool};

#[derive(Clone, Debug)]
pub struct Gateway {
    name: Name,
    second_end_s: f64,
    sequence: u64,
    traffic: TrafficReport,
    coarse: Option<CoarseLatencies>,
    before: Integrals,
}

/// Tells only whether requests were in time. Sketches are most of a simulation's cost, and some policies read none.
#[derive(Clone, Debug)]
struct CoarseLatencies {
    limit_s: f64,
    /// By age in reports: the requests that were in time, and those that were late.
    counts: Vec<[u32; 2]>,
}

impl Gateway {
    /// Begins at the whole second `now_s`. With `is_detailed` it reports every latency.
    pub fn new(now_s: f64, spec: &ServiceSpec, is_detailed: bool) -> Self {
        let coarse = CoarseLatencies { limit_s: spec.measured_limit_s(), counts: Vec::new() };
        Self {
            name: Name::sanitized("simulated"),
            second_end_s: now_s + 1.0,
            sequence: 0,
            traffic: TrafficReport::default(),
            coarse: (!is_detailed).then_some(coarse),
            before: Integrals::default(),
        }
    }

    #[inline]
    pub fn count_arrivals(&mut self, count: u32) {
        self.traffic.arrivals += count;
    }

    /// Counts one request, and notes when within its second it came.
    #[inline]
    pub fn time_arrival(&mut self, arrival_s: f64) {
        self.traffic.arrivals += 1;
        if self.coarse.is_none() {
            self.traffic.time_arrival(arrival_s);
        }
    }

    #[inline]
    pub fn record(&mut self, finished: &Finished) {
        if !finished.ok {
            self.traffic.failed += 1;
            return;
        }
        let age = (self.second_end_s - finished.request.arrival_s).next_down() as usize;
        if let Some(coarse) = &mut self.coarse {
            if coarse.counts.len() <= age {
                coarse.counts.resize(age + 1, [0; 2]);
            }
            coarse.counts[age][usize::from(finished.latency_s > coarse.limit_s)] += 1;
        } else {
            self.traffic.cohort(age as u32).record(finished.latency_s);
            self.traffic.record_work(finished.outstanding, finished.served_s);
        }
    }

    /// Closes the second to whose end `pool` has been advanced. The target is what a platform would tell of the pool.
    pub fn report(&mut self, pool: &mut Pool) -> (Report, Target) {
        let now = pool.integrals();
        let before = std::mem::replace(&mut self.before, now);
        let mut traffic = TrafficReport {
            interval_s: 1.0,
            in_flight: pool.open_requests(),
            concurrency: (now.request_s - before.request_s).max(0.0),
            ..std::mem::take(&mut self.traffic)
        };
        if let Some(coarse) = &mut self.coarse {
            for (age, [in_time, late]) in (0..).zip(coarse.counts.drain(..)) {
                let latencies = traffic.cohort(age);
                latencies.record_many(coarse.limit_s / 2.0, in_time);
                latencies.record_many(coarse.limit_s * 2.0, late);
            }
        } else {
            traffic.occupancy = pool.take_occupancy();
        }

        let ready_s = now.ready_replica_s - before.ready_replica_s;
        let cpu_share = (now.busy_replica_s - before.busy_replica_s) / ready_s;
        let usage = Usage {
            cpu_cores: (ready_s > 0.0).then(|| cpu_share.clamp(0.0, 1.0)),
            cpu_limit_cores: Some(1.0),
            ..Usage::default()
        };
        let counts = pool.counts();
        let mut replicas = Vec::with_capacity(counts.total() as usize);
        traffic.backends.reserve(counts.total() as usize);
        for load in pool.take_loads() {
            let address = SocketAddr::from((Ipv4Addr::from(load.index), 1));
            traffic.backends.push(BackendLoad {
                address,
                requests: load.requests,
                outstanding: load.outstanding,
            });
            let usage = if load.state == ReplicaState::Ready { usage } else { Usage::default() };
            replicas.push(Replica {
                owner: self.name.clone(),
                address,
                state: load.state,
                startup_s: None,
                usage,
            });
        }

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
