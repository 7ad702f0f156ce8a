//! What agents publish.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

use super::{
    MAX_CORES, MAX_COUNTER, MAX_REQUESTS, MAX_TIME_S, MAX_UNIX_S, Message, Occupancy, RouteTraffic,
    StreamTraffic, Weightless, Work, mix::MAX_ROUTES, up_to,
};
use crate::{Name, Sketch};

/// The parts into which [`Traffic::arrivals_by_phase`] cuts a second.
pub const PHASES: usize = 64;

/// One service on one node, over the second that just ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub cluster: Name,
    pub service: Name,
    /// The node, or for a sidecar its pod or machine.
    pub node: Name,
    pub stamp: Stamp,
    /// `None` when this agent does not time the service's requests, or could not this time.
    pub traffic: Option<TrafficReport>,
    /// `None` when this agent does not run the service's replicas.
    pub runner: Option<RunnerReport>,
    /// The replica that a sidecar stands beside.
    pub usage: Option<Usage>,
    /// Set in an agent's last report, so that its silence is not taken for a fault.
    pub leaving: bool,
}

/// Orders one sender's messages without trusting its wall clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// Random, and new each time the sender starts.
    pub boot_id: u32,
    /// Rises by one with each message on this subject.
    pub sequence: u64,
    /// Monotonic time since the sender started.
    pub uptime_s: f64,
    pub unix_s: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    #[default]
    Gateway,
    Sidecar,
    /// Read from a Prometheus histogram, which counts requests as they end and knows no queue.
    Scrape,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrafficReport {
    pub source: Source,
    pub interval_s: f64,
    /// Requests that began, refused ones and streams included.
    pub arrivals: u32,
    /// Requests that ended badly: 5xx, 429, a failing gRPC status, a broken body, a time-out, a refusal.
    pub failed: u32,
    /// Latencies of the requests that ended well, by the report in which they arrived.
    /// A stream's is the time to the first byte of its body.
    pub finished: Vec<Cohort>,
    /// Latencies of the successful requests that found their replica idle.
    pub unqueued: Sketch,
    /// Successful requests by how busy they found their replica.
    pub by_load: Vec<LoadBin>,
    #[serde(default, skip_serializing_if = "Occupancy::is_empty")]
    pub occupancy: Occupancy,
    /// Arrivals by the 64th of the wall clock's second in which they came; empty if none was timed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arrivals_by_phase: Vec<u32>,
    /// Requests open at the interval's end, held ones and streams that end by themselves included.
    pub in_flight: u32,
    /// The time average of `in_flight`.
    pub concurrency: f64,
    /// Connections open at the interval's end that are no work: idle streams, and slow clients' downloads.
    pub streams: u32,
    /// For a gateway, each replica that it routes to or still has a request or stream on.
    pub backends: Vec<BackendLoad>,
    /// The same requests by route; empty if the source knows no paths.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<RouteTraffic>,
    /// Requests that a replica turned away at once with 429, by how busy it was.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<LoadBin>,
    /// They are among `arrivals` and `finished`, but not in the figures on load.
    #[serde(default, skip_serializing_if = "Weightless::is_empty")]
    pub weightless: Weightless,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streaming: Option<StreamTraffic>,
    /// Set where there are streams or weightless requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<Work>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cohort {
    /// How many reports ago these requests arrived: 0 is this one.
    pub age: u32,
    pub latency: Sketch,
}

