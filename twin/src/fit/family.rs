//! Each family's direct fit, and each model's quantiles.

use std::fmt;

use common::service_time::{Gaussian, ServiceTime};
use statrs::{
    distribution::{Continuous, ContinuousCDF, Normal},
    statistics::Statistics,
};

use super::{Distances, mean, quantile, sorted};

const EMPIRICAL_POINTS: usize = 1_001;
const SAMPLE_POINTS: u32 = 1_000;
/// Iterative fits use this many evenly spaced quantiles of a longer sample.
const MAX_ITERATED: usize = 4_000;
const MIXTURE_ITERATIONS: usize = 120;
/// A Pareto distribution with a shape of 1 has no mean.
const LEAST_PARETO_SHAPE: f64 = 1.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Exponential,
    Normal,
    Lognormal,
    ShiftedLognormal,
    Pareto,
    /// Of this many Gaussians.
    Mixture(usize),
    Empirical,
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ShiftedLognormal => f.write_str("shifted-lognormal"),
            Self::Mixture(components) => write!(f, "mixture:{components}"),
            plain => f.write_str(&format!("{plain:?}").to_lowercase()),
        }
    }
}

impl Family {
    /// Simplest first, so that a tie goes to the simpler.
    pub fn all() -> Vec<Self> {
        let simple = [
            Self::Exponential,
            Self::Normal,
            Self::Lognormal,
            Self::Pareto,
            Self::ShiftedLognormal,
        ];
        simple.into_iter().chain((2..=4).map(Self::Mixture)).chain([Self::Empirical]).collect()
    }

    /// Fits ascending timings; `None` if this family cannot describe them.
    pub fn fit(self, times_s: &[f64]) -> Option<ServiceTime> {
        let least_s = *times_s.first()?;
        let model = match self {
            Self::Exponential => ServiceTime::Exponential { mean_s: mean(times_s) },
            Self::Normal => {
                ServiceTime::Normal { mean_s: mean(times_s), sd_s: times_s.population_std_dev() }
            }
            Self::Lognormal => lognormal(times_s, 0.0),
            Self::ShiftedLognormal => shifted_lognormal(&thinned(times_s))?,
            Self::Pareto => {
                let shape = 1.0 / times_s.iter().map(|time_s| (time_s / least_s).ln()).mean();
                ServiceTime::Pareto {
                    scale_s: least_s,
                    shape: shape.clamp(LEAST_PARETO_SHAPE, 1e6),
                }
            }
            Self::Mixture(components) => mixture(&thinned(times_s), components),
            Self::Empirical => empirical(times_s.to_vec()),
        };
        model.is_valid().then_some(model)
    }
}

/// The distribution of the timings themselves.
pub fn empirical(times_s: Vec<f64>) -> ServiceTime {
    let times_s = sorted(times_s);
    let steps = (times_s.len().clamp(2, EMPIRICAL_POINTS) - 1) as f64;
    // A straight line up to the very slowest of many requests would overstate the mean.
    let share = |step: f64| step.clamp(0.1, steps - 0.1) / steps;
    let quantiles_s = (0..=steps as u32).map(|step| quantile(&times_s, share(f64::from(step))));
    ServiceTime::Empirical { quantiles_s: sorted(quantiles_s.collect()) }
}

fn thinned(times_s: &[f64]) -> Vec<f64> {
    let count = times_s.len().min(MAX_ITERATED);
    (0..count).map(|index| times_s[(2 * index + 1) * times_s.len() / (2 * count)]).collect()
}

/// Timings of zero are below the clock's resolution, and are left out.
fn lognormal(times_s: &[f64], shift_s: f64) -> ServiceTime {
    let logs =
        || times_s.iter().filter(|time_s| **time_s > shift_s).map(|time_s| (time_s - shift_s).ln());
    ServiceTime::Lognormal { mu: logs().mean(), sigma: logs().population_std_dev(), shift_s }
}

