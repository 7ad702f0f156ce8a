//! The count with which a policy begins a comparison: where it would stand after a while at the first load.

use common::spec::Policy;
use twin::Traffic;

use crate::{Setup, Telemetry, run_with};

const FIRST_LOAD_S: f64 = 30.0;
/// The warm-up lasts for this many requests, within these bounds.
const WARM_UP_REQUESTS: f64 = 100_000.0;
const WARM_UP_S: (f64, f64) = (15.0, 900.0);
/// The first guess for a policy that has no target of its own.
const USUAL_UTILISATION: f64 = 0.7;

fn first_rps(traffic: &Traffic) -> f64 {
    let span_s = traffic.duration_s().clamp(1.0, FIRST_LOAD_S);
    let requests = match traffic {
        Traffic::Rates { steps, .. } => {
            let steps = steps.iter().copied().take_while(|step| step.0 < span_s).collect();
            Traffic::Rates { steps, duration_s: span_s }.expected_requests()
        }
        _ => traffic.arrivals(0).take_while(|arrival| arrival.time_s < span_s).count() as f64,
    };
    requests / span_s
}

/// The median count in the last third of a run at the traffic's first load. `setup.initial` plays no part.
pub fn settled_count(setup: &Setup, telemetry: Telemetry, traffic: &Traffic) -> u32 {
    let (rps, servers) = (first_rps(traffic), setup.replica.servers());
    let utilisation = match setup.spec.policy {
        Policy::Fixed(count) => return count,
        _ if rps == 0.0 => return setup.spec.min_replicas,
        Policy::Hpa { target, .. } | Policy::Kpa { target } => target.min(1.0),
        _ => USUAL_UTILISATION,
    };
    let guess = (rps * setup.service_time.mean_s() / servers / utilisation).ceil() as u32;
    let steady = Traffic::steady(rps, (WARM_UP_REQUESTS / rps).clamp(WARM_UP_S.0, WARM_UP_S.1));
    // One seed for all, so that a comparison's seed changes its draws and not its start.
    let warm_up = Setup { initial: guess, seed: 0, wants_latencies: false, ..setup.clone() };
    let mut counts = Vec::new();
    run_with(&warm_up, telemetry, &steady, None, &mut |second| counts.push(second.replicas));
    let mut last_third = counts.split_off(2 * counts.len() / 3);
    last_third.sort_unstable();
    last_third[last_third.len() / 2]
}
