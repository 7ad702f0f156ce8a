//! The `simuscale-agent` command line.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, ensure};
use clap::{Args, Parser, Subcommand};
use common::{
    Name,
    bus::Bus,
    config::{Config, ScrapeConfig, ServiceConfig},
    process,
    units::Seconds,
};
use tokio::runtime::Builder;

use crate::{
    bypass,
    drain::Drain,
    node::{Agent, Scope},
};

/// Times a service's requests, runs its replicas on this node, and reports to the autoscaler.
#[derive(Parser)]
#[command(
    name = "simuscale-agent",
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true
)]
struct AgentCli {
    /// The configuration file; SIGHUP reloads it
    #[arg(long, required = true)]
    config: Option<PathBuf>,
    /// Threads that serve requests
    #[arg(long, global = true, default_value = "1")]
    threads: NonZeroUsize,
    #[command(subcommand)]
    beside: Option<Beside>,
}

#[derive(Subcommand)]
enum Beside {
    /// Time the requests of one replica, as a proxy in front of it
    Sidecar {
        /// Where clients connect
        #[arg(long, value_name = "ADDR", value_parser = resolve)]
        listen: SocketAddr,
        /// Where the replica listens
        #[arg(long, value_name = "ADDR", value_parser = resolve)]
        upstream: SocketAddr,
        /// How long a request may wait for its response headers [default: as long as it likes]
        #[arg(long)]
        timeout: Option<Seconds>,
        /// How long a client's connection stays open without a request [default: 620s]
        #[arg(long)]
        idle_timeout: Option<Seconds>,
        /// How long a client may take none of its response [default: 60s]
        #[arg(long)]
        stall_timeout: Option<Seconds>,
        /// How long open requests may take after SIGTERM, and the longest that /drain waits
        #[arg(long, default_value = "30s")]
        drain_timeout: Seconds,
        /// Serve GET /drain here, for the preStop hook of the service's container
        #[arg(long, value_name = "ADDR")]
        drain_listen: Option<SocketAddr>,
        /// /drain answers after this long without a request
        #[arg(long, default_value = "3s")]
        drain_quiet: Seconds,
        /// In a pod: report the load as unknown while the pod works and no request passes here
        #[arg(long)]
        detect_bypass: bool,
        #[command(flatten)]
        shared: SharedArgs,
    },
    /// Report from a latency histogram that is exposed for Prometheus
    Scrape {
        /// The metrics page, http://HOST:PORT/PATH or the same with https
        #[arg(long)]
        url: String,
        /// The histogram's name; its unit is seconds unless the name ends in another
        #[arg(long)]
        metric: String,
        /// Count only the series with this label; may be repeated
        #[arg(long = "label", value_name = "NAME=VALUE", value_parser = parse_label)]
        labels: Vec<(String, String)>,
        #[command(flatten)]
        shared: SharedArgs,
    },
}

