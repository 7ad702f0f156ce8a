//! From a HorizontalPodAutoscaler to a resource that only recommends.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use common::{
    spec::StatedObjective,
    units::{Seconds, Share},
};
use planner::yaml;
use serde_json::{Value, json};

use super::{
    Rewritten,
    manifest::{items, title},
};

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
    /// Read the requests from Prometheus, so that no sidecar is needed
    #[arg(long)]
    prometheus: bool,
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
    let dropped = metrics_of(hpa).join(", ");
    notes.push(format!("{}: latency takes the place of its metrics: {dropped}", title(hpa)));
    let slo = StatedObjective {
        latency: args.slo,
        target: args.target,
        window: args.window,
        percentile: args.target.is_none().then_some(args.percentile),
        budget: args.target.is_none().then_some(args.budget),
        ..StatedObjective::default()
    };
    slo.spec(min, max).and_then(|spec| spec.validate()).map_err(anyhow::Error::msg)?;

    // `inject` has the sidecars report under the workload's name.
    let mut metadata = json!({"name": name});
    for key in ["namespace", "labels"] {
        if let Some(kept) = hpa["metadata"].get(key) {
            metadata[key] = kept.clone();
        }
    }
    let api_version = target["apiVersion"].as_str().unwrap_or("apps/v1");
    let mut scaler = json!({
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
    });
    if args.prometheus {
        scaler["spec"]["prometheus"] = json!({});
    }
    Ok(scaler)
}

/// Such as `External kafka_lag`.
fn metrics_of(hpa: &Value) -> Vec<String> {
    // In autoscaling/v1, every metric but CPU is in an annotation.
    let annotation =
        hpa["metadata"]["annotations"]["autoscaling.alpha.kubernetes.io/metrics"].as_str();
    let annotated = annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let describe = |metric: &Value| {
        let source = metric.as_object().and_then(|map| map.values().find(|it| it.is_object()));
        let names = source.map(|it| [&it["name"], &it["metric"]["name"], &it["metricName"]]);
        let name = names.into_iter().flatten().find_map(Value::as_str).unwrap_or("without a name");
        format!("{} {name}", metric["type"].as_str().unwrap_or("Metric"))
    };
    let mut metrics: Vec<_> =
        items(&hpa["spec"]["metrics"]).chain(items(&annotated)).map(describe).collect();
    if metrics.is_empty() || !hpa["spec"]["targetCPUUtilizationPercentage"].is_null() {
        metrics.insert(0, "Resource cpu".to_owned());
    }
    metrics
}

#[cfg(test)]
mod tests {
    use super::*;

    fn args() -> ConvertHpaArgs {
        ConvertHpaArgs {
            file: "-".into(),
            slo: Seconds(0.4),
            target: Some(Share(0.99)),
            window: None,
            percentile: 95.0,
            budget: Share(0.05),
            prometheus: true,
        }
    }

    #[test]
    fn labels_are_kept_and_each_dropped_metric_is_named() {
        let manifest = include_str!("../../samples/gitops.yaml");
        let given = yaml::documents(manifest, yaml::Dialect::Kubernetes).unwrap();
        let Rewritten { objects, notes } = convert(&given, &args()).unwrap();
        assert_eq!(objects[0]["metadata"]["labels"], json!({"team": "shop"}));
        assert_eq!(objects[0]["spec"]["prometheus"], json!({}));
        let metrics = "Resource cpu, Resource memory, External kafka_lag";
        assert!(notes.iter().any(|note| note.ends_with(metrics)), "{notes:?}");
    }

    fn converted(spec: Value) -> anyhow::Result<Rewritten> {
        let metadata = json!({"name": "api-hpa", "namespace": "shop", "uid": "1"});
        let hpa = json!({"kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec});
        convert(&[json!({"kind": "Service"}), hpa], &args())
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
