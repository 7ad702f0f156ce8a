use common::{service_time::ServiceTime, spec::Balancer};
use simuscale_sim::{Measures, Setup, Traffic, run};

use crate::{assert_within, setup};

const SERVICE_MS: f64 = 10.0;
const EXPONENTIAL: ServiceTime = ServiceTime::Exponential { mean_s: SERVICE_MS / 1e3 };

/// `load` is in busy servers.
fn measure(setup: &Setup, load: f64) -> Measures {
    let rps = load * 1e3 / SERVICE_MS;
    run(setup, &Traffic::steady(rps, 6e5 / rps), |_| {})
}

#[test]
fn m_m_1() {
    let measures = measure(&setup("fixed:1", EXPONENTIAL), 0.7);
    assert_within(0.03, measures.mean_ms, SERVICE_MS / 0.3);
    assert_within(0.03, measures.p95_ms, 20_f64.ln() * SERVICE_MS / 0.3);
}

#[test]
fn m_m_c_as_a_shared_queue_and_as_slots() {
    // Erlang's C for 4 servers and a load of 3.
    let waiting_share = 13.5 / (1.0 + 3.0 + 4.5 + 4.5 + 13.5);
    let (mut shared, mut slotted) = (setup("fixed:4", EXPONENTIAL), setup("fixed:1", EXPONENTIAL));
    (shared.spec.balancer, slotted.replica.slots) = (Balancer::SharedQueue, 4);
    for setup in [shared, slotted] {
        assert_within(0.03, measure(&setup, 3.0).mean_ms, SERVICE_MS * (1.0 + waiting_share));
    }
}

#[test]
fn a_random_balancer_makes_each_replica_m_m_1() {
    let mut setup = setup("fixed:4", EXPONENTIAL);
    setup.spec.balancer = Balancer::Random;
    assert_within(0.03, measure(&setup, 2.4).mean_ms, SERVICE_MS / 0.4);
}

#[test]
fn m_g_1_by_pollaczek_and_khinchine() {
    for variation in [0.0, 0.3, 1.2] {
        let measures =
            measure(&setup("fixed:1", ServiceTime::lognormal(SERVICE_MS / 1e3, variation)), 0.6);
        assert_within(
            0.03,
            measures.mean_ms,
            SERVICE_MS * (1.0 + 0.6 / 0.4 * (1.0 + variation * variation) / 2.0),
        );
    }
}

#[test]
fn processor_sharing_does_not_depend_on_the_shape() {
    for variation in [0.0, 1.5] {
        let mut setup = setup("fixed:1", ServiceTime::lognormal(SERVICE_MS / 1e3, variation));
        (setup.replica.slots, setup.replica.cores) = (10_000, Some(1.0));
        assert_within(0.03, measure(&setup, 0.6).mean_ms, SERVICE_MS / 0.4);
    }
}
