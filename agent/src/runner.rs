//! Keeps one service's replicas on this node at their quota.
//!
//! A replica goes from starting to ready, may be unready for a time, drains and is stopped. Each
//! has a task that watches it and sends an [`ReplicaEvent`] for each change; all decisions are made here.

mod launcher;
mod ledger;
mod process;
mod quota;
mod record;
mod systemd;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{SocketAddr, TcpListener},
    time::{Duration, Instant},
};

use common::{
    Name,
    config::ServiceConfig,
    message::{self, Quota, ReplicaState, RunnerReport, Usage},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub(crate) use ledger::ReplicaLedger;
pub(crate) use record::Record;
pub(crate) use watch::ReplicaEvent;

use launcher::{Instance, Launcher, Prepared};
use quota::Member;
use watch::{ReplicaChange, Watch};

use crate::{local_node::LocalNode, usage::UsageSubject};

/// Starting a process holds up the thread, so requests get their turn between batches.
const MAX_STARTS_AT_ONCE: usize = 8;
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const MAX_BACK_OFF: Duration = Duration::from_secs(30);
/// A replica that ends sooner than this is part of a crash loop.
const STABLE_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct ReplicaRunner {
    config: ServiceConfig,
    host: LocalNode,
    events: mpsc::Sender<ReplicaEvent>,
    launcher: Option<Launcher>,
    quotas: BTreeMap<Name, u32>,
    /// Oldest first.
    replicas: Vec<RunningReplica>,
    failed_starts: u32,
    back_off: Duration,
    /// When the back-off last grew.
    crashed: Instant,
    is_short: bool,
    is_retiring: bool,
}

struct RunningReplica {
    record: Record,
    state: ReplicaState,
    /// When it entered that state.
    since: Instant,
    started: Instant,
    is_adopted: bool,
    startup_s: Option<f64>,
    stop: CancellationToken,
}

impl ReplicaRunner {
    pub(crate) fn new(
        config: &ServiceConfig,
        host: LocalNode,
        events: mpsc::Sender<ReplicaEvent>,
    ) -> Self {
        Self {
            config: config.clone(),
            host,
            events,
            launcher: None,
            quotas: BTreeMap::new(),
            replicas: Vec::new(),
            failed_starts: 0,
            back_off: Duration::ZERO,
            crashed: Instant::now(),
            is_short: false,
            is_retiring: false,
        }
    }

    /// The part of a change of configuration that can fail.
    pub(crate) async fn launcher_for(
        &self,
        config: &ServiceConfig,
    ) -> anyhow::Result<Option<Prepared>> {
        Launcher::prepare(config, &self.host).await
    }

    /// Adopts what an earlier run left. Replicas of another command or unit are replaced one by one.
    pub(crate) fn configure(
        &mut self,
        config: &ServiceConfig,
        prepared: Option<Prepared>,
        found: Vec<Record>,
    ) {
        (self.config, self.is_retiring, self.back_off) = (config.clone(), false, Duration::ZERO);
        self.launcher = None;
        let Some(prepared) = prepared else { return self.quotas.clear() };
        let (launcher, running) = prepared.adopt(found, config, &self.host);
        self.launcher = Some(launcher);
        for (record, instance) in running {
            if !self.has_port(record.address.port()) {
                tracing::info!(service = %config.name, replica = %record.address, "adopted a replica");
                *self.quotas.entry(record.owner.clone()).or_default() +=
                    u32::from(!record.is_draining);
                self.watch(record, instance, true);
            }
        }
    }

    pub(crate) fn set_quotas(&mut self, quotas: &[Quota]) {
        // The scheduler shares the limit among services; this only bounds a wrong assignment.
        let limit = self.host.max_replicas.unwrap_or(u32::MAX);
        self.quotas =
            quotas.iter().map(|quota| (quota.owner.clone(), quota.replicas.min(limit))).collect();
    }

    pub(crate) fn has_quota(&self) -> bool {
        self.quotas.contains_key(&self.host.cluster)
    }

    pub(crate) fn run_at_least(&mut self, count: u32) {
        let quota = self.quotas.entry(self.host.cluster.clone()).or_default();
        *quota = count.max(*quota);
    }

    /// Drains every replica, or every process, and starts no more.
    pub(crate) fn retire(&mut self, keeps_units: bool) {
        self.is_retiring = true;
        let is_kept = |replica: &RunningReplica| keeps_units && replica.record.is_unit();
        for replica in self.replicas.iter_mut().filter(|replica| !is_kept(replica)) {
            replica.drain();
        }
    }

    pub(crate) fn has_retired(&self, keeps_units: bool) -> bool {
        self.replicas.iter().all(|replica| keeps_units && replica.record.is_unit())
    }

    pub(crate) fn reconcile(&mut self, open_on: impl Fn(SocketAddr) -> u32) {
        self.is_short = false;
        if self.is_retiring {
            return;
        }
        let running = self.replicas.iter().map(|replica| &replica.record.owner);
        for owner in running.chain(self.quotas.keys()).cloned().collect::<BTreeSet<_>>() {
            let recipe = self.launcher.as_ref().map(Launcher::recipe);
            let is_member = |replica: &&mut RunningReplica| {
                replica.record.owner == owner && replica.state != ReplicaState::Draining
            };
            let mut replicas: Vec<_> = self.replicas.iter_mut().filter(is_member).collect();
            let members = replicas.iter().map(|replica| Member {
                state: replica.state,
                open: open_on(replica.record.address),
                is_outdated: Some(replica.record.recipe) != recipe,
            });
            let wanted = recipe.and(self.quotas.get(&owner)).map_or(0, |count| *count as usize);
            let plan = quota::plan(&members.collect::<Vec<_>>(), wanted);
            for index in plan.drain {
                replicas[index].drain();
            }
            self.is_short |= plan.start > 0;
            for _ in 0..plan.start.min(MAX_STARTS_AT_ONCE) {
                if self.crashed.elapsed() >= self.back_off
                    && let Err(error) = self.start(&owner)
                {
                    self.failed_starts = self.failed_starts.saturating_add(1);
                    self.grow_back_off();
                    tracing::error!(service = %self.config.name, "cannot start a replica: {error:#}");
                }
            }
        }
        self.forget_old_failures();
    }

    /// With nothing left to start, no success would ever clear the count.
    fn forget_old_failures(&mut self) {
        let is_starting = |replica: &RunningReplica| replica.state == ReplicaState::Starting;
        if !self.is_short
            && self.crashed.elapsed() >= self.back_off + STABLE_AFTER
            && !self.replicas.iter().any(is_starting)
        {
            self.failed_starts = 0;
        }
    }

    fn has_port(&self, port: u16) -> bool {
        self.replicas.iter().any(|replica| replica.record.address.port() == port)
    }

    fn start(&mut self, owner: &Name) -> anyhow::Result<()> {
        let Some(launcher) = &self.launcher else { return Ok(()) };
        // The kernel may offer a port again that a starting replica has yet to bind.
        let address = loop {
            let address = TcpListener::bind((self.host.address, 0))?.local_addr()?;
            if !self.has_port(address.port()) {
                break address;
            }
        };
        let (record, instance) = launcher.start(&self.config.name, owner, address)?;
        tracing::debug!(service = %self.config.name, replica = %address, "starting a replica");
        self.watch(record, instance, false);
        Ok(())
    }

    fn watch(&mut self, record: Record, instance: Instance, is_adopted: bool) {
        let (stop, now) = (CancellationToken::new(), Instant::now());
        let watch = Watch {
            config: self.config.clone(),
            address: record.address,
            events: self.events.clone(),
        };
        tokio::spawn(watch.run(instance, stop.clone()));
        let state =
            if record.is_draining { ReplicaState::Draining } else { ReplicaState::Starting };
        self.replicas.push(RunningReplica {
            record,
            state,
            since: now,
            started: now,
            is_adopted,
            startup_s: None,
            stop,
        });
    }

    fn grow_back_off(&mut self) {
        self.back_off = (self.back_off * 2).clamp(FIRST_BACK_OFF, MAX_BACK_OFF);
        self.crashed = Instant::now();
    }

    pub(crate) fn handle(&mut self, event: &ReplicaEvent) {
        let Some(index) =
            self.replicas.iter().position(|replica| replica.record.address == event.address)
        else {
            return;
        };
        let (service, replica) = (&self.config.name, &mut self.replicas[index]);
        match (&event.change, replica.state) {
            (ReplicaChange::Ended(cause), _) => self.bury(index, cause),
            (ReplicaChange::Running { pid }, _) => replica.record.pid = Some(*pid),
            (_, ReplicaState::Draining) => {}
            (ReplicaChange::Ready, state) => {
                if state == ReplicaState::Starting && !replica.is_adopted {
                    replica.startup_s = Some(replica.started.elapsed().as_secs_f64());
                    self.failed_starts = 0;
                    self.back_off = self.back_off.min(STABLE_AFTER);
                }
                replica.enter(ReplicaState::Ready);
            }
            (ReplicaChange::Unready, _) => {
                tracing::warn!(%service, replica = %event.address, "a replica fails its readiness check");
                replica.enter(ReplicaState::Unready);
            }
        }
    }

    fn bury(&mut self, index: usize, cause: &str) {
        let replica = self.replicas.remove(index);
        if replica.state == ReplicaState::Draining {
            return;
        }
        tracing::warn!(service = %self.config.name, replica = %replica.record.address, "lost a replica: {cause}");
        let was_starting = replica.state == ReplicaState::Starting;
        self.failed_starts = self.failed_starts.saturating_add(u32::from(was_starting));
        if self.crashed.elapsed() > self.back_off + STABLE_AFTER && self.failed_starts <= 1 {
            self.back_off = Duration::ZERO;
        }
        // Replicas that were started together and end together count once.
        if (was_starting || replica.since.elapsed() < STABLE_AFTER)
            && replica.started >= self.crashed
        {
            self.grow_back_off();
        }
    }

    pub(crate) fn stop_drained(&mut self, is_unused: impl Fn(&Name, SocketAddr) -> bool) {
        for replica in self.replicas.iter().filter(|replica| replica.is_waiting_to_stop()) {
            if is_unused(&replica.record.owner, replica.record.address)
                || replica.since.elapsed() >= self.config.drain_timeout.duration()
            {
                replica.stop.cancel();
            }
        }
    }

    pub(crate) fn is_settling(&self) -> bool {
        let can_start_soon =
            self.back_off.saturating_sub(self.crashed.elapsed()) < Duration::from_secs(1);
        self.is_short && can_start_soon
            || self.replicas.iter().any(RunningReplica::is_waiting_to_stop)
    }

    /// The ready replicas of this node's own cluster.
    pub(crate) fn serving(&self) -> impl Iterator<Item = SocketAddr> {
        let is_serving = |replica: &&RunningReplica| {
            replica.state == ReplicaState::Ready && replica.record.owner == self.host.cluster
        };
        self.replicas.iter().filter(is_serving).map(|replica| replica.record.address)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        self.replicas.iter().map(|replica| replica.record.clone())
    }

    pub(crate) fn subjects(&self) -> impl Iterator<Item = UsageSubject> {
        self.replicas.iter().filter_map(|replica| replica.record.pid).map(UsageSubject::Replica)
    }

    pub(crate) fn report(
        &self,
        assignment_version: u64,
        usage_of: impl Fn(UsageSubject) -> Usage,
    ) -> Option<RunnerReport> {
        let describe = |replica: &RunningReplica| message::Replica {
            owner: replica.record.owner.clone(),
            address: replica.record.address,
            state: replica.state,
            startup_s: replica.startup_s,
            usage: replica.record.pid.map(UsageSubject::Replica).map(&usage_of).unwrap_or_default(),
        };
        (self.launcher.is_some() || !self.replicas.is_empty()).then(|| RunnerReport {
            assignment_version,
            replicas: self.replicas.iter().map(describe).collect(),
            failed_starts: self.failed_starts,
        })
    }
}

impl RunningReplica {
    fn enter(&mut self, state: ReplicaState) {
        (self.state, self.since) = (state, Instant::now());
    }

    fn drain(&mut self) {
        // One that was never ready has no requests, unless it served the agent's earlier run.
        if self.state == ReplicaState::Starting && !self.is_adopted {
            self.stop.cancel();
        }
        if self.state != ReplicaState::Draining {
            self.enter(ReplicaState::Draining);
            self.record.is_draining = true;
        }
    }

    fn is_waiting_to_stop(&self) -> bool {
        self.state == ReplicaState::Draining && !self.stop.is_cancelled()
    }
}
