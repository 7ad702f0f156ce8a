//! A tournament tree of ends: each has a seat, which is a leaf, and each node holds the earlier of its children.
//!
//! Unlike a heap it is updated without a branch that depends on the times, which a processor cannot predict.

use super::due::Due;

/// Both are floating-point numbers, since those are chosen between without a branch and integers may not be.
#[derive(Clone, Copy, Debug)]
struct Node {
    time_s: f64,
    job_bits: f64,
}

impl Node {
    const NEVER: Self = Self { time_s: f64::INFINITY, job_bits: 0.0 };
}

#[derive(Clone, Debug)]
pub(super) struct Tournament {
    /// The root is at 1, the children of `n` are at `2n` and `2n + 1`, and the second half are the seats.
    times_s: Vec<f64>,
    job_bits: Vec<f64>,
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
            job_bits: vec![Node::NEVER.job_bits; 2 * seats],
        }
    }

    #[inline(always)]
    pub(super) fn first(&self) -> Due {
        Due::new(self.times_s[1], self.job_bits[1].to_bits() as u32)
    }

    #[inline(always)]
    pub(super) fn set(&mut self, seat: u32, due: Option<Due>) {
        if self.times_s.len() / 2 <= seat as usize {
            self.grow(seat);
        }
        let leaf = due.map_or(Node::NEVER, |due| Node {
            time_s: due.time_s(),
            job_bits: f64::from_bits(due.job().into()),
        });
        self.play(seat as usize, leaf);
    }

    #[inline(always)]
    fn play(&mut self, seat: usize, mut winner: Node) {
        let times_s = self.times_s.as_mut_slice();
        let bits = &mut self.job_bits[..times_s.len()];
        let mut node = times_s.len() / 2 + seat;
        while node > 1 {
            let (rival_s, rival_bits) = (times_s[node ^ 1], bits[node ^ 1]);
            (times_s[node], bits[node]) = (winner.time_s, winner.job_bits);
            let loses = rival_s < winner.time_s;
            winner.job_bits = if loses { rival_bits } else { winner.job_bits };
            winner.time_s = if loses { rival_s } else { winner.time_s };
            node /= 2;
        }
        (times_s[1], bits[1]) = (winner.time_s, winner.job_bits);
    }

    #[cold]
    fn grow(&mut self, seat: u32) {
        let (mut grown, seats) =
            (Self::with_seats((seat as usize + 1).next_power_of_two()), self.times_s.len() / 2);
        for (seat, node) in (seats..2 * seats).enumerate() {
            grown.play(seat, Node { time_s: self.times_s[node], job_bits: self.job_bits[node] });
        }
        (self.times_s, self.job_bits) = (grown.times_s, grown.job_bits);
    }
}
