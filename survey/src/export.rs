//! The files with which a service's finding can be tried further: by `backtest`, and in shadow mode.

use std::{fmt::Write, path::Path};

use anyhow::Context;
use common::{spec::MAX_SLOTS, units::Seconds};
use serde_json::json;

use crate::{
    finding::{Finding, FoundTwin},
    history::ServiceHistory,
};

/// Into `folder/NAMESPACE/NAME`. Kubernetes' names are safe in a path.
pub(crate) fn write(
    folder: &Path,
    service: &Finding,
    history: &ServiceHistory,
    labels: &[(String, String)],
) -> anyhow::Result<()> {
    let folder = folder.join(service.path());
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    let mut traffic = "time_s,rps\n".to_owned();
    for (time_s, rps) in history.rates() {
        writeln!(traffic, "{time_s},{rps:.4}")?;
    }
    output::write_file(&folder.join("traffic.csv"), &traffic)?;
    output::write_file(&folder.join("latencyscaler.yaml"), &resource(service, history, labels)?)?;
    if let Some(twin) = &service.twin {
        output::write_file(
            &folder.join("model.json"),
            &twin.model.service_time().to_model_file()?,
        )?;
        output::write_file(&folder.join("backtest.sh"), &backtest(service, twin, history)?)?;
    }
    Ok(())
}

fn resource(
    service: &Finding,
    history: &ServiceHistory,
    labels: &[(String, String)],
) -> anyhow::Result<String> {
    let (spec, objective) = (&service.spec, service.spec.objective);
    let mut resource = json!({
        "apiVersion": "simuscale.io/v1alpha1",
        "kind": "LatencyScaler",
        "metadata": {"name": service.name, "namespace": service.namespace},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": service.kind, "name": service.name},
            "slo": {"latency": Seconds(objective.latency_s), "target": format!("{}%", objective.percentile)},
            "minReplicas": spec.min_replicas,
            "maxReplicas": spec.max_replicas,
            "mode": "shadow",
            "prometheus": {},
        },
    });
    let mut warning = "";
    if let Some(series) = &history.named_series {
        resource["spec"]["prometheus"] = json!({"metric": series.metric, "labels": series.labels});
        if series.has_others {
            warning = "# `labels` picks only the busiest of its Services or routes. Before making this active,\n\
                # give `metric` and `labels` of a histogram that sees all of its requests.\n";
        }
    }
    for (label, value) in labels {
        resource["spec"]["prometheus"]["labels"][label] = json!(value);
    }
    // A figure in the resource overrides what would be learned, so only a checked one goes there.
    if let Some(twin) = service.twin.as_ref().filter(|it| it.check.passed && it.is_capacity_known) {
        resource["spec"]["coldStart"] = json!(Seconds(twin.cold_start_s.round()));
        resource["spec"]["serviceTime"] = json!(format!("{:.2}ms", twin.service_ms));
        if !twin.shares_cores {
            resource["spec"]["concurrency"] = json!(twin.slots);
        }
    }
    Ok(warning.to_owned() + &serde_saphyr::to_string(&resource)?)
}

fn backtest(
    service: &Finding,
    twin: &FoundTwin,
    history: &ServiceHistory,
) -> anyhow::Result<String> {
    let (spec, objective) = (&service.spec, service.spec.objective);
    let replica = if twin.shares_cores {
        format!("--concurrency {MAX_SLOTS} --cores {}", twin.slots)
    } else {
        format!("--concurrency {}", twin.slots)
    };
    Ok(format!(
        "#!/bin/sh\n\
         # Replays this service's traffic against its twin. Further arguments go to `backtest`.\n\
         here=$(dirname \"$0\")\n\
         exec simuscale backtest \"$here/traffic.csv\" --service-time \"$here/model.json\" \\\n  \
         --slo {} --target {}% --timeout {} --network 0s --min {} --max {} --initial {} \\\n  \
         {replica} --balancer {} --cold-start {:.0}s \"$@\"\n",
        Seconds(objective.latency_s),
        objective.percentile,
        Seconds(spec.timeout_s),
        spec.min_replicas,
        spec.max_replicas,
        history.intervals[0].replicas as u32,
        serde_json::to_string(&twin.balancer)?,
        twin.cold_start_s,
    ))
}
