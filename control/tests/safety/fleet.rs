//! Agent-run nodes, and the local and global schedulers over them.

use std::{collections::BTreeMap, net::SocketAddr};

use common::{
    Name,
    message::{
        Assignment, Healing, NodeReport, Replica, ReplicaState, Report, RunnerReport, Source,
        Stamp, Usage,
    },
};
use simuscale_control::{
    fleet::{self, Fleet, Link},
    scheduler::Resources,
};

use crate::world::{name, report, serve};

const STARTUP_S: f64 = 3.0;

/// An agent that runs replicas as assignments say.
pub struct FakeAgent {
    pub name: Name,
    cluster: Name,
    cores: f64,
    host: u8,
    /// Each with the time at which it was started.
    pub replicas: Vec<(Replica, f64)>,
    started: u16,
    /// The last accepted assignment's version, and when it came.
    accepted: (u64, f64),
}

impl FakeAgent {
    pub fn new(cluster: &str, host: u8, cores: f64) -> Self {
        Self {
            name: name(&format!("node-{host}")),
            cluster: name(cluster),
            cores,
            host,
            replicas: Vec::new(),
            started: 0,
            accepted: (0, 0.0),
        }
    }

    pub fn ready(&self) -> u32 {
        self.replicas.iter().filter(|replica| replica.0.state == ReplicaState::Ready).count() as u32
    }

    pub fn follow(&mut self, now_s: f64, assignment: &Assignment) {
        if assignment.version < self.accepted.0 && now_s - self.accepted.1 < 15.0 {
            return;
        }
        self.accepted = (assignment.version, now_s);
        let Some(quotas) = assignment.nodes.get(&self.name) else { return };
        let mut left: BTreeMap<Name, u32> =
            quotas.iter().map(|quota| (quota.owner.clone(), quota.replicas)).collect();
        self.replicas.retain(|replica| {
            left.get_mut(&replica.0.owner)
                .filter(|left| **left > 0)
                .map(|left| *left -= 1)
                .is_some()
        });
        for owner in left.into_iter().flat_map(|(owner, count)| vec![owner; count as usize]) {
            self.started += 1;
            let address = SocketAddr::from(([127, 0, 0, self.host], self.started));
            self.replicas.push((
                Replica {
                    owner,
                    address,
                    state: ReplicaState::Starting,
                    startup_s: None,
                    usage: Usage::default(),
                },
                now_s,
            ));
        }
    }

    pub fn reports(&mut self, now_s: f64, stamp: Stamp) -> (NodeReport, Report) {
        for (replica, _) in
            self.replicas.iter_mut().filter(|replica| now_s - replica.1 >= STARTUP_S)
        {
            (replica.state, replica.startup_s) = (ReplicaState::Ready, Some(STARTUP_S));
        }
        let heartbeat = NodeReport {
            cluster: self.cluster.clone(),
            node: self.name.clone(),
            stamp,
            cpu_cores: self.cores,
            memory_bytes: 8 << 30,
            max_replicas: None,
            usage: Usage::default(),
            labels: BTreeMap::new(),
            refused_publishes: 0,
            leaving: false,
        };
        let replicas = self.replicas.iter().map(|replica| replica.0.clone()).collect();
        let runner =
            Some(RunnerReport { assignment_version: self.accepted.0, replicas, failed_starts: 0 });
        (
            heartbeat,
            Report {
                cluster: self.cluster.clone(),
                runner,
                ..report(self.name.clone(), stamp, None)
            },
        )
    }
}

pub fn fleet_of_one_core_replicas(cluster: &str) -> Fleet {
    let mut fleet = Fleet::new(name(cluster));
    fleet.set_service(&name("api"), Resources { cpu_cores: 1.0, memory_bytes: 1e6 });
    fleet
}

struct Cluster {
    fleet: Fleet,
    nodes: Vec<FakeAgent>,
    desired: u32,
    last: Option<Assignment>,
}

/// Edge, near and far; the near one is 30 ms from the edge, the far one 60 ms.
struct Clusters {
    all: BTreeMap<Name, Cluster>,
    now_s: f64,
}

impl Clusters {
    fn new() -> Self {
        let cluster = |text: &str, nodes: &[(u8, f64)]| {
            let nodes = nodes.iter().map(|node| FakeAgent::new(text, node.0, node.1)).collect();
            (
                name(text),
                Cluster { fleet: fleet_of_one_core_replicas(text), nodes, desired: 1, last: None },
            )
        };
        Self {
            all: [
                cluster("edge", &[(1, 4.0), (2, 2.0)]),
                cluster("near", &[(3, 4.0)]),
                cluster("far", &[(4, 32.0)]),
            ]
            .into(),
            now_s: 0.0,
        }
    }

    fn edge(&mut self) -> &mut Cluster {
        self.all.get_mut(&name("edge")).unwrap()
    }

