//! Replicas in order of their outstanding requests, kept so with one swap for each change.

use rand::Rng as _;

use crate::Rng;

#[derive(Clone, Debug)]
pub(super) struct Ranking {
    /// The busiest first.
    order: Vec<u32>,
    /// By replica: its index in `order`.
    places: Vec<u32>,
    /// By count: how many replicas have more requests than that.
    busier: Vec<u32>,
    /// The count of the last in `order`, and [`u32::MAX`] if there is none.
    least: u32,
}

impl Default for Ranking {
    fn default() -> Self {
        Self { order: Vec::new(), places: Vec::new(), busier: vec![0], least: u32::MAX }
    }
}

impl Ranking {
    /// The fewest requests that a replica has.
    #[inline(always)]
    pub(super) fn least(&self) -> u32 {
        self.least
    }

    /// Adds a replica that has no request.
    pub(super) fn join(&mut self, replica: u32) {
        self.places.resize(self.places.len().max(replica as usize + 1), 0);
        self.places[replica as usize] = self.order.len() as u32;
        self.order.push(replica);
        self.least = 0;
    }

    /// `count_of` gives a replica's requests if it stays.
    pub(super) fn retain(&mut self, count_of: impl Fn(u32) -> Option<u32>) {
        self.order.retain(|replica| count_of(*replica).is_some());
        self.busier.clear();
        self.least = u32::MAX;
        for (place, &replica) in self.order.iter().enumerate().rev() {
            let count = count_of(replica).unwrap_or(0);
            self.places[replica as usize] = place as u32;
            self.busier.resize(count as usize, place as u32 + 1);
            self.least = self.least.min(count);
        }
        self.busier.push(0);
    }

    /// Gives a request to one of the least busy, at random, if that has fewer than `limit`.
    #[inline(always)]
    pub(super) fn add_to_least(&mut self, limit: u32, rng: &mut Rng) -> Option<u32> {
        if self.least >= limit {
            return None;
        }
        let least = self.least as usize;
        if least + 1 == self.busier.len() {
            self.busier.push(0);
        }
        let first = self.busier[least];
        self.busier[least] = first + 1;
        let tied = self.order.len() as u32 - first;
        self.least += u32::from(tied == 1);
        let place = first + ((u64::from(rng.next_u32()) * u64::from(tied)) >> u32::BITS) as u32;
        let replica = self.order[place as usize];
        self.swap(replica, place, first);
        Some(replica)
    }

    /// Takes a request from `replica`, which leaves it `count`.
    #[inline(always)]
    pub(super) fn remove_from(&mut self, replica: u32, count: u32) {
        let last = self.busier[count as usize] - 1;
        self.busier[count as usize] = last;
        self.least = self.least.min(count);
        self.swap(replica, self.places[replica as usize], last);
    }

    #[inline(always)]
    fn swap(&mut self, replica: u32, from: u32, to: u32) {
        let (order, places) = (self.order.as_mut_slice(), self.places.as_mut_slice());
        let other = std::mem::replace(&mut order[to as usize], replica);
        order[from as usize] = other;
        places[other as usize] = from;
        places[replica as usize] = to;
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
        for _ in 0..50_000 {
            let least = counts.values().copied().min();
            assert_eq!(ranking.least(), least.unwrap_or(u32::MAX));
            let replica = rng.random_range(0..20);
            match (rng.random_range(0..40), counts.contains_key(&replica)) {
                (0, false) => {
                    ranking.join(replica);
                    counts.insert(replica, 0);
                }
                (1, true) => {
                    counts.remove(&replica);
                    ranking.retain(|replica| counts.get(&replica).copied());
                }
                (..22, _) => match ranking.add_to_least(5, &mut rng) {
                    Some(chosen) => {
                        assert!(Some(counts[&chosen]) == least && counts[&chosen] < 5);
                        counts.insert(chosen, counts[&chosen] + 1);
                    }
                    None => assert!(least.is_none_or(|least| least == 5)),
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
    fn any_of_the_tied_may_be_chosen() {
        let (mut ranking, mut rng) = (Ranking::default(), crate::seeded(1, 0));
        (0..5).for_each(|replica| ranking.join(replica));
        let chosen: BTreeSet<_> =
            (0..100).filter_map(|_| ranking.clone().add_to_least(1, &mut rng)).collect();
        assert_eq!(chosen.len(), 5);
    }
}
