//! The agents of a scenario's nodes, as a scheduler meets them: they report what runs, and follow assignments.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
};

use common::{
    Name,
    message::{Assignment, NodeReport, Replica, ReplicaState, Report, RunnerReport, Stamp, Usage},
};

use super::{Scenario, deployment::Deployment};
use crate::pool::Site;

/// One service's starting and ready replicas, by node.
pub(super) type Running = BTreeMap<usize, Vec<Replica>>;

pub(super) struct Agents<'a> {
    scenario: &'a Scenario,
    /// In messages, a cluster, node or service is named by its position. Schedulers break ties by
    /// name, so they then prefer what comes first in the scenario.
    names: Vec<Name>,
    nodes_by_cluster: Vec<Vec<usize>>,
}

pub(super) fn stamp_at(now_s: f64) -> Stamp {
    Stamp { uptime_s: now_s, unix_s: now_s, ..Stamp::default() }
}

impl<'a> Agents<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        let positions =
            scenario.clusters.len().max(scenario.nodes.len()).max(scenario.services.len());
        let names = (0..positions).map(|index| Name::sanitized(&format!("{index:010}"))).collect();
        let mut nodes_by_cluster = vec![Vec::new(); scenario.clusters.len()];
        for (index, node) in scenario.nodes.iter().enumerate() {
            nodes_by_cluster[node.cluster].push(index);
        }
        Self { scenario, names, nodes_by_cluster }
    }

    pub(super) fn name(&self, position: usize) -> &Name {
        &self.names[position]
    }

    pub(super) fn position(&self, name: &Name) -> Option<usize> {
        self.names.binary_search(name).ok()
    }

    /// A node offers what other work has not reserved on it.
    pub(super) fn heartbeats(
        &self,
        now_s: f64,
        cluster: usize,
    ) -> impl Iterator<Item = NodeReport> {
        self.nodes_by_cluster[cluster].iter().map(move |&node| {
            let load = self.scenario.nodes[node].load;
            NodeReport {
                cluster: self.name(cluster).clone(),
                node: self.name(node).clone(),
                stamp: stamp_at(now_s),
                cpu_cores: load.capacity.cpu_cores - load.reserved.cpu_cores,
                memory_bytes: (load.capacity.memory_bytes - load.reserved.memory_bytes) as u64,
                max_replicas: load.max_replicas.map(|most| most.saturating_sub(load.replicas)),
                usage: Usage {
                    cpu_cores: Some(load.used.cpu_cores),
                    memory_bytes: Some(load.used.memory_bytes as u64),
                    ..Usage::default()
                },
                labels: BTreeMap::new(),
                refused_publishes: 0,
                leaving: false,
            }
        })
    }

    /// `deployments` are all those of one service.
    pub(super) fn running(&self, deployments: &[&mut Deployment<'_>]) -> Running {
        let sites = deployments.iter().flat_map(|deployment| {
            deployment.pool.sites().map(|(site, is_ready)| (deployment.cluster, site, is_ready))
        });
        let mut running = Running::new();
        for (number, (home, site, is_ready)) in (0..).zip(sites) {
            running.entry(site.node as usize).or_default().push(Replica {
                owner: self.name(home).clone(),
                address: SocketAddr::from((Ipv4Addr::from_bits(number), 1)),
                state: if is_ready { ReplicaState::Ready } else { ReplicaState::Starting },
                startup_s: None,
                usage: Usage::default(),
            });
        }
        running
    }

    /// What each node of a cluster says of one service.
    pub(super) fn reports(
        &self,
        now_s: f64,
        cluster: usize,
        service: usize,
        running: &Running,
    ) -> impl Iterator<Item = Report> {
        self.nodes_by_cluster[cluster].iter().map(move |&node| Report {
            cluster: self.name(cluster).clone(),
            service: self.name(service).clone(),
            node: self.name(node).clone(),
            stamp: stamp_at(now_s),
            traffic: None,
            runner: Some(RunnerReport {
                replicas: running.get(&node).cloned().unwrap_or_default(),
                ..RunnerReport::default()
            }),
            usage: None,
            leaving: false,
        })
    }

    /// Starts and stops replicas in one cluster until each node runs its quotas.
    /// Before the run begins, at time 0, a new replica is ready at once.
    pub(super) fn follow(
        &self,
        now_s: f64,
        cluster: usize,
        assignment: &Assignment,
        running: &Running,
        deployments: &mut [&mut Deployment<'_>],
    ) {
        for &node in &self.nodes_by_cluster[cluster] {
            let Some(quotas) = assignment.nodes.get(self.name(node)) else { continue };
            let mut missing: BTreeMap<&Name, i64> =
                quotas.iter().map(|quota| (&quota.owner, quota.replicas.into())).collect();
            for replica in running.get(&node).into_iter().flatten() {
                *missing.entry(&replica.owner).or_default() -= 1;
            }
            for (owner, missing) in missing.into_iter().filter(|(_, missing)| *missing != 0) {
                let Some(deployment) =
                    deployments.iter_mut().find(|known| self.name(known.cluster) == owner)
                else {
                    continue;
                };
                let round_trip_s = self.scenario.round_trip_s(deployment.cluster, cluster);
                let site = Site { node: node as u32, round_trip_s: round_trip_s.unwrap_or(0.0) };
                for _ in 0..missing {
                    if now_s < 0.0 {
                        deployment.pool.add_ready(site);
                    } else {
                        deployment.pool.start(site);
                    }
                }
                for _ in missing..0 {
                    deployment.pool.stop(|other| other.node == site.node);
                }
                if deployment.cluster != cluster {
                    deployment.elsewhere =
                        deployment.elsewhere.saturating_add_signed(missing as i32);
                }
            }
        }
    }
}
