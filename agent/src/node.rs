//! The agent's main loop. It owns every service, and no request waits for it.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use common::{
    Name,
    bus::{Bus, Delivery, Subscription},
    config::{Config, LiveConfig},
    message::{AssignmentWithHealing, NodeReport, Usage},
    metrics,
    process::{self, Boot},
};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval_at, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::{
    gauges::AgentGauges,
    local_node::LocalNode,
    proxy::{self, Proxy},
    runner::{ReplicaEvent, ReplicaLedger},
    service::LocalService,
    telemetry::Telemetry,
    usage::{Samples, UsageSampler, UsageSubject},
};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// Soon, so that the autoscaler learns of this node, but after sysinfo can tell the CPU in use.
const FIRST_REPORT_AFTER: Duration = Duration::from_millis(250);
/// How often to look again while something drains or waits to start.
const SETTLE_INTERVAL: Duration = Duration::from_millis(25);
const UNHEALTHY_AFTER: Duration = Duration::from_secs(10);
const QUEUED_EVENTS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Node,
    /// Beside one service, as in a pod: no heartbeat and no state folder.
    Service,
}

pub(crate) struct Agent {
    live_config: LiveConfig,
    config: Arc<Config>,
    scope: Scope,
    host: LocalNode,
    bus: Bus,
    boot: Boot,
    services: BTreeMap<Name, LocalService>,
    /// Kept apart from the services, since one that is removed may come back.
    sequences: BTreeMap<Name, u64>,
    heartbeats: u64,
    assignments: Subscription,
    events: mpsc::Receiver<ReplicaEvent>,
    event_sender: mpsc::Sender<ReplicaEvent>,
    ledger: ReplicaLedger,
    sampler: Arc<Mutex<UsageSampler>>,
    gauges: AgentGauges,
    /// When the loop last reported.
    alive: Arc<Mutex<Instant>>,
}

impl Agent {
    pub(crate) async fn start(
        mut live_config: LiveConfig,
        bus: Bus,
        scope: Scope,
    ) -> anyhow::Result<Self> {
        let config = live_config.borrow_and_update().clone();
        // In a pod, the host name and the limits are the pod's and not the node's.
        let host = std::env::var("SIMUSCALE_HOST_NAME");
        let sampler = UsageSampler::new(host.is_ok())?;
        proxy::raise_descriptor_limit();
        let node = match &config.node.name {
            Some(name) => name.clone(),
            None => {
                let host = host.or_else(|_| sysinfo::System::host_name());
                Name::sanitized(&host.context("node.name: give one")?)
            }
        };
        let (event_sender, events) = mpsc::channel(QUEUED_EVENTS);
        let mut agent = Self {
            host: LocalNode {
                cluster: config.cluster.clone(),
                node,
                address: config.node.address,
                cores: sampler.machine_cores,
                max_replicas: config.node.max_replicas,
                folder: std::path::absolute(config.state_dir.join("agent"))?,
            },
            assignments: bus.subscribe(
                (scope == Scope::Node)
                    .then(|| format!("simuscale.control.{}.replicas.*", config.cluster)),
            ),
            live_config,
            config: config.clone(),
            scope,
            bus,
            boot: Boot::now(),
            services: BTreeMap::new(),
            sequences: BTreeMap::new(),
            heartbeats: 0,
            events,
            event_sender,
            ledger: ReplicaLedger::default(),
            sampler: Arc::new(Mutex::new(sampler)),
            gauges: AgentGauges::default(),
            alive: Arc::new(Mutex::new(Instant::now())),
        };
        if scope == Scope::Node
            && (agent.host.folder.exists()
                || config.services.iter().any(|service| service.has_runner()))
        {
            agent.ledger.open(&agent.host.folder, &config.services)?;
        }
        if let Some(listen) = config.node.listen {
            let (mut registry, alive) = (metrics::registry(&agent.bus), agent.alive.clone());
            agent.gauges.register(&mut registry);
            metrics::serve(listen, registry, move || alive.lock().elapsed() < UNHEALTHY_AFTER)
                .await?;
        }
        agent.configure().await.into_iter().next().map_or(Ok(agent), Err)
    }

    pub(crate) fn proxies(&self) -> impl Iterator<Item = Arc<Proxy>> {
        self.services.values().map(|service| service.proxy.clone())
    }

    pub(crate) async fn run(mut self, shutdown: CancellationToken) -> anyhow::Result<()> {
        process::notify_ready();
        let mut reports =
            interval_at((Instant::now() + FIRST_REPORT_AFTER).into(), REPORT_INTERVAL);
        reports.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut is_leaving = false;
        loop {
            self.settle();
            if is_leaving && self.services.is_empty() {
                break;
            }
            tokio::select! {
                _ = reports.tick() => self.report().await?,
                Some(delivery) = self.assignments.recv() => self.follow(&delivery),
                Some(event) = self.events.recv() => {
                    if let Some(service) = self.services.get_mut(&event.service) {
                        service.handle(&event);
                    }
                }
                Ok(()) = self.live_config.changed(), if !is_leaving => self.reload().await,
                () = sleep(SETTLE_INTERVAL), if self.services.values().any(LocalService::is_settling) => {}
                () = shutdown.cancelled(), if !is_leaving => {
                    is_leaving = true;
                    for service in self.services.values_mut() {
                        service.close(true);
                    }
                }
            }
        }
        self.send_heartbeat(&Samples::new(), true);
        self.ledger.close().await;
        self.bus.flush().await;
        Ok(())
    }

