//! Replicas in sets by their outstanding requests, so that a least busy one is found at once.
//!
//! A choice is the same whether or not the ends since a replica went idle have been told yet. That is why
//! idle replicas take turns, and busy ones are kept as sets, which have no order.

use std::{collections::VecDeque, hint::select_unpredictable};

use rand::Rng as _;

use crate::Rng;

/// There is a set for each of so many counts around the least. The last also has all greater counts.
const LEVELS: usize = 32;
const WORD_BITS: u32 = u64::BITS;
const ABSENT: u32 = u32::MAX;

#[derive(Clone, Debug)]
pub(super) struct Ranking {
    /// By replica.
    counts: Vec<u32>,
    /// The longest idle first.
    idle: VecDeque<u32>,
    /// For each word's worth of replicas, by level: a bit for each that is there.
    sets: Vec<[u64; LEVELS]>,
    sizes: [u32; LEVELS],
    /// The count at level 0.
    base: u32,
    least: u32,
}

impl Default for Ranking {
    fn default() -> Self {
        let (counts, idle, sets, sizes, base) = Default::default();
        Self { counts, idle, sets, sizes, base, least: ABSENT }
    }
}

impl Ranking {
    /// The fewest requests that a replica has, and [`u32::MAX`] if there is no replica.
    #[inline(always)]
    pub(super) fn least(&self) -> u32 {
        self.least
    }

    /// Adds a replica that has no request.
    pub(super) fn join(&mut self, replica: u32) {
        self.counts.resize(self.counts.len().max(replica as usize + 1), ABSENT);
        self.sets.resize(self.counts.len().div_ceil(WORD_BITS as usize), [0; LEVELS]);
        self.counts[replica as usize] = 0;
        self.idle.push_back(replica);
        self.least = 0;
        if self.base == 0 { self.enter(replica, 0) } else { self.regroup() }
    }

    pub(super) fn retain(&mut self, stays: impl Fn(u32) -> bool) {
        self.idle.retain(|replica| stays(*replica));
        for (_, count) in (0..).zip(&mut self.counts).filter(|(replica, _)| !stays(*replica)) {
            *count = ABSENT;
        }
        self.regroup();
    }

    /// Gives a request to one of the least busy, if that has fewer than `limit`.
    #[inline(always)]
    pub(super) fn add_to_least(&mut self, limit: u32, rng: &mut Rng) -> Option<u32> {
        if self.least >= limit {
            return None;
        }
        let level = (self.least - self.base) as usize % LEVELS;
        let replica = match self.idle.pop_front() {
            Some(replica) => replica,
            None => self.draw(level, rng),
        };
        self.counts[replica as usize] = self.least + 1;
        self.shift(replica, level, (level + 1) % LEVELS);
        self.least += u32::from(self.sizes[level] == 0);
        if self.least - self.base == LEVELS as u32 - 1 {
            self.regroup();
        }
        Some(replica)
    }

    /// Takes a request from `replica`, which leaves it `count`.
    #[inline(always)]
    pub(super) fn remove_from(&mut self, replica: u32, count: u32) {
        self.counts[replica as usize] = count;
        self.least = self.least.min(count);
        if count == 0 {
            self.idle.push_back(replica);
        }
        let level = count.wrapping_sub(self.base) as usize;
        if level < LEVELS - 1 {
            self.shift(replica, level + 1, level);
        } else if count < self.base {
            self.regroup();
        }
    }

    /// The first at `level` from a random replica on, round the end.
    #[inline(always)]
    fn draw(&self, level: usize, rng: &mut Rng) -> u32 {
        let from = ((u64::from(rng.next_u32()) * self.counts.len() as u64) >> u32::BITS) as u32;
        let mut word = (from / WORD_BITS) as usize;
        let mut bits = self.sets[word][level] & u64::MAX << (from % WORD_BITS);
        loop {
            let next_word = if word + 1 == self.sets.len() { 0 } else { word + 1 };
            // Two words at once, which spares a small pool a branch that cannot be predicted.
            let next_bits = self.sets[next_word][level];
            (word, bits) = select_unpredictable(bits == 0, (next_word, next_bits), (word, bits));
            if bits != 0 {
                return word as u32 * WORD_BITS + bits.trailing_zeros();
            }
        }
    }

