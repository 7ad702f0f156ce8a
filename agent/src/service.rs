//! One service on this node: its proxy, its replicas, and the assignment that both follow.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use common::{
    config::ServiceConfig,
    message::{
        Assignment, AssignmentWithHealing, Healing, Report, ReportWithHealing, Stamp, Suspect,
        Usage,
    },
};
use tokio::sync::mpsc;

use crate::{
    load_balancer::OwnLoadBalancer,
    local_node::LocalNode,
    proxy::{Listener, Proxy, RouteTarget},
    runner::{Record, ReplicaEvent, ReplicaLedger, ReplicaRunner},
    telemetry::Telemetry,
    usage::{Samples, UsageSubject},
};

/// After this long without an assignment, a gateway starts replicas by itself.
const AUTOSCALER_PATIENCE: Duration = Duration::from_secs(3);
/// After this long a lower version is accepted, so that an autoscaler that lost its state recovers.
const VERSION_MEMORY: Duration = Duration::from_secs(15);
/// How long it takes to hear how a new replica serves: from this node's gateway, or from any.
const OWN_VERDICT_WITHIN: Duration = Duration::from_secs(2);
const ANY_VERDICT_WITHIN: Duration = Duration::from_secs(7);

pub(crate) struct LocalService {
    config: ServiceConfig,
    host: LocalNode,
    pub(crate) proxy: Arc<Proxy>,
    listener: Option<Listener>,
    load_balancer: OwnLoadBalancer,
    telemetry: Telemetry,
    runner: ReplicaRunner,
    assignment: Option<Assignment>,
    /// When the last assignment was accepted, or the service began.
    assigned: Instant,
    /// By this node's gateway, at its last report.
    own_suspects: Vec<Suspect>,
    /// By all gateways, as the last assignment had them.
    heard_suspects: Vec<Suspect>,
    /// Replicas that still send streams through any node's gateway.
    heard_finishing: Vec<SocketAddr>,
    closing: Option<Closing>,
}

struct Closing {
    since: Instant,
    /// The agent is stopping, so systemd units stay for its next run to adopt.
    keeps_units: bool,
}

impl LocalService {
    pub(crate) fn new(
        config: &ServiceConfig,
        host: LocalNode,
        events: mpsc::Sender<ReplicaEvent>,
    ) -> Self {
        let proxy = Proxy::new();
        Self {
            config: config.clone(),
            runner: ReplicaRunner::new(config, host.clone(), events),
            host,
            telemetry: Telemetry::new(&proxy),
            proxy,
            listener: None,
            load_balancer: OwnLoadBalancer::default(),
            assignment: None,
            assigned: Instant::now(),
            own_suspects: Vec::new(),
            heard_suspects: Vec::new(),
            heard_finishing: Vec::new(),
            closing: None,
        }
    }

    /// Closes this service's port if it is to move and another service wants it.
    pub(crate) fn yield_port(&mut self, next: &ServiceConfig, all: &[ServiceConfig]) {
        self.listener.take_if(|listener| {
            let port = Some(listener.address);
            next.listen != port && all.iter().any(|service| service.listen == port)
        });
    }

    /// Applies a new configuration, or leaves the service as it was if that fails.
    pub(crate) async fn configure(
        &mut self,
        config: &ServiceConfig,
        ledger: &mut ReplicaLedger,
    ) -> anyhow::Result<()> {
        crate::check(config)?;
        let is_moving = config.listen != self.listener.as_ref().map(|listener| listener.address);
        let launcher = self.runner.launcher_for(config).await?;
        if self.listener.is_none() {
            self.proxy.configure(config);
        }
        if is_moving {
            self.listener =
                config.listen.map(|listen| Listener::open(listen, &self.proxy)).transpose()?;
            if let Some(listen) = config.listen {
                tracing::info!(service = %config.name, "listening on {listen}");
            }
        }
        self.proxy.configure(config);
        self.load_balancer.configure(config);
        self.telemetry.configure(config);
        self.runner.configure(config, launcher, ledger.take_found(&config.name));
        self.config = config.clone();
        self.closing = None;
        Ok(())
    }

