//! A pod's request and placement rules, as the Kubernetes scheduler reads them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Draft, Stated};
use crate::model::{AntiAffinity, CpuAndMemory, Workload};
use crate::quantity;
use crate::selector::{NodeTerm, Requirement, Test, Toleration};
use crate::yaml::{count, entries, field, is_stated, list, text};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// The DaemonSet controller tolerates these `node.kubernetes.io/` taints for its pods.
const DAEMON_TOLERATES: [&str; 4] =
    ["unschedulable", "disk-pressure", "memory-pressure", "pid-pressure"];

pub(super) fn read(spec: &Value, workload: &mut Workload, draft: &mut Draft) -> Result<()> {
    workload.request = request(spec, &workload.name, draft)?;
    workload.required.labels =
        Requirement::from_map(&spec["nodeSelector"]).context("nodeSelector")?;
    if let Some(node) = text(&spec["nodeName"]).filter(|name| !name.is_empty()) {
        workload.required.names.push(Requirement::equals("nodeName", &node));
    }
    read_node_affinity(&spec["affinity"]["nodeAffinity"], workload).context("nodeAffinity")?;
    read_anti_affinity(&spec["affinity"]["podAntiAffinity"], workload)
        .context("podAntiAffinity")?;
    read_tolerations(&spec["tolerations"], workload).context("tolerations")?;
    read_host_ports(spec, workload).context("ports")?;
    name_unmodelled(spec, workload)
}

pub(super) fn amounts(map: &Value) -> Result<Stated> {
    Ok(Stated {
        cpu_millicores: field(map, "cpu", quantity::millicores)?,
        memory_bytes: field(map, "memory", quantity::bytes)?,
    })
}

fn requests_or_limits(resources: &Value) -> Result<Stated> {
    for (key, section) in entries(resources)? {
        if key != "claims" {
            // Read as absent, a list or a word here would plan the pod as free.
            entries(section).map(drop).context(key.clone())?;
        }
    }
    Ok(amounts(&resources["requests"])?.or(amounts(&resources["limits"])?))
}

fn request(spec: &Value, workload: &str, draft: &mut Draft) -> Result<CpuAndMemory> {
    let pod_requests = amounts(&spec["resources"]["requests"])?;
    let pod_limits = amounts(&spec["resources"]["limits"])?;
    // A figure for the whole pod means that none is missing from its containers.
    let covered = pod_requests.or(pod_limits);
    let covered = Stated {
        cpu_millicores: covered.cpu_millicores.and(Some(0)),
        memory_bytes: covered.memory_bytes.and(Some(0)),
    };
    let mut request_of = |container: &Value| -> Result<CpuAndMemory> {
        let name = text(&container["name"]);
        let stated = requests_or_limits(&container["resources"]).with_context(|| {
            format!("container {}", name.as_deref().unwrap_or("without a name"))
        })?;
        Ok(draft.complete(stated.or(covered), workload, name))
    };
    let (mut running, mut init_peak) = (CpuAndMemory::default(), CpuAndMemory::default());
    for container in list(&spec["initContainers"])? {
        let with_sidecars = running + request_of(container)?;
        if is_sidecar(container) {
            running = with_sidecars;
        }
        init_peak = init_peak.max(with_sidecars);
    }
    for container in list(&spec["containers"])? {
        running = running + request_of(container)?;
    }
    let total = running.max(init_peak);
    let of_containers = Stated {
        cpu_millicores: Some(total.cpu_millicores).filter(|&amount| amount > 0),
        memory_bytes: Some(total.memory_bytes).filter(|&amount| amount > 0),
    };
    let overhead = amounts(&spec["overhead"])?.unwrap_or(CpuAndMemory::default());
    Ok(pod_requests.or(of_containers).or(pod_limits).unwrap_or(total) + overhead)
}

fn is_sidecar(init_container: &Value) -> bool {
    init_container["restartPolicy"] == "Always"
}

fn node_term(term: &Value) -> Result<NodeTerm> {
    Ok(NodeTerm {
        labels: Requirement::from_expressions(&term["matchExpressions"])?,
        names: Requirement::from_expressions(&term["matchFields"])?,
    })
}

fn read_node_affinity(affinity: &Value, workload: &mut Workload) -> Result<()> {
    if is_stated(&affinity[REQUIRED]) {
        let terms = affinity[REQUIRED].get("nodeSelectorTerms").context("no nodeSelectorTerms")?;
        let mut terms = list(terms)?.iter().map(node_term).collect::<Result<Vec<_>>>()?;
        // To Kubernetes an empty term matches no node.
        terms.retain(|term| !term.is_empty());
        workload.required_any = Some(terms);
    }
    for wish in list(&affinity[PREFERRED])? {
        let weight = count(wish, "weight")?.unwrap_or(1).min(100);
        workload.preferred.push((node_term(&wish["preference"])?, weight));
    }
    Ok(())
}

