//! Arrivals that come together.

use common::message::Clump;
use rand::RngExt;
use rand_distr::Exp1;
use serde::{Deserialize, Serialize};

use crate::Rng;

/// Gaps between clumps are the sum of this many exponential ones, since most clumps come from timers.
const GAP_STAGES: u32 = 4;
/// Even gaps, in units of their mean.
const EVEN_GAPS: std::ops::Range<f64> = 0.8..1.2;

/// A share of all requests comes in clumps like the samples, and the rest one by one: at random, or evenly.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clumping {
    pub share: f64,
    pub samples: Vec<Clump>,
    #[serde(default)]
    pub is_rest_even: bool,
}

impl Clumping {
    pub fn mean_requests(&self) -> f64 {
        let requests: f64 = self.samples.iter().map(|clump| f64::from(clump.requests)).sum();
        (requests / self.samples.len().max(1) as f64).max(1.0)
    }

    /// Ascending arrival times from 0 to `duration_s`, at the mean rate `rps`.
    pub(crate) fn arrivals_s(&self, rps: f64, duration_s: f64, rng: &mut Rng) -> Vec<f64> {
        let share = if self.samples.is_empty() { 0.0 } else { self.share };
        let mut times_s = Vec::with_capacity((1.05 * rps * duration_s) as usize);
        let mut time_s = 0.0;
        loop {
            let gap: f64 =
                if self.is_rest_even { rng.random_range(EVEN_GAPS) } else { rng.sample(Exp1) };
            time_s += gap / (rps * (1.0 - share));
            if time_s >= duration_s {
                break;
            }
            times_s.push(time_s);
        }
        if share > 0.0 {
            self.add_clumps(&mut times_s, rps * share, duration_s, rng);
        }
        times_s
    }

    fn add_clumps(&self, times_s: &mut Vec<f64>, rps: f64, duration_s: f64, rng: &mut Rng) {
        let stage_s = self.mean_requests() / rps / f64::from(GAP_STAGES);
        let mut start_s = 0.0;
        loop {
            start_s += (0..GAP_STAGES).map(|_| stage_s * rng.sample::<f64, _>(Exp1)).sum::<f64>();
            if start_s >= duration_s {
                break;
            }
            let clump = self.samples[rng.random_range(0..self.samples.len())];
            let gap_s = clump.span_s / f64::from(clump.requests.max(1));
            times_s.extend((0..clump.requests).map(|index| start_s + gap_s * f64::from(index)));
        }
        times_s.retain(|time_s| *time_s < duration_s);
        times_s.sort_by(f64::total_cmp);
    }

    /// Moves the clumps' share of the ascending `times_s` together: each takes in the requests that follow its first.
    pub(crate) fn gather(&self, times_s: &mut [f64], rng: &mut Rng) {
        let (mut next, mut owed) = (0, 0.0);
        while !self.samples.is_empty() && next < times_s.len() {
            let mut taken = 1;
            if owed > 0.0 {
                let clump = self.samples[rng.random_range(0..self.samples.len())];
                taken = (clump.requests.max(1) as usize).min(times_s.len() - next);
                let (first_s, gap_s) = (times_s[next], clump.span_s / taken as f64);
                for (index, time_s) in times_s[next..next + taken].iter_mut().enumerate() {
                    *time_s = time_s.min(first_s + gap_s * index as f64);
                }
                owed -= taken as f64;
            }
            owed += self.share * taken as f64;
            next += taken;
        }
    }
}
