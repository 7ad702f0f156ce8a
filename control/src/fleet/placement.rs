//! One service's replicas across a cluster's nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use common::{
    Name,
    message::{
        Assignment, Grant, Healing, Quota, Replica, ReplicaState, Report, Rollout, Route,
        RunnerReport, ServiceRoom, Source, Suspect,
    },
    spec::MAX_REPLICAS,
};

use super::{FORGET_AFTER_S, KnownNodes, LOST_AFTER_S};
use crate::{
    Target,
    scheduler::{self, Resources},
};

/// Long enough for every agent's next report.
const HEAR_ALL_S: f64 = 2.2;

pub(super) struct ServicePlacement {
    cluster: Name,
    request: Resources,
    runners: BTreeMap<Name, KnownRunner>,
    gateways: BTreeMap<Name, KnownGateway>,
    grant: Option<Grant>,
    first_heard_s: Option<f64>,
    startup_s: Option<f64>,
    draining_since_s: BTreeMap<SocketAddr, f64>,
    overflow: u32,
    is_writing: bool,
    last: Option<Assignment>,
}

struct KnownRunner {
    heard_s: f64,
    is_leaving: bool,
    /// Its replicas have been replaced. It is told nothing, since it may still be serving.
    is_given_up: bool,
    report: RunnerReport,
    rollout: Option<Rollout>,
    /// How many replicas it is to run for each cluster. Their resources are reserved on the node.
    quotas: BTreeMap<Name, u32>,
}

struct KnownGateway {
    heard_s: f64,
    in_use: Vec<SocketAddr>,
    suspects: Vec<Suspect>,
    finishing: Vec<SocketAddr>,
}

impl KnownRunner {
    fn is_alive(&self, nodes: &KnownNodes) -> bool {
        !self.is_leaving && nodes.silence_s(self.heard_s) <= LOST_AFTER_S
    }

    fn quota(&self, owner: &Name) -> u32 {
        self.quotas.get(owner).copied().unwrap_or(0)
    }

    fn total(&self) -> i32 {
        self.quotas.values().sum::<u32>() as i32
    }

    fn set_quotas(
        &mut self,
        node: &Name,
        quotas: BTreeMap<Name, u32>,
        request: Resources,
        nodes: &mut KnownNodes,
    ) {
        let before = self.total();
        self.quotas = quotas;
        if let Some(node) = nodes.by_name.get_mut(node) {
            node.load.reserve(request, self.total() - before);
        }
    }

    fn running(&self) -> BTreeMap<Name, u32> {
        let mut counts = BTreeMap::new();
        for replica in
            self.report.replicas.iter().filter(|replica| replica.state != ReplicaState::Draining)
        {
            *counts.entry(replica.owner.clone()).or_default() += 1;
        }
        counts
    }
}

fn as_list(quotas: &BTreeMap<Name, u32>) -> Vec<Quota> {
    quotas
        .iter()
        .filter(|(_, replicas)| **replicas > 0)
        .map(|(owner, &replicas)| Quota { owner: owner.clone(), replicas })
        .collect()
}

impl ServicePlacement {
    pub(super) fn new(cluster: Name) -> Self {
        Self {
            cluster,
            request: Resources::default(),
            runners: BTreeMap::new(),
            gateways: BTreeMap::new(),
            grant: None,
            first_heard_s: None,
            startup_s: None,
            draining_since_s: BTreeMap::new(),
            overflow: 0,
            is_writing: false,
            last: None,
        }
    }

    pub(super) fn set_request(&mut self, request: Resources, nodes: &mut KnownNodes) {
        for (name, runner) in &self.runners {
            if let Some(node) = nodes.by_name.get_mut(name) {
                node.load.reserve(self.request, -runner.total());
                node.load.reserve(request, runner.total());
            }
        }
        self.request = request;
    }

    pub(super) fn release_all(&mut self, nodes: &mut KnownNodes) {
        for (name, runner) in &mut self.runners {
            runner.set_quotas(name, BTreeMap::new(), self.request, nodes);
        }
    }

