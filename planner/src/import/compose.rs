//! Docker Compose and Swarm stack files.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::{Draft, Importer, Stated};
use crate::model::Workload;
use crate::quantity;
use crate::selector::{Requirement, Test};
use crate::yaml::{count, entries, field, is_stated, list, text};

pub(super) struct Compose;

impl Importer for Compose {
    fn recognises(&self, document: &Value) -> bool {
        document["services"].is_object()
    }

    fn import(&self, document: &Value, draft: &mut Draft) -> Result<()> {
        if is_stated(&document["include"]) {
            let note = "Compose include: plan the output of `docker compose config` instead";
            draft.app.not_modelled.push(note.into());
        }
        for (name, service) in entries(&document["services"])? {
            let workload =
                workload(name, service, draft).with_context(|| format!("service {name}"))?;
            draft.app.workloads.push(workload);
        }
        Ok(())
    }
}

fn workload(name: &str, service: &Value, draft: &mut Draft) -> Result<Workload> {
    let deploy = &service["deploy"];
    let (reserved, limits) = (&deploy["resources"]["reservations"], &deploy["resources"]["limits"]);
    let stated = amounts(reserved, "cpus", "memory")?
        .or(Stated { memory_bytes: memory(service, "mem_reservation")?, cpu_millicores: None })
        .or(amounts(limits, "cpus", "memory")?)
        .or(amounts(service, "cpus", "mem_limit")?);
    let whole = |figure: &str| Ok(interpolate(figure)?.parse::<u32>()?);
    let replicas = field(deploy, "replicas", whole)?.or(field(service, "scale", whole)?);
    let placement = &deploy["placement"];
    let mut workload = Workload {
        name: name.into(),
        kind: "Service".into(),
        replicas: replicas.unwrap_or(1),
        is_daemon: deploy["mode"] == "global" || deploy["mode"] == "global-job",
        request: draft.complete(stated, name, None),
        image: text(&service["image"]).and_then(|image| interpolate(&image).ok()),
        max_per_node: count(placement, "max_replicas_per_node")?.filter(|&limit| limit > 0),
        ..Workload::default()
    };
    for constraint in list(&placement["constraints"])?.iter().filter_map(text) {
        if add_constraint(&constraint, &mut workload).is_none() {
            workload.not_modelled.push(format!("constraint {constraint}"));
        }
    }
    for port in list(&service["ports"])?.iter().filter(|port| port["mode"] == "host") {
        let protocol = port["protocol"].as_str().unwrap_or("tcp").to_uppercase();
        workload.host_ports.extend(text(&port["published"]).map(|n| format!("{n}/{protocol}")));
    }
    for (name, value) in [
        ("placement preferences", &placement["preferences"]),
        ("devices", &reserved["devices"]),
        ("generic_resources", &reserved["generic_resources"]),
        ("gpus", &service["gpus"]),
        ("platform", &service["platform"]),
        ("extends", &service["extends"]),
        ("profiles (taken as enabled)", &service["profiles"]),
    ] {
        if is_stated(value) {
            workload.not_modelled.push(name.into());
        }
    }
    Ok(workload)
}

fn amounts(parent: &Value, cpu_key: &str, memory_key: &str) -> Result<Stated> {
    Ok(Stated {
        cpu_millicores: field(parent, cpu_key, |cpu| quantity::millicores(&interpolate(cpu)?))?,
        memory_bytes: memory(parent, memory_key)?,
    })
}

fn memory(parent: &Value, key: &str) -> Result<Option<u64>> {
    field(parent, key, |figure| quantity::docker_bytes(&interpolate(figure)?))
}

/// Resolves a value that is one `${NAME}` or `${NAME:-default}`.
fn interpolate(value: &str) -> Result<String> {
    let Some(reference) = value.strip_prefix('$') else { return Ok(value.into()) };
    let reference = reference.trim_start_matches('{').trim_end_matches('}');
    let (name, default) = reference.split_once('-').unwrap_or((reference, ""));
    match std::env::var(name.trim_end_matches(':')) {
        Ok(set) if !set.is_empty() => Ok(set),
        _ if !default.is_empty() => Ok(default.into()),
        _ => bail!("{value} is not set; set it, or plan the output of `docker compose config`"),
    }
}

/// `None` for what only a swarm knows, such as `node.role`.
fn add_constraint(constraint: &str, workload: &mut Workload) -> Option<()> {
    let (subject, test) = match constraint.split_once("!=") {
        Some((subject, value)) => (subject, Test::NotIn(vec![value.trim().into()])),
        None => constraint
            .split_once("==")
            .map(|(subject, value)| (subject, Test::In(vec![value.trim().into()])))?,
    };
    let subject = subject.trim();
    if subject == "node.hostname" {
        workload.required.names.push(Requirement { key: subject.into(), test });
    } else {
        let key = subject.strip_prefix("node.labels.").or(subject.strip_prefix("engine.labels."))?;
        workload.required.labels.push(Requirement { key: key.into(), test });
    }
    Some(())
}
