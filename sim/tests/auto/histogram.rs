//! `auto` when all that it sees is a histogram, scraped every 30 s.

use common::{message::Step, spec::Balancer};
use simuscale_sim::{Measures, Pattern, Setup, Traffic, run, run_with};

use crate::services::{on_requests, sharing};

fn scraped(setup: &Setup, traffic: &Traffic) -> (Measures, Step) {
    let (telemetry, mut last) = ("prometheus:30s".parse().unwrap(), None);
    let measures =
        run_with(setup, telemetry, traffic, None, &mut |second| last = Some(second.step.clone()));
    (measures, last.unwrap())
}

#[test]
fn it_learns_the_replica_and_keeps_the_target_for_little_more_than_with_an_agent() {
    let base = Setup { initial: 10, ..on_requests(1.0, 0.98, Balancer::Random) };
    let mut four_slots = base.clone();
    four_slots.replica.slots = 4;
    for (setup, servers) in [(sharing(1.0, base), 1), (four_slots, 4)] {
        let rps = 40.0 * f64::from(servers);
        let traffic = Pattern::Wave.traffic(rps, 1.5 * rps, 2_400.0);
        let (measures, last) = scraped(&setup, &traffic);
        let with_agent = run(&setup, &traffic, |_| {});
        assert!(measures.keeps_objective(), "{measures:?}");
        assert!(
            measures.mean_replicas < 1.3 * with_agent.mean_replicas,
            "{measures:?} {with_agent:?}"
        );
        assert_eq!(last.capacity.slots, servers);
        assert!((last.capacity.service_s.unwrap() / 0.1 - 1.0).abs() < 0.1, "{:?}", last.capacity);
    }
}