    pub(super) fn hear(&mut self, now_s: f64, report: &Report, nodes: &mut KnownNodes) {
        match &report.traffic {
            Some(traffic) if traffic.source == Source::Gateway && !report.leaving => {
                let in_use = traffic.backends.iter().map(|backend| backend.address).collect();
                self.gateways.insert(
                    report.node.clone(),
                    KnownGateway {
                        heard_s: now_s,
                        in_use,
                        suspects: Vec::new(),
                        finishing: Vec::new(),
                    },
                );
            }
            // A gateway that cannot tell its traffic just now still routes.
            None if !report.leaving => {}
            _ => drop(self.gateways.remove(&report.node)),
        }
        // Reservations need the node's heartbeat, which comes within a second.
        let (Some(latest), true) = (&report.runner, nodes.by_name.contains_key(&report.node))
        else {
            return;
        };
        self.first_heard_s.get_or_insert(now_s);
        let is_new = !self.runners.contains_key(&report.node);
        let runner = self.runners.entry(report.node.clone()).or_insert_with(|| KnownRunner {
            heard_s: now_s,
            is_leaving: false,
            is_given_up: false,
            report: latest.clone(),
            rollout: None,
            quotas: BTreeMap::new(),
        });
        let was_started = |replica: &Replica| {
            runner
                .report
                .replicas
                .iter()
                .any(|before| before.address == replica.address && before.startup_s.is_some())
        };
        let mut just_started =
            latest.replicas.iter().filter(|replica| is_new || !was_started(replica));
        self.startup_s = just_started.find_map(|replica| replica.startup_s).or(self.startup_s);
        let was_lost = std::mem::take(&mut runner.is_given_up);
        (runner.heard_s, runner.is_leaving, runner.report) =
            (now_s, report.leaving, latest.clone());
        if is_new || was_lost || !self.is_writing {
            runner.set_quotas(&report.node, runner.running(), self.request, nodes);
        }
    }

    pub(super) fn hear_healing(&mut self, node: &Name, healing: Healing) {
        if let Some(runner) = self.runners.get_mut(node) {
            runner.rollout = healing.rollout;
        }
        if let Some(gateway) = self.gateways.get_mut(node) {
            (gateway.suspects, gateway.finishing) = (healing.suspects, healing.finishing);
        }
    }

    fn heard_gateways(&self, nodes: &KnownNodes) -> impl Iterator<Item = &KnownGateway> {
        self.gateways.values().filter(|gateway| nodes.silence_s(gateway.heard_s) <= LOST_AFTER_S)
    }

