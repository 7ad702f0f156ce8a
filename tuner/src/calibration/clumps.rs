//! Gathers how arrivals clump: the faded share of requests that came in clumps, and the latest of those.

use std::collections::VecDeque;

use common::message::{Clump, Step};
use twin::Clumping;

const MEMORY_S: f64 = 1_800.0;
const SAMPLES_KEPT: usize = 32;
/// Chance alone makes a clump now and then.
const LEAST_CLUMPS: usize = 2;
const LEAST_SHARE: f64 = 0.005;
/// Arrivals are taken as even while this share of the last minute's was. The memory is short, since it is the bold guess.
const LEAST_EVEN_SHARE: f64 = 0.8;
const EVEN_MEMORY_S: f64 = 60.0;
/// A restored share counts as if seen in this many requests.
const RESTORED_REQUESTS: f64 = 1_000.0;

#[derive(Default)]
pub(super) struct ClumpSurvey {
    requests: f64,
    clumped: f64,
    latest: VecDeque<Clump>,
    /// Faded: the seconds with evenly spaced arrivals, and all.
    even_s: (f64, f64),
}

impl ClumpSurvey {
    pub(super) fn begin_with(&mut self, clumping: &Clumping) {
        (self.requests, self.clumped) = (RESTORED_REQUESTS, RESTORED_REQUESTS * clumping.share);
        self.latest = clumping.samples.iter().copied().take(SAMPLES_KEPT).collect();
    }

    pub(super) fn add(&mut self, steps: &[Step]) {
        let kept = 1.0 - 1.0 / MEMORY_S;
        for seen in steps.iter().map(|step| &step.observation) {
            (self.requests, self.clumped) = (self.requests * kept + seen.rps, self.clumped * kept);
            let kept = 1.0 - 1.0 / EVEN_MEMORY_S;
            self.even_s = (
                self.even_s.0 * kept + f64::from(seen.is_evenly_spaced),
                self.even_s.1 * kept + 1.0,
            );
            for clump in &seen.clumps {
                self.clumped += f64::from(clump.requests);
                self.latest.truncate(SAMPLES_KEPT - 1);
                self.latest.push_front(*clump);
            }
        }
    }

    pub(super) fn clumping(&self) -> Clumping {
        let share = (self.clumped / self.requests.max(1.0)).min(1.0);
        let is_rest_even = self.even_s.0 > LEAST_EVEN_SHARE * self.even_s.1;
        if self.latest.len() < LEAST_CLUMPS || share < LEAST_SHARE {
            return Clumping { is_rest_even, ..Clumping::default() };
        }
        Clumping { share, samples: self.latest.iter().copied().collect(), is_rest_even }
    }
}
