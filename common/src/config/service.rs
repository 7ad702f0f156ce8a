//! One `[[service]]` table.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

use serde::{Deserialize, Deserializer};

use super::{AccessLogConfig, LoadBalancerConfig, PortRange};
use crate::{
    Name,
    service_time::ServiceTime,
    spec::{
        Balancer, FuzzySettings, Mode, Policy, ReplicaRange, ServiceSpec, Slo, StatedObjective,
    },
    units::{ByteCount, Seconds},
};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct ServiceConfig {
    pub name: Name,

    /// The key `slo`. The autoscaler needs it; agents do not.
    #[serde(rename = "slo", default, deserialize_with = "super::objective::latency_or_table")]
    pub stated_objective: Option<StatedObjective>,
    /// Its latency, percentile and budget, whichever its form.
    #[serde(skip)]
    pub slo: Option<Slo>,
    /// Its `ignore`, which an agent may be given without the rest.
    #[serde(skip)]
    pub ignore: Vec<String>,
    #[serde(default)]
    pub replicas: ReplicaRange,
    #[serde(default)]
    pub policy: Policy,
    #[serde(default)]
    pub fuzzy: FuzzySettings,
    #[serde(default)]
    pub mode: Mode,
    pub concurrency: Option<u32>,
    /// Idle connections that one replica may hold.
    pub max_connections: Option<u32>,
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
    /// The key `timeout`.
    #[serde(rename = "timeout")]
    pub stated_timeout: Option<Seconds>,
    /// How long a request may wait for its response headers: as stated, or a gateway's default.
    #[serde(skip)]
    pub timeout: Seconds,
    /// How long a client's connection stays open without a request.
    #[serde(default = "default_idle_timeout")]
    pub idle_timeout: Seconds,
    /// How long a client may take none of its response.
    #[serde(default = "default_stall_timeout")]
    pub stall_timeout: Seconds,
    /// How long a stopping replica may take to finish its requests.
    #[serde(default = "default_timeout")]
    pub drain_timeout: Seconds,
    /// How long a replica may take to become ready.
    #[serde(default = "default_start_timeout")]
    pub start_timeout: Seconds,
    /// How many requests may wait for a replica; more get 503.
    #[serde(default = "default_max_held")]
    pub max_held: usize,
    /// The cgroup folder of the replica that a sidecar stands beside.
    pub cgroup: Option<PathBuf>,

    pub process: Option<ProcessConfig>,
    pub systemd: Option<SystemdConfig>,
    pub scrape: Option<ScrapeConfig>,
    pub prometheus: Option<super::PrometheusSource>,
    pub heat: Option<HeatConfig>,
    pub access_log: Option<AccessLogConfig>,
    pub load_balancer: Option<LoadBalancerConfig>,
    /// The ports that replicas may get; any free one when left out.
    pub ports: Option<PortRange>,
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

/// Replicas as instances of a template unit, each named after its port.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SystemdConfig {
    /// Such as `api@.service`.
    pub unit: String,
    pub ready_path: Option<String>,
    /// Use the user's service manager instead of the system's.
    #[serde(default)]
    pub user: bool,
}

/// Replicas as the members of an `OS::Heat::AutoScalingGroup`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HeatConfig {
    pub stack: String,
    /// The group's resource name in the stack.
    pub group: String,
    /// The stack's parameter that feeds the group's `desired_capacity`.
    pub parameter: String,
    /// An entry of `clouds.yaml`; when left out, `OS_CLOUD` or the other `OS_` variables.
    pub cloud: Option<String>,
}

/// A Prometheus latency histogram to read instead of timing requests.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScrapeConfig {
    pub url: String,
    /// The histogram's name, without `_bucket`.
    pub metric: String,
    /// Only the series with these labels count.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

fn default_start_timeout() -> Seconds {
    Seconds(300.0)
}

/// Load balancers must be the first to close, and Google's keep a connection for 600 s.
fn default_idle_timeout() -> Seconds {
    Seconds(620.0)
}

fn default_stall_timeout() -> Seconds {
    Seconds(60.0)
}

fn default_max_held() -> usize {
    4_096
}

fn default_timeout() -> Seconds {
    Seconds(30.0)
}

impl<'de> Deserialize<'de> for ServiceConfig {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let read = Self::deserialize(input)?;
        Ok(Self {
            slo: read.stated_objective.as_ref().map(StatedObjective::slo),
            ignore: read.stated_objective.iter().flat_map(|it| it.ignore.clone()).collect(),
            timeout: read.stated_timeout.unwrap_or_else(default_timeout),
            ..read
        })
    }
}

