//! The nodes that agents report to a coordinator.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::Inventory;
use crate::model::{CpuAndMemory, ObjectLabels, PlanNode};
use crate::quantity;

const NODES_PATH: &str = "/api/v1/nodes";
const TIMEOUT: Duration = Duration::from_secs(10);
/// A node that has been silent for longer is taken to be down.
const MAX_AGE_S: f64 = 120.0;

#[derive(serde::Deserialize)]
struct ReportedNode {
    name: String,
    cluster: String,
    cpu_cores: f64,
    memory_bytes: u64,
    #[serde(default)]
    labels: ObjectLabels,
    age_s: f64,
}

pub(super) fn fetch(coordinator: &str) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    for mut reported in request(coordinator)? {
        let name = reported.name;
        if reported.age_s > MAX_AGE_S {
            let note = format!("node {name} is left out: silent for {:.0} s", reported.age_s);
            inventory.not_modelled.push(note);
            continue;
        }
        reported.labels.entry("cluster".into()).or_insert_with(|| reported.cluster.clone());
        let capacity = CpuAndMemory {
            cpu_millicores: quantity::millicores(&format!("{:.3}", reported.cpu_cores))?,
            memory_bytes: quantity::bytes(&reported.memory_bytes.to_string())?,
        };
        let (labels, cluster) = (reported.labels, Some(reported.cluster));
        inventory.nodes.push(PlanNode { name, capacity, labels, cluster, ..PlanNode::default() });
    }
    Ok(inventory)
}

fn request(coordinator: &str) -> Result<Vec<ReportedNode>> {
    let base = coordinator.trim_end_matches('/').trim_end_matches(NODES_PATH);
    let mut request = common::https::client(TIMEOUT).get(format!("{base}{NODES_PATH}"));
    if let Ok(token) = std::env::var("SIMUSCALE_TOKEN") {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let mut response = request.call()?;
    match response.status().as_u16() {
        200 => response.body_mut().read_json().context("the answer is not a list of nodes"),
        401 | 403 => bail!("the coordinator refused the request; set SIMUSCALE_TOKEN to its token"),
        status => bail!("the answer has the status {status}"),
    }
}
