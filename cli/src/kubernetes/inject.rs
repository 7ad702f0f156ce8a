//! Puts the sidecar between a workload and its Services.
//!
//! The name of the service's port moves to the sidecar's. A Service that targets the name then
//! reaches old pods directly and new ones through the sidecar, so the rollout loses no request.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use planner::yaml;
use serde_json::{Map, Value, json};

use super::{
    Rewritten,
    sidecar::{self, Upstream},
    title,
};

const DEFAULT_GRACE_S: u32 = 30;
/// Kinds that have a pod template and no `/scale`.
const UNSCALABLE: [&str; 2] = ["DaemonSet", "Job"];

#[derive(clap::Args)]
pub(crate) struct InjectArgs {
    /// YAML or JSON; - for standard input
    pub(super) file: PathBuf,
    /// The workload's name; needed if the manifest has several
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// The container port to time, by name or number; needed if a pod has several
    #[arg(long)]
    port: Option<String>,
    #[command(flatten)]
    settings: sidecar::SidecarSettings,
}

pub(super) fn inject(mut objects: Vec<Value>, args: &InjectArgs) -> anyhow::Result<Rewritten> {
    let is_chosen = |object: &Value| {
        object["spec"]["template"]["spec"]["containers"].is_array()
            && !UNSCALABLE.iter().any(|kind| object["kind"] == *kind)
            && args.workload.as_ref().is_none_or(|name| object["metadata"]["name"] == **name)
    };
    let chosen: Vec<_> = (0..objects.len()).filter(|index| is_chosen(&objects[*index])).collect();
    let index = match (&chosen[..], &args.workload) {
        ([only], _) => *only,
        ([], Some(name)) => bail!("it holds no workload named {name}"),
        ([], None) => bail!("it holds no Deployment, StatefulSet or like workload"),
        // One of them may be a database, which an HTTP proxy would cut off.
        (several, _) => {
            let titles: Vec<_> = several.iter().map(|index| title(&objects[*index])).collect();
            bail!("it holds {}; choose one with --workload", titles.join(", "))
        }
    };
    let (mut workload, mut notes) = (objects[index].take(), Vec::new());
    inject_into(&mut workload, &mut objects, args, &mut notes).with_context(|| title(&workload))?;
    objects[index] = workload;
    Ok(Rewritten { objects, notes })
}

fn inject_into(
    workload: &mut Value,
    others: &mut [Value],
    args: &InjectArgs,
    notes: &mut Vec<String>,
) -> anyhow::Result<()> {
    let name = workload["metadata"]["name"].as_str().context("it has no name")?.to_owned();
    let pod = &mut workload["spec"]["template"]["spec"];
    let mut starters = yaml::list(&pod["initContainers"]).context("initContainers")?.to_vec();
    let earlier = starters.iter().position(|container| container["name"] == sidecar::NAME);
    let (upstream, was_named) = match earlier {
        Some(index) => {
            let upstream = sidecar::upstream_of(&starters.remove(index));
            (upstream.context("another init container is named simuscale")?, true)
        }
        None => take_port(pod, args.port.as_deref(), notes)?,
    };
    let grace_s = yaml::count(pod, "terminationGracePeriodSeconds")?.unwrap_or(DEFAULT_GRACE_S);
    let container = sidecar::container(&args.settings, &name, &upstream, grace_s);
    starters.insert(earlier.unwrap_or(starters.len()), container);
    pod["initContainers"] = starters.into();

    let Upstream { port, port_name } = &upstream;
    if !retarget_services(workload, others, &upstream) {
        notes.push(format!(
            "no Service here targets port {port}; yours needs `targetPort: {port_name}`, or requests pass the sidecar by"
        ));
    }
    if !was_named {
        notes.push(format!(
            "port {port} had no name. If it is live, let the workload roll out before you change its Service, which will not find the old pods"
        ));
    }
    Ok(())
}

/// Takes the name off the chosen port, and gives its container the drain hook. Also says whether
/// the port had a name.
fn take_port(
    pod: &mut Value,
    wanted: Option<&str>,
    notes: &mut Vec<String>,
) -> anyhow::Result<(Upstream, bool)> {
    let mut found = Vec::new();
    for (at, container) in yaml::list(&pod["containers"])?.iter().enumerate() {
        for (index, port) in yaml::list(&container["ports"]).context("ports")?.iter().enumerate() {
            let number = yaml::count(port, "containerPort")?.and_then(|n| u16::try_from(n).ok());
            let number = number.context("a port has no containerPort from 1 to 65535")?;
            ensure!(
                !sidecar::PORTS.contains(&number),
                "it uses port {number}, which the sidecar needs"
            );
            let is_wanted =
                wanted.is_none_or(|text| port["name"] == text || number.to_string() == text);
            if is_wanted && port["protocol"].as_str().is_none_or(|protocol| protocol == "TCP") {
                found.push((at, index, number));
            }
        }
    }
    let (at, index, port) = match (&found[..], wanted) {
        ([only], _) => *only,
        ([], Some(wanted)) => bail!("no container lists the TCP port {wanted} under `ports`"),
        ([], None) => bail!("no container lists a TCP port; add it under `ports`"),
        (several, _) => {
            let numbers: Vec<_> = several.iter().map(|port| port.2.to_string()).collect();
            bail!("it has the ports {}; choose one with --port", numbers.join(", "))
        }
    };
    let container = &mut pod["containers"][at];
    let given = container["ports"][index].as_object_mut().and_then(|port| port.remove("name"));
    let given = given.as_ref().and_then(Value::as_str);

    // Probes and hooks go on reaching the service itself, and so count as no requests.
    let handlers = [
        "startupProbe",
        "readinessProbe",
        "livenessProbe",
        "lifecycle/postStart",
        "lifecycle/preStop",
    ];
    for path in
        handlers.iter().flat_map(|it| ["httpGet", "tcpSocket"].map(|by| format!("/{it}/{by}/port")))
    {
        if let Some(named) =
            container.pointer_mut(&path).filter(|it| given.is_some_and(|name| **it == name))
        {
            *named = port.into();
        }
    }
    let lifecycle = &mut container["lifecycle"];
    ensure!(lifecycle.is_null() || lifecycle.is_object(), "lifecycle: expected a map");
    if lifecycle["preStop"].is_null() {
        lifecycle["preStop"] = sidecar::drain_hook();
    } else {
        notes.push("its preStop hook is kept; it must last until clients have gone".to_owned());
    }
    Ok((Upstream { port, port_name: given.unwrap_or(sidecar::NAME).to_owned() }, given.is_some()))
}