    pub(crate) fn close(&mut self, keeps_units: bool) {
        self.listener = None;
        self.closing.get_or_insert(Closing { since: Instant::now(), keeps_units });
    }

    /// Returns false for an assignment that is out of date.
    pub(crate) fn follow(&mut self, sent: AssignmentWithHealing) -> bool {
        let AssignmentWithHealing { assignment, restart, suspects, finishing } = sent;
        let is_older =
            self.assignment.as_ref().is_some_and(|last| assignment.version < last.version);
        if is_older && self.assigned.elapsed() < VERSION_MEMORY {
            return false;
        }
        if let Some(quotas) = assignment.nodes.get(&self.host.node) {
            self.runner.set_quotas(quotas);
        }
        self.runner.hear_restart(restart);
        (self.heard_suspects, self.heard_finishing) = (suspects, finishing);
        (self.assignment, self.assigned) = (Some(assignment), Instant::now());
        true
    }

    pub(crate) fn handle(&mut self, event: &ReplicaEvent) {
        self.runner.handle(event);
    }

    pub(crate) fn settle(&mut self) {
        match &self.closing {
            // Replicas stay until the gateway's own requests are done.
            Some(closing) if self.has_finished_requests() => {
                self.runner.retire(closing.keeps_units)
            }
            Some(_) => {}
            None if self.is_routing() && self.assigned.elapsed() >= AUTOSCALER_PATIENCE => {
                self.serve_without_autoscaler();
            }
            None => {}
        }
        self.runner.reconcile(|address| self.proxy.open_on(address));
        // Routes change first, so that nothing is sent to a replica after it is found idle.
        let targets = self.targets();
        self.proxy.route_to(&targets);
        self.load_balancer.route_to(targets.iter().map(|target| target.address));
        let (host, assignment) = (&self.host, self.assignment.as_ref());
        let is_only_gateway = self.is_only_gateway();
        let is_given_up = self.closing.is_some() && self.has_finished_requests();
        let is_unheard = self.assigned.elapsed() >= AUTOSCALER_PATIENCE;
        let finishing = self.proxy.finishing();
        let is_streaming = |address| {
            let is_elsewhere = !is_unheard && self.heard_finishing.contains(&address);
            !is_given_up && (is_elsewhere || finishing.contains(&address))
        };
        self.runner.stop_drained(is_streaming, |owner, address, is_unconnected| {
            // A release needs the autoscaler and, for another cluster's replica, the coordinator.
            let is_own = *owner == host.cluster;
            (is_given_up || self.proxy.open_on(address) == 0)
                && !self.load_balancer.is_using(address)
                && (is_own && is_only_gateway
                    || is_unconnected && (is_unheard || !is_own)
                    || assignment.is_some_and(|assignment| assignment.released.contains(&address)))
        });
    }

    fn is_routing(&self) -> bool {
        self.config.has_gateway() || self.config.load_balancer.is_some()
    }

    fn is_only_gateway(&self) -> bool {
        let mut gateways = self.assignment.iter().flat_map(|assignment| &assignment.gateways);
        gateways.all(|node| *node == self.host.node)
    }

    fn judge_replicas(&mut self) {
        let suspects = self.proxy.review_replicas();
        for suspect in suspects.iter().filter(|suspect| !self.own_suspects.contains(suspect)) {
            if let Some(fault) = suspect.doubt.fault() {
                tracing::warn!(service = %self.config.name, replica = %suspect.address, "a replica {fault}");
            }
        }
        self.own_suspects = suspects;
        if self.is_only_gateway() {
            self.runner.judge(&self.own_suspects, OWN_VERDICT_WITHIN);
        } else {
            if self.assigned.elapsed() >= VERSION_MEMORY {
                self.heard_suspects.clear();
            }
            let all = [&self.own_suspects[..], &self.heard_suspects].concat();
            self.runner.judge(&all, ANY_VERDICT_WITHIN);
        }
    }

    fn serve_without_autoscaler(&mut self) {
        let range = self.config.replicas;
        if self.assignment.is_none() {
            let first = if self.runner.has_quota() {
                range.min
            } else {
                range.initial.unwrap_or(range.min)
            };
            self.runner.run_at_least(first);
        }
        if self.proxy.is_holding() {
            self.runner.run_at_least(1);
        }
    }

