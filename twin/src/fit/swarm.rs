//! Quantum-inspired particle swarm optimisation.

use rand::RngExt;
use rand_distr::Exp1;
use rayon::prelude::*;

use crate::Rng;

/// How far from the start, in each coordinate, particles begin and may go.
const SCATTER: f64 = 0.5;
const REACH: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub struct Swarm {
    pub particles: usize,
    pub iterations: usize,
    /// Contraction and expansion: below about 1.78 the swarm converges.
    pub alpha: f64,
}

impl Default for Swarm {
    fn default() -> Self {
        Self { particles: 50, iterations: 200, alpha: 0.75 }
    }
}

impl Swarm {
    /// The result is never worse than `start`.
    pub(super) fn minimise(
        &self,
        start: &[f64],
        rng: &mut Rng,
        cost: impl Fn(&[f64]) -> f64 + Sync,
    ) -> Vec<f64> {
        let judged = |positions: &[Vec<f64>]| -> Vec<(f64, Vec<f64>)> {
            positions.par_iter().map(|position| (cost(position), position.clone())).collect()
        };
        let leader = |bests: &[(f64, Vec<f64>)]| {
            bests
                .iter()
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .map_or(start.to_vec(), |best| best.1.clone())
        };
        let mut positions = vec![start.to_vec(); self.particles];
        positions
            .iter_mut()
            .skip(1)
            .flatten()
            .for_each(|coordinate| *coordinate += rng.random_range(-SCATTER..SCATTER));
        let mut bests = judged(&positions);
        for _ in 0..self.iterations {
            for (axis, leading) in leader(&bests).into_iter().enumerate() {
                let centre =
                    bests.iter().map(|best| best.1[axis]).sum::<f64>() / bests.len() as f64;
                for (position, best) in positions.iter_mut().zip(&bests) {
                    let attractor = leading + rng.random::<f64>() * (best.1[axis] - leading);
                    let jump =
                        self.alpha * (centre - position[axis]).abs() * rng.sample::<f64, _>(Exp1);
                    let moved = if rng.random() { attractor + jump } else { attractor - jump };
                    position[axis] = moved.clamp(start[axis] - REACH, start[axis] + REACH);
                }
            }
            for (best, tried) in bests.iter_mut().zip(judged(&positions)) {
                if tried.0 < best.0 {
                    *best = tried;
                }
            }
        }
        leader(&bests)
    }
}
