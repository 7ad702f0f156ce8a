//! The configuration file. One file serves every role; each reads the parts that concern it.

mod load;
mod load_balancer;
mod objective;
mod prometheus;
mod service;

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use serde::Deserialize;

pub use load_balancer::{AccessLogConfig, LoadBalancerConfig, LoadBalancerKind, PortRange};
pub use prometheus::{PrometheusServer, PrometheusSource, is_prometheus_name};
pub use service::*;

use crate::{
    Name,
    message::Encoding,
    units::{ByteCount, Seconds},
};

/// The running configuration, which changes when the process is told to reload.
pub type LiveConfig = tokio::sync::watch::Receiver<std::sync::Arc<Config>>;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub version: u32,
    pub state_dir: PathBuf,
    pub cluster: Name,
    pub bus: BusConfig,
    pub node: NodeConfig,
    pub autoscaler: AutoscalerConfig,
    pub coordinator: CoordinatorConfig,
    pub kubernetes: Option<KubernetesConfig>,
    /// The server for the services that name Prometheus as their source.
    pub prometheus: Option<PrometheusServer>,
    #[serde(rename = "service")]
    pub services: Vec<ServiceConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BusConfig {
    /// One or more NATS URLs, separated by commas; they may hold a password. `None` is the in-process bus.
    pub url: Option<Secret>,
    pub encoding: Encoding,
    pub credentials_file: Option<PathBuf>,
    pub nkey_file: Option<PathBuf>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeConfig {
    /// The host name when left out.
    pub name: Option<Name>,
    /// Where this node's replicas listen, and where other nodes' gateways reach them.
    pub address: IpAddr,
    /// What replicas may reserve; the whole machine when left out.
    pub cpu: Option<f64>,
    pub memory: Option<ByteCount>,
    pub max_replicas: Option<u32>,
    pub labels: BTreeMap<String, String>,
    /// The agent's `/metrics` and `/healthz`.
    pub listen: Option<SocketAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AutoscalerConfig {
    /// The autoscaler's `/metrics` and `/healthz`.
    pub listen: Option<SocketAddr>,
    /// Write only while holding a JetStream lease, so that a standby can run.
    pub lease: bool,
    pub jetstream_domain: Option<String>,
    /// Record the controllers' inputs and decisions in this file, for `simuscale replay`.
    pub record: Option<PathBuf>,
}

/// With this table the autoscaler also takes services from a cluster's `LatencyScaler` resources.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesConfig {
    /// The only namespace to act in; all when left out.
    pub namespace: Option<String>,
    /// The Lease that elects the writer, in the autoscaler's own namespace; `simuscale` when left out.
    pub lease: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CoordinatorConfig {
    pub listen: SocketAddr,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
    /// Serve off loopback without a token.
    pub allow_anonymous: bool,
    pub retention: Seconds,
    pub max_history_size: ByteCount,
    /// This coordinator owns the services whose name hashes to `shard`, from 0, of `shards`.
    pub shard: u32,
    pub shards: u32,
    /// Round trips between clusters. Replicas overflow only along a link.
    #[serde(rename = "link")]
    pub links: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub between: [Name; 2],
    pub latency: Seconds,
}

/// Text that must not reach a log.
#[derive(Clone, PartialEq, Eq, Deserialize)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The secret given in place or, failing that, the one in `file`.
    pub fn given_or_read(
        given: Option<&Self>,
        file: Option<&PathBuf>,
    ) -> anyhow::Result<Option<Self>> {
        use anyhow::Context;
        let (None, Some(file)) = (given, file) else { return Ok(given.cloned()) };
        let text = std::fs::read_to_string(file)
            .with_context(|| format!("cannot read {}", file.display()))?;
        Ok(Some(Self(text.trim().to_owned())))
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            version: load::CONFIG_VERSION,
            state_dir: "state".into(),
            cluster: Name::sanitized("default"),
            bus: BusConfig::default(),
            node: NodeConfig::default(),
            autoscaler: AutoscalerConfig::default(),
            coordinator: CoordinatorConfig::default(),
            kubernetes: None,
            prometheus: None,
            services: Vec::new(),
        }
    }
}

impl Default for NodeConfig {
    fn default() -> Self {
        Self {
            name: None,
            address: Ipv4Addr::LOCALHOST.into(),
            cpu: None,
            memory: None,
            max_replicas: None,
            labels: BTreeMap::new(),
            listen: None,
        }
    }
}

impl Default for CoordinatorConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 9090).into(),
            token: None,
            token_file: None,
            allow_anonymous: false,
            retention: Seconds(30.0 * 86_400.0),
            max_history_size: ByteCount(2 << 30),
            shard: 0,
            shards: 1,
            links: Vec::new(),
        }
    }
}
