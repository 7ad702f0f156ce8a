//! The `LatencyScaler` custom resource. Its schema is in the chart's `crds/`.

use common::{
    Name,
    config::PrometheusSource,
    spec::{Mode, Policy, ServiceSpec, StatedObjective},
    units::Seconds,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde::Deserialize;
use serde_json::Value;

pub const API_VERSION: &str = "simuscale.io/v1alpha1";
pub const KIND: &str = "LatencyScaler";

pub(super) fn api_resource() -> ApiResource {
    let (group, version) = API_VERSION.split_once('/').unwrap_or_default();
    super::client::api_resource(group, version, KIND)
}

/// The name under which a resource's sidecars report. No two resources share one, since Kubernetes
/// allows no `_` in a name and no `.` in a namespace.
pub fn service_name(namespace: &str, name: &str) -> Name {
    Name::sanitized(&format!("{namespace}_{name}"))
}

/// A resource and what it scales.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Binding {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) target: TargetRef,
}

/// A `scaleTargetRef`, as we, the HPA and KEDA spell it. The defaults are KEDA's.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct TargetRef {
    pub(super) api_version: String,
    pub(super) kind: String,
    pub(super) name: String,
}

impl TargetRef {
    pub(super) fn of(object: &DynamicObject) -> Self {
        let reference = &object.data["spec"]["scaleTargetRef"];
        let text = |key: &str, default: &str| reference[key].as_str().unwrap_or(default).to_owned();
        Self {
            api_version: text("apiVersion", "apps/v1"),
            kind: text("kind", "Deployment"),
            name: text("name", ""),
        }
    }

