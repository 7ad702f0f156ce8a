//! Keeps the owner's nginx or HAProxy pointed at the ready replicas.
//!
//! A replica is *in use* from before it is written into the file until the file without it has been
//! reloaded, and then no connection to it has been seen for a while. Only then may it be stopped.

mod upstream_file;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::ErrorKind,
    net::SocketAddr,
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use common::{
    Name,
    config::{LoadBalancerConfig, ServiceConfig},
    message::{BackendLoad, Source, TrafficReport},
    spec::Balancer,
};
use parking_lot::Mutex;
use tokio::{
    process::Command,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

const POLL: Duration = Duration::from_millis(100);
/// Each reload leaves a set of old workers behind, so changes are gathered.
const LEAST_RELOAD_GAP: Duration = Duration::from_secs(1);
const MAX_RELOAD_GAP: Duration = Duration::from_secs(10);
const RELOAD_TIMEOUT: Duration = Duration::from_secs(30);
/// A reload command returns while the old workers still take requests.
const QUIET: Duration = Duration::from_secs(2);
/// The kernel's table of connections is slow to read on a busy host.
const CONNECTIONS_POLL: Duration = Duration::from_millis(250);
/// An earlier run's file stands at least this long, while its replicas are adopted and other nodes' are heard of.
const FIRST_WRITE_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct OwnLoadBalancer {
    state: Arc<Mutex<RotationState>>,
    task: Option<AbortOnDropHandle<()>>,
}

#[derive(Clone, PartialEq)]
struct UpstreamSettings {
    config: LoadBalancerConfig,
    service: Name,
    balancer: Balancer,
    drain_timeout: Duration,
}

#[derive(Default)]
struct RotationState {
    settings: Option<UpstreamSettings>,
    wanted: BTreeSet<SocketAddr>,
    /// In a file that the load balancer may have read.
    listed: BTreeSet<SocketAddr>,
    leaving: BTreeMap<SocketAddr, Leaving>,
    has_reloaded: bool,
    is_failing: bool,
}

struct Leaving {
    since: Instant,
    last_used: Instant,
}

impl OwnLoadBalancer {
    /// The part of a change of configuration that can fail.
    pub(crate) fn check(config: &ServiceConfig) -> anyhow::Result<()> {
        let Some(LoadBalancerConfig { file, .. }) = &config.load_balancer else { return Ok(()) };
        let text = match std::fs::read_to_string(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            text => {
                text.with_context(|| format!("load_balancer.file: cannot read {}", file.display()))?
            }
        };
        ensure!(
            upstream_file::is_ours(&text),
            "load_balancer.file: {} was not written by SimuScale and would be overwritten; give a new or empty file",
            file.display()
        );
        Ok(())
    }

    pub(crate) fn configure(&mut self, service: &ServiceConfig) {
        let Some(config) = service.load_balancer.clone() else { return *self = Self::default() };
        let is_there = config.file.metadata().is_ok_and(|file| file.len() > 0);
        self.state.lock().settings = Some(UpstreamSettings {
            config,
            service: service.name.clone(),
            balancer: service.balancer,
            drain_timeout: service.drain_timeout.duration(),
        });
        let state = self.state.clone();
        self.task.get_or_insert_with(|| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::join!(keep_file(&state, is_there), release_unused(&state));
            }))
        });
    }

    pub(crate) fn route_to(&self, replicas: impl Iterator<Item = SocketAddr>) {
        if self.task.is_some() {
            self.state.lock().wanted = replicas.collect();
        }
    }

    pub(crate) fn is_using(&self, replica: SocketAddr) -> bool {
        let state = self.state.lock();
        self.task.is_some() && (!state.has_reloaded || state.in_use().any(|it| it == replica))
    }

    /// Reports as a gateway does, so that other nodes wait before they stop a replica that is in use.
    ///
    /// While reloads fail, new replicas get no requests, so the traffic says nothing of the count.
    pub(crate) fn as_gateway(&self, traffic: Option<TrafficReport>) -> Option<TrafficReport> {
        if self.task.is_none() {
            return traffic;
        }
        let state = self.state.lock();
        let load = |address| BackendLoad { address, requests: 0, outstanding: 0 };
        let backends = state.in_use().collect::<BTreeSet<_>>().into_iter().map(load).collect();
        let traffic = traffic.filter(|_| state.has_reloaded && !state.is_failing)?;
        Some(TrafficReport { source: Source::Gateway, backends, ..traffic })
    }
}

impl RotationState {
    fn in_use(&self) -> impl Iterator<Item = SocketAddr> {
        self.wanted.iter().chain(&self.listed).chain(self.leaving.keys()).copied()
    }
}

async fn keep_file(state: &Mutex<RotationState>, has_earlier_file: bool) {
    if has_earlier_file {
        sleep(FIRST_WRITE_AFTER).await;
        // While the autoscaler is away, other nodes' replicas serve on, and an empty file would cut them off.
        while state.lock().wanted.is_empty() {
            sleep(POLL).await;
        }
    }
    let (mut applied, mut gap) = (None, LEAST_RELOAD_GAP);
    loop {
        let due = {
            let mut state = state.lock();
            let wanted = state.wanted.clone();
            state.listed.extend(&wanted);
            state.settings.clone().map(|settings| (settings, wanted))
        };
        let Some((settings, replicas)) = due.as_ref().filter(|_| due != applied) else {
            sleep(POLL).await;
            continue;
        };
        match apply(settings, replicas).await {
            Ok(()) => {
                let (mut state, now) = (state.lock(), Instant::now());
                for gone in
                    std::mem::replace(&mut state.listed, replicas.clone()).difference(replicas)
                {
                    state.leaving.insert(*gone, Leaving { since: now, last_used: now });
                }
                (state.has_reloaded, state.is_failing) = (true, false);
                (applied, gap) = (due, LEAST_RELOAD_GAP);
            }
            Err(error) => {
                tracing::error!(service = %settings.service, "the count is held until the load balancer follows: {error:#}");
                state.lock().is_failing = true;
                (applied, gap) = (None, (2 * gap).min(MAX_RELOAD_GAP));
            }
        }
        sleep(gap).await;
    }
}

