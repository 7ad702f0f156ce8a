//! Lets through to the sidecar what policies let through to the service, and lets it report.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{port::Upstream, sidecar::PROXY_PORT};
use crate::kubernetes::manifest::{is_tcp, items, items_mut, may_share_namespace, selects, title};

const API_VERSION: &str = "networking.k8s.io/v1";
const DNS_PORT: u16 = 53;
const NATS_PORT: u16 = 4222;
/// The endings of kinds by which network plugins and meshes filter on a pod's port.
const FOREIGN_KINDS: [&str; 3] = ["Policy", "PeerAuthentication", "Server"];

pub(super) fn admit(
    workload: &Value,
    others: &mut Vec<Value>,
    upstream: &Upstream,
    nats: &str,
    notes: &mut Vec<String>,
) -> anyhow::Result<()> {
    let labels = &workload["spec"]["template"]["metadata"]["labels"];
    let name = format!("{}-simuscale", workload["metadata"]["name"].as_str().unwrap_or_default());
    let (mut is_confined, mut resolves_names, mut earlier) = (false, false, None);
    for (index, policy) in others.iter_mut().enumerate() {
        if !is_network_policy(policy) {
            ensure_not_filtered(policy, upstream.number)?;
            continue;
        }
        let is_near = may_share_namespace(policy, workload);
        if is_near && policy["metadata"]["name"] == name {
            earlier = Some(index);
            continue;
        }
        let before = policy.clone();
        let spec = &before["spec"];
        if is_near && selects(&spec["podSelector"], labels) {
            for rule in items_mut(policy.pointer_mut("/spec/ingress")) {
                admit_both_ports(rule, upstream);
            }
            is_confined |= match spec["policyTypes"].as_array() {
                Some(types) => types.contains(&"Egress".into()),
                None => items(&spec["egress"]).next().is_some(),
            };
            let mut ports = items(&spec["egress"]).flat_map(|rule| items(&rule["ports"]));
            resolves_names |= ports.any(|it| it["port"] == DNS_PORT && it["protocol"] == "UDP");
        }
        // The policies of the workload's clients.
        let may_be_ours = |peer: &Value| {
            let is_anywhere = !peer["namespaceSelector"].is_null() || !peer["ipBlock"].is_null();
            (is_near || is_anywhere) && selects(&peer["podSelector"], labels)
        };
        for rule in items_mut(policy.pointer_mut("/spec/egress")) {
            if items(&rule["to"]).next().is_none() || items(&rule["to"]).any(may_be_ours) {
                admit_both_ports(rule, upstream);
            }
        }
        if *policy != before {
            notes.push(format!(
                "{} now treats ports {} and {PROXY_PORT} alike",
                title(policy),
                upstream.number
            ));
        }
    }
    if is_confined || earlier.is_some() {
        let policy = reporting_policy(workload, &name, nats, resolves_names);
        notes.push(format!("{} lets the sidecar reach NATS", title(&policy)));
        match earlier {
            Some(index) => others[index] = policy,
            None => others.push(policy),
        }
    }
    notes.push(format!(
        "any NetworkPolicy outside this manifest must admit port {PROXY_PORT} where it admits {}, and let the pods reach NATS",
        upstream.number
    ));
    Ok(())
}

/// Calico has a kind of the same name.
fn is_network_policy(object: &Value) -> bool {
    object["kind"] == "NetworkPolicy"
        && object["apiVersion"].as_str().is_none_or(|version| version == API_VERSION)
}

/// The name now stands for the sidecar's port, and the number for the service's.
fn admit_both_ports(rule: &mut Value, upstream: &Upstream) {
    let Some(ports) = rule.get_mut("ports").and_then(Value::as_array_mut) else { return };
    let is_named = ports.iter().any(|port| is_tcp(port) && port["port"] == upstream.name);
    let covers = |number: u16| {
        ports.iter().filter(|port| is_tcp(port)).any(|port| match port["port"].as_u64() {
            Some(first) => {
                (first..=port["endPort"].as_u64().unwrap_or(first)).contains(&number.into())
            }
            None => port["port"].is_null(),
        })
    };
    let missing = match (covers(upstream.number), is_named || covers(PROXY_PORT)) {
        (true, false) => PROXY_PORT,
        (false, _) if is_named => upstream.number,
        _ => return,
    };
    ports.push(json!({"port": missing, "protocol": "TCP"}));
}

/// Their rules are not ours to rewrite.
fn ensure_not_filtered(object: &Value, number: u16) -> anyhow::Result<()> {
    let kind = object["kind"].as_str().unwrap_or_default();
    let is_filter = FOREIGN_KINDS.iter().any(|ending| kind.ends_with(ending));
    let names = |number: u16| mentions(&object["spec"], &number.to_string());
    ensure!(
        !is_filter || !names(number) || names(PROXY_PORT),
        "{} names port {number}, and requests will come in on {PROXY_PORT}; give it that port too, and run inject again",
        title(object)
    );
    Ok(())
}

fn mentions(value: &Value, number: &str) -> bool {
    match value {
        Value::Object(map) => map.iter().any(|(key, it)| key == number || mentions(it, number)),
        Value::Array(list) => list.iter().any(|it| mentions(it, number)),
        Value::String(text) => text == number,
        other => other.to_string().as_str() == number,
    }
}

/// A policy of its own, since a rule in the user's would open the way for every pod that that selects.
fn reporting_policy(workload: &Value, name: &str, nats: &str, resolves_names: bool) -> Value {
    let mut egress: Vec<_> = nats.split(',').map(rule_for_server).collect();
    egress.dedup();
    if !resolves_names {
        let ports = ["UDP", "TCP"].map(|protocol| json!({"port": DNS_PORT, "protocol": protocol}));
        egress.push(json!({"ports": ports}));
    }
    let mut metadata = json!({"name": name});
    if let Some(namespace) = workload["metadata"].get("namespace") {
        metadata["namespace"] = namespace.clone();
    }
    let own_labels = json!({"matchLabels": workload["spec"]["template"]["metadata"]["labels"]});
    let pods = workload["spec"].get("selector").unwrap_or(&own_labels);
    json!({
        "apiVersion": API_VERSION,
        "kind": "NetworkPolicy",
        "metadata": metadata,
        "spec": {"podSelector": pods, "policyTypes": ["Egress"], "egress": egress},
    })
}

/// A server in the cluster is reached in its namespace, and any other at its port.
fn rule_for_server(url: &str) -> Value {
    let address = url.trim().trim_end_matches('/').rsplit(['/', '@']).next().unwrap_or_default();
    let with_port = address.rsplit_once(':').and_then(|(host, it)| Some((host, it.parse().ok()?)));
    let (host, port) = with_port.unwrap_or((address, NATS_PORT));
    let mut rule = json!({"ports": [{"port": port, "protocol": "TCP"}]});
    if let [_, namespace, "svc", ..] = host.split('.').collect::<Vec<_>>()[..] {
        let labels = json!({"kubernetes.io/metadata.name": namespace});
        rule["to"] = json!([{"namespaceSelector": {"matchLabels": labels}}]);
    }
    rule
}
