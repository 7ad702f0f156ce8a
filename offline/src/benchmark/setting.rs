//! One service as people run it.

use common::{
    service_time::ServiceTime,
    spec::{Balancer, DEFAULT_REQUEST_WINDOW_S, Objective, ServiceSpec},
};
use serde::Serialize;
use sim::{Setup, Traffic, pool::ReplicaModel};

const MIN_REPLICAS: u32 = 2;

/// The names are the columns of `cases.csv`. There is no network time, and the time-out is the default one.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Setting {
    pub(super) case: String,
    /// The mean and the coefficient of variation of a log-normal service time.
    pub(super) service_ms: f64,
    pub(super) cv: f64,
    pub(super) concurrency: u32,
    pub(super) cores: Option<f64>,
    pub(super) balancer: Balancer,
    pub(super) cold_start_s: f64,
    pub(super) slo_ms: f64,
    /// Without a budget, this is the target share of requests.
    pub(super) percentile: f64,
    pub(super) budget_pct: Option<f64>,
    pub(super) max: u32,
    pub(super) initial: u32,
}

pub(super) struct SuiteCase {
    pub(super) setting: Setting,
    pub(super) traffic: Traffic,
    /// `None` if the peers have yet to be run.
    pub(super) peers: Option<PeerFigures>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(super) struct PeerFigures {
    /// The mean replicas of the cheapest peer within budget; `None` if no peer is.
    pub(super) best_replicas: Option<f64>,
    /// Of a stock HPA at 50%.
    pub(super) hpa50_starts: Option<f64>,
}

impl Setting {
    /// The controller is told only the objective, the range and the balancer.
    pub(super) fn setup(&self, seed: u64) -> Setup {
        let latency_s = self.slo_ms / 1e3;
        let objective =
            self.budget_pct
                .map_or(Objective::on_requests(latency_s, self.percentile / 100.0), |pct| {
                    Objective { latency_s, percentile: self.percentile, budget: pct / 100.0 }
                });
        Setup {
            spec: ServiceSpec {
                balancer: self.balancer,
                request_window_s: self.budget_pct.is_none().then_some(DEFAULT_REQUEST_WINDOW_S),
                ..ServiceSpec::new(objective, MIN_REPLICAS, self.max)
            },
            replica: ReplicaModel {
                cores: self.cores,
                ..ReplicaModel::new(self.concurrency, self.cold_start_s)
            },
            service_time: ServiceTime::lognormal(self.service_ms / 1e3, self.cv),
            initial: self.initial,
            seed,
            wants_latencies: false,
        }
    }
}
