//! The balancer's view of the ready replicas.

use common::spec::Balancer;
use rand::RngExt;

use super::{
    ranking::Ranking,
    replica::{Phase, SimulatedReplica},
};
use crate::Rng;

#[derive(Clone, Debug)]
pub(super) struct Rotation {
    balancer: Balancer,
    rng: Rng,
    /// In the order in which they joined.
    members: Vec<u32>,
    next_turn: usize,
    /// Both are empty unless the balancer looks for the least busy. A remote replica wins only with fewer requests.
    local: Ranking,
    remote: Ranking,
}

impl Rotation {
    pub(super) fn new(balancer: Balancer, rng: Rng) -> Self {
        let (members, local, remote) = Default::default();
        Self { balancer, rng, members, next_turn: 0, local, remote }
    }

    pub(super) fn members(&self) -> &[u32] {
        &self.members
    }

    #[inline(always)]
    fn is_ranked(&self) -> bool {
        matches!(self.balancer, Balancer::LeastOutstanding | Balancer::SharedQueue)
    }

    /// Whether the balancer looks for the least busy, and will find a local replica that has no request.
    #[inline(always)]
    pub(super) fn has_idle(&self) -> bool {
        self.local.least() == 0
    }

    /// Adds a replica that has no request.
    pub(super) fn join(&mut self, replica: u32, is_remote: bool) {
        self.members.push(replica);
        if self.is_ranked() {
            if is_remote { &mut self.remote } else { &mut self.local }.join(replica);
        }
    }

    pub(super) fn retain(&mut self, stays: impl Fn(u32) -> bool) {
        self.members.retain(|member| stays(*member));
        self.local.retain(&stays);
        self.remote.retain(&stays);
    }

    /// Chooses the replica for a request, and counts it there.
    #[inline(always)]
    pub(super) fn assign(&mut self, slots: u32) -> Option<u32> {
        if self.is_ranked() {
            let limit = if self.balancer == Balancer::SharedQueue { slots } else { u32::MAX };
            if self.remote.least() < self.local.least() {
                return self.assign_remote(limit);
            }
            self.local.add_to_least(limit, &mut self.rng)
        } else if self.members.is_empty() {
            None
        } else if self.balancer == Balancer::RoundRobin {
            self.next_turn += 1;
            if self.next_turn >= self.members.len() {
                self.next_turn %= self.members.len();
            }
            Some(self.members[self.next_turn])
        } else {
            Some(self.members[self.rng.random_range(0..self.members.len())])
        }
    }

    #[inline(never)]
    fn assign_remote(&mut self, limit: u32) -> Option<u32> {
        self.remote.add_to_least(limit, &mut self.rng)
    }

    /// Call when a request is no longer among a replica's outstanding ones.
    #[inline(always)]
    pub(super) fn release(&mut self, index: u32, replica: &SimulatedReplica) {
        if self.is_ranked() && replica.phase == Phase::Ready {
            if replica.is_remote {
                self.release_remote(index, replica.outstanding);
            } else {
                self.local.remove_from(index, replica.outstanding);
            }
        }
    }

    #[inline(never)]
    fn release_remote(&mut self, replica: u32, outstanding: u32) {
        self.remote.remove_from(replica, outstanding);
    }
}