impl ServiceConfig {
    /// `None` without an objective.
    pub fn spec(&self) -> Option<ServiceSpec> {
        let spec = ServiceSpec {
            max_connections: self.max_connections,
            policy: self.policy,
            fuzzy: self.fuzzy,
            mode: self.mode,
            balancer: self.balancer,
            slots: self.concurrency,
            service_s: self.service_time_model.as_ref().map(ServiceTime::mean_s),
            startup_s: self.cold_start.map(|time| time.0),
            scale_in_hold_s: self.scale_in_hold.map(|time| time.0),
            network_s: self.network.0,
            timeout_s: self.timeout.0,
            ..ServiceSpec::new(self.slo?.into(), self.replicas.min, self.replicas.max)
        };
        Some(self.stated_objective.iter().fold(spec, |spec, stated| stated.beside(spec)))
    }

    pub fn has_gateway(&self) -> bool {
        self.listen.is_some() && self.upstream.is_none()
    }

    /// A sidecar sets no deadline unless it is told to, since its service would set none without it.
    pub fn response_timeout(&self) -> Option<Seconds> {
        (self.upstream.is_none() || self.stated_timeout.is_some()).then_some(self.timeout)
    }

    /// Whether an agent with this table runs the replicas.
    pub fn has_runner(&self) -> bool {
        self.process.is_some() || self.systemd.is_some()
    }

    pub fn ready_path(&self) -> Option<&str> {
        let of_process = self.process.as_ref().and_then(|process| process.ready_path.as_deref());
        of_process.or(self.systemd.as_ref().and_then(|systemd| systemd.ready_path.as_deref()))
    }

    /// Names the first bad key, with its remedy.
    pub(super) fn validate(&self) -> Result<(), String> {
        self.stated_objective.as_ref().map_or(Ok(()), StatedObjective::check_form)?;
        self.spec().as_ref().map_or(Ok(()), ServiceSpec::validate)?;
        crate::route::check_patterns(&self.ignore)?;
        self.prometheus.iter().try_for_each(super::PrometheusSource::validate)?;
        let ReplicaRange { min, max, initial } = self.replicas;
        let process = self.process.as_ref();
        let rules = [
            (
                self.heat.is_none() || min > 0,
                "replicas.min: Heat ignores a desired capacity of 0; give at least 1",
            ),
            (
                self.heat.is_none() || !(self.has_runner() || self.has_gateway()),
                "heat: the stack runs and balances the replicas; leave out `process`, `systemd` and `listen`",
            ),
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
                self.ready_path()
                    .is_none_or(|path| path.starts_with('/') && path.parse::<hyper::Uri>().is_ok()),
                "ready_path: give a URL path that begins with /",
            ),
            (
                process.is_none() || self.systemd.is_none(),
                "systemd: give it or `process`, not both",
            ),
            (
                self.systemd.as_ref().is_none_or(|systemd| is_template_unit(&systemd.unit)),
                "systemd.unit: name a template, such as api@.service",
            ),
            (
                self.upstream.is_none() || !self.has_runner(),
                "upstream: a sidecar runs no replicas; leave it out for a gateway",
            ),
            (
                self.upstream.is_none() || self.upstream != self.listen,
                "upstream: give the service's address, not the one in `listen`",
            ),
            (
                self.scrape.is_none() || self.listen.is_none(),
                "scrape: give it or `listen`, not both, or requests count twice",
            ),
            (
                self.scrape.as_ref().is_none_or(|scrape| {
                    scrape
                        .url
                        .parse::<hyper::Uri>()
                        .is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")))
                }),
                "scrape.url: give http://HOST:PORT/PATH, or the same with https",
            ),
            (
                self.access_log.is_none() || self.listen.is_none() && self.scrape.is_none(),
                "access_log: give only one of it, `listen` and `scrape`, or requests count twice",
            ),
            (
                self.load_balancer.is_none()
                    || self.access_log.is_some()
                    || self.prometheus.is_some(),
                "load_balancer: give its `access_log` too, or `prometheus`, from which the timings come",
            ),
            (
                self.load_balancer.is_none() || self.heat.is_none(),
                "load_balancer: a stack balances its own replicas; leave it out",
            ),
            (
                self.load_balancer.as_ref().is_none_or(|balancer| !balancer.reload.is_empty()),
                "load_balancer.reload: give the program and its arguments",
            ),
            (self.timeout.0 > 0.0, "timeout: give a time above 0"),
            (self.idle_timeout.0 > 0.0, "idle_timeout: give a time above 0"),
            (self.stall_timeout.0 > 0.0, "stall_timeout: give a time above 0"),
            (self.start_timeout.0 > 0.0, "start_timeout: give a time above 0"),
            ((1..=1_000_000).contains(&self.max_held), "max_held: give 1 to 1000000"),
        ];
        rules.iter().find(|rule| !rule.0).map_or(Ok(()), |rule| Err(rule.1.to_owned()))
    }
}

fn is_template_unit(unit: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    unit.strip_suffix("@.service")
        .is_some_and(|stem| !stem.is_empty() && stem.chars().all(is_allowed))
}
