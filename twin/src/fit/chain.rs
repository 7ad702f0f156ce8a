//! Simulation-based inference: each service's distribution, from the end-to-end times of their chain.

use common::service_time::ServiceTime;
use rand::RngExt;
use rand_distr::Exp1;

use super::{Distance, Distances, Family, Swarm, halves, mean, sorted};
use crate::{Sampler, seeded};

const REQUESTS_PER_TRIAL: usize = 1_000;
const REQUESTS_TO_JUDGE: usize = 50_000;
/// Many splits of the whole fit it equally well; a service's own timings decide between them.
const OWN_TIMINGS_WEIGHT: f64 = 0.25;

/// Services that a request passes in turn, one replica with one slot each.
#[derive(Clone, Debug)]
pub struct Chain {
    pub services: Vec<ServiceTime>,
    /// Time between the services, which none of them sees.
    pub overhead_s: f64,
    /// Poisson arrivals; `None` if requests never overlap.
    pub rps: Option<f64>,
}

pub struct Inference<'a> {
    pub end_to_end_s: &'a [f64],
    /// Each service's own timings, where they were recorded.
    pub own_times_s: &'a [Option<Vec<f64>>],
    pub rps: Option<f64>,
    pub family: Family,
    pub distance: Distance,
    pub swarm: Swarm,
    pub seed: u64,
}

/// The distances are to the half of the end-to-end times that the search did not see.
pub struct Inferred {
    pub chain: Chain,
    pub simulated_s: Vec<f64>,
    pub distances: Distances,
    /// Of the direct fits alone, from which the search began.
    pub distances_at_start: Distances,
}

impl Chain {
    /// Ascending end-to-end times. `on_service` gets each service's own times. One seed gives every chain the same draws.
    fn simulate(
        &self,
        requests: usize,
        seed: u64,
        mut on_service: impl FnMut(usize, Vec<f64>),
    ) -> Vec<f64> {
        let (mut rng, mut now_s) = (seeded(seed, 32), 0.0);
        let mut arrive = |_| {
            now_s += self.rps.map_or(0.0, |rps| rng.sample::<f64, _>(Exp1) / rps);
            now_s
        };
        let arrivals_s: Vec<f64> = (0..requests).map(&mut arrive).collect();
        let mut reached_s = arrivals_s.clone();
        for (index, model) in self.services.iter().enumerate() {
            let (sampler, mut rng, mut free_s) =
                (Sampler::new(model), seeded(seed, 33 + index as u64), 0.0);
            let works_s: Vec<f64> = (0..requests).map(|_| sampler.draw(&mut rng)).collect();
            for (reached_s, work_s) in reached_s.iter_mut().zip(&works_s) {
                *reached_s = reached_s.max(free_s) + work_s;
                free_s = if self.rps.is_some() { *reached_s } else { 0.0 };
            }
            on_service(index, works_s);
        }
        sorted(
            reached_s
                .iter()
                .zip(arrivals_s)
                .map(|(end_s, arrival_s)| end_s - arrival_s + self.overhead_s)
                .collect(),
        )
    }

    /// Applies one step on a logarithmic scale to each parameter, so that all are alike to the swarm.
    fn moved(&self, mut next_step: impl FnMut() -> f64) -> Self {
        let mut chain = self.clone();
        let mut scale = |parameter: &mut f64| *parameter *= next_step().exp();
        scale(&mut chain.overhead_s);
        for model in &mut chain.services {
            match model {
                ServiceTime::Constant { mean_s } | ServiceTime::Exponential { mean_s } => {
                    scale(mean_s)
                }
                ServiceTime::Normal { mean_s, sd_s } => {
                    [mean_s, sd_s].into_iter().for_each(&mut scale)
                }
                ServiceTime::Lognormal { mu, sigma, shift_s } => {
                    let mut median_s = mu.exp();
                    [&mut median_s, sigma, shift_s].into_iter().for_each(&mut scale);
                    *mu = median_s.ln();
                }
                ServiceTime::Pareto { scale_s, shape } => {
                    let mut above_one = *shape - 1.0;
                    [scale_s, &mut above_one].into_iter().for_each(&mut scale);
                    *shape = above_one + 1.0;
                }
                ServiceTime::Mixture { components } => {
                    components
                        .iter_mut()
                        .flat_map(|part| [&mut part.weight, &mut part.mean_s, &mut part.sd_s])
                        .for_each(&mut scale);
                }
                ServiceTime::Empirical { quantiles_s } => {
                    let mut factor = 1.0;
                    scale(&mut factor);
                    quantiles_s.iter_mut().for_each(|time_s| *time_s *= factor);
                }
            }
        }
        chain
    }
}

