//! The application's Kubernetes objects, with each workload pinned to its planned nodes.
//!
//! A pod template cannot say "three here, one there". So a Deployment on several nodes becomes
//! one per node; what cannot be split is confined to its nodes, and the scheduler shares it out.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Export, Exporter};
use crate::import::kubernetes::template_pointer;
use crate::model::{HOSTNAME_LABEL, PlanNode, Workload};
use crate::plan::Plan;
use crate::quantity::{show_cpu, show_memory};
use crate::selector::Test;

const PART_LABEL: &str = "simuscale.io/part";
const MAX_NAME_CHARS: usize = 63;
const NODE_TERMS: [&str; 4] = [
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
];

pub(super) struct Manifests;

impl Exporter for Manifests {
    fn export(&self, plan: &Plan) -> Result<Export> {
        plan.ensure_placed()?;
        let names =
            plan.app.objects.iter().filter_map(|object| object["metadata"]["name"].as_str());
        let mut writer =
            ManifestWriter { names: names.map(String::from).collect(), warnings: Vec::new() };
        let mut objects: Vec<Vec<Value>> =
            plan.app.objects.iter().map(|o| vec![o.clone()]).collect();
        for (index, workload) in plan.app.workloads.iter().enumerate() {
            let slot = match workload.object {
                Some(slot) => slot,
                None => {
                    objects.push(vec![writer.skeleton(workload)?]);
                    objects.len() - 1
                }
            };
            let pinned = writer.pin(&objects[slot][0], workload, &plan.homes(index));
            objects[slot] = pinned.with_context(|| workload.name.clone())?;
            if let Some(slot) = workload.counted_by {
                set_replicas(&mut objects[slot][0], workload)?;
            }
        }
        let content = serde_saphyr::to_string_multiple(&objects.concat())?;
        Ok(Export { content, warnings: writer.warnings })
    }
}

struct ManifestWriter {
    /// Object names that are taken.
    names: HashSet<String>,
    warnings: Vec<String>,
}

impl ManifestWriter {
    fn pin(
        &mut self,
        source: &Value,
        workload: &Workload,
        homes: &[(&PlanNode, u32)],
    ) -> Result<Vec<Value>> {
        let mut object = source.clone();
        if workload.is_daemon && workload.object.is_some() && workload.required.is_empty() {
            return Ok(vec![object]);
        }
        let kind = source["kind"].as_str().unwrap_or_default();
        let can_split = matches!(kind, "Deployment" | "ReplicaSet" | "ReplicationController");
        if workload.counted_by.is_none() {
            if can_split && !workload.is_autoscaled && homes.len() > 1 {
                return self.split(source, homes);
            }
            set_replicas(&mut object, workload)?;
        }
        let template = template_of(&mut object)?;
        if workload.is_daemon {
            // Left free of node names, so that it follows the fleet as that grows.
            require_labels(template, workload)?;
        } else if !homes.is_empty() {
            confine(template, homes)?;
        }
        let is_exact =
            workload.is_daemon || homes.len() <= 1 || spread_evenly(template, workload, homes)?;
        if !is_exact {
            self.warnings.push(format!(
                "{} is confined to its {} nodes, but the scheduler decides how many pods each gets",
                workload.name,
                homes.len()
            ));
        }
        Ok(vec![object])
    }

    /// The first part keeps the name and the selector, which Kubernetes does not let change.
    fn split(&mut self, source: &Value, homes: &[(&PlanNode, u32)]) -> Result<Vec<Value>> {
        let name = source["metadata"]["name"].as_str().unwrap_or("part");
        let mut parts = Vec::new();
        for home in homes {
            let mut part = source.clone();
            *at(&mut part, &["spec", "replicas"])? = json!(home.1);
            confine(template_of(&mut part)?, &[*home])?;
            if !parts.is_empty() {
                let part_name = json!(self.free_name(&format!("{name}-{}", home.0.name)));
                let selector: &[&str] = match source["kind"].as_str() {
                    Some("ReplicationController") => &["spec", "selector", PART_LABEL],
                    _ => &["spec", "selector", "matchLabels", PART_LABEL],
                };
                let pod_label = &["spec", "template", "metadata", "labels", PART_LABEL];
                for path in [selector, pod_label, &["metadata", "name"]] {
                    *at(&mut part, path)? = part_name.clone();
                }
            }
            parts.push(part);
        }
        Ok(parts)
    }

    fn free_name(&mut self, wish: &str) -> String {
        let legal = wish.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let stem = legal[..legal.len().min(MAX_NAME_CHARS - 6)].trim_matches('-');
        let (mut name, mut suffix) = (stem.to_owned(), 1);
        while !self.names.insert(name.clone()) {
            suffix += 1;
            name = format!("{stem}-{suffix}");
        }
        name
    }

