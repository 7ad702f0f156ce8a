//! From a HorizontalPodAutoscaler to a resource that only recommends.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use common::{
    spec::StatedObjective,
    units::{Seconds, Share},
};
use planner::yaml;
use serde_json::{Value, json};

use super::{Rewritten, title};

#[derive(clap::Args)]
pub(crate) struct ConvertHpaArgs {
    /// YAML or JSON; - for standard input
    pub(super) file: PathBuf,
    /// The latency to keep, such as 400ms; an HPA does not say
    #[arg(long, value_name = "LATENCY")]
    slo: Seconds,
    /// The share of all requests that must succeed within it, such as 99%
    #[arg(long, conflicts_with_all = ["percentile", "budget"])]
    target: Option<Share>,
    /// The time over which the target holds [default: 30d]
    #[arg(long, requires = "target")]
    window: Option<Seconds>,
    /// Without a target: the percentile of each second's requests that must meet it
    #[arg(long, default_value = "95")]
    percentile: f64,
    /// The share of one-second windows that may miss it
    #[arg(long, default_value = "5%")]
    budget: Share,
}

pub(super) fn convert(objects: &[Value], args: &ConvertHpaArgs) -> anyhow::Result<Rewritten> {
    let mut notes = Vec::new();
    let converted = objects
        .iter()
        .filter(|object| object["kind"] == "HorizontalPodAutoscaler")
        .map(|hpa| convert_one(hpa, args, &mut notes).with_context(|| title(hpa)));
    let objects = converted.collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(!objects.is_empty(), "it holds no HorizontalPodAutoscaler");
    Ok(Rewritten { objects, notes })
}

fn convert_one(
    hpa: &Value,
    args: &ConvertHpaArgs,
    notes: &mut Vec<String>,
) -> anyhow::Result<Value> {
    let (given, target) = (&hpa["spec"], &hpa["spec"]["scaleTargetRef"]);
    let name = target["name"].as_str().context("scaleTargetRef has no name")?;
    let kind = target["kind"].as_str().context("scaleTargetRef has no kind")?;
    let min = yaml::count(given, "minReplicas")?.unwrap_or(1);
    let max = yaml::count(given, "maxReplicas")?.context("it has no maxReplicas")?;
    ensure!(min.max(1) <= max, "maxReplicas is below minReplicas or 1");
    if min == 0 {
        notes.push(format!(
            "{}: the minimum is now 1, since sidecars cannot wake a service",
            title(hpa)
        ));
    }
    if !given["behavior"].is_null() {
        notes.push(format!(
            "{}: `behavior` is left out; `scaleInHold` can delay scale-in",
            title(hpa)
        ));
    }
    let slo = StatedObjective {
        latency: args.slo,
        target: args.target,
        window: args.window,
        percentile: args.target.is_none().then_some(args.percentile),
        budget: args.target.is_none().then_some(args.budget),
    };
    slo.spec(min, max).and_then(|spec| spec.validate()).map_err(anyhow::Error::msg)?;

    // `inject` has the sidecars report under the workload's name.
    let mut metadata = json!({"name": name});
    if let Some(namespace) = hpa["metadata"].get("namespace") {
        metadata["namespace"] = namespace.clone();
    }
    let api_version = target["apiVersion"].as_str().unwrap_or("apps/v1");
    Ok(json!({
        "apiVersion": autoscaler::API_VERSION,
        "kind": autoscaler::KIND,
        "metadata": metadata,
        "spec": {
            "scaleTargetRef": {"apiVersion": api_version, "kind": kind, "name": name},
            "slo": slo,
            "minReplicas": min.max(1),
            "maxReplicas": max,
            "mode": "shadow",
        },
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(spec: Value) -> anyhow::Result<Rewritten> {
        let args = ConvertHpaArgs {
            file: "-".into(),
            slo: Seconds(0.4),
            target: Some(Share(0.99)),
            window: None,
            percentile: 95.0,
            budget: Share(0.05),
        };
        let metadata = json!({"name": "api-hpa", "namespace": "shop", "uid": "1"});
        let hpa = json!({"kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec});
        convert(&[json!({"kind": "Service"}), hpa], &args)
    }

    #[test]
    fn the_resource_has_the_targets_name_and_the_bounds() {
        let target = json!({"kind": "StatefulSet", "name": "api"});
        let objects =
            converted(json!({"scaleTargetRef": target, "maxReplicas": 9})).unwrap().objects;
        let [scaler] = &objects[..] else { panic!("{objects:?}") };
        assert_eq!(scaler["metadata"], json!({"name": "api", "namespace": "shop"}));
        let spec = &scaler["spec"];
        assert_eq!(
            json!([spec["mode"], spec["minReplicas"], spec["maxReplicas"], spec["slo"]]),
            json!(["shadow", 1, 9, {"latency": "400ms", "target": "99%"}])
        );
        let refusal = converted(json!({"scaleTargetRef": target})).err().unwrap();
        assert_eq!(
            format!("{refusal:#}"),
            "HorizontalPodAutoscaler api-hpa: it has no maxReplicas"
        );
    }
}
