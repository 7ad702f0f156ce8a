//! Kubernetes objects: which of them run pods, and how many.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Draft, Importer, pod_spec};
use crate::model::{Application, Workload};
use crate::yaml::{count, is_stated, labels, text};

pub(super) struct KubernetesImporter;

impl Importer for KubernetesImporter {
    fn recognises(&self, document: &Value) -> bool {
        document["kind"].is_string()
    }

    fn import(&self, object: &Value, draft: &mut Draft) -> Result<()> {
        let kind = object["kind"].as_str().unwrap_or_default();
        let metadata = &object["metadata"];
        let name = text(&metadata["name"]).or_else(|| text(&metadata["generateName"]));
        let title = format!("{kind} {}", name.as_deref().unwrap_or("without a name"));
        let letters = kind.trim_matches(|c: char| !c.is_alphabetic());
        if let Some(meant) = BUILT_IN_KINDS.iter().find(|each| each.eq_ignore_ascii_case(letters)) {
            ensure!(kind == *meant, "{title}: Kubernetes spells this kind {meant}");
        }
        let template = object.pointer(template_pointer(kind));
        if let Some(template) = template.filter(|each| !each["spec"]["containers"].is_null()) {
            let name = name.with_context(|| format!("a {kind} has no metadata.name"))?;
            let workload = workload(object, template, name, draft).context(title)?;
            draft.app.workloads.push(workload);
        } else if BUILT_IN_KINDS.contains(&kind) && !is_custom(object) {
            bail!("{title} has no containers");
        } else if matches!(kind, "LimitRange" | "ResourceQuota" | "Kustomization") {
            draft.app.not_modelled.push(format!("{title} is not applied"));
        } else if kind != "CustomResourceDefinition"
            && !borrows_template(object)
            && may_run_pods(&object["spec"])
        {
            draft.app.not_modelled.push(format!("{title} may run pods, which are not planned"));
        }
        draft.app.objects.push(object.clone());
        Ok(())
    }
}

const BUILT_IN_KINDS: [&str; 8] = [
    "Pod",
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "CronJob",
];

/// Where the pod template of an object of this kind is, as a JSON pointer.
pub fn template_pointer(kind: &str) -> &'static str {
    match kind {
        "Pod" => "",
        "CronJob" => "/spec/jobTemplate/spec/template",
        _ => "/spec/template",
    }
}

/// The API groups of built-in workloads have no dot.
fn is_custom(object: &Value) -> bool {
    object["apiVersion"].as_str().is_some_and(|version| version.contains('.'))
}

fn may_run_pods(value: &Value) -> bool {
    let is_telling = |key: &str| matches!(key, "containers" | "replicas" | "instances" | "chart");
    match value {
        Value::Object(map) => map.iter().any(|(key, inner)| is_telling(key) || may_run_pods(inner)),
        Value::Array(items) => items.iter().any(may_run_pods),
        _ => false,
    }
}

fn namespace(object: &Value) -> String {
    text(&object["metadata"]["namespace"]).unwrap_or_else(|| "default".into())
}

fn workload(object: &Value, template: &Value, name: String, draft: &mut Draft) -> Result<Workload> {
    let kind = object["kind"].as_str().unwrap_or_default();
    let spec = &object["spec"];
    let replicas = match kind {
        "Job" => count(spec, "parallelism")?,
        "CronJob" => count(&spec["jobTemplate"]["spec"], "parallelism")?,
        _ => count(spec, "replicas")?,
    };
    let mut workload = Workload {
        name,
        kind: kind.into(),
        namespace: namespace(object),
        replicas: replicas.unwrap_or(1),
        is_daemon: kind == "DaemonSet",
        pod_labels: labels(&template["metadata"]["labels"]).context("labels")?,
        object: Some(draft.app.objects.len()),
        ..Workload::default()
    };
    if kind == "Job" {
        // The Job controller adds these, and anti-affinity rules may rely on them.
        for key in ["job-name", "batch.kubernetes.io/job-name"] {
            workload.pod_labels.insert(key.into(), workload.name.clone());
        }
    }
    pod_spec::read(&template["spec"], &mut workload, draft)?;
    if is_stated(&spec["volumeClaimTemplates"]) {
        workload.not_modelled.push("the topology of volumeClaimTemplates".into());
    }
    Ok(workload)
}

/// As an Argo Rollout does that has no template of its own.
fn borrows_template(object: &Value) -> bool {
    object["spec"]["workloadRef"].is_object()
}

/// Gives a workload whose template is borrowed the borrower's name and count.
pub(super) fn lend_templates(app: &mut Application) -> Result<()> {
    for (index, object) in app.objects.iter().enumerate().filter(|(_, it)| borrows_template(it)) {
        let [kind, name] =
            [&object["kind"], &object["metadata"]["name"]].map(|it| text(it).unwrap_or_default());
        let reference = &object["spec"]["workloadRef"];
        let lender = app.workloads.iter_mut().find(|workload| {
            reference["name"] == workload.name
                && reference["kind"] == workload.kind
                && workload.namespace == namespace(object)
                && workload.counted_by.is_none()
        });
        let Some(workload) = lender else {
            let problem = "runs pods from a template that is not here, so they are not planned";
            app.not_modelled.push(format!("{kind} {name} {problem}"));
            continue;
        };
        if workload.replicas > 0 {
            let lender = format!("{} {}", workload.kind, workload.name);
            app.not_modelled.push(format!("{lender} is taken to run no pods beside {kind} {name}"));
        }
        let replicas = count(&object["spec"], "replicas");
        workload.replicas = replicas.with_context(|| format!("{kind} {name}"))?.unwrap_or(1);
        (workload.kind, workload.name, workload.counted_by) = (kind, name, Some(index));
    }
    Ok(())
}

/// Marks the targets of HorizontalPodAutoscalers and KEDA ScaledObjects.
pub(super) fn mark_autoscaled(app: &mut Application) {
    for object in &app.objects {
        let target = &object["spec"]["scaleTargetRef"];
        let Some(name) = target["name"].as_str() else { continue };
        let kind = target["kind"].as_str().unwrap_or("Deployment");
        let namespace = namespace(object);
        for workload in &mut app.workloads {
            workload.is_autoscaled |=
                workload.name == name && workload.kind == kind && workload.namespace == namespace;
        }
    }
}