    /// An object for a workload that came from Compose, SAM or OAM.
    fn skeleton(&mut self, workload: &Workload) -> Result<Value> {
        let image = workload.image.as_ref().with_context(|| {
            format!(
                "the image of {} is missing or an unset variable, and a manifest needs one",
                workload.name
            )
        })?;
        let warning = format!("{} is exported with only its image and requests", workload.name);
        self.warnings.push(warning);
        let name = self.free_name(&workload.name);
        let requests = json!({
            "cpu": show_cpu(workload.request.cpu_millicores),
            "memory": show_memory(workload.request.memory_bytes),
        });
        let container = json!({"name": name, "image": image, "resources": {"requests": requests}});
        Ok(json!({
            "apiVersion": "apps/v1",
            "kind": if workload.is_daemon { "DaemonSet" } else { "Deployment" },
            "metadata": {"name": name},
            "spec": {
                "selector": {"matchLabels": {"app": name}},
                "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}},
            },
        }))
    }
}

/// The value at `path`, with missing maps made on the way.
fn at<'a>(value: &'a mut Value, path: &[&str]) -> Result<&'a mut Value> {
    path.iter().try_fold(value, |parent, key| {
        ensure!(parent.is_object() || parent.is_null(), "expected a map to hold {key}");
        Ok(&mut parent[key])
    })
}

fn template_of(object: &mut Value) -> Result<&mut Value> {
    let pointer = template_pointer(object["kind"].as_str().unwrap_or_default());
    object.pointer_mut(pointer).context("no pod template")
}

fn set_replicas(object: &mut Value, workload: &Workload) -> Result<()> {
    if workload.is_autoscaled && !workload.is_job() {
        object["spec"].as_object_mut().map(|spec| spec.remove("replicas"));
        return Ok(());
    }
    let path: &[&str] = match object["kind"].as_str() {
        Some("Pod" | "DaemonSet") => return Ok(()),
        Some("Job") => &["spec", "parallelism"],
        Some("CronJob") => &["spec", "jobTemplate", "spec", "parallelism"],
        _ => &["spec", "replicas"],
    };
    let is_stated = object.pointer(&format!("/{}", path.join("/"))).is_some();
    if is_stated || workload.replicas != 1 {
        *at(object, path)? = json!(workload.replicas);
    }
    Ok(())
}

/// Terms are alternatives and a `matchFields` test takes one name, so each of the template's own
/// terms is repeated for each node. Names need no label, which a node might lack.
fn confine(template: &mut Value, homes: &[(&PlanNode, u32)]) -> Result<()> {
    let terms = at(&mut template["spec"], &NODE_TERMS)?;
    let own = terms.as_array().cloned().unwrap_or_else(|| vec![json!({})]);
    let mut confined = Vec::new();
    for (node, _) in homes {
        let test = json!({"key": "metadata.name", "operator": "In", "values": [node.name]});
        for mut term in own.iter().cloned() {
            push_new(at(&mut term, &["matchFields"])?, test.clone());
            confined.push(term);
        }
    }
    *terms = confined.into();
    Ok(())
}

fn push_new(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) if items.contains(&item) => {}
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// Carries `--require` and Compose constraints over to a DaemonSet.
fn require_labels(template: &mut Value, workload: &Workload) -> Result<()> {
    let required = &workload.required;
    let on_labels = required.labels.iter().map(|each| ("matchExpressions", &*each.key, &each.test));
    let on_names = required.names.iter().map(|each| ("matchFields", "metadata.name", &each.test));
    for (list, key, test) in on_labels.chain(on_names) {
        let (operator, values) = match test {
            Test::In(_) if !template["spec"]["nodeSelector"][key].is_null() => continue,
            Test::In(values) => ("In", values),
            Test::NotIn(values) => ("NotIn", values),
            _ => continue,
        };
        let terms = at(&mut template["spec"], &NODE_TERMS)?;
        if terms.is_null() {
            *terms = json!([{}]);
        }
        for term in terms.as_array_mut().into_iter().flatten() {
            push_new(
                at(term, &[list])?,
                json!({"key": key, "operator": operator, "values": values}),
            );
        }
    }
    Ok(())
}

/// Makes the scheduler follow a plan that gives each node the same count. False for any other.
fn spread_evenly(
    template: &mut Value,
    workload: &Workload,
    homes: &[(&PlanNode, u32)],
) -> Result<bool> {
    let is_even = homes.iter().all(|(_, count)| *count == homes[0].1);
    let labels = template["metadata"]["labels"].clone();
    let constraints = "topologySpreadConstraints";
    let can_spread =
        !workload.is_autoscaled && labels.is_object() && template["spec"][constraints].is_null();
    if is_even && can_spread {
        *at(template, &["spec", constraints])? = json!([{
            "maxSkew": 1,
            "topologyKey": HOSTNAME_LABEL,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": labels},
        }]);
    }
    Ok(is_even && can_spread)
}
