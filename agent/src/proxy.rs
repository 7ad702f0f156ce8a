//! The timing proxy. A sidecar is a gateway with one fixed backend.

mod answer_body;
mod backend;
mod balancer;
mod body;
mod client;
mod clients;
mod exchange;
mod failure;
mod flow;
mod forward;
mod headers;
mod limits;
mod meter;
mod occupancy;
mod outliers;
mod peer_body;
mod raw_target;
mod refusals;
mod replica;
mod route_kind;
mod timing;
mod upload;

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use common::{
    config::ServiceConfig,
    message::{Source, Suspect, TrafficReport},
    units::Seconds,
};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

pub(crate) use balancer::RouteTarget;
pub(crate) use client::Listener;
pub(crate) use clients::close_idle_clients;
pub(crate) use limits::raise_descriptor_limit;

use balancer::LoadBalancer;
use meter::RequestMeter;
use outliers::OutlierDetector;

pub(crate) struct Proxy {
    balancer: Arc<LoadBalancer>,
    meter: Mutex<RequestMeter>,
    settings: Mutex<ProxySettings>,
    outliers: Mutex<OutlierDetector>,
    started: Instant,
    /// Client connections and tunnels.
    clients: TaskTracker,
    /// While above 0, each response tells its client to reconnect.
    drain_calls: AtomicU32,
    /// Clients reach the replica another way, so a report of no requests would be wrong.
    is_bypassed: AtomicBool,
}

#[derive(Clone, Copy, Default)]
struct ProxySettings {
    /// For an answer's head.
    timeout: Option<Duration>,
    idle_timeout: Duration,
    stall_timeout: Duration,
    source: Source,
}

impl Proxy {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            balancer: Arc::default(),
            meter: Mutex::new(RequestMeter::new(Instant::now())),
            settings: Mutex::default(),
            outliers: Mutex::default(),
            started: Instant::now(),
            clients: TaskTracker::new(),
            drain_calls: AtomicU32::new(0),
            is_bypassed: AtomicBool::new(false),
        })
    }

    pub(crate) fn configure(&self, service: &ServiceConfig) {
        let source = if service.upstream.is_some() { Source::Sidecar } else { Source::Gateway };
        *self.settings.lock() = ProxySettings {
            timeout: service.response_timeout().map(Seconds::duration),
            idle_timeout: service.idle_timeout.duration(),
            stall_timeout: service.stall_timeout.duration(),
            source,
        };
        self.meter.lock().routes.table.set_ignore(&service.ignore);
        self.balancer.configure(service.balancer, service.max_held);
    }

    fn settings(&self) -> ProxySettings {
        *self.settings.lock()
    }

    fn is_draining(&self) -> bool {
        self.drain_calls.load(Relaxed) > 0
    }

    /// New requests go to these alone; those under way elsewhere finish.
    pub(crate) fn route_to(&self, targets: &[RouteTarget]) {
        self.balancer.route_to(targets);
    }

    /// The requests and streams open on one replica.
    pub(crate) fn open_on(&self, address: SocketAddr) -> u32 {
        self.balancer.open_on(address)
    }

    /// The replicas that are no longer routed to, and still send streams that will end by themselves.
    pub(crate) fn finishing(&self) -> Vec<SocketAddr> {
        self.balancer.finishing()
    }

    pub(crate) fn is_holding(&self) -> bool {
        self.balancer.is_holding()
    }

    pub(crate) fn has_clients(&self) -> bool {
        !self.clients.is_empty()
    }

    /// What happened since the last call.
    pub(crate) fn take_traffic(&self) -> TrafficReport {
        let (source, backends) = (self.settings().source, self.balancer.backends());
        let traffic = self.meter.lock().take(Instant::now(), &backends);
        let backends = self.balancer.take_loads();
        let backends = if source == Source::Gateway { backends } else { Vec::new() };
        TrafficReport { source, backends, ..traffic }
    }

    /// Ejects and readmits replicas by how their requests have ended. Call it before `take_traffic`.
    pub(crate) fn review_replicas(&self) -> Vec<Suspect> {
        if self.settings().source != Source::Gateway {
            return Vec::new();
        }
        let (backends, now_s) = (self.balancer.routed(), self.started.elapsed().as_secs_f64());
        let timeout_s = self.settings().timeout.unwrap_or(Duration::MAX).as_secs_f64();
        let latest: Vec<_> = backends.iter().map(|it| (it.address, it.take_outcomes())).collect();
        let mut outliers = self.outliers.lock();
        outliers.review(now_s, timeout_s, &latest);
        let mut suspects = Vec::new();
        for backend in backends {
            let address = backend.address;
            backend.is_ejected.store(outliers.is_ejected(address), Relaxed);
            let doubt = outliers.doubt(now_s, timeout_s, address);
            suspects.extend(doubt.map(|doubt| Suspect { address, doubt }));
        }
        suspects
    }

    pub(crate) fn has_been_idle_for(&self, time: Duration) -> bool {
        self.meter.lock().has_been_idle_for(time)
    }

    /// Returns what it was before.
    pub(crate) fn set_bypassed(&self, is_bypassed: bool) -> bool {
        self.is_bypassed.swap(is_bypassed, Relaxed)
    }

    pub(crate) fn is_bypassed(&self) -> bool {
        self.is_bypassed.load(Relaxed)
    }

    /// Sends clients elsewhere, and returns once nothing has been open or arrived for `quiet`.
    pub(crate) async fn wait_until_quiet(&self, quiet: Duration) {
        struct Call<'a>(&'a AtomicU32);
        impl Drop for Call<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.drain_calls.fetch_add(1, Relaxed);
        let _call = Call(&self.drain_calls);
        tokio::time::sleep(quiet).await;
        while !self.has_been_idle_for(quiet) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
