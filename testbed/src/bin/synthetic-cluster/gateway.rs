//! Queues drawn requests on the routes that it was sent, so that a wrong count shows.

use std::{
    collections::{BTreeMap, VecDeque},
    f64::consts::TAU,
    net::SocketAddr,
};

use common::message::{BackendLoad, Cohort, LoadBin, Occupancy, TrafficReport};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use rand_distr::{Exp1, StandardNormal};

/// The load rises and falls by `WAVE_SHARE` of its mean.
const WAVE_S: f64 = 300.0;
const WAVE_SHARE: f64 = 0.4;
/// Work is log-normal, with this mean and this standard deviation of its logarithm.
const SERVICE_S: f64 = 0.2;
const SERVICE_SIGMA: f64 = 0.32;

struct Route {
    address: SocketAddr,
    /// When each of its open requests ends, ascending.
    ends_s: VecDeque<f64>,
    requests: u32,
    clocked_until_s: f64,
}

struct OpenRequest {
    arrival_s: f64,
    end_s: f64,
    /// On its replica when it came, itself included.
    outstanding: u32,
}

pub(crate) struct Gateway {
    random: SmallRng,
    mean_rps: f64,
    phase: f64,
    now_s: f64,
    routes: Vec<Route>,
    open: Vec<OpenRequest>,
    occupancy: Occupancy,
}

impl Route {
    /// Advances to `at_s`, and returns the requests that are open then.
    fn outstanding(&mut self, at_s: f64, occupancy: &mut Occupancy) -> u32 {
        loop {
            let open = self.ends_s.len() as u32;
            let end_s = self.ends_s.pop_front_if(|end_s| *end_s <= at_s);
            let from_s = std::mem::replace(&mut self.clocked_until_s, end_s.unwrap_or(at_s));
            occupancy.add(open, self.clocked_until_s - from_s, end_s.map_or(0.0, |_| 1.0));
            if end_s.is_none() {
                return open;
            }
        }
    }
}

impl Gateway {
    pub(crate) fn new(seed: u64, mean_rps: f64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let phase = random.random_range(0.0..TAU);
        let (routes, open, occupancy) = Default::default();
        Self { random, mean_rps, phase, now_s: 0.0, routes, open, occupancy }
    }

    pub(crate) fn route_to(&mut self, addresses: impl Iterator<Item = SocketAddr>) {
        let mut ends_s: BTreeMap<_, _> =
            self.routes.drain(..).map(|route| (route.address, route.ends_s)).collect();
        self.routes.extend(addresses.map(|address| Route {
            address,
            ends_s: ends_s.remove(&address).unwrap_or_default(),
            requests: 0,
            clocked_until_s: self.now_s,
        }));
    }

    /// To an idle route, or else the least busy. The search begins anywhere, so that routes share the load.
    fn dispatch(&mut self, arrival_s: f64) {
        let (count, mut least) = (self.routes.len(), (u32::MAX, 0));
        let first = self.random.random_range(0..count);
        for at in (first..count).chain(0..first) {
            let outstanding = self.routes[at].outstanding(arrival_s, &mut self.occupancy);
            if outstanding < least.0 {
                least = (outstanding, at);
            }
            if outstanding == 0 {
                break;
            }
        }
        let normal: f64 = self.random.sample(StandardNormal);
        let work_s = SERVICE_S * (SERVICE_SIGMA * (normal - SERVICE_SIGMA / 2.0)).exp();
        let route = &mut self.routes[least.1];
        let end_s = route.ends_s.back().unwrap_or(&arrival_s) + work_s;
        route.ends_s.push_back(end_s);
        route.requests += 1;
        self.open.push(OpenRequest { arrival_s, end_s, outstanding: least.0 + 1 });
    }

    pub(crate) fn next_second(&mut self) -> TrafficReport {
        let (from_s, to_s) = (self.now_s, self.now_s + 1.0);
        let rps = self.mean_rps * (1.0 + WAVE_SHARE * (self.phase + TAU * from_s / WAVE_S).sin());
        let mut report = TrafficReport { interval_s: 1.0, ..TrafficReport::default() };
        while !self.routes.is_empty() {
            self.now_s += self.random.sample::<f64, _>(Exp1) / rps;
            if self.now_s >= to_s {
                break;
            }
            self.dispatch(self.now_s);
            report.arrivals += 1;
        }
        self.now_s = to_s;

        let open_s = |open: &OpenRequest| open.end_s.min(to_s) - open.arrival_s.max(from_s);
        report.concurrency = self.open.iter().map(open_s).sum();
        for ended in self.open.extract_if(.., |open| open.end_s < to_s) {
            let (took_s, age) = (ended.end_s - ended.arrival_s, from_s - ended.arrival_s.floor());
            Cohort::entry(&mut report.finished, age as u32).record(took_s);
            if ended.outstanding == 1 {
                report.unqueued.record(took_s);
            }
            LoadBin::entry(&mut report.by_load, ended.outstanding).record(took_s);
        }
        let backend = |route: &mut Route| BackendLoad {
            address: route.address,
            requests: std::mem::take(&mut route.requests),
            outstanding: route.outstanding(to_s, &mut self.occupancy),
        };
        TrafficReport {
            in_flight: self.open.len() as u32,
            backends: self.routes.iter_mut().map(backend).collect(),
            occupancy: std::mem::take(&mut self.occupancy),
            ..report
        }
    }
}
