//! The nodes to plan on: a resources file, `kubectl get nodes -o yaml`, or a live fleet.

mod fleet;

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::model::{CpuAndMemory, PlanNode};
use crate::quantity;
use crate::selector::Taint;
use crate::yaml::{self, Dialect, count, entries, field, labels, list, text};

const MAX_NODES: usize = 5000;
const MAX_COST: f64 = 1e9;
const COST_ANNOTATION: &str = "simuscale.io/cost";
const RESOURCE_KEYS: [&str; 8] =
    ["name", "cpu", "memory", "labels", "taints", "pods", "cost", "cluster"];

#[derive(Clone, Debug, Default)]
pub(crate) struct Inventory {
    pub nodes: Vec<PlanNode>,
    /// What the source holds that the plan does not use.
    pub not_modelled: Vec<String>,
}

/// `source` is a path, `-`, or a coordinator's URL.
pub(crate) fn load(source: &str) -> Result<Inventory> {
    let inventory = if source.starts_with("http://") || source.starts_with("https://") {
        fleet::fetch(source)
    } else {
        parse(&yaml::read_text(Path::new(source))?)
    };
    inventory.and_then(checked).with_context(|| format!("nodes from {source}"))
}

fn checked(inventory: Inventory) -> Result<Inventory> {
    ensure!(!inventory.nodes.is_empty(), "there is no node");
    ensure!(inventory.nodes.len() <= MAX_NODES, "more than the limit of {MAX_NODES} nodes");
    let mut names = HashSet::new();
    for node in &inventory.nodes {
        ensure!(names.insert(&node.name), "two nodes are named {}", node.name);
    }
    Ok(inventory)
}

fn parse(content: &str) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    for document in yaml::documents(content, Dialect::Plain)? {
        if document["kind"] == "Node" {
            let name = text(&document["metadata"]["name"]).context("a Node has no name")?;
            let node = kubernetes_node(&name, &document);
            inventory.nodes.push(node.with_context(|| format!("node {name}"))?);
        } else if let Some(resources) = document.get("resources") {
            for entry in list(resources)? {
                let name = text(&entry["name"]).with_context(|| format!("{entry} has no name"))?;
                inventory
                    .nodes
                    .push(resource(&name, entry).with_context(|| format!("node {name}"))?);
                for (key, _) in entries(entry)? {
                    if !RESOURCE_KEYS.contains(&key.as_str()) {
                        inventory.not_modelled.push(format!("node {name}: the key {key}"));
                    }
                }
            }
        } else {
            bail!("expected a `resources:` list, or the output of `kubectl get nodes -o yaml`");
        }
    }
    Ok(inventory)
}

pub(crate) fn parse_cost(figure: &str) -> Result<f64> {
    let cost = figure.trim().parse().ok().filter(|cost| (0.0..=MAX_COST).contains(cost));
    cost.with_context(|| format!("{figure:?} is not a number from 0 to {MAX_COST}"))
}

fn capacity(map: &Value, parse_memory: fn(&str) -> Result<u64>) -> Result<CpuAndMemory> {
    Ok(CpuAndMemory {
        cpu_millicores: field(map, "cpu", quantity::millicores)?.context("cpu is missing")?,
        memory_bytes: field(map, "memory", parse_memory)?.context("memory is missing")?,
    })
}

fn taints(taints: &Value) -> Result<Vec<Taint>> {
    let taint = |taint: &Value| {
        let part = |key| text(&taint[key]).unwrap_or_default();
        match taint.as_str() {
            Some(spec) => spec.parse(),
            None => Taint::new(&part("key"), &part("value"), &part("effect")),
        }
    };
    list(taints).context("taints")?.iter().map(taint).collect()
}

fn resource(name: &str, entry: &Value) -> Result<PlanNode> {
    Ok(PlanNode {
        name: name.into(),
        capacity: capacity(entry, quantity::node_bytes)?,
        max_pods: count(entry, "pods")?,
        labels: labels(&entry["labels"]).context("labels")?,
        taints: taints(&entry["taints"])?,
        cost: field(entry, "cost", parse_cost)?,
        cluster: text(&entry["cluster"]),
    })
}

fn kubernetes_node(name: &str, object: &Value) -> Result<PlanNode> {
    let status = &object["status"];
    let offered = status.get("allocatable").unwrap_or(&status["capacity"]);
    let mut taints = taints(&object["spec"]["taints"])?;
    let is_down = |condition: &Value| condition["type"] == "Ready" && condition["status"] != "True";
    for (key, applies) in [
        ("node.kubernetes.io/unschedulable", object["spec"]["unschedulable"] == true),
        ("node.kubernetes.io/not-ready", list(&status["conditions"])?.iter().any(is_down)),
    ] {
        if applies {
            taints.push(Taint::new(key, "", "NoSchedule")?);
        }
    }
    // Kubernetes writes 1000 pods as `1k`.
    let pods = field(offered, "pods", quantity::bytes)?;
    Ok(PlanNode {
        name: name.into(),
        capacity: capacity(offered, quantity::bytes)?,
        max_pods: pods.map(|pods| pods.try_into().unwrap_or(u32::MAX)),
        labels: labels(&object["metadata"]["labels"])?,
        taints,
        cost: field(&object["metadata"]["annotations"], COST_ANNOTATION, parse_cost)?,
        cluster: None,
    })
}