#[derive(Args)]
#[command(
    after_help = "Any [bus] key can also be set as a variable, such as SIMUSCALE_BUS__PASSWORD."
)]
struct SharedArgs {
    /// The service's name
    #[arg(long, value_name = "NAME")]
    service: Name,
    /// One or more NATS URLs, separated by commas [or SIMUSCALE_BUS__URL]
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
    /// The cluster's name [default: default]
    #[arg(long, value_name = "NAME")]
    cluster: Option<Name>,
    /// This pod or machine [default: the host name]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// A path of slo.ignore, to be reported under that name however many routes there are; may be repeated
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Serve /metrics and /healthz here
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<SocketAddr>,
    /// The replica's cgroup folder, to report its CPU and memory
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
    /// A NATS credentials file
    #[arg(long, value_name = "FILE")]
    credentials_file: Option<PathBuf>,
    /// A file with an nkey seed
    #[arg(long, value_name = "FILE")]
    nkey_file: Option<PathBuf>,
    /// The NATS user
    #[arg(long)]
    user: Option<String>,
    /// A file with that user's password
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The authority that signed the server's certificate
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

/// A name such as `localhost` is looked up once, IPv4 first. An IPv6 address needs no brackets,
/// since Kubernetes fills `$(POD_IP):8080` in without them.
fn resolve(text: &str) -> Result<SocketAddr, String> {
    let addresses = text.to_socket_addrs().map_err(|error| format!("{error}; give HOST:PORT"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or("the name has no address".into())
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("give NAME=VALUE")
}

impl SharedArgs {
    /// A flag overrides the environment variable for the same setting.
    fn into_config(self, describe: impl FnOnce(&mut ServiceConfig)) -> anyhow::Result<Config> {
        let mut config =
            Config::from_toml(&format!("[[service]]\nname = '{}'", self.service), Path::new(""))?;
        let (bus, node) = (&mut config.bus, &mut config.node);
        bus.url = self.nats.map(Into::into).or(bus.url.take());
        bus.user = self.user.or(bus.user.take());
        for (setting, flag) in [
            (&mut bus.credentials_file, self.credentials_file),
            (&mut bus.nkey_file, self.nkey_file),
            (&mut bus.password_file, self.password_file),
            (&mut bus.ca_file, self.ca_file),
            (&mut bus.cert_file, self.cert_file),
            (&mut bus.key_file, self.key_file),
        ] {
            *setting = flag.or(setting.take());
        }
        ensure!(bus.url.is_some(), "give --nats URL, or set SIMUSCALE_BUS__URL");
        // A pod's name may have dots.
        node.name = self.node.as_deref().map(Name::sanitized).or(node.name.take());
        node.listen = self.metrics_listen.or(node.listen);
        config.cluster = self.cluster.unwrap_or(config.cluster);
        let service = config.services.first_mut().context("no service")?;
        (service.cgroup, service.ignore) = (self.cgroup, self.ignore);
        describe(service);
        config.validate()?;
        Ok(config)
    }
}

pub fn main() -> ExitCode {
    let cli = AgentCli::parse();
    process::init_logging(tracing::Level::INFO);
    process::abort_on_panic();
    let runtime = match cli.threads.get() {
        1 => Builder::new_current_thread().enable_all().build(),
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
    };
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(cli))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(cli: AgentCli) -> anyhow::Result<()> {
    let shutdown = process::shutdown_on_signal()?;
    let fixed = |config| (tokio::sync::watch::channel(Arc::new(config)).1, Scope::Service);
    let (mut drain, mut watched_port) = (None, None);
    let (config, scope) = match cli.beside {
        None => {
            (process::config_reloaded_on_hangup(cli.config.context("give --config")?)?, Scope::Node)
        }
        Some(Beside::Sidecar {
            listen,
            upstream,
            timeout,
            idle_timeout,
            stall_timeout,
            drain_timeout,
            drain_listen,
            drain_quiet,
            detect_bypass,
            shared,
        }) => {
            watched_port = detect_bypass.then_some(upstream.port());
            drain = drain_listen
                .map(|listen| (listen, drain_quiet.duration(), drain_timeout.duration()));
            fixed(shared.into_config(|service| {
                (service.listen, service.upstream) = (Some(listen), Some(upstream));
                (service.stated_timeout, service.drain_timeout) = (timeout, drain_timeout);
                service.timeout = timeout.unwrap_or(service.timeout);
                service.idle_timeout = idle_timeout.unwrap_or(service.idle_timeout);
                service.stall_timeout = stall_timeout.unwrap_or(service.stall_timeout);
            })?)
        }
        Some(Beside::Scrape { url, metric, labels, shared }) => {
            let scrape = ScrapeConfig { url, metric, labels: labels.into_iter().collect() };
            fixed(shared.into_config(|service| service.scrape = Some(scrape))?)
        }
    };
    let bus_config = config.borrow().bus.clone();
    if bus_config.url.is_none() {
        tracing::warn!(
            "bus.url is not set, so no autoscaler hears this agent; `simuscale up` runs every role"
        );
    }
    let agent =
        Agent::start(config, Bus::open(&bus_config, "simuscale-agent").await?, scope).await?;
    let proxy = agent.proxies().next();
    if let (Some(port), Some(proxy)) = (watched_port, &proxy) {
        tokio::spawn(bypass::watch(proxy.clone(), port));
    }
    if let (Some((listen, quiet, limit)), Some(proxy)) = (drain, proxy) {
        Drain { proxy, quiet, limit }.serve(listen).await?;
    }
    agent.run(shutdown).await
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pods_address_of_either_family_is_read() {
        for (text, address) in [("10.1.2.3:80", "10.1.2.3:80"), ("fd00::7:80", "[fd00::7]:80")] {
            assert_eq!(super::resolve(text).unwrap().to_string(), address);
        }
    }
}
