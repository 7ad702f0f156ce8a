//! One `[[service]]` table.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

use serde::Deserialize;

use crate::{
    Name,
    service_time::ServiceTime,
    spec::{Balancer, Mode, Policy, ServiceSpec, Slo},
    units::{ByteCount, Seconds},
};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServiceConfig {
    pub name: Name,

    /// The autoscaler needs it; agents do not.
    pub slo: Option<Slo>,
    #[serde(default)]
    pub replicas: ReplicaRange,
    #[serde(default)]
    pub policy: Policy,
    #[serde(default)]
    pub mode: Mode,
    pub concurrency: Option<u32>,
    pub service_time: Option<String>,
    /// What `service_time` names, read when the file is loaded.
    #[serde(skip)]
    pub service_time_model: Option<ServiceTime>,
    pub cold_start: Option<Seconds>,
    pub scale_in_hold: Option<Seconds>,
    #[serde(default)]
    pub network: Seconds,
    /// What each replica reserves on its node.
    pub cpu: Option<f64>,
    pub memory: Option<ByteCount>,

    /// Where the gateway listens or, with `upstream`, the sidecar.
    pub listen: Option<SocketAddr>,
    pub upstream: Option<SocketAddr>,
    #[serde(default)]
    pub balancer: Balancer,
    /// How long a request may wait for its response headers.
    #[serde(default = "default_timeout")]
    pub timeout: Seconds,
    /// How long a stopping replica may take to finish its requests.
    #[serde(default = "default_timeout")]
    pub drain_timeout: Seconds,

    pub process: Option<ProcessConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReplicaRange {
    pub min: u32,
    pub max: u32,
    /// The count to begin with when nothing runs yet; `min` when left out.
    pub initial: Option<u32>,
}

/// Replicas as child processes, each listening on `$PORT`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProcessConfig {
    pub command: Vec<String>,
    /// The configuration file's folder when left out.
    #[serde(default)]
    pub dir: PathBuf,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Ready once this path answers 2xx; when left out, once the port accepts.
    pub ready_path: Option<String>,
}

fn default_timeout() -> Seconds {
    Seconds(30.0)
}

impl Default for ReplicaRange {
    fn default() -> Self {
        Self { min: 1, max: 10, initial: None }
    }
}

impl ServiceConfig {
    /// `None` without an objective.
    pub fn spec(&self) -> Option<ServiceSpec> {
        Some(ServiceSpec {
            policy: self.policy,
            mode: self.mode,
            balancer: self.balancer,
            slots: self.concurrency,
            service_s: self.service_time_model.as_ref().map(ServiceTime::mean_s),
            startup_s: self.cold_start.map(|time| time.0),
            scale_in_hold_s: self.scale_in_hold.map(|time| time.0),
            network_s: self.network.0,
            timeout_s: self.timeout.0,
            ..ServiceSpec::new(self.slo?.into(), self.replicas.min, self.replicas.max)
        })
    }

    pub fn has_gateway(&self) -> bool {
        self.listen.is_some() && self.upstream.is_none()
    }

    /// Names the first bad key, with its remedy.
    pub(super) fn validate(&self) -> Result<(), String> {
        self.spec().as_ref().map_or(Ok(()), ServiceSpec::validate)?;
        let ReplicaRange { min, max, initial } = self.replicas;
        let process = self.process.as_ref();
        let rules = [
            (
                min > 0 || self.has_gateway(),
                "replicas.min: 0 needs a gateway to hold the first requests; set `listen`, or a minimum of 1",
            ),
            (
                initial.is_none_or(|count| (min..=max).contains(&count)),
                "replicas.initial: give a count from min to max",
            ),
            (
                self.balancer != Balancer::SharedQueue,
                "balancer: shared-queue is simulated only; use least-outstanding",
            ),
            (
                self.upstream.is_none() || self.listen.is_some(),
                "upstream: a sidecar needs `listen` too",
            ),
            (
                self.cpu.is_none_or(|cores| (1e-3..=1e5).contains(&cores)),
                "cpu: give cores, from 0.001",
            ),
            (
                process.is_none_or(|process| !process.command.is_empty()),
                "process.command: give the program and its arguments",
            ),
            (
                process
                    .and_then(|process| process.ready_path.as_ref())
                    .is_none_or(|path| path.starts_with('/')),
                "process.ready_path: begin it with /",
            ),
        ];
        rules.iter().find(|rule| !rule.0).map_or(Ok(()), |rule| Err(rule.1.to_owned()))
    }
}
