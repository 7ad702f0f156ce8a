//! The simulator against theory, fits against known distributions, and the papers' tuners.

mod fits;
mod queueing;
mod runs;
mod tuners;

use common::{
    service_time::ServiceTime,
    spec::{Objective, ServiceSpec},
};
use simuscale_sim::{Setup, pool::ReplicaModel};

fn setup(policy: &str, service_time: ServiceTime) -> Setup {
    let objective = Objective { latency_s: 0.6, percentile: 95.0, budget: 0.05 };
    let spec =
        ServiceSpec { policy: policy.parse().unwrap(), ..ServiceSpec::new(objective, 1, 20) };
    Setup {
        spec,
        replica: ReplicaModel::new(1, 2.0),
        service_time,
        initial: 4,
        seed: 1,
        wants_latencies: false,
    }
}

#[track_caller]
fn assert_within(share: f64, found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < share, "{found} is not within {share} of {expected}");
}