    #[inline(always)]
    fn shift(&mut self, replica: u32, from: usize, to: usize) {
        let (sets, bit) =
            (&mut self.sets[(replica / WORD_BITS) as usize], 1 << (replica % WORD_BITS));
        sets[from] ^= bit;
        sets[to] ^= bit;
        self.sizes[from] -= 1;
        self.sizes[to] += 1;
    }

    fn enter(&mut self, replica: u32, count: u32) {
        let level = ((count - self.base) as usize).min(LEVELS - 1);
        self.sets[(replica / WORD_BITS) as usize][level] |= 1 << (replica % WORD_BITS);
        self.sizes[level] += 1;
    }

    /// Makes the sets anew, with the least count in the middle.
    #[cold]
    fn regroup(&mut self) {
        self.least = self.counts.iter().copied().min().unwrap_or(ABSENT);
        (self.base, self.sizes) = (self.least.saturating_sub(LEVELS as u32 / 2), [0; LEVELS]);
        self.sets.fill([0; LEVELS]);
        for replica in 0..self.counts.len() {
            if self.counts[replica] != ABSENT {
                self.enter(replica as u32, self.counts[replica]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use rand::{RngExt, seq::IteratorRandom};

    use super::*;

    #[test]
    fn a_request_goes_to_a_least_busy_replica_through_joins_ends_and_leaves() {
        let (mut ranking, mut counts) = (Ranking::default(), BTreeMap::<u32, u32>::new());
        let mut rng = crate::seeded(1, 0);
        for step in 0..50_000 {
            // At times the counts climb far beyond the levels that have a set.
            let (limit, adds) = if step / 5_000 % 2 == 0 { (5, 20) } else { (100, 38) };
            let least = counts.values().copied().min();
            assert_eq!(ranking.least(), least.unwrap_or(u32::MAX));
            let replica = 17 * rng.random_range(0..12);
            match (rng.random_range(0..40), counts.contains_key(&replica)) {
                (0, false) if step % 10 == 0 => {
                    ranking.join(replica);
                    counts.insert(replica, 0);
                }
                (1, true) if step % 10 == 0 => {
                    counts.remove(&replica);
                    ranking.retain(|replica| counts.contains_key(&replica));
                }
                (draw, _) if draw < adds => match ranking.add_to_least(limit, &mut rng) {
                    Some(chosen) => {
                        assert!(Some(counts[&chosen]) == least && counts[&chosen] < limit);
                        counts.insert(chosen, counts[&chosen] + 1);
                    }
                    None => assert!(least.is_none_or(|least| least >= limit)),
                },
                _ => {
                    let busy = counts.iter_mut().filter(|(_, count)| **count > 0).choose(&mut rng);
                    if let Some((replica, count)) = busy {
                        *count -= 1;
                        ranking.remove_from(*replica, *count);
                    }
                }
            }
        }
    }

    #[test]
    fn idle_replicas_take_turns_and_any_of_the_busy_may_be_chosen() {
        let (mut ranking, mut rng) = (Ranking::default(), crate::seeded(1, 0));
        let replicas = [3, 0, 4, 1, 2];
        replicas.into_iter().for_each(|replica| ranking.join(replica));
        assert_eq!(replicas.map(|_| ranking.add_to_least(1, &mut rng)), replicas.map(Some));
        let chosen: BTreeSet<_> =
            (0..100).filter_map(|_| ranking.clone().add_to_least(2, &mut rng)).collect();
        assert_eq!(chosen.len(), 5);
    }
}