/// Whether any Service now leads to the sidecar.
fn retarget_services(workload: &Value, others: &mut [Value], upstream: &Upstream) -> bool {
    let labels = &workload["spec"]["template"]["metadata"]["labels"];
    let selects = |selector: &Map<String, Value>| {
        !selector.is_empty() && selector.iter().all(|(key, value)| labels[key] == *value)
    };
    let services = others.iter_mut().filter(|object| {
        object["kind"] == "Service"
            && object["metadata"]["namespace"] == workload["metadata"]["namespace"]
            && object["spec"]["selector"].as_object().is_some_and(selects)
    });
    let mut is_reached = false;
    let ports = services.filter_map(|service| service.pointer_mut("/spec/ports")?.as_array_mut());
    for port in
        ports.flatten().filter(|port| port["protocol"].as_str().is_none_or(|it| it == "TCP"))
    {
        let target = port.get("targetPort").unwrap_or(&port["port"]);
        if *target == upstream.port || *target == upstream.port_name {
            port["targetPort"] = json!(upstream.port_name);
            is_reached = true;
        }
    }
    is_reached
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    const MANIFEST: &str = "
kind: Deployment
metadata: {name: api.v2, annotations: {mode: '0644', enabled: 'yes'}}
spec:
  template:
    metadata: {labels: {app: api}}
    spec:
      initContainers: [{name: migrate}]
      containers:
        - name: app
          ports: [{name: http, containerPort: 8080}, {name: metrics, containerPort: 9000}]
          readinessProbe: {httpGet: {port: http}}
---
kind: Service
spec: {selector: {app: api}, ports: [{port: 80, targetPort: 8080}, {port: 9000}]}
---
kind: Service
spec: {selector: {app: other}, ports: [{port: 8080}]}
";

    #[derive(Parser)]
    struct InjectCli {
        #[command(flatten)]
        args: InjectArgs,
    }

    fn parse(text: &str) -> Vec<Value> {
        yaml::documents(text, yaml::Dialect::Kubernetes).unwrap()
    }

    fn injected(text: &str, flags: &[&str]) -> anyhow::Result<Vec<Value>> {
        let args = InjectCli::parse_from(["", "-", "--image=i"].iter().chain(flags)).args;
        Ok(inject(parse(text), &args)?.objects)
    }

    #[test]
    fn the_port_moves_to_the_sidecar_and_all_else_stays() {
        let mut objects = injected(MANIFEST, &["--port=http"]).unwrap();
        let printed = serde_saphyr::to_string_multiple(&objects).unwrap();
        assert_eq!(injected(&printed, &[]).unwrap(), objects);

        let pod = &mut objects[0]["spec"]["template"]["spec"];
        let added = pod["initContainers"].as_array_mut().unwrap().pop().unwrap();
        assert_eq!(added["ports"], json!([{"name": "http", "containerPort": sidecar::PROXY_PORT}]));
        assert_eq!(added["args"][1], "--service=$(POD_NAMESPACE)_api_v2");
        let expected = MANIFEST
            .replace("name: http, ", "")
            .replace("{port: http}}", "{port: 8080}}\n          lifecycle: {preStop: {httpGet: {path: /drain, port: 15181}}}")
            .replace("targetPort: 8080", "targetPort: http");
        assert_eq!(objects, parse(&expected));
    }

    #[test]
    fn a_refusal_names_the_workload_and_the_remedy() {
        let refusal = |text: &str, flags| format!("{:#}", injected(text, flags).unwrap_err());
        assert_eq!(
            refusal(MANIFEST, &[]),
            "Deployment api.v2: it has the ports 8080, 9000; choose one with --port"
        );
        assert!(refusal(&[MANIFEST; 2].join("---"), &[]).ends_with("choose one with --workload"));
        assert!(refusal(MANIFEST, &["--workload=web"]).ends_with("named web"));
        assert!(
            refusal(&MANIFEST.replace("[{name: migrate}]", "3"), &[]).contains("initContainers")
        );
    }
}
