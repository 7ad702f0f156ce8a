//! An application and its nodes reduced to numbers.

use std::cell::OnceCell;

use anyhow::{Result, ensure};

use super::layout::PodLayout;
use super::objective::{self, Criterion, PlanObjective};
use super::reach;
use super::separation::{self, SeparationRule, Topology};
use crate::adjust::Preference;
use crate::model::{CpuAndMemory, PlanNode, Workload};

const MAX_WORKLOADS: usize = 5000;
const MAX_PODS: u64 = 30_000;
const MAX_PAIRS: usize = 2_000_000;

pub(crate) const CPU: usize = 0;
pub(crate) const MEMORY: usize = 1;
pub(super) const DIMENSIONS: usize = 3;

/// Millicores, bytes and pods.
pub(super) type Amount = [u64; DIMENSIONS];

/// The pods of one workload.
pub(crate) struct Group {
    /// Zero for a DaemonSet, whose pods are no solver's choice.
    pub replicas: u32,
    pub demand: Amount,
    /// For each node, whether one such pod could run there beside the DaemonSets.
    pub allowed: Vec<bool>,
    pub(super) rules: Vec<SeparationRule>,
}

impl Group {
    /// How many of these pods fit in `room`.
    pub(super) fn fitting(&self, room: Amount) -> u64 {
        let fits = (0..DIMENSIONS).filter_map(|d| room[d].checked_div(self.demand[d]));
        fits.min().unwrap_or(0)
    }
}

pub(crate) struct Problem {
    /// In the order of the application's workloads.
    pub groups: Vec<Group>,
    /// What each node has left once its DaemonSet pods run.
    pub capacity: Vec<Amount>,
    pub daemons: PodLayout,
    /// Workload and node of each DaemonSet pod that does not fit.
    pub stranded: Vec<(usize, usize)>,
    /// What to minimise, the most important first.
    pub(super) criteria: Vec<Criterion>,
    pub(super) topologies: Vec<Topology>,
    highest_loads: OnceCell<Vec<Amount>>,
}

impl Problem {
    pub fn new(
        workloads: &[Workload],
        nodes: &[PlanNode],
        objective: PlanObjective,
        preferences: &[Preference],
    ) -> Result<Self> {
        let replicas = |workload: &Workload| if workload.is_daemon { 0 } else { workload.replicas };
        let pods: u64 = workloads.iter().map(|workload| u64::from(replicas(workload))).sum();
        ensure!(pods <= MAX_PODS, "{pods} pods are more than the limit of {MAX_PODS}");
        ensure!(
            workloads.len() <= MAX_WORKLOADS && workloads.len() * nodes.len() <= MAX_PAIRS,
            "the limit is {MAX_WORKLOADS} workloads, and {MAX_PAIRS} for workloads times nodes"
        );
        let (topologies, rules) = separation::rules(workloads, nodes);
        let groups = workloads.iter().zip(rules).map(|(workload, rules)| Group {
            replicas: replicas(workload),
            demand: amount(workload.request, 1),
            allowed: nodes.iter().map(|node| workload.admitted_by(node)).collect(),
            rules,
        });
        let every_pod = pods + workloads.len() as u64;
        let slots =
            |node: &PlanNode| node.max_pods.map_or(every_pod, |max| every_pod.min(max.into()));
        let mut problem = Self {
            groups: groups.collect(),
            capacity: nodes.iter().map(|node| amount(node.capacity, slots(node))).collect(),
            daemons: PodLayout::default(),
            stranded: Vec::new(),
            criteria: Vec::new(),
            topologies,
            highest_loads: OnceCell::new(),
        };
        problem.reserve_daemons(workloads);
        problem.criteria = objective::criteria(&problem, workloads, nodes, objective, preferences)?;
        Ok(problem)
    }

    pub fn nodes(&self) -> std::ops::Range<usize> {
        0..self.capacity.len()
    }

    /// Capacities cut down to what whole pods can fill. Worked out on first use.
    pub(super) fn highest_loads(&self) -> &[Amount] {
        self.highest_loads.get_or_init(|| reach::highest_loads(self))
    }

    /// Lower is better, compared from the left.
    pub(super) fn score(&self, layout: &PodLayout) -> Vec<u64> {
        self.criteria.iter().map(|criterion| criterion.value(self, layout)).collect()
    }

    fn reserve_daemons(&mut self, workloads: &[Workload]) {
        let mut daemons = PodLayout::empty(self);
        for group in (0..workloads.len()).filter(|&group| workloads[group].is_daemon) {
            for node in self.nodes() {
                if daemons.accepts(self, group, node) {
                    daemons.add(self, group, node);
                } else if self.groups[group].allowed[node] {
                    self.stranded.push((group, node));
                }
            }
        }
        for group in 0..self.groups.len() {
            let allowed = self.nodes().map(|node| daemons.accepts(self, group, node)).collect();
            self.groups[group].allowed = allowed;
        }
        self.capacity = self.nodes().map(|node| daemons.room(self, node)).collect();
        self.daemons = daemons;
    }
}

fn amount(resources: CpuAndMemory, pods: u64) -> Amount {
    [resources.cpu_millicores, resources.memory_bytes, pods]
}