    /// Returns the fewest routes that the edge had meanwhile.
    fn run(&mut self, seconds: u32) -> usize {
        let (api, mut fewest_routes) = (name("api"), usize::MAX);
        for _ in 0..seconds {
            self.now_s += 1.0;
            let (now_s, mut rooms) = (self.now_s, BTreeMap::new());
            let stamp = Stamp { sequence: now_s as u64, uptime_s: now_s, ..Stamp::default() };
            for (name, Cluster { fleet, nodes, desired, last }) in &mut self.all {
                for (heartbeat, report) in nodes.iter_mut().map(|node| node.reports(now_s, stamp)) {
                    fleet.hear_node(now_s, 0.0, heartbeat);
                    fleet.hear_report(now_s, &report);
                }
                *last = fleet.assign(now_s, &api, Some(*desired));
                nodes.iter_mut().for_each(|node| node.follow(now_s, last.as_ref().unwrap()));
                rooms.insert(name.clone(), fleet.status(now_s).1.remove(&api).unwrap());
            }
            let links = [("far", 0.06), ("near", 0.03)].map(|(other, round_trip_s)| Link {
                between: [name("edge"), name(other)],
                round_trip_s,
            });
            for grant in fleet::grants(
                &api,
                &rooms.iter().map(|(name, room)| (name, (room, true))).collect(),
                &links,
                stamp,
            ) {
                self.all.get_mut(&grant.cluster).unwrap().fleet.hear_grant(grant);
            }
            fewest_routes = fewest_routes.min(self.edge().last.as_ref().unwrap().routes.len());
        }
        fewest_routes
    }

    /// The edge's replicas, by host.
    fn placed(&self) -> Vec<(u8, usize)> {
        let of_edge = |node: &FakeAgent| {
            node.replicas.iter().filter(|replica| replica.0.owner == name("edge")).count()
        };
        let mut placed: Vec<_> = self
            .all
            .values()
            .flat_map(|cluster| &cluster.nodes)
            .map(|node| (node.host, of_edge(node)))
            .collect();
        placed.sort_unstable();
        placed
    }
}

#[test]
fn replicas_follow_free_capacity_and_overflow_to_the_nearest_cluster_with_room() {
    let mut clusters = Clusters::new();
    clusters.edge().desired = 3;
    clusters.run(10);
    assert_eq!(clusters.placed(), [(1, 2), (2, 1), (3, 0), (4, 0)]);
    clusters.edge().desired = 11;
    clusters.run(10);
    assert_eq!(clusters.placed(), [(1, 4), (2, 2), (3, 3), (4, 2)]);
    assert_eq!(
        clusters.edge().last.as_ref().unwrap().routes.iter().filter(|route| route.remote).count(),
        5
    );

    clusters.edge().nodes.push(FakeAgent::new("edge", 5, 8.0));
    assert!(clusters.run(15) >= 11, "load comes home only as replicas there become ready");
    assert_eq!(clusters.placed(), [(1, 4), (2, 2), (3, 0), (4, 0), (5, 5)]);
}

#[test]
fn a_standby_does_not_give_up_the_replicas_elsewhere() {
    let mut clusters = Clusters::new();
    clusters.edge().desired = 11;
    clusters.run(15);
    let (now_s, api) = (clusters.now_s, name("api"));
    let standby = &mut clusters.edge().fleet;
    standby.assign(now_s, &api, Some(1));
    assert_eq!(standby.status(now_s).1[&api].overflow, 0);
    standby.assign(now_s, &api, None);
    assert_eq!(standby.status(now_s).1[&api].overflow, 5);
}

#[test]
fn a_lost_node_is_replaced_and_trimmed_when_it_returns() {
    let mut clusters = Clusters::new();
    clusters.edge().desired = 3;
    clusters.run(10);
    let lost = clusters.edge().nodes.remove(1);
    clusters.run(12);
    assert_eq!(clusters.edge().nodes[0].ready(), 3);
    assert!(
        !clusters.edge().last.as_ref().unwrap().nodes.contains_key(&lost.name),
        "it may still serve, so it is not told to stop"
    );
    clusters.edge().nodes.push(lost);
    assert!(clusters.run(5) >= 3);
    assert_eq!(clusters.placed().iter().map(|node| node.1).sum::<usize>(), 3);
}

#[test]
fn a_replica_is_finishing_for_as_long_as_a_gateway_that_is_heard_says_so() {
    let (mut fleet, api) = (fleet_of_one_core_replicas("edge"), name("api"));
    let [first, second] = [1, 2].map(|port| SocketAddr::from(([127, 0, 0, 9], port)));
    let mut hear = |now_s: f64, host: u8, finishing: &[SocketAddr]| {
        let stamp = Stamp { sequence: now_s as u64, uptime_s: now_s, ..Stamp::default() };
        let (heartbeat, mut report) = FakeAgent::new("edge", host, 1.0).reports(now_s, stamp);
        report.traffic = Some(serve(Source::Gateway, 1, &mut 0.0, 10.0, 0.1));
        fleet.hear_node(now_s, 0.0, heartbeat);
        fleet.hear_report(now_s, &report);
        fleet.hear_healing(&report, Healing { finishing: finishing.into(), ..Healing::default() });
        fleet.finishing(&api)
    };
    assert_eq!(hear(1.0, 1, &[first]), [first]);
    assert_eq!(hear(1.0, 2, &[first, second]), [first, second]);
    assert_eq!(hear(2.0, 2, &[]), [first]);
    // The first gateway has gone silent.
    let last = (3..120).map(|now_s| hear(now_s.into(), 2, &[second])).last();
    assert_eq!(last, Some(vec![second]));
}
