//! Keeps one service's replicas on this node at their quota.
//!
//! A replica goes from starting to ready, may be unready for a time, drains and is stopped. Each
//! has a task that watches it and sends an [`ReplicaEvent`] for each change; all decisions are made here.

mod launcher;
mod ledger;
mod ports;
mod process;
mod quota;
mod record;
mod replica;
mod succession;
mod systemd;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::{Duration, Instant},
};

use common::{
    Name,
    config::ServiceConfig,
    message::{self, Doubt, Quota, ReplicaState, Rollout, RunnerReport, Suspect, Usage},
};
use tokio::sync::mpsc;

pub(crate) use ledger::ReplicaLedger;
pub(crate) use record::Record;
pub(crate) use watch::ReplicaEvent;

use launcher::{Instance, Launcher, Prepared};
use quota::Member;
use replica::RunningReplica;
use succession::{Release, Succession};
use watch::{ReplicaChange, Watch};

use crate::{local_node::LocalNode, usage::UsageSubject};

/// Starting a process holds up the thread, so requests get their turn between batches.
const MAX_STARTS_AT_ONCE: usize = 8;
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const MAX_BACK_OFF: Duration = Duration::from_secs(30);
/// A replica that ends sooner than this is part of a crash loop.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// Successors that may end or fail to start, in a row, before that counts as a failed trial.
const MAX_LOST_SUCCESSORS: u32 = 3;

