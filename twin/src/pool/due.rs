//! The moment at which a job ends.

use std::hint::select_unpredictable;

/// A time and a job, which order it in turn. Times must not be negative, so that their bits order as they do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Due {
    time_bits: u64,
    job: u32,
}

impl Due {
    pub(super) const NEVER: Self = Self { time_bits: f64::INFINITY.to_bits(), job: u32::MAX };

    #[inline(always)]
    pub(super) fn is_before(self, other: Self) -> bool {
        self.time_bits < other.time_bits
    }

    /// Without a branch.
    #[inline(always)]
    pub(super) fn select(is_left: bool, left: Self, right: Self) -> Self {
        Self {
            time_bits: select_unpredictable(is_left, left.time_bits, right.time_bits),
            job: select_unpredictable(is_left, left.job, right.job),
        }
    }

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
