//! The plan as one JSON document.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Export, Exporter};
use crate::diagnosis::{shortfalls, unplaced};
use crate::model::MIB;
use crate::plan::{Plan, ResourceTotals};
use crate::solve::PodLayout;

const VERSION: u32 = 1;

pub(super) struct Json;

impl Exporter for Json {
    fn export(&self, plan: &Plan) -> Result<Export> {
        let asked = plan.totals(|workload| !workload.is_daemon);
        let document = json!({
            "version": VERSION,
            "status": plan.status.name(),
            "solver": plan.solver.to_string(),
            "objective": plan.objective.to_string(),
            "pods": asked.pods,
            "cpu_millicores": asked.request.cpu_millicores,
            "memory_mib": mib(asked.request.memory_bytes),
            "daemonsets": totals(&plan.totals(|workload| workload.is_daemon)),
            "jobs": totals(&plan.totals(|workload| workload.is_job())),
            "workloads": workloads(plan),
            "nodes_used": plan.layout.nodes_used(),
            "cost": plan.cost(),
            "nodes": nodes(plan),
            "placements": placements(plan, &plan.layout),
            "daemonset_placements": placements(plan, &plan.problem.daemons),
            "unplaced": unplaced(plan),
            "shortfalls": shortfalls(plan),
            "missing": plan.app.missing,
            "not_modelled": plan.not_modelled,
        });
        Ok(Export { content: format!("{document:#}\n"), warnings: Vec::new() })
    }
}

/// A whole number where it is one.
fn mib(bytes: u64) -> Value {
    if bytes.is_multiple_of(MIB) { json!(bytes / MIB) } else { json!(bytes as f64 / MIB as f64) }
}

fn totals(totals: &ResourceTotals) -> Value {
    json!({
        "workloads": totals.workloads,
        "pods": totals.pods,
        "cpu_millicores": totals.request.cpu_millicores,
        "memory_mib": mib(totals.request.memory_bytes),
    })
}

fn workloads(plan: &Plan) -> Value {
    let each = plan.app.workloads.iter().map(|workload| {
        json!({
            "name": workload.name,
            "kind": workload.kind,
            "replicas": (!workload.is_daemon).then_some(workload.replicas),
            "cpu_millicores": workload.request.cpu_millicores,
            "memory_mib": mib(workload.request.memory_bytes),
        })
    });
    each.collect()
}

fn nodes(plan: &Plan) -> Value {
    let each = plan.nodes.iter().enumerate().map(|(index, node)| {
        json!({
            "name": node.name,
            "cpu_millicores": node.capacity.cpu_millicores,
            "memory_mib": mib(node.capacity.memory_bytes),
            "used_cpu_millicores": plan.usage(index).cpu_millicores,
            "used_memory_mib": mib(plan.usage(index).memory_bytes),
        })
    });
    each.collect()
}

fn placements(plan: &Plan, layout: &PodLayout) -> Value {
    let each = layout.entries().map(|(workload, node, replicas)| {
        json!({
            "workload": plan.app.workloads[workload].name,
            "node": plan.nodes[node].name,
            "replicas": replicas,
        })
    });
    each.collect()
}
