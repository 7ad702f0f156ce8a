//! The ends of the requests that are being worked on, the earliest first.

use super::tournament::Tournament;

/// A time and a job, which order it in turn. Times must not be negative, so that their bits order as they do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Due {
    time_bits: u64,
    job: u32,
}

impl Due {
    #[inline(always)]
    pub(super) fn new(time_s: f64, job: u32) -> Self {
        Self { time_bits: time_s.to_bits(), job }
    }

    #[inline(always)]
    pub(super) fn time_s(self) -> f64 {
        f64::from_bits(self.time_bits)
    }

    #[inline(always)]
    pub(super) fn job(self) -> u32 {
        self.job
    }
}

const RING: usize = 32;

/// Use either [`Self::set`], or [`Self::push`] and [`Self::pop`].
///
/// A few ends are kept sorted in a ring, where a new one usually belongs near the back. Once that has
/// been full, or a seat has been set, all are kept in a tournament.
#[derive(Clone, Debug)]
pub(super) struct Agenda {
    first: Due,
    /// From `front` up to `back`, both taken round the ring. The place at `back` holds no end.
    ring: [Due; RING],
    front: usize,
    back: usize,
    tournament: Option<Box<Tournament>>,
}

impl Default for Agenda {
    fn default() -> Self {
        let never = Due::new(f64::INFINITY, 0);
        Self { first: never, ring: [never; RING], front: 0, back: 0, tournament: None }
    }
}

impl Agenda {
    /// Its time is infinite if there is none.
    #[inline(always)]
    pub(super) fn first(&self) -> Due {
        self.first
    }

    #[inline(always)]
    pub(super) fn push(&mut self, due: Due) {
        if self.tournament.is_some() || self.back - self.front == RING - 1 {
            return self.push_to_tournament(due);
        }
        let mut place = self.back;
        self.back += 1;
        self.ring[self.back % RING] = Due::new(f64::INFINITY, 0);
        while place > self.front && self.ring[(place - 1) % RING].time_bits > due.time_bits {
            self.ring[place % RING] = self.ring[(place - 1) % RING];
            place -= 1;
        }
        self.ring[place % RING] = due;
        self.first = self.ring[self.front % RING];
    }

    #[inline(never)]
    fn push_to_tournament(&mut self, due: Due) {
        let tournament = self.tournament.get_or_insert_with(|| {
            let mut tournament = Box::<Tournament>::default();
            (self.front..self.back).for_each(|place| tournament.push(self.ring[place % RING]));
            tournament
        });
        tournament.push(due);
        self.first = tournament.first();
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) {
        self.first = match &mut self.tournament {
            Some(tournament) => {
                tournament.pop();
                tournament.first()
            }
            None => {
                self.front += 1;
                self.ring[self.front % RING]
            }
        };
    }

    /// Replaces the one end that `seat` has.
    #[inline(always)]
    pub(super) fn set(&mut self, seat: u32, due: Option<Due>) {
        let tournament = self.tournament.get_or_insert_default();
        tournament.set(seat, due);
        self.first = tournament.first();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::RngExt;

    use super::*;

    #[test]
    fn ends_come_in_order_of_time() {
        let (mut agenda, mut sorted) = (Agenda::default(), BTreeSet::new());
        let mut rng = crate::seeded(1, 0);
        for job in 0..5_000 {
            // Few at first, and then more than the ring holds.
            if job < 3_000 && rng.random_bool(if job < 1_500 { 0.45 } else { 0.6 }) {
                let time_s = rng.random_range(0..50u32) * 5_000 + job;
                agenda.push(Due::new(time_s.into(), job));
                sorted.insert((time_s, job));
            } else if let Some((time_s, job)) = sorted.pop_first() {
                assert_eq!((agenda.first().time_s(), agenda.first().job()), (time_s.into(), job));
                agenda.pop();
            }
        }
        assert_eq!(agenda.first().time_s(), f64::INFINITY);
    }
}
