//! Open Application Model applications, as KubeVela defines their components and traits.

use anyhow::{Context, Result};
use serde_json::Value;

use super::kubernetes::KubernetesImporter;
use super::{Draft, Importer, pod_spec};
use crate::model::Workload;
use crate::yaml::{count, is_stated, list, text};

/// Traits that change where pods fit and are not read.
const UNMODELLED_TRAITS: [&str; 8] = [
    "affinity",
    "node-affinity",
    "topologyspreadconstraints",
    "sidecar",
    "init-container",
    "storage",
    "json-patch",
    "json-merge-patch",
];

pub(super) struct Oam;

impl Importer for Oam {
    fn recognises(&self, document: &Value) -> bool {
        let version = document["apiVersion"].as_str().unwrap_or_default();
        version.starts_with("core.oam.dev/") && document["kind"] == "Application"
    }

    fn import(&self, document: &Value, draft: &mut Draft) -> Result<()> {
        for component in list(&document["spec"]["components"])? {
            let name = text(&component["name"]).context("a component has no name")?;
            add_component(&name, component, draft).with_context(|| format!("component {name}"))?;
        }
        for policy in list(&document["spec"]["policies"])? {
            draft
                .app
                .not_modelled
                .push(format!("the OAM policy {} is not applied", policy["type"]));
        }
        Ok(())
    }
}

fn add_component(name: &str, component: &Value, draft: &mut Draft) -> Result<()> {
    let kind = component["type"].as_str().unwrap_or_default();
    let properties = &component["properties"];
    if kind == "k8s-objects" {
        return list(&properties["objects"])?
            .iter()
            .try_for_each(|o| KubernetesImporter.import(o, draft));
    }
    let is_known = matches!(kind, "webservice" | "worker" | "task" | "cron-task" | "daemon");
    if !is_known && !is_stated(&properties["image"]) {
        draft.app.not_modelled.push(format!("component {name} of type {kind} is not planned"));
        return Ok(());
    }
    let mut stated = pod_spec::amounts(properties)?.or(pod_spec::amounts(&properties["limit"])?);
    let mut workload = Workload {
        name: name.into(),
        kind: kind.into(),
        replicas: count(properties, "count")?.or(count(properties, "replicas")?).unwrap_or(1),
        is_daemon: kind == "daemon",
        image: text(&properties["image"]),
        ..Workload::default()
    };
    for each in list(&component["traits"])? {
        let settings = &each["properties"];
        match each["type"].as_str().unwrap_or_default() {
            "scaler" => workload.replicas = count(settings, "replicas")?.unwrap_or(1),
            "hpa" | "cpuscaler" => workload.is_autoscaled = true,
            "resource" => {
                stated = pod_spec::amounts(&settings["requests"])?
                    .or(pod_spec::amounts(settings)?)
                    .or(pod_spec::amounts(&settings["limits"])?)
                    .or(stated);
            }
            other if UNMODELLED_TRAITS.contains(&other) => {
                workload.not_modelled.push(format!("trait {other}"));
            }
            _ => {}
        }
    }
    workload.request = draft.complete(stated, name, None);
    draft.app.workloads.push(workload);
    Ok(())
}
