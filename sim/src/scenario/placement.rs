//! Puts replicas on nodes, with the live local and global schedulers.

use control::scheduler::{self, Host, NodeLoad};

use super::{Scenario, deployment::Deployment};
use crate::pool::Site;

pub(super) struct Placer<'a> {
    scenario: &'a Scenario,
    loads: Vec<NodeLoad>,
    /// Until the run begins, replicas are ready at once.
    is_setting_up: bool,
}

impl<'a> Placer<'a> {
    /// Places every deployment's first replicas: those of a placement, then those at home, then the overflow.
    pub(super) fn new(
        scenario: &'a Scenario,
        deployments: &mut [Deployment<'_>],
    ) -> Result<Self, String> {
        let mut placer = Self {
            scenario,
            loads: scenario.nodes.iter().map(|node| node.load).collect(),
            is_setting_up: true,
        };
        for deployment in deployments.iter_mut() {
            let (service, cluster) = (deployment.service, deployment.cluster);
            let here = service
                .placement
                .iter()
                .filter(|(node, _)| scenario.nodes[*node].cluster == cluster);
            for node in here
                .flat_map(|(node, count)| (0..*count).map(|_| *node))
                .take(deployment.desired as usize)
            {
                if placer.loads[node].room_for(service.request) == 0 {
                    return Err(format!(
                        "the placement of {} does not fit on the node {}",
                        service.name, scenario.nodes[node].name
                    ));
                }
                placer.add(deployment, node, 0.0);
            }
        }
        for _ in 0..2 {
            deployments.iter_mut().for_each(|deployment| placer.reconcile(deployment));
        }
        placer.is_setting_up = false;
        Ok(placer)
    }

    /// Call once a second. A request for overflow goes through the coordinator, and so is met one call later.
    pub(super) fn reconcile(&mut self, deployment: &mut Deployment<'_>) {
        let (home, desired) = (deployment.cluster, deployment.desired);
        if deployment.pool.counts().alive() == desired && deployment.elsewhere == 0 {
            deployment.overflow = 0;
            return;
        }
        let placed_here = self.resize(deployment, home, desired);
        let ready_here = deployment
            .pool
            .sites()
            .filter(|(site, is_ready)| *is_ready && self.cluster_of(*site) == home)
            .count() as u32;
        let wanted = scheduler::overflow(desired, placed_here, ready_here, deployment.elsewhere);
        let granted = std::mem::replace(&mut deployment.overflow, wanted).min(wanted);

        let others = (0..self.scenario.clusters.len()).filter(|cluster| *cluster != home);
        let hosts: Vec<Host<usize>> = others
            .filter_map(|cluster| {
                let round_trip_s = self.scenario.round_trip_s(home, cluster)?;
                let free = self
                    .nodes_in(cluster)
                    .map(|(_, load)| load.room_for(deployment.service.request));
                Some(Host {
                    cluster,
                    round_trip_s,
                    room: free.fold(self.count_in(deployment, cluster), u32::saturating_add),
                })
            })
            .collect();
        let linked: Vec<usize> = hosts.iter().map(|host| host.cluster).collect();
        let shares = scheduler::spread_overflow(granted, hosts);
        let share_of = |cluster: usize| {
            shares.iter().find(|share| share.0 == cluster).map_or(0, |share| share.1)
        };
        deployment.elsewhere = linked
            .into_iter()
            .map(|cluster| self.resize(deployment, cluster, share_of(cluster)))
            .sum();
    }

    fn cluster_of(&self, site: Site) -> usize {
        self.scenario.nodes[site.node as usize].cluster
    }

    fn nodes_in(&self, cluster: usize) -> impl Iterator<Item = (usize, NodeLoad)> {
        self.loads
            .iter()
            .copied()
            .enumerate()
            .filter(move |(node, _)| self.scenario.nodes[*node].cluster == cluster)
    }

    fn count_in(&self, deployment: &Deployment<'_>, cluster: usize) -> u32 {
        deployment.pool.sites().filter(|(site, _)| self.cluster_of(*site) == cluster).count() as u32
    }

    /// Returns the count reached, which is lower if the cluster is full.
    fn resize(&mut self, deployment: &mut Deployment<'_>, cluster: usize, wanted: u32) -> u32 {
        let (request, before) = (deployment.service.request, self.count_in(deployment, cluster));
        let round_trip_s = self.scenario.round_trip_s(deployment.cluster, cluster).unwrap_or(0.0);
        for reached in before..wanted {
            let Some(node) = scheduler::pick_node(self.nodes_in(cluster), request) else {
                return reached;
            };
            self.add(deployment, node, round_trip_s);
        }
        for _ in wanted..before {
            let here =
                || deployment.pool.sites().filter(|(site, _)| self.cluster_of(*site) == cluster);
            // A replica that is not yet ready is the cheapest to give up.
            let any_starting = here().any(|(_, is_ready)| !is_ready);
            let nodes = here()
                .filter(|(_, is_ready)| *is_ready != any_starting)
                .map(|(site, _)| (site.node, self.loads[site.node as usize]));
            let node = scheduler::pick_node_to_relieve(nodes);
            if let Some(site) = deployment.pool.stop(|site| Some(site.node) == node) {
                self.loads[site.node as usize].reserve(request, -1);
            }
        }
        wanted
    }

    fn add(&mut self, deployment: &mut Deployment<'_>, node: usize, round_trip_s: f64) {
        let site = Site { node: node as u32, round_trip_s };
        self.loads[node].reserve(deployment.service.request, 1);
        if self.is_setting_up {
            deployment.pool.add_ready(site)
        } else {
            deployment.pool.start(site)
        }
    }
}
