//! What does not fit, why, and what more is needed.

use std::collections::BTreeMap;

use crate::model::{PlanNode, Workload};
use crate::plan::Plan;
use crate::quantity::{show_cpu, show_memory};
use crate::solve::{CPU, CoverSubject, MEMORY, Shortage, shortages};

const MAX_SHORTAGES: usize = 5;
const MAX_NAMES: usize = 6;

#[derive(serde::Serialize)]
pub(crate) struct Unplaced {
    pub workload: String,
    pub replicas: u32,
    pub reason: String,
    /// Room that would take these replicas, beside the partial plan.
    pub needs: String,
}

pub(crate) fn unplaced(plan: &Plan) -> Vec<Unplaced> {
    let mut found = Vec::new();
    for (index, workload) in plan.app.workloads.iter().enumerate() {
        let stranded = plan.problem.stranded.iter().filter(|(group, _)| *group == index);
        let stranded: Vec<usize> = stranded.map(|&(_, node)| node).collect();
        let (replicas, reason) = if workload.is_daemon {
            (stranded.len() as u32, format!("no room or port on {}", names(plan, &stranded)))
        } else {
            (workload.replicas - plan.layout.placed(index), obstacles(plan, index))
        };
        if replicas > 0 {
            let needs = needs(workload, replicas);
            found.push(Unplaced { workload: workload.name.clone(), replicas, reason, needs });
        }
    }
    found
}

/// Proofs that no plan exists, each with the least that must be added.
pub(crate) fn shortfalls(plan: &Plan) -> Vec<String> {
    if plan.status.is_placed() {
        return Vec::new();
    }
    // Where a workload has no node at all, its own reason says more than any sum.
    let found = shortages(&plan.problem).into_iter().filter(|each| !each.nodes.is_empty());
    let mut lines: Vec<_> = found.map(|shortage| describe(plan, &shortage)).collect();
    lines.dedup();
    lines.truncate(MAX_SHORTAGES);
    lines
}

fn describe(plan: &Plan, shortage: &Shortage) -> String {
    let &Shortage { subject, demand, supply, .. } = shortage;
    let nodes = names(plan, &shortage.nodes);
    let (resource, show): (_, fn(u64) -> String) = match subject {
        CoverSubject::Resource(CPU) => ("CPU", show_cpu),
        CoverSubject::Resource(MEMORY) => ("memory", show_memory),
        CoverSubject::Resource(_) => ("pod slots", |count| count.to_string()),
        CoverSubject::Replicas(group) => {
            let name = &plan.app.workloads[group].name;
            return format!(
                "{name} has {demand} replicas, and at most {supply} can run on {nodes}"
            );
        }
    };
    format!(
        "at least {} more {resource} on {nodes}: the pods with nowhere else to go ask for {} of {}",
        show(demand - supply),
        show(demand),
        show(supply)
    )
}

fn names(plan: &Plan, nodes: &[usize]) -> String {
    let shown: Vec<_> =
        nodes.iter().take(MAX_NAMES).map(|&n| plan.nodes[n].name.as_str()).collect();
    match nodes.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Counts the nodes by the first reason for which each cannot take this workload.
fn obstacles(plan: &Plan, index: usize) -> String {
    let mut tally = BTreeMap::<String, usize>::new();
    for node in plan.problem.nodes() {
        *tally.entry(objection(plan, index, node)).or_default() += 1;
    }
    let total = plan.nodes.len();
    let parts: Vec<_> =
        tally.iter().map(|(why, n)| format!("{why} on {n} of {total} nodes")).collect();
    parts.join("; ")
}

fn objection(plan: &Plan, index: usize, node_index: usize) -> String {
    let (workload, node): (_, &PlanNode) = (&plan.app.workloads[index], &plan.nodes[node_index]);
    let after = plan.usage(node_index) + workload.request;
    if !workload.selects(node) {
        format!("no match for {}", requirements(workload))
    } else if let Some(taint) = workload.untolerated(node).find(|taint| taint.forbids()) {
        format!("untolerated taint {}", taint.key)
    } else if after.cpu_millicores > node.capacity.cpu_millicores {
        "too little CPU".into()
    } else if after.memory_bytes > node.capacity.memory_bytes {
        "too little memory".into()
    } else if !plan.layout.has_room(&plan.problem, index, node_index) {
        "no pod slot".into()
    } else {
        "a pod that it must be kept apart from".into()
    }
}

fn requirements(workload: &Workload) -> String {
    let any = workload
        .required_any
        .iter()
        .map(|terms| terms.iter().map(|term| format!("({term})")).collect::<Vec<_>>().join(" or "));
    let all = Some(workload.required.to_string()).filter(|text| !text.is_empty());
    all.into_iter().chain(any).collect::<Vec<_>>().join(", ")
}

fn needs(workload: &Workload, replicas: u32) -> String {
    let request = workload.request;
    let (cpu, memory) = (show_cpu(request.cpu_millicores), show_memory(request.memory_bytes));
    let mut needs = format!("room for {replicas} x {cpu} CPU and {memory} memory");
    let requirements = requirements(workload);
    if !requirements.is_empty() {
        needs += &format!(" on nodes with {requirements}");
    }
    if !workload.anti_affinity.is_empty()
        || !workload.host_ports.is_empty()
        || workload.max_per_node.is_some()
    {
        needs += ", kept apart";
    }
    needs
}
