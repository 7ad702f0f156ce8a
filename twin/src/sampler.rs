//! Random draws.

use common::service_time::ServiceTime;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};

use crate::pool::Request;

/// A named algorithm, unlike `SmallRng`, so that a seed means the same on every platform.
pub type Rng = rand::rngs::Xoshiro256PlusPlus;

/// One of a seed's independent streams. Separate streams keep one policy's draws from shifting another's.
pub fn seeded(seed: u64, stream: u64) -> Rng {
    Rng::seed_from_u64(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ stream.rotate_left(32))
}

#[derive(Clone, Debug)]
pub struct Sampler(ServiceTime);

impl Sampler {
    pub fn new(model: &ServiceTime) -> Self {
        Self(model.clone())
    }

    /// Draws each request's work in turn, as [`Self::draw`] would.
    pub fn draw_work(&self, rng: &mut Rng, requests: &mut [Request]) {
        let ServiceTime::Lognormal { mu, sigma, shift_s } = self.0 else {
            return requests.iter_mut().for_each(|request| request.work_s = self.draw(rng));
        };
        // In two passes, since a call of `exp` would move the generator out of its registers.
        let mut local_rng = rng.clone();
        let normals = (&mut local_rng).sample_iter::<f64, _>(StandardNormal);
        for (request, normal) in requests.iter_mut().zip(normals) {
            request.work_s = mu + sigma * normal;
        }
        *rng = local_rng;
        for request in requests {
            request.work_s = (shift_s + request.work_s.exp()).max(0.0);
        }
    }

    /// One service time, in seconds.
    #[inline]
    pub fn draw(&self, rng: &mut impl rand::Rng) -> f64 {
        let mut normal = |mean: f64, sd: f64| mean + sd * rng.sample::<f64, _>(StandardNormal);
        let seconds = match &self.0 {
            ServiceTime::Constant { mean_s } => *mean_s,
            ServiceTime::Normal { mean_s, sd_s } => normal(*mean_s, *sd_s),
            ServiceTime::Lognormal { mu, sigma, shift_s } => shift_s + normal(*mu, *sigma).exp(),
            ServiceTime::Exponential { mean_s } => mean_s * rng.sample::<f64, _>(Exp1),
            ServiceTime::Pareto { scale_s, shape } => {
                scale_s * (rng.sample::<f64, _>(Exp1) / shape).exp()
            }
            ServiceTime::Mixture { components } => {
                let mut left =
                    rng.random::<f64>() * components.iter().map(|part| part.weight).sum::<f64>();
                let chosen = components.iter().find(|part| {
                    left -= part.weight;
                    left < 0.0
                });
                chosen.or(components.last()).map_or(0.0, |part| {
                    part.mean_s + part.sd_s * rng.sample::<f64, _>(StandardNormal)
                })
            }
            ServiceTime::Empirical { quantiles_s } => {
                let position = rng.random::<f64>() * quantiles_s.len().saturating_sub(1) as f64;
                let around = quantiles_s.get(position as usize..position as usize + 2);
                around.map_or(0.0, |pair| pair[0] + position.fract() * (pair[1] - pair[0]))
            }
        };
        seconds.max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use common::service_time::Gaussian;

    use super::*;

    #[test]
    fn every_family_draws_its_mean() {
        let part = |weight, mean_s| Gaussian { weight, mean_s, sd_s: 0.01 };
        for model in [
            ServiceTime::Constant { mean_s: 0.2 },
            ServiceTime::Exponential { mean_s: 0.2 },
            ServiceTime::Normal { mean_s: 0.2, sd_s: 0.02 },
            ServiceTime::lognormal(0.2, 0.5),
            ServiceTime::Pareto { scale_s: 0.15, shape: 4.0 },
            ServiceTime::Mixture { components: vec![part(3.0, 0.1), part(1.0, 0.5)] },
            ServiceTime::Empirical { quantiles_s: vec![0.0, 0.1, 0.6] },
        ] {
            let (sampler, mut rng) = (Sampler::new(&model), seeded(1, 0));
            let mean_s = (0..100_000).map(|_| sampler.draw(&mut rng)).sum::<f64>() / 1e5;
            let mut requests = [Request { arrival_s: 0.0, work_s: 0.0, tag: 0 }; 50];
            let mut same_rng = rng.clone();
            sampler.draw_work(&mut rng, &mut requests);
            assert!(
                requests.iter().all(|request| request.work_s == sampler.draw(&mut same_rng))
                    && rng == same_rng
            );
            assert!(
                (model.mean_s() - 0.2).abs() < 1e-9 && (mean_s - 0.2).abs() < 0.003,
                "{model:?}: {mean_s}"
            );
        }
    }
}
