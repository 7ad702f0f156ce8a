//! A tournament tree of ends: each has a seat, which is a leaf, and each node holds the earlier of its children.
//!
//! Unlike a heap it is updated without a branch that depends on the times, which a processor cannot predict.

use super::agenda::Due;

/// Both are floating-point numbers, since those are chosen between without a branch and integers may not be.
#[derive(Clone, Copy, Debug)]
struct Node {
    time_s: f64,
    job_and_seat_bits: f64,
}

impl Node {
    const NEVER: Self = Self { time_s: f64::INFINITY, job_and_seat_bits: 0.0 };
}

#[derive(Clone, Debug)]
pub(super) struct Tournament {
    /// The root is at 1, the children of `n` are at `2n` and `2n + 1`, and the second half are the seats.
    times_s: Vec<f64>,
    job_and_seat_bits: Vec<f64>,
    vacated_seats: Vec<u32>,
    used_seats: u32,
}

impl Default for Tournament {
    fn default() -> Self {
        Self::with_seats(1)
    }
}

impl Tournament {
    fn with_seats(seats: usize) -> Self {
        Self {
            times_s: vec![Node::NEVER.time_s; 2 * seats],
            job_and_seat_bits: vec![Node::NEVER.job_and_seat_bits; 2 * seats],
            vacated_seats: Vec::new(),
            used_seats: 0,
        }
    }

    #[inline(always)]
    pub(super) fn first(&self) -> Due {
        Due::new(self.times_s[1], (self.job_and_seat_bits[1].to_bits() >> 32) as u32)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, due: Due) {
        let seat = self.vacated_seats.pop().unwrap_or_else(|| {
            self.used_seats += 1;
            self.used_seats - 1
        });
        self.set(seat, Some(due));
    }

    #[inline(never)]
    pub(super) fn pop(&mut self) {
        let seat = self.job_and_seat_bits[1].to_bits() as u32;
        self.vacated_seats.push(seat);
        self.set(seat, None);
    }

    #[inline(always)]
    pub(super) fn set(&mut self, seat: u32, due: Option<Due>) {
        if self.times_s.len() / 2 <= seat as usize {
            self.grow(seat);
        }
        let job_and_seat_bits =
            |due: Due| f64::from_bits(u64::from(due.job()) << 32 | u64::from(seat));
        let leaf = due.map_or(Node::NEVER, |due| Node {
            time_s: due.time_s(),
            job_and_seat_bits: job_and_seat_bits(due),
        });
        self.play(seat as usize, leaf);
    }

    #[inline(always)]
    fn play(&mut self, seat: usize, mut winner: Node) {
        let times_s = self.times_s.as_mut_slice();
        let bits = &mut self.job_and_seat_bits[..times_s.len()];
        let mut node = times_s.len() / 2 + seat;
        while node > 1 {
            let (rival_s, rival_bits) = (times_s[node ^ 1], bits[node ^ 1]);
            (times_s[node], bits[node]) = (winner.time_s, winner.job_and_seat_bits);
            let loses = rival_s < winner.time_s;
            winner.job_and_seat_bits = if loses { rival_bits } else { winner.job_and_seat_bits };
            winner.time_s = if loses { rival_s } else { winner.time_s };
            node /= 2;
        }
        (times_s[1], bits[1]) = (winner.time_s, winner.job_and_seat_bits);
    }

    #[cold]
    fn grow(&mut self, seat: u32) {
        let (mut grown, seats) =
            (Self::with_seats((seat as usize + 1).next_power_of_two()), self.times_s.len() / 2);
        for (seat, node) in (seats..2 * seats).enumerate() {
            grown.play(
                seat,
                Node {
                    time_s: self.times_s[node],
                    job_and_seat_bits: self.job_and_seat_bits[node],
                },
            );
        }
        (self.times_s, self.job_and_seat_bits) = (grown.times_s, grown.job_and_seat_bits);
    }
}