    pub(super) fn finishing(&self, nodes: &KnownNodes) -> Vec<SocketAddr> {
        let all = self.heard_gateways(nodes).flat_map(|gateway| &gateway.finishing);
        all.copied().collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(super) fn suspects(&self, nodes: &KnownNodes) -> Vec<Suspect> {
        let mut worst = BTreeMap::new();
        for suspect in self.heard_gateways(nodes).flat_map(|it| &it.suspects) {
            let doubt = worst.entry(suspect.address).or_insert(suspect.doubt);
            *doubt = suspect.doubt.max(*doubt);
        }
        worst.into_iter().map(|(address, doubt)| Suspect { address, doubt }).collect()
    }

    /// Of all live nodes together; `None` if one of them does not say.
    fn rollout(&self, nodes: &KnownNodes) -> Option<Rollout> {
        let alive = self.runners.values().filter(|runner| runner.is_alive(nodes));
        alive.map(|runner| runner.rollout).reduce(|all, one| {
            all.zip(one).map(|(all, one)| Rollout {
                restart: all.restart.min(one.restart),
                outdated: all.outdated.saturating_add(one.outdated),
                is_stopped: all.is_stopped || one.is_stopped,
            })
        })?
    }

    pub(super) fn take_grant(&mut self, grant: Grant) {
        if self.grant.as_ref().is_none_or(|held| grant.stamp.supersedes(&held.stamp)) {
            self.grant = Some(grant);
        }
    }

    pub(super) fn forget_silent(&mut self, nodes: &mut KnownNodes) {
        self.gateways.retain(|_, gateway| nodes.silence_s(gateway.heard_s) <= FORGET_AFTER_S);
        self.runners.retain(|name, runner| {
            let is_gone = nodes.silence_s(runner.heard_s)
                > if runner.is_leaving { LOST_AFTER_S } else { FORGET_AFTER_S };
            if is_gone {
                runner.set_quotas(name, BTreeMap::new(), self.request, nodes);
            }
            !is_gone
        });
    }

    fn alive_replicas<'a>(&'a self, nodes: &'a KnownNodes) -> impl Iterator<Item = &'a Replica> {
        self.runners
            .values()
            .filter(|runner| runner.is_alive(nodes))
            .flat_map(|runner| &runner.report.replicas)
    }

    fn remote_replicas(&self) -> impl Iterator<Item = &Replica> {
        self.grant.iter().flat_map(|grant| &grant.remote)
    }

    pub(super) fn target(&mut self, nodes: &KnownNodes) -> Option<Target> {
        self.first_heard_s?;
        let mut target = Target { startup_s: self.startup_s.take(), ..Target::default() };
        for replica in self.remote_replicas() {
            target.count(replica.state);
        }
        target.unplaced = self.overflow.saturating_sub(target.counts.alive());
        for replica in self.alive_replicas(nodes).filter(|replica| replica.owner == self.cluster) {
            target.count(replica.state);
        }
        let in_use =
            self.runners.values().filter(|runner| runner.is_alive(nodes) && runner.total() > 0);
        target.failed_starts = in_use.map(|runner| runner.report.failed_starts).min().unwrap_or(0);
        (target.rollout, target.faulty) = (self.rollout(nodes), self.suspects(nodes));
        target.faulty.retain(|suspect| suspect.doubt.fault().is_some());
        Some(target)
    }

    pub(super) fn assign(
        &mut self,
        now_s: f64,
        service: &Name,
        desired: Option<u32>,
        nodes: &mut KnownNodes,
    ) -> Option<Assignment> {
        let is_anything_running =
            self.runners.values().any(|runner| !runner.report.replicas.is_empty());
        if self.last.is_none() && now_s - self.first_heard_s? < HEAR_ALL_S && is_anything_running {
            return None;
        }
        self.is_writing = desired.is_some();
        match desired {
            Some(desired) => self.place(desired, nodes),
            // A standby counts the replicas in other clusters as wanted, so that its first status
            // after a takeover does not have them stopped.
            None => {
                self.overflow = self
                    .remote_replicas()
                    .filter(|replica| replica.state != ReplicaState::Draining)
                    .count() as u32
            }
        }

        let listed =
            self.runners.iter().filter(|(_, runner)| self.is_writing && !runner.is_given_up);
        let acknowledged =
            self.runners.values().map(|runner| runner.report.assignment_version).max().unwrap_or(0);
        let mut assignment = Assignment {
            cluster: self.cluster.clone(),
            service: service.clone(),
            version: self.last.as_ref().map_or(0, |last| last.version),
            nodes: listed.map(|(name, runner)| (name.clone(), as_list(&runner.quotas))).collect(),
            routes: self.routes(),
            gateways: self.gateways.keys().cloned().collect(),
            released: self.released(now_s),
        };
        if self.last.as_ref() != Some(&assignment) || acknowledged > assignment.version {
            assignment.version = assignment.version.max(acknowledged) + 1;
        }
        Some(self.last.insert(assignment).clone())
    }

    fn place(&mut self, desired: u32, nodes: &mut KnownNodes) {
        for (name, runner) in &mut self.runners {
            if !runner.is_alive(nodes) {
                runner.is_given_up = true;
                runner.set_quotas(name, BTreeMap::new(), self.request, nodes);
            }
        }
        let own = self.cluster.clone();
        let placed_here = self.place_for(&own, desired, nodes);
        let is_ready_here =
            |replica: &&Replica| replica.owner == own && replica.state == ReplicaState::Ready;
        let ready_here = self.alive_replicas(nodes).filter(is_ready_here).count() as u32;
        let elsewhere =
            self.remote_replicas().filter(|replica| replica.state == ReplicaState::Ready).count()
                as u32;
        self.overflow = scheduler::overflow(desired, placed_here, ready_here, elsewhere);

        // Replicas that run here for other clusters stay as they are until a grant has come.
        if let Some(grant) = &self.grant {
            let mut guests: BTreeMap<Name, u32> =
                self.hosting().into_keys().map(|owner| (owner, 0)).collect();
            guests.extend(
                grant
                    .host
                    .iter()
                    .filter(|quota| quota.owner != own)
                    .map(|quota| (quota.owner.clone(), quota.replicas)),
            );
            for (owner, replicas) in guests {
                self.place_for(&owner, replicas, nodes);
            }
        }
    }

    /// Moves one owner's total toward `wanted`, and returns what fits.
    fn place_for(&mut self, owner: &Name, wanted: u32, nodes: &mut KnownNodes) -> u32 {
        let mut placed: u32 = self.runners.values().map(|runner| runner.quota(owner)).sum();
        while placed != wanted {
            let adds = placed < wanted;
            let eligible = |runner: &KnownRunner| {
                if adds { runner.is_alive(nodes) } else { runner.quota(owner) > 0 }
            };
            // Cancelling a start loses nothing, and a node on which starts fail should get no more.
            let is_preferred = |runner: &KnownRunner| {
                let is_serving = |replica: &&Replica| {
                    replica.owner == *owner && replica.state == ReplicaState::Ready
                };
                let serving = || runner.report.replicas.iter().filter(is_serving).count() as u32;
                if adds { runner.report.failed_starts < 3 } else { runner.quota(owner) > serving() }
            };
            let pick = |only_preferred: bool| {
                let runners = self.runners.iter().filter(|(_, runner)| {
                    eligible(runner) && (!only_preferred || is_preferred(runner))
                });
                let loads =
                    runners.filter_map(|(name, _)| Some((name, nodes.by_name.get(name)?.load)));
                if adds {
                    scheduler::pick_node(loads, self.request)
                } else {
                    scheduler::pick_node_to_relieve(loads)
                }
            };
            let Some(name) = pick(true).or_else(|| pick(false)).cloned() else { break };
            let Some(runner) = self.runners.get_mut(&name) else { break };
            let step = if adds { 1 } else { -1 };
            let mut quotas = runner.quotas.clone();
            quotas.insert(owner.clone(), runner.quota(owner).saturating_add_signed(step));
            runner.set_quotas(&name, quotas, self.request, nodes);
            placed = placed.saturating_add_signed(step);
        }
        placed
    }

    /// A silent node stays routed to: it may only have lost the bus, and gateways notice a dead one.
    fn routes(&self) -> Vec<Route> {
        let is_routable = |replica: &&Replica| {
            replica.owner == self.cluster && replica.state == ReplicaState::Ready
        };
        let local = self.runners.iter().filter(|(_, runner)| !runner.is_leaving).flat_map(
            |(node, runner)| {
                let replicas = runner.report.replicas.iter().filter(is_routable);
                replicas.map(|replica| Route {
                    address: replica.address,
                    node: Some(node.clone()),
                    remote: false,
                })
            },
        );
        let remote = self.remote_replicas().filter(is_routable).map(|replica| Route {
            address: replica.address,
            node: None,
            remote: true,
        });
        local.chain(remote).collect()
    }

    fn released(&mut self, now_s: f64) -> Vec<SocketAddr> {
        let replicas = self.runners.values().flat_map(|runner| &runner.report.replicas);
        let draining = replicas.filter(|replica| replica.state == ReplicaState::Draining);
        let since_s = |address| self.draining_since_s.get(address).copied().unwrap_or(now_s);
        self.draining_since_s =
            draining.map(|replica| (replica.address, since_s(&replica.address))).collect();

        let guests_in_use = self.grant.iter().flat_map(|grant| &grant.in_use);
        let in_use: BTreeSet<_> = self
            .gateways
            .values()
            .flat_map(|gateway| &gateway.in_use)
            .chain(guests_in_use)
            .collect();
        // A gateway may have begun to use a replica since its last report, so wait for its next one.
        let unused = self.draining_since_s.iter().filter(|(address, since_s)| {
            now_s - **since_s >= HEAR_ALL_S && !in_use.contains(address)
        });
        unused.map(|(address, _)| *address).collect()
    }

    fn hosting(&self) -> BTreeMap<Name, u32> {
        let mut hosting = BTreeMap::new();
        for (owner, replicas) in self
            .runners
            .values()
            .flat_map(|runner| &runner.quotas)
            .filter(|(owner, _)| **owner != self.cluster)
        {
            *hosting.entry(owner.clone()).or_default() += replicas;
        }
        hosting
    }

    pub(super) fn room(&self, nodes: &KnownNodes) -> ServiceRoom {
        let alive =
            self.runners.iter().filter(|(_, runner)| self.is_writing && runner.is_alive(nodes));
        let free = alive
            .filter_map(|(name, _)| nodes.by_name.get(name))
            .map(|node| node.load.room_for(self.request));
        let hosting = self.hosting();
        let remote: BTreeSet<_> = self.remote_replicas().map(|replica| &replica.address).collect();
        let in_use = self.gateways.values().flat_map(|gateway| &gateway.in_use);
        ServiceRoom {
            overflow: self.overflow,
            room: free
                .chain(hosting.values().copied())
                .fold(0, u32::saturating_add)
                .min(MAX_REPLICAS),
            hosting: as_list(&hosting),
            guests: self
                .alive_replicas(nodes)
                .filter(|replica| replica.owner != self.cluster)
                .cloned()
                .collect(),
            remote_in_use: in_use.filter(|address| remote.contains(address)).copied().collect(),
        }
    }
}
