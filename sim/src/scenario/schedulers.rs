//! Runs the live schedulers: a [`Fleet`] for each cluster, and the coordinator's grants between them.
//!
//! Live, every agent reports every second. Here a service is reported on only in the seconds in which
//! it has something to place, which keeps a large scenario quick. A fleet judges a service's nodes
//! only when it places that service, so it never takes the silence in between for a fault.

use std::collections::{BTreeMap, BTreeSet};

use common::message::ServiceRoom;
use control::fleet::{ClusterLink, Fleet, grants};

use super::{
    Scenario,
    agents::{Agents, Running, stamp_at},
    deployment::Deployment,
};
use crate::pool::Site;

/// The schedulers run this long before the first request: a fleet listens for three seconds before it
/// touches what it finds running, and overflow takes a second for each cluster that turns out to be full.
const SETUP_S: i32 = 10;

pub(super) struct Schedulers<'a> {
    agents: Agents<'a>,
    /// By cluster.
    fleets: Vec<Fleet>,
    links: Vec<ClusterLink>,
    services: Vec<ServiceReach>,
}

#[derive(Clone, Default)]
struct ServiceReach {
    /// Those that it has a deployment in, and those linked to them.
    clusters: BTreeSet<usize>,
    /// Whether any cluster last asked for room for it, or ran it for another.
    is_overflowing: bool,
}

