//! Gathers how arrivals clump: the faded share of requests that came in clumps, and the latest of those.

use std::collections::VecDeque;

use common::message::{Clump, Step};
use twin::Clumping;

const MEMORY_S: f64 = 1_800.0;
const SAMPLES_KEPT: usize = 32;
/// Chance alone makes a clump now and then.
const LEAST_CLUMPS: usize = 2;
const LEAST_SHARE: f64 = 0.005;
/// A restored share counts as if seen in this many requests.
const RESTORED_REQUESTS: f64 = 1_000.0;

#[derive(Default)]
pub(super) struct ClumpSurvey {
    requests: f64,
    clumped: f64,
    latest: VecDeque<Clump>,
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
            for clump in &seen.clumps {
                self.clumped += f64::from(clump.requests);
                self.latest.truncate(SAMPLES_KEPT - 1);
                self.latest.push_front(*clump);
            }
        }
    }

    pub(super) fn clumping(&self) -> Clumping {
        let share = (self.clumped / self.requests.max(1.0)).min(1.0);
        if self.latest.len() < LEAST_CLUMPS || share < LEAST_SHARE {
            return Clumping::default();
        }
        Clumping { share, samples: self.latest.iter().copied().collect() }
    }
}