/// Times from dispatch to completion of the requests that made their replica's count `outstanding`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoadBin {
    /// From 1, this request included, as [`LoadBin::level`] rounds it.
    pub outstanding: u32,
    pub count: f64,
    pub sum_s: f64,
    pub sum_squares_s2: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackendLoad {
    pub address: SocketAddr,
    pub requests: u32,
    pub outstanding: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunnerReport {
    /// Acknowledges an [`Assignment`](super::Assignment); 0 before the first.
    pub assignment_version: u64,
    pub replicas: Vec<Replica>,
    /// Replicas in a row that ended or timed out before they were ready.
    pub failed_starts: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replica {
    /// The cluster whose traffic it serves; another than the node's own for overflow.
    pub owner: Name,
    /// Where gateways reach it.
    pub address: SocketAddr,
    pub state: ReplicaState,
    /// How long it took to become ready; `None` before that, and when it was found running.
    pub startup_s: Option<f64>,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReplicaState {
    Starting,
    Ready,
    /// Was ready, and now fails its readiness check.
    Unready,
    Draining,
}

/// `None` is unknown, which is not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_cores: Option<f64>,
    /// The cgroup's quota if there is one, else what the service requests, else the machine's cores.
    pub cpu_limit_cores: Option<f64>,
    /// The share of scheduler periods in which the quota ran out.
    pub throttled_share: Option<f64>,
    pub memory_bytes: Option<u64>,
}

/// A node's heartbeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub cluster: Name,
    pub node: Name,
    pub stamp: Stamp,
    /// What replicas may reserve.
    pub cpu_cores: f64,
    pub memory_bytes: u64,
    pub max_replicas: Option<u32>,
    pub usage: Usage,
    pub labels: BTreeMap<String, String>,
    /// Publishes that the broker's permissions refused.
    pub refused_publishes: u64,
    pub leaving: bool,
}

impl Cohort {
    /// The latencies of `age` in an ascending list, added if need be.
    pub fn entry(cohorts: &mut Vec<Self>, age: u32) -> &mut Sketch {
        let index =
            cohorts.binary_search_by_key(&age, |cohort| cohort.age).unwrap_or_else(|index| {
                cohorts.insert(index, Self { age, ..Self::default() });
                index
            });
        &mut cohorts[index].latency
    }
}

impl LoadBin {
    /// Exact up to 16, then eight levels to each doubling, which keeps a report small.
    #[inline]
    pub fn level(outstanding: u32) -> u32 {
        let dropped_bits = (32 - outstanding.leading_zeros()).saturating_sub(4);
        (outstanding >> dropped_bits << dropped_bits).max(1)
    }

    /// The bin for `outstanding` in an ascending list, added if need be.
    #[inline]
    pub fn entry(bins: &mut Vec<Self>, outstanding: u32) -> &mut Self {
        let outstanding = Self::level(outstanding);
        let index = bins.binary_search_by_key(&outstanding, |bin| bin.outstanding).unwrap_or_else(
            |index| {
                bins.insert(index, Self { outstanding, ..Self::default() });
                index
            },
        );
        &mut bins[index]
    }

    /// Adds `others` to an ascending list.
    #[inline]
    pub fn merge_all(bins: &mut Vec<Self>, others: &[Self]) {
        others.iter().for_each(|bin| Self::entry(bins, bin.outstanding).merge(bin));
    }

    #[inline]
    pub fn record(&mut self, seconds: f64) {
        self.merge(&Self {
            outstanding: self.outstanding,
            count: 1.0,
            sum_s: seconds,
            sum_squares_s2: seconds * seconds,
        });
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.sum_s += other.sum_s;
        self.sum_squares_s2 += other.sum_squares_s2;
    }

    pub(super) fn is_sane(&self) -> bool {
        up_to(MAX_REQUESTS, [self.count, f64::from(self.outstanding)])
            && up_to(self.count * MAX_TIME_S, [self.sum_s])
            && up_to(self.count * MAX_TIME_S * MAX_TIME_S, [self.sum_squares_s2])
    }
}

impl Stamp {
    /// Whether this message should replace the one stamped `held`, which came on the same subject.
    ///
    /// Within one boot, uptime decides, because a sequence can begin again: an autoscaler counts its
    /// statuses anew after it has stood by. The sequence only orders messages of the same instant.
    /// Boots have no order, so a message of another boot always counts as newer.
    pub fn supersedes(&self, held: &Self) -> bool {
        self.boot_id != held.boot_id
            || (self.uptime_s, self.sequence) > (held.uptime_s, held.sequence)
    }

    pub(super) fn is_sane(&self) -> bool {
        self.sequence < MAX_COUNTER && up_to(MAX_UNIX_S, [self.uptime_s, self.unix_s])
    }
}

impl Usage {
    /// CPU in use as a share of the limit.
    pub fn cpu_share(&self) -> Option<f64> {
        Some(self.cpu_cores? / self.cpu_limit_cores.filter(|limit| *limit >= 1e-3)?)
    }

    fn is_sane(&self) -> bool {
        up_to(MAX_CORES, self.cpu_cores.into_iter().chain(self.cpu_limit_cores))
            && up_to(1.0, self.throttled_share)
    }
}

impl TrafficReport {
    /// The latencies of the successful requests that arrived `age` reports ago.
    pub fn cohort(&mut self, age: u32) -> &mut Sketch {
        Cohort::entry(&mut self.finished, age)
    }

    /// Lists a route, and adds its arrivals and latencies to the totals.
    pub fn add_route(&mut self, route: RouteTraffic) {
        self.arrivals = self.arrivals.saturating_add(route.arrivals);
        route.finished.iter().for_each(|cohort| self.cohort(cohort.age).merge(&cohort.latency));
        self.unqueued.merge(&route.unqueued);
        match self.routes.iter_mut().find(|listed| listed.route == route.route) {
            Some(listed) => listed.merge(&route),
            None => self.routes.push(route),
        }
    }

    /// Records when within its second a request came. Count it in `arrivals` too.
    #[inline]
    pub fn time_arrival(&mut self, unix_s: f64) {
        self.arrivals_by_phase.resize(PHASES, 0);
        self.arrivals_by_phase[(unix_s * PHASES as f64) as u64 as usize % PHASES] += 1;
    }

    fn is_sane(&self) -> bool {
        let counts = [self.arrivals, self.failed, self.in_flight, self.streams].map(f64::from);
        (1e-3..=3_600.0).contains(&self.interval_s)
            && up_to(MAX_REQUESTS, counts.into_iter().chain([self.concurrency]))
            && up_to(MAX_REQUESTS, self.finished.iter().map(|cohort| cohort.latency.count() as f64))
            && self.by_load.iter().chain(&self.refusals).all(LoadBin::is_sane)
            && self.routes.len() <= MAX_ROUTES
            && self.routes.iter().all(RouteTraffic::is_sane)
            && up_to(MAX_REQUESTS, [self.weightless.work_s, self.weightless.arrivals.into()])
            && self.streaming.iter().all(StreamTraffic::is_sane)
            && self.occupancy.is_sane()
            && [0, PHASES].contains(&self.arrivals_by_phase.len())
            && self.arrivals_by_phase.iter().all(|count| *count <= self.arrivals)
    }
}

impl Replica {
    pub(super) fn is_sane(&self) -> bool {
        up_to(MAX_TIME_S, self.startup_s) && self.usage.is_sane()
    }
}

impl Message for Report {
    fn subject(&self) -> String {
        format!("simuscale.telemetry.{}.service.{}.{}", self.cluster, self.service, self.node)
    }

    fn is_sane(&self) -> bool {
        self.stamp.is_sane()
            && self.traffic.iter().all(TrafficReport::is_sane)
            && self.usage.iter().all(Usage::is_sane)
            && self.runner.iter().all(|runner| runner.assignment_version < MAX_COUNTER)
            && self.runner.iter().flat_map(|runner| &runner.replicas).all(Replica::is_sane)
    }
}

impl Message for NodeReport {
    fn subject(&self) -> String {
        format!("simuscale.telemetry.{}.node.{}", self.cluster, self.node)
    }

    fn is_sane(&self) -> bool {
        self.stamp.is_sane()
            && up_to(MAX_CORES, [self.cpu_cores])
            && self.usage.is_sane()
            && self.labels.len() <= 256
    }
}
