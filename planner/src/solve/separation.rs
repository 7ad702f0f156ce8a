//! Rules that keep pods apart: anti-affinity, host ports and per-node limits.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{AntiAffinity, PlanNode, Workload};

/// A pod may join a domain only while it holds fewer than `limit` pods of the group `other`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SeparationRule {
    pub other: usize,
    pub topology: usize,
    pub limit: u32,
}

/// Nodes grouped by the value of one label.
pub(super) struct Topology {
    pub domains: Vec<Vec<usize>>,
    domain_of: Vec<Option<usize>>,
}

impl Topology {
    fn new<'a>(values: impl Iterator<Item = Option<&'a str>>) -> Self {
        let mut topology = Self { domains: Vec::new(), domain_of: Vec::new() };
        let mut indices = BTreeMap::new();
        for (node, value) in values.enumerate() {
            let domain = value.map(|value| *indices.entry(value).or_insert(topology.domains.len()));
            match domain.map(|domain| topology.domains.get_mut(domain)) {
                Some(Some(members)) => members.push(node),
                Some(None) => topology.domains.push(vec![node]),
                None => {}
            }
            topology.domain_of.push(domain);
        }
        topology
    }

    /// The nodes of this node's domain; none if it lacks the label, which exempts it.
    pub fn around(&self, node: usize) -> &[usize] {
        self.domain_of[node].map_or(&[], |domain| &self.domains[domain])
    }
}

const EACH_NODE: usize = 0;

/// The topologies in use, and each workload's rules. A rule between two is stored with both.
pub(super) fn rules(
    workloads: &[Workload],
    nodes: &[PlanNode],
) -> (Vec<Topology>, Vec<Vec<SeparationRule>>) {
    let mut topologies = vec![Topology::new(nodes.iter().map(|node| Some(node.name.as_str())))];
    let mut by_key = BTreeMap::new();
    let mut rules = vec![BTreeSet::new(); workloads.len()];
    let mut separate = |first: usize, second: usize, topology, limit| {
        rules[first].insert(SeparationRule { other: second, topology, limit });
        rules[second].insert(SeparationRule { other: first, topology, limit });
    };
    for (index, workload) in workloads.iter().enumerate() {
        if let Some(limit) = workload.max_per_node {
            separate(index, index, EACH_NODE, limit);
        }
        for port in &workload.host_ports {
            for other in (0..=index).filter(|&other| workloads[other].host_ports.contains(port)) {
                separate(index, other, EACH_NODE, 1);
            }
        }
        for term in &workload.anti_affinity {
            let topology = *by_key.entry(&term.topology_key).or_insert_with_key(|key| {
                topologies.push(Topology::new(nodes.iter().map(|node| node.label(key))));
                topologies.len() - 1
            });
            for other in (0..workloads.len()).filter(|&other| repels(term, &workloads[other])) {
                separate(index, other, topology, 1);
            }
        }
    }
    (topologies, rules.into_iter().map(Vec::from_iter).collect())
}

fn repels(term: &AntiAffinity, workload: &Workload) -> bool {
    let label = |key| workload.pod_labels.get(key).map(String::as_str);
    term.namespaces.as_ref().is_none_or(|names| names.contains(&workload.namespace))
        && term.selector.iter().all(|each| each.test.passes(label(&each.key)))
}