impl<'a> Schedulers<'a> {
    /// Places every deployment's first replicas: those of a placement, then those at home, then the overflow.
    pub(super) fn new(
        scenario: &'a Scenario,
        deployments: &mut [Deployment<'_>],
    ) -> Result<Self, String> {
        add_placements(scenario, deployments)?;
        let agents = Agents::new(scenario);
        let first_s = f64::from(-SETUP_S);
        let mut fleets = Vec::new();
        for cluster in 0..scenario.clusters.len() {
            let mut fleet = Fleet::new(agents.name(cluster).clone());
            for heartbeat in agents.heartbeats(first_s, cluster) {
                fleet.hear_node(first_s, first_s, heartbeat);
            }
            fleets.push(fleet);
        }
        let links = scenario.links.iter().map(|link| ClusterLink {
            between: link.between.map(|cluster| agents.name(cluster).clone()),
            round_trip_s: link.round_trip_s,
        });
        let services = vec![ServiceReach::default(); scenario.services.len()];
        let mut schedulers = Self { links: links.collect(), agents, fleets, services };

        for (service, deployments) in by_service(deployments) {
            schedulers.introduce(scenario, first_s, service, &deployments);
        }
        // All wait equally long, so that room goes to the services in the scenario's order.
        for second in 3 - SETUP_S..0 {
            schedulers.place(f64::from(second), deployments);
        }
        Ok(schedulers)
    }

    /// Tells the fleets of a service, and has them reserve what its placement already runs.
    fn introduce(
        &mut self,
        scenario: &Scenario,
        now_s: f64,
        service: usize,
        deployments: &[&mut Deployment<'_>],
    ) {
        let homes: BTreeSet<usize> = deployments.iter().map(|known| known.cluster).collect();
        let linked = scenario.links.iter().map(|link| link.between);
        let linked = linked.filter(|ends| ends.iter().any(|end| homes.contains(end))).flatten();
        let clusters: BTreeSet<usize> = linked.chain(homes.iter().copied()).collect();
        for &cluster in &clusters {
            self.fleets[cluster]
                .set_service(self.agents.name(service), scenario.services[service].request);
        }
        self.services[service].clusters = clusters;
        let running = self.agents.running(deployments);
        for home in homes {
            self.report(now_s, home, service, &running);
        }
    }

    /// Call once a second. A grant is followed at the next call, so overflow moves a second later.
    pub(super) fn place(&mut self, now_s: f64, deployments: &mut [Deployment<'_>]) {
        let has_work = |deployment: &Deployment<'_>| {
            !deployment.has_its_count() || self.services[deployment.service_index].is_overflowing
        };
        if deployments.iter().any(has_work) {
            for (service, mut deployments) in by_service(deployments) {
                self.place_service(now_s, service, &mut deployments);
            }
        }
    }

    fn place_service(
        &mut self,
        now_s: f64,
        service: usize,
        deployments: &mut [&mut Deployment<'_>],
    ) {
        let changing = deployments.iter().filter(|deployment| !deployment.has_its_count());
        let changing: Vec<usize> = changing.map(|deployment| deployment.cluster).collect();
        let was_overflowing = self.services[service].is_overflowing;
        if changing.is_empty() && !was_overflowing {
            return;
        }
        let running = self.agents.running(deployments);
        let mut rooms = BTreeMap::new();
        for cluster in changing {
            rooms.insert(cluster, self.assign(now_s, cluster, service, &running, deployments));
        }
        if !was_overflowing && rooms.values().all(|room| room.overflow == 0) {
            return;
        }
        for cluster in self.services[service].clusters.clone() {
            rooms
                .entry(cluster)
                .or_insert_with(|| self.assign(now_s, cluster, service, &running, deployments));
        }
        self.grant(now_s, service, &rooms);
    }

    fn report(&mut self, now_s: f64, cluster: usize, service: usize, running: &Running) {
        for report in self.agents.reports(now_s, cluster, service, running) {
            self.fleets[cluster].hear_report(now_s, &report);
        }
    }

    /// One second of one cluster's autoscaler. Returns what it would tell the coordinator.
    fn assign(
        &mut self,
        now_s: f64,
        cluster: usize,
        service: usize,
        running: &Running,
        deployments: &mut [&mut Deployment<'_>],
    ) -> ServiceRoom {
        self.report(now_s, cluster, service, running);
        let own = deployments.iter().find(|deployment| deployment.cluster == cluster);
        let desired = own.map_or(0, |deployment| deployment.desired);
        let (fleet, name) = (&mut self.fleets[cluster], self.agents.name(service));
        if let Some(assignment) = fleet.assign(now_s, name, Some(desired)) {
            self.agents.follow(now_s, cluster, &assignment, running, deployments);
        }
        fleet.room(name).unwrap_or_default()
    }

    /// One second of the coordinator.
    fn grant(&mut self, now_s: f64, service: usize, rooms: &BTreeMap<usize, ServiceRoom>) {
        self.services[service].is_overflowing = rooms
            .values()
            .any(|room| room.overflow > 0 || !room.hosting.is_empty() || !room.guests.is_empty());
        let heard = rooms
            .iter()
            .map(|(cluster, room)| (self.agents.name(*cluster), (room, true)))
            .collect();
        for grant in grants(self.agents.name(service), &heard, &self.links, stamp_at(now_s)) {
            if let Some(cluster) = self.agents.position(&grant.cluster) {
                self.fleets[cluster].hear_grant(grant);
            }
        }
    }
}

fn by_service<'d, 'a>(
    deployments: &'d mut [Deployment<'a>],
) -> BTreeMap<usize, Vec<&'d mut Deployment<'a>>> {
    let mut groups: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for deployment in deployments {
        groups.entry(deployment.service_index).or_default().push(deployment);
    }
    groups
}

/// Adds the replicas that the scenario puts on named nodes. The fleets then find them running.
fn add_placements(scenario: &Scenario, deployments: &mut [Deployment<'_>]) -> Result<(), String> {
    let mut loads: Vec<_> = scenario.nodes.iter().map(|node| node.load).collect();
    for deployment in deployments {
        let (service, home) = (deployment.service, deployment.cluster);
        let here =
            service.placement.iter().filter(|(node, _)| scenario.nodes[*node].cluster == home);
        let nodes = here.flat_map(|(node, count)| (0..*count).map(|_| *node));
        for node in nodes.take(deployment.desired as usize) {
            if loads[node].room_for(service.request) == 0 {
                return Err(format!(
                    "the placement of {} does not fit on the node {}",
                    service.name, scenario.nodes[node].name
                ));
            }
            loads[node].reserve(service.request, 1);
            deployment.pool.add_ready(Site { node: node as u32, round_trip_s: 0.0 });
        }
    }
    Ok(())
}
