//! The balancer's view of the ready replicas.

use common::spec::Balancer;
use rand::{Rng as _, RngExt};

use crate::Rng;

/// Ready replicas grouped by rank, so that the least busy is found in constant time.
#[derive(Clone, Debug, Default)]
pub(super) struct Rotation {
    by_rank: Vec<Vec<u32>>,
    /// By replica: its rank, and its index there.
    positions: Vec<(u32, u32)>,
    /// No replica has a lower rank.
    lowest: usize,
    members: Vec<u32>,
    next_turn: usize,
}

impl Rotation {
    pub(super) fn members(&self) -> &[u32] {
        &self.members
    }

    pub(super) fn join(&mut self, replica: u32, rank: u32) {
        self.positions.resize(self.positions.len().max(replica as usize + 1), (0, 0));
        self.members.push(replica);
        self.link(replica, rank);
    }

    pub(super) fn leave(&mut self, replica: u32) {
        self.members.retain(|member| *member != replica);
        self.unlink(replica);
    }

    #[inline]
    pub(super) fn rerank(&mut self, replica: u32, rank: u32) {
        self.unlink(replica);
        self.link(replica, rank);
    }

    #[inline]
    fn link(&mut self, replica: u32, rank: u32) {
        if self.by_rank.len() <= rank as usize {
            self.by_rank.resize_with(rank as usize + 1, Vec::new);
        }
        let peers = &mut self.by_rank[rank as usize];
        self.positions[replica as usize] = (rank, peers.len() as u32);
        peers.push(replica);
        self.lowest = self.lowest.min(rank as usize);
    }

    #[inline]
    fn unlink(&mut self, replica: u32) {
        let (rank, index) = self.positions[replica as usize];
        let peers = &mut self.by_rank[rank as usize];
        let last = peers[peers.len() - 1];
        peers.swap_remove(index as usize);
        self.positions[last as usize].1 = index;
    }

    /// Ties are broken at random.
    #[inline]
    pub(super) fn pick(&mut self, balancer: Balancer, rng: &mut Rng) -> Option<u32> {
        if self.members.is_empty() {
            return None;
        }
        Some(match balancer {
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