    fn targets(&self) -> Vec<RouteTarget> {
        let local = |address| RouteTarget { address, is_remote: false };
        if let Some(upstream) = self.config.upstream {
            return vec![local(upstream)];
        }
        let routes = self.assignment.iter().flat_map(|assignment| &assignment.routes);
        let elsewhere = routes
            .filter(|route| {
                route.node.as_ref() != Some(&self.host.node)
                    && Some(route.address) != self.config.listen
            })
            .map(|route| RouteTarget { address: route.address, is_remote: route.remote });
        let mut targets: Vec<_> = self.runner.serving().map(local).chain(elsewhere).collect();
        targets.sort_by_key(|target| target.address);
        targets.dedup_by_key(|target| target.address);
        targets
    }

    fn has_finished_requests(&self) -> bool {
        let limit = self.config.drain_timeout.duration();
        !self.proxy.has_clients()
            || self.closing.as_ref().is_some_and(|closing| closing.since.elapsed() >= limit)
    }

    pub(crate) fn is_settling(&self) -> bool {
        self.closing.is_some() || self.runner.is_settling()
    }

    pub(crate) fn has_closed(&self) -> bool {
        self.closing.as_ref().is_some_and(|closing| {
            self.has_finished_requests() && self.runner.has_retired(closing.keeps_units)
        })
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        self.runner.records()
    }

    pub(crate) fn subjects(&self) -> impl Iterator<Item = UsageSubject> {
        self.runner.subjects().chain(self.config.cgroup.clone().map(UsageSubject::Cgroup))
    }

    pub(crate) fn report(&mut self, stamp: Stamp, samples: &Samples) -> ReportWithHealing {
        self.judge_replicas();
        let usage_of = |subject: UsageSubject| {
            let usage = samples.get(&subject).copied().unwrap_or_default();
            let limit = usage.cpu_limit_cores.or(self.config.cpu).unwrap_or(self.host.cores);
            Usage { cpu_limit_cores: Some(limit), ..usage }
        };
        let version = self.assignment.as_ref().map_or(0, |assignment| assignment.version);
        let report = Report {
            cluster: self.host.cluster.clone(),
            service: self.config.name.clone(),
            node: self.host.node.clone(),
            stamp,
            traffic: self.load_balancer.as_gateway(self.telemetry.take_traffic()),
            runner: self.runner.report(version, usage_of),
            usage: self.config.cgroup.clone().map(UsageSubject::Cgroup).map(usage_of),
            leaving: self.has_closed(),
        };
        let rollout = report.runner.as_ref().map(|_| self.runner.rollout());
        ReportWithHealing {
            report,
            healing: Healing {
                suspects: self.own_suspects.clone(),
                finishing: self.proxy.finishing(),
                rollout,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use common::{Name, config::Config};

    use super::*;

    #[test]
    fn a_lower_version_is_followed_only_after_a_silence() {
        let config = Config::from_toml("[[service]]\nname = 'api'", "".as_ref()).unwrap();
        let host = LocalNode {
            cluster: config.cluster.clone(),
            node: Name::sanitized("here"),
            address: config.node.address,
            cores: 1.0,
            max_replicas: None,
            folder: "".into(),
        };
        let assignment = |version| Assignment {
            cluster: config.cluster.clone(),
            service: config.services[0].name.clone(),
            version,
            nodes: [].into(),
            routes: Vec::new(),
            gateways: Vec::new(),
            released: Vec::new(),
        };
        let assignment = |version| AssignmentWithHealing {
            assignment: assignment(version),
            restart: 0,
            suspects: Vec::new(),
            finishing: Vec::new(),
        };
        let mut service = LocalService::new(&config.services[0], host, mpsc::channel(1).0);
        assert_eq!(
            [9, 9, 1].map(|version| service.follow(assignment(version))),
            [true, true, false]
        );
        service.assigned -= VERSION_MEMORY;
        assert!(service.follow(assignment(1)));
    }
}
