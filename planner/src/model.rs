//! What an application asks for and what nodes offer, whichever format they came from.

use std::collections::BTreeMap;
use std::ops::Add;

use serde_json::Value;

use crate::selector::{NodeTerm, Requirement, Taint, Toleration};

pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

pub(crate) type ObjectLabels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CpuAndMemory {
    pub cpu_millicores: u64,
    pub memory_bytes: u64,
}

impl CpuAndMemory {
    pub fn times(self, count: u32) -> Self {
        Self {
            cpu_millicores: self.cpu_millicores.saturating_mul(count.into()),
            memory_bytes: self.memory_bytes.saturating_mul(count.into()),
        }
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            cpu_millicores: self.cpu_millicores.max(other.cpu_millicores),
            memory_bytes: self.memory_bytes.max(other.memory_bytes),
        }
    }
}

impl Add for CpuAndMemory {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpu_millicores: self.cpu_millicores.saturating_add(other.cpu_millicores),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
        }
    }
}

impl std::iter::Sum for CpuAndMemory {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// Keeps a workload's pods out of any topology domain that holds a pod which `selector` matches.
#[derive(Clone, Debug)]
pub(crate) struct AntiAffinity {
    pub selector: Vec<Requirement>,
    /// `None` stands for every namespace.
    pub namespaces: Option<Vec<String>>,
    pub topology_key: String,
}

/// A set of identical pods.
#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    /// Unique within the application.
    pub name: String,
    pub kind: String,
    pub namespace: String,
    pub replicas: u32,
    /// One pod on every node that admits it; `replicas` is then ignored.
    pub is_daemon: bool,
    pub is_autoscaled: bool,
    /// The index of the object that has the count, where that is not the one with the template.
    pub counted_by: Option<usize>,
    pub request: CpuAndMemory,
    pub image: Option<String>,
    pub pod_labels: ObjectLabels,
    pub required: NodeTerm,
    /// When present, one of these terms must hold as well.
    pub required_any: Option<Vec<NodeTerm>>,
    /// Terms and their weights.
    pub preferred: Vec<(NodeTerm, u32)>,
    pub tolerations: Vec<Toleration>,
    pub anti_affinity: Vec<AntiAffinity>,
    pub max_per_node: Option<u32>,
    /// Such as `8080/TCP`.
    pub host_ports: Vec<String>,
    /// Constraints that the source states and the plan does not enforce.
    pub not_modelled: Vec<String>,
    /// Index into [`Application::objects`].
    pub object: Option<usize>,
}

impl Workload {
    pub fn admitted_by(&self, node: &PlanNode) -> bool {
        self.selects(node) && self.untolerated(node).all(|taint| !taint.forbids())
    }

    pub fn selects(&self, node: &PlanNode) -> bool {
        let any_of = |terms: &Vec<NodeTerm>| terms.iter().any(|term| term.matches(node));
        self.required.matches(node) && self.required_any.as_ref().is_none_or(any_of)
    }

    pub fn untolerated<'a>(&'a self, node: &'a PlanNode) -> impl Iterator<Item = &'a Taint> {
        node.taints.iter().filter(|taint| !self.tolerations.iter().any(|each| each.covers(taint)))
    }

    pub fn is_job(&self) -> bool {
        matches!(self.kind.as_str(), "Job" | "CronJob" | "task" | "cron-task")
    }
}

/// A figure that the source leaves out.
#[derive(Clone, Debug, serde::Serialize)]
pub(crate) struct MissingFigure {
    pub workload: String,
    pub container: Option<String>,
    pub resource: &'static str,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Application {
    pub workloads: Vec<Workload>,
    /// Every Kubernetes object that was read, in order, for the manifest export.
    pub objects: Vec<Value>,
    pub missing: Vec<MissingFigure>,
    /// What is not modelled and belongs to no single workload.
    pub not_modelled: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PlanNode {
    pub name: String,
    pub capacity: CpuAndMemory,
    pub max_pods: Option<u32>,
    pub labels: ObjectLabels,
    pub taints: Vec<Taint>,
    /// Price of using the node, in any one unit.
    pub cost: Option<f64>,
    pub cluster: Option<String>,
}

impl PlanNode {
    /// Falls back on the labels that a kubelet adds by itself, which hand-written files leave out.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str).or(match key {
            HOSTNAME_LABEL => Some(&self.name),
            "kubernetes.io/os" => Some("linux"),
            _ => None,
        })
    }
}
