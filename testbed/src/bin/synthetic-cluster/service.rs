//! One service's replicas on its nodes, the first of which is also its gateway.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
};

use common::{
    Name,
    message::{
        Assignment, Healing, Replica, ReplicaState, Report, ReportWithHealing, Rollout,
        RunnerReport, Stamp, Usage,
    },
};

use crate::gateway::Gateway;

const STARTUP_S: f64 = 3.0;
pub(crate) const USAGE: Usage = Usage {
    cpu_cores: Some(0.5),
    cpu_limit_cores: Some(4.0),
    throttled_share: Some(0.0),
    memory_bytes: Some(1 << 28),
};

struct Started {
    /// Only a name for the replica. Nothing connects to it.
    address: SocketAddr,
    ready_s: f64,
}

pub(crate) struct Service {
    cluster: Name,
    name: Name,
    gateway: Gateway,
    gateway_node: Option<Name>,
    assignment_version: u64,
    by_node: BTreeMap<Name, Vec<Started>>,
    starts: u32,
}

impl Service {
    pub(crate) fn new(
        cluster: Name,
        name: Name,
        number: usize,
        nodes: impl Iterator<Item = Name> + Clone,
        mean_rps: f64,
    ) -> Self {
        Self {
            cluster,
            name,
            gateway: Gateway::new(number as u64, mean_rps),
            gateway_node: nodes.clone().next(),
            assignment_version: 0,
            by_node: nodes.map(|node| (node, Vec::new())).collect(),
            starts: 0,
        }
    }

    pub(crate) fn follow(&mut self, now_s: f64, assignment: &Assignment) {
        self.assignment_version = assignment.version;
        self.gateway.route_to(assignment.routes.iter().map(|route| route.address));
        for (node, quotas) in &assignment.nodes {
            let wanted = quotas.iter().map(|quota| quota.replicas as usize).sum();
            self.by_node.entry(node.clone()).or_default().resize_with(wanted, || {
                self.starts += 1;
                let address = (Ipv4Addr::from_bits(10 << 24 | self.starts), 8_000).into();
                Started { address, ready_s: now_s + STARTUP_S }
            });
        }
    }

    pub(crate) fn report(&mut self, node: &Name, stamp: Stamp) -> ReportWithHealing {
        let replica = |started: &Started| {
            let is_ready = started.ready_s <= stamp.uptime_s;
            Replica {
                owner: self.cluster.clone(),
                address: started.address,
                state: if is_ready { ReplicaState::Ready } else { ReplicaState::Starting },
                startup_s: is_ready.then_some(STARTUP_S),
                usage: USAGE,
            }
        };
        let runner = RunnerReport {
            assignment_version: self.assignment_version,
            replicas: self.by_node[node].iter().map(replica).collect(),
            failed_starts: 0,
        };
        let report = Report {
            cluster: self.cluster.clone(),
            service: self.name.clone(),
            node: node.clone(),
            stamp,
            traffic: (self.gateway_node.as_ref() == Some(node)).then(|| self.gateway.next_second()),
            runner: Some(runner),
            usage: None,
            leaving: false,
        };
        let healing = Healing { rollout: Some(Rollout::default()), ..Healing::default() };
        ReportWithHealing { report, healing }
    }
}
