//! The balancer's view of the ready replicas.

use common::spec::Balancer;
use rand::{Rng as _, RngExt};

use crate::Rng;

/// The rank of a replica that has left.
const LEFT: u32 = u32::MAX;

/// Ready replicas grouped by rank, so that the least busy is found in constant time.
#[derive(Clone, Debug)]
pub(super) struct Rotation {
    balancer: Balancer,
    by_rank: Vec<Vec<u32>>,
    /// By replica: its rank, and its index there.
    positions: Vec<(u32, u32)>,
    /// No replica has a lower rank.
    lowest: usize,
    members: Vec<u32>,
    next_turn: usize,
}

impl Rotation {
    pub(super) fn new(balancer: Balancer) -> Self {
        Self {
            balancer,
            by_rank: Vec::new(),
            positions: Vec::new(),
            lowest: 0,
            members: Vec::new(),
            next_turn: 0,
        }
    }

    pub(super) fn members(&self) -> &[u32] {
        &self.members
    }

    pub(super) fn join(&mut self, replica: u32, rank: u32) {
        self.positions.resize(self.positions.len().max(replica as usize + 1), (0, 0));
        self.members.push(replica);
        self.make_rank(rank);
        link(&mut self.by_rank, &mut self.positions, replica, rank);
        self.lowest = self.lowest.min(rank as usize);
    }

    pub(super) fn leave(&mut self, replicas: &[u32]) {
        for &replica in replicas {
            unlink(&mut self.by_rank, &mut self.positions, replica);
            self.positions[replica as usize].0 = LEFT;
        }
        self.members.retain(|member| self.positions[*member as usize].0 != LEFT);
    }

    #[inline(always)]
    pub(super) fn rerank(&mut self, replica: u32, rank: u32) {
        if !matches!(self.balancer, Balancer::LeastOutstanding | Balancer::SharedQueue) {
            return;
        }
        self.make_rank(rank);
        // Borrowed once, so that they stay in registers.
        let (by_rank, positions) = (self.by_rank.as_mut_slice(), self.positions.as_mut_slice());
        unlink(by_rank, positions, replica);
        link(by_rank, positions, replica, rank);
        self.lowest = self.lowest.min(rank as usize);
    }

    #[inline(always)]
    fn make_rank(&mut self, rank: u32) {
        if self.by_rank.len() <= rank as usize {
            self.by_rank.resize_with(rank as usize + 1, Vec::new);
        }
    }

    /// Ties are broken at random.
    #[inline(always)]
    pub(super) fn pick(&mut self, rng: &mut Rng) -> Option<u32> {
        if self.members.is_empty() {
            return None;
        }
        Some(match self.balancer {
            Balancer::LeastOutstanding | Balancer::SharedQueue => {
                while self.by_rank[self.lowest].is_empty() {
                    self.lowest += 1;
                }
                let least = &self.by_rank[self.lowest];
                least[((u64::from(rng.next_u32()) * least.len() as u64) >> 32) as usize]
            }
            Balancer::RoundRobin => {
                self.next_turn = (self.next_turn + 1) % self.members.len();
                self.members[self.next_turn]
            }
            Balancer::Random => self.members[rng.random_range(0..self.members.len())],
        })
    }
}

#[inline(always)]
fn link(by_rank: &mut [Vec<u32>], positions: &mut [(u32, u32)], replica: u32, rank: u32) {
    let peers = &mut by_rank[rank as usize];
    let index = peers.len() as u32;
    peers.push(replica);
    positions[replica as usize] = (rank, index);
}

#[inline(always)]
fn unlink(by_rank: &mut [Vec<u32>], positions: &mut [(u32, u32)], replica: u32) {
    let (rank, index) = positions[replica as usize];
    let peers = &mut by_rank[rank as usize];
    let last = peers[peers.len() - 1];
    peers.swap_remove(index as usize);
    positions[last as usize].1 = index;
}
