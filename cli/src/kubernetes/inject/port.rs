//! Moves the name of the service's port to the sidecar's number.
//!
//! That number is listed by the service's own container, which shares the sidecar's network. Cilium,
//! Antrea and the AWS load balancer controller look a name up in ordinary containers only.

use anyhow::{Context, bail, ensure};
use planner::yaml;
use serde_json::{Value, json};

use super::{WITHOUT_SIDECAR, protocol, sidecar};
use crate::kubernetes::manifest::{is_tcp, items, items_mut};

const HANDLERS: [&str; 5] =
    ["startupProbe", "readinessProbe", "livenessProbe", "lifecycle/postStart", "lifecycle/preStop"];

/// The port that the sidecar stands in front of.
pub(super) struct Upstream {
    pub(super) number: u16,
    /// By which Services find the sidecar.
    pub(super) name: String,
    /// Pods that run now do not know the name.
    pub(super) is_newly_named: bool,
}

/// Also gives the port's container the drain hook.
pub(super) fn take(
    pod: &mut Value,
    wanted: Option<&str>,
    notes: &mut Vec<String>,
) -> anyhow::Result<Upstream> {
    let (at, index, number) = choose(pod, wanted)?;
    let container = &mut pod["containers"][at];
    let port = &mut container["ports"][index];
    ensure!(
        port["hostPort"].is_null(),
        "port {number} has a hostPort, whose clients would go round the sidecar; {WITHOUT_SIDECAR}"
    );
    protocol::ensure_plain_http(port, "name", "its container")?;
    let given = port.as_object_mut().and_then(|port| port.remove("name"));
    let given = given.as_ref().and_then(Value::as_str);
    let name = given.unwrap_or(sidecar::NAME).to_owned();
    list_sidecars_port(container, &name);

    // Probes and hooks go on reaching the service itself, and so count as no requests.
    for handler in HANDLERS {
        for action in ["httpGet", "tcpSocket"] {
            let action = container.pointer_mut(&format!("/{handler}/{action}"));
            if let Some(action) = action.filter(|it| it["port"] == name || it["port"] == number) {
                protocol::ensure_plain_probe(action, handler)?;
                action["port"] = number.into();
            }
        }
    }
    let lifecycle = &mut container["lifecycle"];
    ensure!(lifecycle.is_null() || lifecycle.is_object(), "lifecycle: expected a map");
    if lifecycle["preStop"].is_null() {
        lifecycle["preStop"] = sidecar::drain_hook();
    } else {
        notes.push("its preStop hook is kept; it must last until clients have gone".to_owned());
    }
    Ok(Upstream { number, name, is_newly_named: given.is_none() })
}

/// The port in front of which an earlier run put `sidecar`.
pub(super) fn taken_earlier(pod: &mut Value, sidecar: &Value) -> anyhow::Result<Upstream> {
    let number = sidecar::upstream_port(sidecar);
    let number = number.context("another init container is named simuscale")?;
    // Version 0.1 listed the port in the sidecar's container.
    if let Some(name) = sidecar["ports"][0]["name"].as_str() {
        let mut containers = items_mut(pod.get_mut("containers"));
        let container = containers.find(|container| port_of(container, number).is_some());
        let container = container.with_context(|| format!("no container lists port {number}"))?;
        list_sidecars_port(container, name);
    }
    let listed = items(&pod["containers"]).find_map(|it| port_of(it, sidecar::PROXY_PORT));
    let name = listed.and_then(|port| port["name"].as_str());
    let name =
        name.with_context(|| format!("its port {} has lost its name", sidecar::PROXY_PORT))?;
    Ok(Upstream { number, name: name.to_owned(), is_newly_named: false })
}

/// Where requests to a named port of this pod end up, through its sidecar if it has one.
pub(super) fn behind_name(pod: &Value, name: &str) -> Option<u64> {
    let mut ports = all_containers(pod).flat_map(|container| items(&container["ports"]));
    let number = ports.find(|port| port["name"] == name && is_tcp(port))?["containerPort"].as_u64();
    if number == Some(sidecar::PROXY_PORT.into()) {
        return all_containers(pod).find_map(sidecar::upstream_port).map(u64::from);
    }
    number
}

pub(super) fn all_containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["containers"]).chain(items(&pod["initContainers"]))
}

fn port_of(container: &Value, number: u16) -> Option<&Value> {
    items(&container["ports"]).find(|port| port["containerPort"] == number && is_tcp(port))
}

fn list_sidecars_port(container: &mut Value, name: &str) {
    if let Some(ports) = container["ports"].as_array_mut() {
        ports.push(json!({"name": name, "containerPort": sidecar::PROXY_PORT}));
    }
}

/// The container's index, the port's index in it, and the port's number.
fn choose(pod: &Value, wanted: Option<&str>) -> anyhow::Result<(usize, usize, u16)> {
    for number in sidecar::PORTS {
        let is_free = all_containers(pod).all(|container| port_of(container, number).is_none());
        ensure!(is_free, "it uses port {number}, which the sidecar needs");
    }
    let mut found = Vec::new();
    for (at, container) in yaml::list(&pod["containers"])?.iter().enumerate() {
        for (index, port) in yaml::list(&container["ports"]).context("ports")?.iter().enumerate() {
            let number = yaml::count(port, "containerPort")?.and_then(|n| u16::try_from(n).ok());
            let number = number.context("a port has no containerPort from 1 to 65535")?;
            let is_wanted =
                wanted.is_none_or(|text| port["name"] == text || number.to_string() == text);
            if is_wanted && is_tcp(port) {
                found.push((at, index, number));
            }
        }
    }
    match (&found[..], wanted) {
        ([only], _) => Ok(*only),
        ([], Some(wanted)) => bail!("no container lists the TCP port {wanted} under `ports`"),
        ([], None) => bail!("no container lists a TCP port; add it under `ports`"),
        (several, _) => {
            let numbers: Vec<_> = several.iter().map(|(.., number)| number.to_string()).collect();
            bail!("it has the ports {}; choose one with --port", numbers.join(", "))
        }
    }
}