impl Inference<'_> {
    /// `None` if the family cannot describe some service.
    pub fn run(&self) -> Option<Inferred> {
        let [seen, held_out] = halves(self.end_to_end_s, self.seed, 0);
        let thin = |times_s: &Vec<f64>| sorted(halves(times_s, self.seed, 0).concat());
        let own: Vec<Option<Vec<f64>>> =
            self.own_times_s.iter().map(|times_s| times_s.as_ref().map(thin)).collect();
        let direct = self.direct_fit(&seen, &own)?;
        let untimed_s = mean(&seen) - direct.services.iter().map(ServiceTime::mean_s).sum::<f64>();
        // With a service that has no timings, an overhead could not be told from it.
        let overhead_s =
            if own.iter().all(Option::is_some) { untimed_s.max(0.01 * mean(&seen)) } else { 0.0 };
        let start = Chain { overhead_s, ..direct.clone() };

        let chain_at = |position: &[f64]| {
            let mut steps = position.iter();
            start.moved(|| steps.next().copied().unwrap_or(0.0))
        };
        let mean_s = mean(&seen);
        let distance = |simulated: &[f64], observed: &[f64]| {
            Distances::between(simulated, observed).relative(self.distance, mean_s)
        };
        let cost = |position: &[f64]| {
            let mut own_distance = 0.0;
            let simulated =
                chain_at(position).simulate(REQUESTS_PER_TRIAL, self.seed, |index, works_s| {
                    own_distance += own[index]
                        .as_ref()
                        .map_or(0.0, |observed| distance(&sorted(works_s), observed));
                });
            distance(&simulated, &seen) + OWN_TIMINGS_WEIGHT * own_distance
        };
        let mut origin = Vec::new();
        start.moved(|| {
            origin.push(0.0);
            0.0
        });
        let chain = chain_at(&self.swarm.minimise(&origin, &mut seeded(self.seed, 31), cost));

        let afresh = |chain: &Chain| chain.simulate(REQUESTS_TO_JUDGE, !self.seed, |_, _| {});
        let simulated_s = afresh(&chain);
        Some(Inferred {
            distances: Distances::between(&simulated_s, &held_out),
            distances_at_start: Distances::between(&afresh(&direct), &held_out),
            chain,
            simulated_s,
        })
    }

    /// Services without timings share equally what the others leave of the whole.
    fn direct_fit(&self, end_to_end_s: &[f64], own: &[Option<Vec<f64>>]) -> Option<Chain> {
        let timed_s: f64 = own.iter().flatten().map(|times_s| mean(times_s)).sum();
        let untimed = own.iter().filter(|times_s| times_s.is_none()).count().max(1);
        let share = (1.0 - timed_s / mean(end_to_end_s)).max(0.05) / untimed as f64;
        let guessed_s: Vec<f64> = end_to_end_s.iter().map(|time_s| share * time_s).collect();
        let services =
            own.iter().map(|times_s| self.family.fit(times_s.as_ref().unwrap_or(&guessed_s)));
        Some(Chain { services: services.collect::<Option<_>>()?, overhead_s: 0.0, rps: self.rps })
    }
}
