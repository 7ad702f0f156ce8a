//! A timing wheel of ends, which keeps them in order without comparing them.
//!
//! Time is cut into buckets so narrow that most are empty, and a bit for each tells which are not. An end
//! whose bucket is taken, or lies more than a turn ahead, spills into a heap. So the order is exact for any
//! times. Only the speed depends on the buckets' width and number, which follow the ends that are pushed.

use std::{cmp::Reverse, collections::BinaryHeap, hint::select_unpredictable};

use super::{due::Due, lesser};

const WORD_BITS: usize = u64::BITS as usize;
/// Between one end and the next, on average. With fewer, ends often meet in a bucket. With more, the next
/// one is often beyond a word of bits.
const BUCKETS_PER_GAP: f64 = 16.0;
/// A turn lasts at least this many times the mean work of a job.
const WORKS_PER_TURN: f64 = 4.0;
/// The share of a turn by which ends may be overdue.
const LAG_PER_TURN: f64 = 0.4;
/// With more ends than these would suit, the buckets are wider.
const MAX_BUCKETS: usize = 1 << 18;
/// A fit waits until both detours and pushes exceed the number of ends by this.
const LEAST_BETWEEN_FITS: usize = 16;
/// A fit changes nothing unless the buckets' width is off by this ratio.
const MISFIT_RATIO: f64 = 1.3;
/// Adding it rounds a number below it to a whole one, which is then in the low bits of the sum.
const ROUNDER: f64 = (1u64 << 52) as f64;

#[derive(Clone, Debug)]
pub(super) struct Wheel {
    /// The earliest end that is in a bucket.
    first: Due,
    first_bucket: usize,
    /// No end in a bucket is later.
    last_s: f64,
    buckets: Vec<Due>,
    /// A bit for each bucket.
    taken: Vec<u64>,
    buckets_per_s: f64,
    /// A turn, less the two words that are read at once.
    reach_s: f64,
    spilled: BinaryHeap<Reverse<Due>>,
    first_spilled_s: f64,
    count: usize,
    lately: Usage,
}

/// Sums over the pushes since the last fit.
#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    pushes: f64,
    /// Of the ends that the wheel had after each.
    counts: usize,
    work_s: f64,
    /// Spills, and empty words that were searched.
    detours: usize,
}

impl Default for Wheel {
    /// Until its first fit, every end spills.
    fn default() -> Self {
        Self {
            first: Due::NEVER,
            first_bucket: 0,
            last_s: 0.0,
            buckets: Vec::new(),
            taken: vec![0],
            buckets_per_s: 0.0,
            reach_s: 0.0,
            spilled: BinaryHeap::new(),
            first_spilled_s: f64::INFINITY,
            count: 0,
            lately: Usage::default(),
        }
    }
}

impl Wheel {
    /// Infinite if there is no end.
    #[inline(always)]
    pub(super) fn first_s(&self) -> f64 {
        lesser(self.first.time_s(), self.first_spilled_s)
    }

    /// Whether most jobs that begin at `time_s` would end within a turn of the first end.
    #[inline(always)]
    pub(super) fn has_room_at(&self, time_s: f64) -> bool {
        time_s - LAG_PER_TURN * self.reach_s < self.first.time_s()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, job: u32, begin_s: f64, work_s: f64) {
        self.count += 1;
        self.lately.pushes += 1.0;
        self.lately.counts += self.count;
        self.lately.work_s += work_s;
        let due = Due::new(begin_s + work_s, job);
        // In an empty wheel a far end would fit, and keep all others out.
        if !(work_s < self.reach_s && self.place(due)) {
            self.spill(due);
        }
    }

