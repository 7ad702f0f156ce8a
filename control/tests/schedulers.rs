//! What holds of the local and global schedulers for any nodes and counts. The seed is fixed.

use std::collections::BTreeMap;

use common::{
    Name,
    message::{NodeReport, Report, RunnerReport, ServiceRoom, Stamp, Usage},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use simuscale_control::{
    fleet::{ClusterLink, Fleet, grants},
    scheduler::Resources,
};

fn name(index: usize) -> Name {
    Name::sanitized(&index.to_string())
}

/// Each node can run each service. Both are given by their cores, and named by their positions.
fn fleet_of(node_cores: &[u32], service_cores: &[u32]) -> Fleet {
    let mut fleet = Fleet::new(name(0));
    for (service, &cores) in service_cores.iter().enumerate() {
        fleet.set_service(&name(service), Resources { cpu_cores: cores.into(), memory_bytes: 0.0 });
    }
    for (node, &cores) in node_cores.iter().enumerate() {
        let heartbeat = NodeReport {
            cluster: name(0),
            node: name(node),
            stamp: Stamp::default(),
            cpu_cores: cores.into(),
            memory_bytes: 1 << 30,
            max_replicas: None,
            usage: Usage::default(),
            labels: BTreeMap::new(),
            refused_publishes: 0,
            leaving: false,
        };
        fleet.hear_node(0.0, 0.0, heartbeat);
        for service in 0..service_cores.len() {
            let report = Report {
                cluster: name(0),
                service: name(service),
                node: name(node),
                stamp: Stamp::default(),
                traffic: None,
                runner: Some(RunnerReport::default()),
                usage: None,
                leaving: false,
            };
            fleet.hear_report(0.0, &report);
        }
    }
    fleet
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_fleet_places_all_that_fits_moves_nothing_and_overfills_no_node(
        node_cores in vec(1..9u32, 1..6),
        service_cores in vec(1..4u32, 3),
        decisions in vec((0..3usize, 0..12u32), 1..20),
    ) {
        let mut fleet = fleet_of(&node_cores, &service_cores);
        let mut placed = vec![vec![0; node_cores.len()]; 3];
        for (service, desired) in decisions {
            let assignment = fleet.assign(0.0, &name(service), Some(desired)).unwrap();
            let on_node = |node| assignment.nodes[&name(node)].iter().map(|quota| quota.replicas).sum();
            let after: Vec<u32> = (0..node_cores.len()).map(on_node).collect();
            let before = std::mem::replace(&mut placed[service], after.clone());

            let total: u32 = after.iter().sum();
            let changes: u32 = before.iter().zip(&after).map(|(old, new)| old.abs_diff(*new)).sum();
            prop_assert_eq!(changes, total.abs_diff(before.iter().sum()));
            prop_assert_eq!(total + fleet.room(&name(service)).unwrap().overflow, desired);
            for (node, &cores) in node_cores.iter().enumerate() {
                let used: u32 = placed.iter().zip(&service_cores).map(|(counts, each)| counts[node] * each).sum();
                prop_assert!(used <= cores);
                prop_assert!(total == desired || used + service_cores[service] > cores);
            }
        }
    }

    #[test]
    fn grants_use_only_links_and_room_and_leave_none_that_is_needed(
        overflow_and_room in vec((0..8u32, 0..8u32), 4),
        links in vec((0..4usize, 0..4usize, 0.0..0.2), 0..6),
    ) {
        let names: Vec<Name> = (0..4).map(name).collect();
        let rooms: Vec<_> = overflow_and_room
            .iter()
            .map(|&(overflow, room)| ServiceRoom { overflow, room, ..ServiceRoom::default() })
            .collect();
        let links: Vec<_> = links
            .iter()
            .map(|&(from, to, round_trip_s)| ClusterLink { between: [name(from), name(to)], round_trip_s })
            .collect();
        let heard = names.iter().zip(rooms.iter().map(|room| (room, true))).collect();
        let grants = grants(&name(0), &heard, &links, Stamp::default());
        prop_assert_eq!(grants.len(), 4);

        for (owner, asking) in names.iter().zip(&rooms) {
            let (mut granted, mut within_reach) = (0, 0);
            for (grant, host) in grants.iter().zip(&rooms) {
                let ends = [owner, &grant.cluster];
                let is_linked = *owner != grant.cluster
                    && links.iter().any(|link| ends.iter().all(|end| link.between.contains(end)));
                let hosted: u32 = grant.host.iter().map(|quota| quota.replicas).sum();
                let own: u32 = grant.host.iter().filter(|quota| quota.owner == *owner).map(|quota| quota.replicas).sum();
                prop_assert!(hosted <= host.room && (is_linked || own == 0));
                granted += own;
                within_reach += if is_linked { host.room - hosted } else { 0 };
            }
            prop_assert!(granted == asking.overflow || (granted < asking.overflow && within_reach == 0));
        }
    }
}
