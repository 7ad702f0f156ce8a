//! Puts the sidecar between a workload and its Services.
//!
//! The name of the service's port moves to the sidecar's number. A Service that targets the name
//! then reaches old pods directly and new ones through the sidecar, so the rollout loses no request.

mod network_policies;
mod port;
mod protocol;
mod resources;
mod services;
mod sidecar;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use planner::yaml;
use serde_json::Value;

use super::{
    Rewritten,
    manifest::{items, refers_to, title},
};
use sidecar::Sidecar;

/// Kinds that have a pod template and no `/scale`. The `Service` is Knative's.
const UNSCALABLE: [&str; 3] = ["DaemonSet", "Job", "Service"];

#[derive(clap::Args)]
pub(crate) struct InjectArgs {
    /// YAML or JSON, with the workload's Services and NetworkPolicies; - for standard input
    pub(super) file: PathBuf,
    /// The workload's name; needed if the manifest has several
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// The container port to time, by name or number; needed if a pod has several
    #[arg(long)]
    port: Option<String>,
    /// Print nothing, and write the changes to this folder as a Kustomize component
    #[arg(long, value_name = "FOLDER")]
    pub(super) kustomize: Option<PathBuf>,
    #[command(
        flatten,
        next_help_heading = "The sidecar (a second run keeps what it does not give)"
    )]
    settings: sidecar::SidecarSettings,
}

/// The given objects keep their places, and any new one follows them.
pub(super) fn inject(given: &[Value], args: &InjectArgs) -> anyhow::Result<Rewritten> {
    let index = choose_workload(given, args.workload.as_deref())?;
    let (mut objects, mut notes) = (given.to_vec(), Vec::new());
    let mut workload = objects[index].take();
    inject_into(&mut workload, &mut objects, args, &mut notes).with_context(|| title(&workload))?;
    objects[index] = workload;
    Ok(Rewritten { objects, notes })
}

fn choose_workload(objects: &[Value], name: Option<&str>) -> anyhow::Result<usize> {
    let is_chosen = |object: &Value| {
        let names = [object, scaled_object(object, objects)].map(|it| &it["metadata"]["name"]);
        object["spec"]["template"]["spec"]["containers"].is_array()
            && !UNSCALABLE.iter().any(|kind| object["kind"] == *kind)
            && name.is_none_or(|name| names.iter().any(|it| *it == name))
    };
    let chosen: Vec<_> = (0..objects.len()).filter(|index| is_chosen(&objects[*index])).collect();
    match (&chosen[..], name) {
        ([only], _) => Ok(*only),
        ([], Some(name)) => bail!("it holds no pod template of a workload named {name}"),
        ([], None) => bail!("it holds no Deployment, StatefulSet or like workload"),
        // One of them may be a database, which an HTTP proxy would cut off.
        (several, _) => {
            let titles: Vec<_> = several.iter().map(|index| title(&objects[*index])).collect();
            bail!("it holds {}; choose one with --workload", titles.join(", "))
        }
    }
}

/// What has the count of a workload's pods: a Rollout that borrows its template, or else itself.
fn scaled_object<'a>(workload: &'a Value, objects: &'a [Value]) -> &'a Value {
    objects.iter().find(|object| refers_to(object, "workloadRef", workload)).unwrap_or(workload)
}

fn inject_into(
    workload: &mut Value,
    others: &mut Vec<Value>,
    args: &InjectArgs,
    notes: &mut Vec<String>,
) -> anyhow::Result<()> {
    let scaled = scaled_object(workload, others);
    let scaler_of = |kind: &str| {
        others.iter().find(|it| it["kind"] == kind && refers_to(it, "scaleTargetRef", scaled))
    };
    let name = &scaler_of(autoscaler::KIND).unwrap_or(scaled)["metadata"]["name"];
    let name = name.as_str().context("it has no name")?.to_owned();
    notes.extend(scaler_of("HorizontalPodAutoscaler").and_then(note_on_diluted_utilisation));
    if workload["spec"]["replicas"] == 0 && scaled == workload {
        notes.push(format!(
            "it has no replicas. If a Rollout runs its pods, add that to the manifest, or they report as {name}"
        ));
    }

    let pod = &mut workload["spec"]["template"]["spec"];
    ensure!(
        pod["hostNetwork"] != true,
        "it has hostNetwork, so the sidecar's ports would be the node's; {WITHOUT_SIDECAR}"
    );
    let mut starters = yaml::list(&pod["initContainers"]).context("initContainers")?.to_vec();
    let place = starters.iter().position(|container| container["name"] == sidecar::NAME);
    let earlier = place.map_or(Value::Null, |index| starters.remove(index));
    pod["initContainers"] = starters.clone().into();
    let upstream = match place {
        Some(_) => port::taken_earlier(pod, &earlier)?,
        None => port::take(pod, args.port.as_deref(), notes)?,
    };
    let sidecar = Sidecar::new(&args.settings, &earlier, &name, upstream.number, pod)?;
    starters.insert(place.unwrap_or(starters.len()), sidecar.container);
    pod["initContainers"] = starters.into();

    services::retarget(workload, others, &upstream, notes)?;
    network_policies::admit(workload, others, &upstream, &sidecar.nats, notes)
}

const WITHOUT_SIDECAR: &str = "scale it from Prometheus instead, with `convert-hpa --prometheus`";

fn note_on_diluted_utilisation(hpa: &Value) -> Option<String> {
    let metrics = &hpa["spec"]["metrics"];
    // An HPA that lists no metrics scales on CPU.
    let is_on_whole_pods = items(metrics).next().is_none()
        || items(metrics).any(|metric| metric["resource"]["target"]["type"] == "Utilization");
    is_on_whole_pods.then(|| {
        format!(
            "{} counts the sidecar's requests too, so it will scale out later; a ContainerResource metric would not",
            title(hpa)
        )
    })
}
