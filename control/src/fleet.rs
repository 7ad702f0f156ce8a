//! A cluster of agent-run nodes: who is alive, what runs where, and what each should run next.

mod global;
mod placement;

use std::collections::BTreeMap;

use common::{
    Name,
    message::{Assignment, Grant, Healing, NodeReport, NodeStatus, Report, ServiceRoom, Suspect},
};

pub use global::{ClusterLink, ClusterLink as Link, grants};
use placement::ServicePlacement;

use crate::{
    Target,
    scheduler::{NodeLoad, Resources},
};

/// A node that is silent for this long, while others are heard, is lost.
const LOST_AFTER_S: f64 = 6.0;
const FORGET_AFTER_S: f64 = 120.0;
/// When no agent at all is heard for this long, the fault is taken to be in our own connection.
const CUT_OFF_S: f64 = 2.5;
const MAX_NODES: usize = 100_000;

struct KnownNode {
    report: NodeReport,
    heard_s: f64,
    skew_s: f64,
    load: NodeLoad,
}

#[derive(Default)]
struct KnownNodes {
    by_name: BTreeMap<Name, KnownNode>,
    contact: Option<Contact>,
}

/// The latest stretch of time in which some agent or other was heard without a break.
#[derive(Clone, Copy)]
struct Contact {
    since_s: f64,
    last_s: f64,
}

impl KnownNodes {
    fn hear(&mut self, now_s: f64) {
        let unbroken = self.contact.filter(|contact| now_s - contact.last_s < CUT_OFF_S);
        let since_s = unbroken.map_or(now_s, |contact| contact.since_s);
        self.contact = Some(Contact { since_s, last_s: now_s });
    }

    /// For how long something heard at `heard_s` has been silent while we could hear others.
    fn silence_s(&self, heard_s: f64) -> f64 {
        self.contact.map_or(0.0, |contact| contact.last_s - heard_s.max(contact.since_s))
    }
}

pub struct Fleet {
    cluster: Name,
    nodes: KnownNodes,
    services: BTreeMap<Name, ServicePlacement>,
}

impl Fleet {
    pub fn new(cluster: Name) -> Self {
        Self { cluster, nodes: KnownNodes::default(), services: BTreeMap::new() }
    }

    /// Adds a service, or changes what each of its replicas reserves.
    pub fn set_service(&mut self, service: &Name, request: Resources) {
        let placement = self
            .services
            .entry(service.clone())
            .or_insert_with(|| ServicePlacement::new(self.cluster.clone()));
        placement.set_request(request, &mut self.nodes);
    }

    pub fn remove_service(&mut self, service: &Name) {
        if let Some(mut placement) = self.services.remove(service) {
            placement.release_all(&mut self.nodes);
        }
    }

    pub fn hear_node(&mut self, now_s: f64, unix_s: f64, report: NodeReport) {
        self.nodes.hear(now_s);
        let known = self.nodes.by_name.get(&report.node);
        let is_old = known.is_some_and(|node| !report.stamp.supersedes(&node.report.stamp));
        if is_old || (known.is_none() && self.nodes.by_name.len() >= MAX_NODES) {
            return;
        }
        let load = NodeLoad {
            capacity: Resources {
                cpu_cores: report.cpu_cores,
                memory_bytes: report.memory_bytes as f64,
            },
            max_replicas: report.max_replicas,
            used: Resources {
                cpu_cores: report.usage.cpu_cores.unwrap_or(0.0),
                memory_bytes: report.usage.memory_bytes.unwrap_or(0) as f64,
            },
            ..known.map(|node| node.load).unwrap_or_default()
        };
        self.nodes.by_name.insert(
            report.node.clone(),
            KnownNode { skew_s: report.stamp.unix_s - unix_s, report, heard_s: now_s, load },
        );
    }

    /// Takes a report that the service's controller has accepted.
    pub fn hear_report(&mut self, now_s: f64, report: &Report) {
        self.nodes.hear(now_s);
        if let Some(placement) = self.services.get_mut(&report.service) {
            placement.hear(now_s, report, &mut self.nodes);
        }
    }

    /// Takes what came with a report that has just been heard.
    pub fn hear_healing(&mut self, report: &Report, healing: Healing) {
        if let Some(placement) = self.services.get_mut(&report.service) {
            placement.hear_healing(&report.node, healing);
        }
    }

    /// The worst that any gateway holds against each of a service's replicas.
    pub fn suspects(&self, service: &Name) -> Vec<Suspect> {
        self.services.get(service).map_or(Vec::new(), |placement| placement.suspects(&self.nodes))
    }

    /// The replicas on their way out that still send streams of work through a gateway.
    pub fn finishing(&self, service: &Name) -> Vec<std::net::SocketAddr> {
        self.services.get(service).map_or(Vec::new(), |placement| placement.finishing(&self.nodes))
    }

    pub fn hear_grant(&mut self, grant: Grant) {
        if let Some(placement) = self.services.get_mut(&grant.service) {
            placement.take_grant(grant);
        }
    }

    /// `None` until an agent that can run the service has been heard.
    pub fn target(&mut self, service: &Name) -> Option<Target> {
        self.services.get_mut(service)?.target(&self.nodes)
    }

    /// Places `desired` replicas, or with `None` leaves the nodes as they are and only tells routes.
    pub fn assign(
        &mut self,
        now_s: f64,
        service: &Name,
        desired: Option<u32>,
    ) -> Option<Assignment> {
        self.services.get_mut(service)?.assign(now_s, service, desired, &mut self.nodes)
    }

    /// What the global scheduler needs to know of one service. [`Self::status`] has it for all.
    pub fn room(&self, service: &Name) -> Option<ServiceRoom> {
        Some(self.services.get(service)?.room(&self.nodes))
    }

    /// Drops nodes that have long been silent, and describes the rest.
    pub fn status(&mut self, now_s: f64) -> (Vec<NodeStatus>, BTreeMap<Name, ServiceRoom>) {
        for placement in self.services.values_mut() {
            placement.forget_silent(&mut self.nodes);
        }
        let nodes = &mut self.nodes;
        let is_gone = |node: &KnownNode| {
            node.load.replicas == 0
                && (node.report.leaving || nodes.silence_s(node.heard_s) > FORGET_AFTER_S)
        };
        let gone: Vec<Name> = nodes
            .by_name
            .iter()
            .filter(|(_, node)| is_gone(node))
            .map(|(name, _)| name.clone())
            .collect();
        for name in &gone {
            nodes.by_name.remove(name);
        }

        let describe = |node: &KnownNode| NodeStatus {
            report: node.report.clone(),
            age_s: now_s - node.heard_s,
            skew_s: node.skew_s,
        };
        let rooms =
            self.services.iter().map(|(name, placement)| (name.clone(), placement.room(nodes)));
        (nodes.by_name.values().map(describe).collect(), rooms.collect())
    }
}