    /// Removes the first end, and returns its job.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> u32 {
        self.count -= 1;
        if self.first_spilled_s < self.first.time_s() {
            return self.unspill();
        }
        let (job, bucket, last_word) = (self.first.job(), self.first_bucket, self.taken.len() - 1);
        let (word, bit) = (bucket / WORD_BITS, bucket % WORD_BITS);
        let bits = self.taken[word] & !(1 << bit);
        let next_bits = self.taken[(word + 1) & last_word];
        self.taken[word] = bits;
        let ahead = ((u128::from(next_bits) << WORD_BITS | u128::from(bits)) >> bit) as u64;
        if ahead == 0 {
            self.search_after(word);
        } else {
            self.first_bucket =
                (bucket + ahead.trailing_zeros() as usize) & (self.buckets.len() - 1);
            self.first = self.buckets[self.first_bucket];
        }
        job
    }

    /// Returns whether it fits.
    #[inline(always)]
    fn place(&mut self, due: Due) -> bool {
        let tick = (due.time_s() * self.buckets_per_s + ROUNDER).to_bits() as usize;
        let bucket = tick & (self.taken.len() * WORD_BITS - 1);
        let (bits, bit) = (&mut self.taken[bucket / WORD_BITS], 1 << (bucket % WORD_BITS));
        let last_s = if self.last_s > due.time_s() { self.last_s } else { due.time_s() };
        let span_s = last_s - lesser(due.time_s(), self.first.time_s());
        let fits = *bits & bit == 0 && span_s < self.reach_s;
        if fits {
            self.last_s = last_s;
            *bits |= bit;
            self.buckets[bucket] = due;
            let is_first = due.is_before(self.first);
            self.first = Due::select(is_first, due, self.first);
            self.first_bucket = select_unpredictable(is_first, bucket, self.first_bucket);
        }
        fits
    }

    #[inline(never)]
    fn search_after(&mut self, mut word: usize) {
        if self.count == self.spilled.len() {
            self.first = Due::NEVER;
            return;
        }
        loop {
            word = (word + 1) & (self.taken.len() - 1);
            self.lately.detours += 1;
            if self.taken[word] != 0 {
                break;
            }
        }
        self.first_bucket = word * WORD_BITS + self.taken[word].trailing_zeros() as usize;
        self.first = self.buckets[self.first_bucket];
        self.fit_if_due();
    }

    #[inline(never)]
    fn spill(&mut self, due: Due) {
        self.spilled.push(Reverse(due));
        self.note_first_spilled();
        self.lately.detours += 1;
        self.fit_if_due();
    }

    #[inline(never)]
    fn unspill(&mut self) -> u32 {
        let job = self.spilled.pop().map_or(0, |due| due.0.job());
        self.note_first_spilled();
        job
    }

    fn note_first_spilled(&mut self) {
        self.first_spilled_s = self.spilled.peek().map_or(f64::INFINITY, |due| due.0.time_s());
    }

    fn fit_if_due(&mut self) {
        if self.lately.detours.min(self.lately.pushes as usize) > LEAST_BETWEEN_FITS + self.count {
            self.fit();
        }
    }

    /// The ends that it has go to the heap, and the buckets are for those to come.
    #[cold]
    fn fit(&mut self) {
        let Usage { pushes, counts, work_s, .. } = std::mem::take(&mut self.lately);
        // By Little's law, as many ends come within a job's work as there are jobs, even in a burst.
        let wanted = BUCKETS_PER_GAP * WORKS_PER_TURN * counts as f64 / pushes;
        let least = (wanted as usize).min(MAX_BUCKETS - 2 * WORD_BITS);
        let buckets_per_s = least as f64 / (WORKS_PER_TURN * work_s / pushes);
        let buckets = (least + 2 * WORD_BITS).next_power_of_two();
        let ratio = buckets_per_s / self.buckets_per_s;
        if (1.0 / MISFIT_RATIO..MISFIT_RATIO).contains(&ratio) && buckets <= self.buckets.len() {
            return;
        }
        for (word, bits) in self.taken.iter_mut().enumerate() {
            while *bits != 0 {
                let bucket = word * WORD_BITS + bits.trailing_zeros() as usize;
                self.spilled.push(Reverse(self.buckets[bucket]));
                *bits &= *bits - 1;
            }
        }
        self.note_first_spilled();
        self.buckets.resize(buckets, Due::NEVER);
        self.taken.resize(buckets / WORD_BITS, 0);
        (self.first, self.last_s, self.buckets_per_s) = (Due::NEVER, 0.0, buckets_per_s);
        self.reach_s = (buckets - 2 * WORD_BITS) as f64 / buckets_per_s;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::RngExt;
    use rand_distr::Exp1;

    use super::*;
    use crate::Rng;

    /// Pushes and pops at random around `held` ends, and returns the share that spilled.
    fn exercise(
        wheel: &mut Wheel,
        now_s: &mut f64,
        held: usize,
        work_s: fn(&mut Rng) -> f64,
    ) -> f64 {
        let (mut rng, mut sorted) = (crate::seeded(held as u64, 0), BTreeSet::new());
        let (jobs, mut job, mut spills) = (20_000, 0, 0);
        while job < jobs || !sorted.is_empty() {
            if job < jobs && rng.random_range(0..2 * held) >= sorted.len() {
                // It may begin after ends that have yet to be popped.
                let (begin_s, work_s) = (*now_s + work_s(&mut rng) / 8.0, work_s(&mut rng));
                let before = wheel.spilled.len();
                wheel.push(job, begin_s, work_s);
                spills += wheel.spilled.len() - before;
                sorted.insert(Due::new(begin_s + work_s, job));
                job += 1;
            } else if let Some(first) = sorted.first() {
                *now_s = first.time_s();
                assert_eq!(wheel.first_s(), *now_s);
                assert!(sorted.remove(&Due::new(*now_s, wheel.pop())));
            }
        }
        assert_eq!(wheel.first_s(), f64::INFINITY);
        spills as f64 / f64::from(jobs)
    }

    #[test]
    fn ends_come_in_order_whatever_their_times() {
        let (mut wheel, mut now_s) = (Wheel::default(), 0.0);
        let kinds: [fn(&mut Rng) -> f64; 6] = [
            |rng| rng.sample(Exp1),
            |_| 0.0,
            |rng| 1e-9 * rng.sample::<f64, _>(Exp1),
            |_| 0.25,
            |rng| (1.5 * rng.sample::<f64, _>(Exp1)).exp(),
            |rng| f64::from(rng.random_range(0..3)),
        ];
        for held in [1, 12, 700] {
            for work_s in kinds {
                exercise(&mut wheel, &mut now_s, held, work_s);
            }
        }
    }

    #[test]
    fn few_ends_spill_once_the_wheel_has_followed_a_change_of_pace() {
        let (mut wheel, mut now_s) = (Wheel::default(), 0.0);
        let slow: fn(&mut Rng) -> f64 = |rng| 10.0 * rng.sample::<f64, _>(Exp1);
        let quick: fn(&mut Rng) -> f64 = |rng| 0.001 * rng.sample::<f64, _>(Exp1);
        for (held, work_s) in [(10, slow), (300, quick), (10, quick), (300, slow)] {
            let share = exercise(&mut wheel, &mut now_s, held, work_s);
            assert!(share < 0.15, "{held}: {share}");
        }
    }
}