pub(crate) struct ReplicaRunner {
    config: ServiceConfig,
    host: LocalNode,
    events: mpsc::Sender<ReplicaEvent>,
    succession: Succession,
    lost_successors: u32,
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
            succession: Succession::default(),
            lost_successors: 0,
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
        self.lost_successors = 0;
        let Some(prepared) = prepared else {
            self.succession.configure(None);
            return self.quotas.clear();
        };
        let (launcher, running) = prepared.adopt(found, config, &self.host);
        self.succession.configure(Some(Release { config: config.clone(), launcher }));
        for (record, instance) in running {
            if !self.has_port(record.address.port()) {
                tracing::info!(service = %config.name, replica = %record.address, "adopted a replica");
                *self.quotas.entry(record.owner.clone()).or_default() +=
                    u32::from(!record.is_draining);
                self.watch(RunningReplica::new(record, true), instance);
            }
        }
    }

    pub(crate) fn set_quotas(&mut self, quotas: &[Quota]) {
        // The scheduler shares the limit among services; this only bounds a wrong assignment.
        let limit = self.host.max_replicas.unwrap_or(u32::MAX);
        self.quotas =
            quotas.iter().map(|quota| (quota.owner.clone(), quota.replicas.min(limit))).collect();
    }

    pub(crate) fn hear_restart(&mut self, restart: u64) {
        self.succession.hear_restart(restart, &mut self.replicas);
    }

    /// Takes all that gateways hold against replicas. A successor's trial lasts at least
    /// `shortest_trial`, which is how long their word on it takes to get here.
    pub(crate) fn judge(&mut self, suspects: &[Suspect], shortest_trial: Duration) {
        let mut failure = None;
        for replica in &mut self.replicas {
            let address = replica.record.address;
            let against = suspects.iter().filter(|suspect| suspect.address == address);
            replica.doubt = against.map(|suspect| suspect.doubt).max();
            if !replica.is_on_trial {
                continue;
            }
            if let Some(cause) = replica.trial_failure() {
                failure = Some(format!("the new replica at {address} {cause}"));
                replica.drain();
            } else if replica.state == ReplicaState::Ready
                && replica.doubt.is_none()
                && replica.since.elapsed() >= shortest_trial
            {
                (replica.is_on_trial, self.lost_successors) = (false, 0);
                self.succession.note_passed_trial();
            }
        }
        if let Some(failure) = failure {
            self.fail_trial(&failure);
        }
    }

    fn fail_trial(&mut self, failure: &str) {
        let consequence = self.succession.note_failed_trial(&self.replicas);
        tracing::error!(service = %self.config.name, "{failure}; {consequence}");
        (self.lost_successors, self.failed_starts, self.back_off) = (0, 0, Duration::ZERO);
        for replica in self.replicas.iter_mut().filter(|replica| replica.is_on_trial) {
            replica.drain();
        }
    }

    fn lose_successor(&mut self, cause: &str) {
        self.lost_successors += 1;
        if self.lost_successors >= MAX_LOST_SUCCESSORS {
            self.fail_trial(&format!("new replicas keep ending or failing to start ({cause})"));
        }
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
            self.reconcile_owner(&owner, &open_on);
        }
        self.succession.finish_if_done(&self.replicas);
        self.forget_old_failures();
    }

    fn reconcile_owner(&mut self, owner: &Name, open_on: impl Fn(SocketAddr) -> u32) {
        let is_member = |replica: &&mut RunningReplica| {
            replica.record.owner == *owner && replica.state != ReplicaState::Draining
        };
        let mut replicas: Vec<_> = self.replicas.iter_mut().filter(is_member).collect();
        let members = replicas.iter().map(|replica| Member {
            state: replica.state,
            open: open_on(replica.record.address),
            is_outdated: self.succession.is_due(replica),
            is_faulty: replica.doubt.and_then(Doubt::fault).is_some(),
            is_on_trial: replica.is_on_trial,
        });
        let members: Vec<_> = members.collect();
        let quota = self.succession.release().and(self.quotas.get(owner));
        let plan = quota::plan(&members, quota.map_or(0, |count| *count as usize));
        let is_replacing = (0..members.len())
            .any(|index| members[index].is_outdated && !plan.drain.contains(&index));
        for index in plan.drain {
            if let Some(fault) = replicas[index].fault() {
                let address = replicas[index].record.address;
                tracing::warn!(service = %self.config.name, replica = %address, "stopping a replica that {fault}");
            }
            replicas[index].drain();
        }
        for replica in replicas {
            replica.is_on_trial &= is_replacing && !self.succession.is_superseded(replica);
        }
        self.is_short |= plan.start > 0;
        for _ in 0..plan.start.min(MAX_STARTS_AT_ONCE) {
            if self.crashed.elapsed() >= self.back_off
                && let Err(error) = self.start(owner, is_replacing)
            {
                self.failed_starts = self.failed_starts.saturating_add(1);
                self.grow_back_off();
                tracing::error!(service = %self.config.name, "cannot start a replica: {error:#}");
                if is_replacing {
                    return self.lose_successor(&format!("{error:#}"));
                }
            }
        }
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

    fn start(&mut self, owner: &Name, is_on_trial: bool) -> anyhow::Result<()> {
        let Some(Release { launcher, .. }) = self.succession.release() else { return Ok(()) };
        let range = self.config.ports.as_ref();
        let address = ports::free_address(self.host.address, range, |port| self.has_port(port))?;
        let (record, instance) = launcher.start(&self.config.name, owner, address)?;
        tracing::debug!(service = %self.config.name, replica = %address, "starting a replica");
        let record = Record { restart: self.succession.restart, ..record };
        self.watch(RunningReplica { is_on_trial, ..RunningReplica::new(record, false) }, instance);
        Ok(())
    }

    fn watch(&mut self, replica: RunningReplica, instance: Instance) {
        let watch = Watch {
            config: self.succession.release().map_or(&self.config, |it| &it.config).clone(),
            address: replica.record.address,
            events: self.events.clone(),
            draining: replica.draining.clone(),
        };
        tokio::spawn(watch.run(instance, replica.stop.clone()));
        self.replicas.push(replica);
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
            (ReplicaChange::Unconnected, _) => replica.is_unconnected = true,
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
        if replica.is_on_trial {
            self.lose_successor(cause);
        }
    }

    /// `is_unused` is also told whether the replica has just been seen without a connection.
    /// A replica that `is_streaming` may finish its streams past the time-out.
    pub(crate) fn stop_drained(
        &mut self,
        is_streaming: impl Fn(SocketAddr) -> bool,
        is_unused: impl Fn(&Name, SocketAddr, bool) -> bool,
    ) {
        for replica in self.replicas.iter_mut().filter(|replica| replica.is_waiting_to_stop()) {
            let is_unconnected = std::mem::take(&mut replica.is_unconnected);
            if is_unused(&replica.record.owner, replica.record.address, is_unconnected)
                || replica.since.elapsed() >= self.config.drain_timeout.duration()
                    && !is_streaming(replica.record.address)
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

    pub(crate) fn rollout(&self) -> Rollout {
        self.succession.rollout(&self.replicas)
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
        (self.succession.release().is_some() || !self.replicas.is_empty()).then(|| RunnerReport {
            assignment_version,
            replicas: self.replicas.iter().map(describe).collect(),
            failed_starts: self.failed_starts,
        })
    }
}
