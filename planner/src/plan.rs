//! A solved plan, with what it was solved for.

use anyhow::Result;

use crate::model::{Application, CpuAndMemory, PlanNode, Workload};
use crate::solve::{CPU, MEMORY, PlanObjective, PlanStatus, PodLayout, Problem, SolverKind};

pub(crate) struct Plan {
    pub app: Application,
    pub nodes: Vec<PlanNode>,
    pub solver: SolverKind,
    pub objective: PlanObjective,
    pub problem: Problem,
    pub layout: PodLayout,
    pub status: PlanStatus,
    pub seconds: f64,
    /// Everything in the inputs that the plan does not take into account.
    pub not_modelled: Vec<String>,
}

/// What an application asks for.
#[derive(Default)]
pub(crate) struct ResourceTotals {
    pub workloads: usize,
    pub pods: u64,
    pub request: CpuAndMemory,
}

impl Plan {
    /// A DaemonSet counts as one pod here.
    pub fn totals(&self, include: impl Fn(&Workload) -> bool) -> ResourceTotals {
        let mut totals = ResourceTotals::default();
        for workload in self.app.workloads.iter().filter(|workload| include(workload)) {
            let pods = if workload.is_daemon { 1 } else { workload.replicas };
            totals.workloads += 1;
            totals.pods += u64::from(pods);
            totals.request = totals.request + workload.request.times(pods);
        }
        totals
    }

    /// What runs on a node, DaemonSets included.
    pub fn usage(&self, node: usize) -> CpuAndMemory {
        let loads = [self.layout.load(node), self.problem.daemons.load(node)];
        loads.iter().map(|l| CpuAndMemory { cpu_millicores: l[CPU], memory_bytes: l[MEMORY] }).sum()
    }

    /// The nodes that hold a workload, with its replicas on each.
    pub fn homes(&self, workload: usize) -> Vec<(&PlanNode, u32)> {
        let count =
            |node| self.layout.count(workload, node) + self.problem.daemons.count(workload, node);
        let all = self.nodes.iter().enumerate().map(|(index, node)| (node, count(index)));
        all.filter(|&(_, count)| count > 0).collect()
    }

    /// `None` unless every node in use has a cost.
    pub fn cost(&self) -> Option<f64> {
        let used = self.problem.nodes().filter(|&node| self.layout.is_used(node));
        let total: Option<f64> = used.map(|node| self.nodes[node].cost).sum();
        total.filter(|_| self.layout.nodes_used() > 0).map(|total| (total * 1e6).round() / 1e6)
    }

    pub fn ensure_placed(&self) -> Result<()> {
        anyhow::ensure!(self.status.is_placed(), "not everything is placed");
        Ok(())
    }
}