    async fn reload(&mut self) {
        self.config = self.live_config.borrow_and_update().clone();
        for error in self.configure().await {
            tracing::error!("kept a service as it was: {error:#}");
        }
    }

    /// Brings the services in line with the configuration, and returns what could not be done.
    async fn configure(&mut self) -> Vec<anyhow::Error> {
        let config = self.config.clone();
        for (name, service) in &mut self.services {
            match config.services.iter().find(|wanted| wanted.name == *name) {
                None => service.close(false),
                Some(wanted) => service.yield_port(wanted, &config.services),
            }
        }
        // A port that passes from one service to another has to be closed by its task first.
        if !self.services.is_empty() {
            sleep(SETTLE_INTERVAL).await;
        }
        let mut errors = Vec::new();
        for wanted in &config.services {
            let configured = async {
                if wanted.has_runner() {
                    self.ledger.open(&self.host.folder, &config.services)?;
                }
                match self.services.get_mut(&wanted.name) {
                    Some(service) => service.configure(wanted, &mut self.ledger).await?,
                    None if wanted.has_runner() || Telemetry::is_configured(wanted) => {
                        let mut service =
                            LocalService::new(wanted, self.host.clone(), self.event_sender.clone());
                        service.configure(wanted, &mut self.ledger).await?;
                        self.services.insert(wanted.name.clone(), service);
                    }
                    None => {}
                }
                anyhow::Ok(())
            };
            errors
                .extend(configured.await.with_context(|| format!("service {}", wanted.name)).err());
        }
        errors
    }

    fn follow(&mut self, delivery: &Delivery) {
        let name = delivery.subject.rsplit('.').next().and_then(|name| name.parse::<Name>().ok());
        if let Some(service) = name.and_then(|name| self.services.get_mut(&name))
            && let Some(assignment) = self.bus.decode::<AssignmentWithHealing>(delivery)
            && !service.follow(assignment)
        {
            self.bus.count_refused(&delivery.subject, "older_version");
        }
    }

    /// Starts, drains and stops what is due, and lets go of the services that have closed.
    fn settle(&mut self) {
        for service in self.services.values_mut() {
            service.settle();
        }
        self.ledger.record(self.services.values().flat_map(LocalService::records).collect());
        for (name, mut service) in self.services.extract_if(.., |_, service| service.has_closed()) {
            let stamp = self.boot.stamp(self.sequences.get(&name).map_or(1, |last| last + 1));
            self.sequences.insert(name.clone(), stamp.sequence);
            self.bus.publish(&service.report(stamp, &Samples::new()));
            self.gauges.forget(&name);
        }
    }

    async fn report(&mut self) -> anyhow::Result<()> {
        let node = (self.scope == Scope::Node).then_some(UsageSubject::Node);
        let subjects: Vec<_> =
            self.services.values().flat_map(LocalService::subjects).chain(node).collect();
        let mut samples = Samples::new();
        if !subjects.is_empty() {
            let sampler = self.sampler.clone();
            samples = tokio::task::spawn_blocking(move || sampler.lock().sample(subjects)).await?;
        }
        self.send_heartbeat(&samples, false);
        for (name, service) in &mut self.services {
            let sequence = self.sequences.entry(name.clone()).or_default();
            *sequence += 1;
            let report = service.report(self.boot.stamp(*sequence), &samples);
            self.bus.publish(&report);
            self.gauges.observe(&report.report);
        }
        proxy::close_idle_clients();
        *self.alive.lock() = Instant::now();
        process::notify_alive();
        Ok(())
    }

    fn send_heartbeat(&mut self, samples: &Samples, leaving: bool) {
        if self.scope != Scope::Node {
            return;
        }
        self.heartbeats += 1;
        let node = &self.config.node;
        let usage = samples.get(&UsageSubject::Node).copied().unwrap_or_default();
        let cores = usage.cpu_limit_cores.unwrap_or(self.host.cores);
        self.bus.publish(&NodeReport {
            cluster: self.host.cluster.clone(),
            node: self.host.node.clone(),
            stamp: self.boot.stamp(self.heartbeats),
            cpu_cores: node.cpu.unwrap_or(cores),
            memory_bytes: node
                .memory
                .map_or(self.sampler.lock().machine_memory_bytes, |memory| memory.0),
            max_replicas: node.max_replicas,
            usage: Usage { cpu_limit_cores: Some(cores), ..usage },
            labels: node.labels.clone(),
            refused_publishes: self.bus.refused_publishes(),
            leaving,
        });
    }
}