    /// One object has several API versions, so those are not compared.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.kind == other.kind && self.name == other.name
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct LatencyScaler {
    pub(super) binding: Binding,
    pub(super) created: Option<Time>,
    pub(super) generation: Option<i64>,
    pub(super) spec: Result<ServiceSpec, String>,
    pub(super) prometheus: Option<PrometheusSource>,
}

impl LatencyScaler {
    pub(super) fn read(object: &DynamicObject) -> Self {
        let prometheus = read_source(object);
        Self {
            binding: Binding {
                namespace: object.namespace().unwrap_or_default(),
                name: object.name_any(),
                uid: object.uid().unwrap_or_default(),
                target: TargetRef::of(object),
            },
            created: object.creation_timestamp(),
            generation: object.metadata.generation,
            spec: prometheus.clone().and_then(|_| read_spec(&object.data["spec"])),
            prometheus: prometheus.ok().flatten(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    slo: StatedObjective,
    min_replicas: Option<u32>,
    max_replicas: u32,
    mode: Option<Mode>,
    #[serde(default)]
    policy: Policy,
    concurrency: Option<u32>,
    max_connections: Option<u32>,
    service_time: Option<Seconds>,
    cold_start: Option<Seconds>,
    scale_in_hold: Option<Seconds>,
    #[serde(default)]
    network: Seconds,
}

/// The keys that a refusal names, as a configuration file and as the resource spell them.
const SPELLINGS: [(&str, &str); 7] = [
    ("chunk_gap", "chunkGap"),
    ("max_connections", "maxConnections"),
    ("replicas.min", "minReplicas"),
    ("replicas.max", "maxReplicas"),
    ("service_time", "serviceTime"),
    ("cold_start", "coldStart"),
    ("scale_in_hold", "scaleInHold"),
];

/// The workload is always the resource's own target.
fn read_source(object: &DynamicObject) -> Result<Option<PrometheusSource>, String> {
    let given = Option::<PrometheusSource>::deserialize(&object.data["spec"]["prometheus"]);
    let Some(mut source) = given.map_err(|error| format!("prometheus: {error}"))? else {
        return Ok(None);
    };
    let namespace = object.namespace().unwrap_or_default();
    source.workload = Some(format!("{namespace}/{}", TargetRef::of(object).name));
    source.validate().map(|()| Some(source))
}

fn read_spec(spec: &Value) -> Result<ServiceSpec, String> {
    let given = Spec::deserialize(spec).map_err(|error| error.to_string())?;
    let min_replicas = given.min_replicas.unwrap_or(1).max(1);
    let spec = ServiceSpec {
        policy: given.policy,
        mode: given.mode.unwrap_or(Mode::Shadow),
        // kube-proxy picks an endpoint at random.
        balancer: common::spec::Balancer::Random,
        slots: given.concurrency,
        max_connections: given.max_connections,
        service_s: given.service_time.map(|time| time.0),
        startup_s: given.cold_start.map(|time| time.0),
        scale_in_hold_s: given.scale_in_hold.map(|time| time.0),
        network_s: given.network.0,
        ..given.slo.spec(min_replicas, given.max_replicas)?
    };
    let respell =
        |text| SPELLINGS.iter().fold(text, |text: String, key| text.replace(key.0, key.1));
    spec.validate().map_err(respell)?;
    Ok(spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> DynamicObject {
        serde_saphyr::from_str(include_str!("../../../samples/latencyscaler-v1alpha1.yaml"))
            .unwrap()
    }

    #[test]
    fn ignored_paths_gaps_and_connections_are_read() {
        let mut object = sample();
        object.data["spec"]["maxConnections"] = 500.into();
        object.data["spec"]["slo"]["chunkGap"] = "80ms".into();
        object.data["spec"]["slo"]["ignore"] = vec!["/export/*"].into();
        let spec = LatencyScaler::read(&object).spec.unwrap();
        assert_eq!((spec.max_connections, spec.chunk_gap_s), (Some(500), Some(0.08)));
        assert_eq!(spec.ignore, ["/export/*"]);
    }

    #[test]
    fn v1alpha1_is_read_whole() {
        let LatencyScaler { binding, spec, .. } = LatencyScaler::read(&sample());
        let spec = spec.unwrap();
        assert_eq!(&*service_name(&binding.namespace, &binding.name), "shop_api_v2");
        assert_eq!((&*binding.target.kind, &*binding.target.name), ("StatefulSet", "api"));
        assert_eq!(spec.objective.to_string(), "p99 within 400ms (budget 2%)");
        assert_eq!((spec.min_replicas, spec.max_replicas, spec.mode), (2, 20, Mode::Active));
        assert_eq!(
            (spec.slots, spec.service_s, spec.startup_s, spec.scale_in_hold_s, spec.network_s),
            (Some(4), Some(0.05), Some(20.0), Some(120.0), 0.01)
        );
    }

    #[test]
    fn a_target_takes_the_place_of_percentile_and_budget() {
        let mut object = sample();
        object.data["spec"]["slo"]["target"] = "99.5%".into();
        assert!(LatencyScaler::read(&object).spec.unwrap_err().starts_with("slo.target"));
        object.data["spec"]["slo"] =
            serde_json::json!({"latency": "1s", "target": "99.5%", "window": "7d"});
        let spec = LatencyScaler::read(&object).spec.unwrap();
        assert_eq!(spec.objective_text(), "99.5% of requests within 1s over 7d");
    }

    #[test]
    fn an_empty_prometheus_source_is_the_target() {
        let mut object = sample();
        assert_eq!(LatencyScaler::read(&object).prometheus, None);
        object.data["spec"]["prometheus"] = serde_json::json!({});
        let source = LatencyScaler::read(&object).prometheus.unwrap();
        assert_eq!(source.workload(), Some(("shop", "api")));
        object.data["spec"]["prometheus"] = serde_json::json!({"metric": "up} or vector(1)"});
        assert!(LatencyScaler::read(&object).spec.unwrap_err().starts_with("prometheus:"));
    }

    #[test]
    fn a_refusal_names_the_field_as_the_resource_spells_it() {
        let mut object = sample();
        object.data["spec"]["coldStart"] = "2h".into();
        assert_eq!(LatencyScaler::read(&object).spec.unwrap_err(), "coldStart: give at most 1h");
    }
}