/// The likelihood grows without bound as the shift nears the least timing, so the distance picks it.
fn shifted_lognormal(times_s: &[f64]) -> Option<ServiceTime> {
    let models = (0..40).map(|step| lognormal(times_s, times_s[0] * (1.0 - 0.88_f64.powi(step))));
    let judged = models
        .filter(ServiceTime::is_valid)
        .map(|model| (Distances::between(&model_sample(&model), times_s).wasserstein_s, model));
    judged.min_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// Expectation maximisation, started from equal slices of the timings.
fn mixture(times_s: &[f64], count: usize) -> ServiceTime {
    // Without a floor, a component collapses onto one repeated value.
    let least_sd_s = 1e-3 * quantile(times_s, 0.5).max(1e-6);
    let slice = |slice: &[f64]| Gaussian {
        weight: 1.0,
        mean_s: mean(slice),
        sd_s: slice.population_std_dev().max(least_sd_s),
    };
    let mut components: Vec<Gaussian> =
        times_s.chunks(times_s.len().div_ceil(count)).map(slice).collect();
    let (standard, mut densities) = (Normal::standard(), Vec::new());
    for _ in 0..MIXTURE_ITERATIONS {
        let mut moments = vec![[0.0; 3]; components.len()];
        for time_s in times_s {
            densities.clear();
            // The small term gives a far outlier to the widest component instead of to none.
            densities.extend(components.iter().map(|part| {
                part.weight * standard.pdf((time_s - part.mean_s) / part.sd_s) / part.sd_s
                    + 1e-200 * part.sd_s
            }));
            let total: f64 = densities.iter().sum();
            for (sums, density) in moments.iter_mut().zip(&densities) {
                let share = density / total;
                *sums =
                    [sums[0] + share, sums[1] + share * time_s, sums[2] + share * time_s * time_s];
            }
        }
        let updated = moments.iter().filter(|sums| sums[0] > 1e-6).map(|[weight, sum, squares]| {
            let mean_s = sum / weight;
            let sd_s = (squares / weight - mean_s * mean_s).max(0.0).sqrt().max(least_sd_s);
            Gaussian { weight: weight / times_s.len() as f64, mean_s, sd_s }
        });
        components = updated.collect();
    }
    ServiceTime::Mixture { components }
}

/// `share` is above 0 and below 1.
pub fn model_quantile(model: &ServiceTime, share: f64) -> f64 {
    let z = || Normal::standard().inverse_cdf(share);
    let seconds = match model {
        ServiceTime::Constant { mean_s } => *mean_s,
        ServiceTime::Exponential { mean_s } => -mean_s * (1.0 - share).ln(),
        ServiceTime::Normal { mean_s, sd_s } => mean_s + sd_s * z(),
        ServiceTime::Lognormal { mu, sigma, shift_s } => shift_s + (mu + sigma * z()).exp(),
        ServiceTime::Pareto { scale_s, shape } => scale_s * (1.0 - share).powf(-1.0 / shape),
        ServiceTime::Empirical { quantiles_s } => quantile(quantiles_s, share),
        ServiceTime::Mixture { components } => {
            let weight: f64 = components.iter().map(|part| part.weight).sum();
            let below = |time_s: f64| {
                components
                    .iter()
                    .map(|part| {
                        part.weight
                            * Normal::standard().cdf((time_s - part.mean_s) / part.sd_s.max(1e-12))
                    })
                    .sum::<f64>()
            };
            let mut range_s = (
                0.0,
                components.iter().map(|part| part.mean_s + 8.0 * part.sd_s).fold(0.0, f64::max),
            );
            for _ in 0..36 {
                let middle_s = f64::midpoint(range_s.0, range_s.1);
                *if below(middle_s) < share * weight { &mut range_s.0 } else { &mut range_s.1 } =
                    middle_s;
            }
            range_s.1
        }
    };
    seconds.max(0.0)
}

/// Ascending, equally likely times that stand for the model, free of the noise of drawing.
pub fn model_sample(model: &ServiceTime) -> Vec<f64> {
    (0..SAMPLE_POINTS)
        .map(|index| model_quantile(model, (f64::from(index) + 0.5) / f64::from(SAMPLE_POINTS)))
        .collect()
}