async fn apply(settings: &UpstreamSettings, replicas: &BTreeSet<SocketAddr>) -> anyhow::Result<()> {
    let UpstreamSettings { config, service, balancer, .. } = settings;
    // The ending keeps it out of an `include *.conf`.
    let draft = config.file.with_added_extension("new");
    let write = async {
        tokio::fs::write(&draft, upstream_file::render(config, service, *balancer, replicas))
            .await?;
        tokio::fs::rename(&draft, &config.file).await
    };
    write.await.with_context(|| {
        format!("cannot write {}; let the agent's user write to its folder", config.file.display())
    })?;

    let (program, arguments) = config.reload.split_first().context("there is no reload command")?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir(std::path::absolute(config.dir.join("."))?);
    // A file and not a pipe, which a daemon that the command starts would keep open.
    let complaints = tempfile::tempfile_in(draft.with_file_name("."))?;
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(complaints.try_clone()?);
    let status = timeout(RELOAD_TIMEOUT, command.kill_on_drop(true).status()).await;
    let status = status.with_context(|| format!("{program} has not ended after 30 s"))?;
    let status = status.with_context(|| format!("cannot run {program}"))?;
    let mut said = [0; 1_000];
    let length = std::os::unix::fs::FileExt::read_at(&complaints, &mut said, 0)?;
    let said = String::from_utf8_lossy(&said[..length]);
    ensure!(status.success(), "{program} ended with {status}: {:?}", said.trim());
    Ok(())
}

async fn release_unused(state: &Mutex<RotationState>) {
    loop {
        sleep(CONNECTIONS_POLL).await;
        let leaving: BTreeSet<_> = state.lock().leaving.keys().copied().collect();
        if leaving.is_empty() {
            continue;
        }
        // If the connections cannot be read, each replica waits for its `drain_timeout`.
        let look = move || crate::connections::in_use(&leaving).unwrap_or(leaving);
        let Ok(in_use) = tokio::task::spawn_blocking(look).await else { continue };
        let mut state = state.lock();
        let limit = state.settings.as_ref().map_or(QUIET, |settings| settings.drain_timeout);
        state.leaving.retain(|address, leaving| {
            if in_use.contains(address) {
                leaving.last_used = Instant::now();
            }
            leaving.last_used.elapsed() < QUIET && leaving.since.elapsed() < limit
        });
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use common::config::Config;

    use super::*;

    fn service(folder: &std::path::Path) -> ServiceConfig {
        let text = "[[service]]\nname = 'api'\naccess_log = { path = 'log', format = 'nginx' }\n\
            load_balancer = { kind = 'nginx', file = 'api.conf', reload = ['cp', 'api.conf', 'loaded/'] }";
        Config::from_toml(text, folder).unwrap().services.remove(0)
    }

    async fn until(holds: impl Fn() -> bool) {
        let wait = async {
            while !holds() {
                sleep(POLL).await;
            }
        };
        timeout(Duration::from_secs(60), wait).await.unwrap();
    }

    #[tokio::test]
    async fn a_replica_is_in_use_until_a_reload_succeeds_and_its_connections_end() {
        let folder = tempfile::tempdir().unwrap();
        let replica = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, mut balancer) = (replica.local_addr().unwrap(), OwnLoadBalancer::default());
        balancer.configure(&service(folder.path()));
        balancer.route_to([address].into_iter());
        until(|| balancer.state.lock().is_failing).await;
        balancer.route_to([].into_iter());
        assert!(
            balancer.is_using(address)
                && balancer.as_gateway(Some(TrafficReport::default())).is_none()
        );

        let connection = (TcpStream::connect(address).unwrap(), replica.accept().unwrap());
        std::fs::create_dir(folder.path().join("loaded")).unwrap();
        until(|| !balancer.state.lock().is_failing).await;
        let loaded = std::fs::read_to_string(folder.path().join("loaded/api.conf")).unwrap();
        assert!(loaded.contains("upstream api") && !loaded.contains(&address.to_string()));
        sleep(QUIET + 2 * CONNECTIONS_POLL).await;
        assert_eq!(
            balancer.as_gateway(Some(TrafficReport::default())).unwrap().backends[0].address,
            address
        );

        drop(connection);
        until(|| !balancer.is_using(address)).await;
    }

    #[tokio::test]
    async fn an_earlier_runs_file_stands_until_a_replica_is_known() {
        let folder = tempfile::tempdir().unwrap();
        let (file, mut balancer) = (folder.path().join("api.conf"), OwnLoadBalancer::default());
        let listed = || std::fs::read_to_string(&file).unwrap();
        std::fs::write(&file, "earlier").unwrap();
        balancer.configure(&service(folder.path()));
        sleep(FIRST_WRITE_AFTER + 5 * POLL).await;
        assert_eq!(listed(), "earlier");
        balancer.route_to([([127, 0, 0, 1], 20_000).into()].into_iter());
        until(|| listed().contains("server 127.0.0.1:20000;")).await;
    }

    #[test]
    fn a_file_that_someone_else_wrote_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("api.conf"), "events {}").unwrap();
        let error = OwnLoadBalancer::check(&service(folder.path())).unwrap_err();
        assert!(error.to_string().contains("would be overwritten"), "{error}");
    }
}
