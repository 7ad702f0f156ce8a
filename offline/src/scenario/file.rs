//! A scenario as TOML spells it. Keys that the configuration also has mean the same here.

use std::collections::BTreeMap;

use common::{
    Name,
    spec::{Balancer, FuzzySettings, Policy, ReplicaRange, StatedObjective},
    units::{ByteCount, Seconds},
};
use serde::{Deserialize, de::IgnoredAny};

#[derive(Deserialize)]
pub(super) struct ScenarioVersion {
    pub(super) version: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ScenarioFile {
    #[serde(rename = "version")]
    _version: Option<IgnoredAny>,
    pub(super) duration: Option<Seconds>,
    #[serde(default)]
    pub(super) cluster: Vec<ClusterTable>,
    #[serde(default)]
    pub(super) link: Vec<LinkTable>,
    pub(super) service: Vec<ServiceTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClusterTable {
    pub(super) name: Name,
    #[serde(default)]
    pub(super) node: Vec<NodeTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeTable {
    pub(super) name: Name,
    pub(super) cpu: Option<f64>,
    pub(super) memory: Option<ByteCount>,
    pub(super) max_replicas: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LinkTable {
    pub(super) between: [Name; 2],
    pub(super) latency: Seconds,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ServiceTable {
    pub(super) name: Name,
    pub(super) slo: StatedObjective,
    pub(super) service_time: String,
    #[serde(default)]
    pub(super) replicas: ReplicaRange,
    #[serde(default)]
    pub(super) policy: Policy,
    #[serde(default)]
    pub(super) fuzzy: FuzzySettings,
    #[serde(default)]
    pub(super) balancer: Balancer,
    #[serde(default)]
    pub(super) network: Seconds,
    pub(super) concurrency: Option<u32>,
    pub(super) cores: Option<f64>,
    pub(super) queue: Option<u32>,
    pub(super) cold_start: Option<Seconds>,
    pub(super) scale_in_hold: Option<Seconds>,
    pub(super) timeout: Option<Seconds>,
    pub(super) cpu: Option<f64>,
    pub(super) memory: Option<ByteCount>,
    #[serde(default)]
    pub(super) placement: BTreeMap<Name, u32>,
    #[serde(default)]
    pub(super) calls: Vec<Name>,
    #[serde(default)]
    pub(super) traffic: Vec<TrafficTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TrafficTable {
    pub(super) cluster: Option<Name>,
    pub(super) rps: Option<Rps>,
    pub(super) pattern: Option<String>,
    pub(super) file: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number, or two for a pattern: [10, 100]")]
pub(super) enum Rps {
    Steady(f64),
    Between([f64; 2]),
}
