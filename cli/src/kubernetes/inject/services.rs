//! Points a workload's Services at the sidecar, unless that would cut other pods off.

use anyhow::{bail, ensure};
use serde_json::Value;

use super::{
    WITHOUT_SIDECAR,
    port::{self, Upstream},
    protocol,
};
use crate::kubernetes::manifest::{
    has_labels, is_tcp, items, items_mut, may_share_namespace, pod_template, title,
};

pub(super) fn retarget(
    workload: &Value,
    others: &mut [Value],
    upstream: &Upstream,
    notes: &mut Vec<String>,
) -> anyhow::Result<()> {
    let Upstream { number, name, .. } = upstream;
    let is_by_number = |port: &Value| is_tcp(port) && *target(port) == *number;
    let is_ours = |port: &Value| is_by_number(port) || is_tcp(port) && target(port) == name;
    let leads_here = |service: &Value| {
        serves(service, workload) && items(&service["spec"]["ports"]).any(is_ours)
    };
    let (headless, balanced): (Vec<_>, Vec<_>) = (0..others.len())
        .filter(|index| leads_here(&others[*index]))
        .partition(|index| others[*index]["spec"]["clusterIP"] == "None");

    for service in headless.iter().map(|index| title(&others[*index])) {
        let fault = format!(
            "{service} is headless, so its clients dial port {number} of a pod and go round the sidecar"
        );
        ensure!(!balanced.is_empty(), "{fault}; {WITHOUT_SIDECAR}");
        notes.push(format!("{fault}; their requests are not timed"));
    }
    if balanced.is_empty() {
        notes.push(format!(
            "no Service here targets port {number}; yours needs `targetPort: {name}`, or requests go round the sidecar"
        ));
    }
    for index in balanced {
        let service = &others[index];
        // A Service's port is often named for the TLS that a cloud's balancer ends before it.
        for port in items(&service["spec"]["ports"]).filter(|port| is_ours(port)) {
            protocol::ensure_plain_http(port, "appProtocol", &title(service))?;
        }
        if !items(&service["spec"]["ports"]).any(is_by_number) {
            continue;
        }
        ensure_siblings_stay(service, others, upstream)?;
        let own_selector = &workload["spec"]["selector"]["matchLabels"];
        if !has_labels(&service["spec"]["selector"], own_selector) {
            notes.push(format!(
                "{} selects more than this workload. Any pod outside this manifest needs the name `{name}` on its port, or gets no traffic",
                title(service)
            ));
        }
        for port in items_mut(others[index].pointer_mut("/spec/ports")) {
            if is_by_number(port) {
                port["targetPort"] = name.as_str().into();
            }
        }
    }
    if upstream.is_newly_named {
        notes.push(format!(
            "port {number} had no name, so a Service finds no pod until a new one is ready. If the workload is live, do not apply this yet: name the port, let that roll out, and run inject again"
        ));
    }
    Ok(())
}

fn target(port: &Value) -> &Value {
    port.get("targetPort").filter(|target| !target.is_null()).unwrap_or(&port["port"])
}

fn serves(service: &Value, workload: &Value) -> bool {
    let selector = &service["spec"]["selector"];
    service["kind"] == "Service"
        && may_share_namespace(service, workload)
        && selector.as_object().is_some_and(|labels| !labels.is_empty())
        && pod_template(workload).is_some_and(|it| has_labels(&it["metadata"]["labels"], selector))
}

/// A Service that targets a name drops each pod that lacks it.
fn ensure_siblings_stay(
    service: &Value,
    others: &[Value],
    upstream: &Upstream,
) -> anyhow::Result<()> {
    let Upstream { number, name, is_newly_named } = upstream;
    let is_dropped = |sibling: &&Value| {
        let reached = pod_template(sibling).and_then(|it| port::behind_name(&it["spec"], name));
        serves(service, sibling) && reached != Some((*number).into())
    };
    let dropped: Vec<_> = others.iter().filter(is_dropped).map(title).collect();
    if dropped.is_empty() {
        return Ok(());
    }
    let remedy = if *is_newly_named {
        format!("give port {number} one name in all of them")
    } else {
        format!("name port {number} `{name}` there too")
    };
    bail!(
        "{} also serves {}, which would get no traffic; {remedy}, let that roll out, and run inject again",
        title(service),
        dropped.join(", ")
    )
}