fn read_anti_affinity(anti_affinity: &Value, workload: &mut Workload) -> Result<()> {
    for term in list(&anti_affinity[REQUIRED])? {
        let labels = &term["labelSelector"];
        if labels.is_null() {
            continue;
        }
        let mut selector = Requirement::from_map(&labels["matchLabels"])?;
        selector.extend(Requirement::from_expressions(&labels["matchExpressions"])?);
        for (keys, test) in
            [("matchLabelKeys", Test::In as fn(_) -> _), ("mismatchLabelKeys", Test::NotIn)]
        {
            for key in list(&term[keys])?.iter().filter_map(text) {
                let own = workload.pod_labels.get(&key).cloned();
                selector.extend(own.map(|value| Requirement { key, test: test(vec![value]) }));
            }
        }
        let mut namespaces: Vec<_> = list(&term["namespaces"])?.iter().filter_map(text).collect();
        if namespaces.is_empty() {
            namespaces.push(workload.namespace.clone());
        }
        if is_stated(&term["namespaceSelector"]) {
            workload.not_modelled.push("namespaceSelector (taken as every namespace)".into());
        }
        workload.anti_affinity.push(AntiAffinity {
            selector,
            namespaces: term["namespaceSelector"].is_null().then_some(namespaces),
            topology_key: text(&term["topologyKey"]).context("a term has no topologyKey")?,
        });
    }
    Ok(())
}

fn read_tolerations(tolerations: &Value, workload: &mut Workload) -> Result<()> {
    for toleration in list(tolerations)? {
        let part = |key| text(&toleration[key]).filter(|text| !text.is_empty());
        let value = match part("operator").as_deref() {
            Some("Exists") => None,
            Some("Equal") | None => Some(part("value").unwrap_or_default()),
            Some(other) => {
                workload.not_modelled.push(format!("toleration operator {other}"));
                continue;
            }
        };
        workload.tolerations.push(Toleration { key: part("key"), value, effect: part("effect") });
    }
    if workload.is_daemon {
        workload.tolerations.extend(DAEMON_TOLERATES.map(|key| Toleration {
            key: Some(format!("node.kubernetes.io/{key}")),
            ..Toleration::default()
        }));
    }
    Ok(())
}

fn read_host_ports(spec: &Value, workload: &mut Workload) -> Result<()> {
    let key = if spec["hostNetwork"] == true { "containerPort" } else { "hostPort" };
    let sidecars = list(&spec["initContainers"])?.iter().filter(|each| is_sidecar(each));
    for container in list(&spec["containers"])?.iter().chain(sidecars) {
        for port in list(&container["ports"])? {
            if let Some(number) = count(port, key)?.filter(|&number| number > 0) {
                let protocol = port["protocol"].as_str().unwrap_or("TCP");
                workload.host_ports.push(format!("{number}/{protocol}"));
                if is_stated(&port["hostIP"]) {
                    workload.not_modelled.push("hostIP (taken as every address)".into());
                }
            }
        }
    }
    Ok(())
}

fn name_unmodelled(spec: &Value, workload: &mut Workload) -> Result<()> {
    let mut names = BTreeSet::new();
    for key in [
        "topologySpreadConstraints",
        "priorityClassName",
        "runtimeClassName",
        "schedulingGates",
        "resourceClaims",
    ] {
        if is_stated(&spec[key]) {
            names.insert(key.to_owned());
        }
    }
    let has_claim = |volume: &Value| is_stated(&volume["persistentVolumeClaim"]);
    let scheduler = spec["schedulerName"].as_str().unwrap_or_default();
    for (name, applies) in [
        ("podAffinity", is_stated(&spec["affinity"]["podAffinity"])),
        ("preferred podAntiAffinity", is_stated(&spec["affinity"]["podAntiAffinity"][PREFERRED])),
        ("the topology of persistent volumes", list(&spec["volumes"])?.iter().any(has_claim)),
        ("schedulerName", !matches!(scheduler, "" | "default-scheduler")),
    ] {
        if applies {
            names.insert(name.to_owned());
        }
    }
    for container in list(&spec["containers"])?.iter().chain(list(&spec["initContainers"])?) {
        for section in ["requests", "limits"] {
            let resources = entries(&container["resources"][section])?.map(|(name, _)| name);
            let others = resources.filter(|name| !matches!(name.as_str(), "cpu" | "memory"));
            names.extend(others.map(|name| format!("resource {name}")));
        }
    }
    workload.not_modelled.extend(names);
    Ok(())
}
