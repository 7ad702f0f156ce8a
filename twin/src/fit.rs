//! Service-time models fitted to timings, and chosen by their error on timings held out.

mod chain;
mod distance;
mod family;
mod swarm;

use common::service_time::ServiceTime;
use rand::seq::SliceRandom;
use rayon::prelude::*;

pub use chain::{Chain, Inference, Inferred};
pub use distance::{Distance, Distances};
pub use family::{Family, empirical, model_quantile, model_sample};
pub use swarm::Swarm;

use crate::seeded;

/// Families are compared on a random sample of at most this many timings.
const MAX_COMPARED: usize = 10_000;
const SHUFFLES: u64 = 2;
/// An early request counts as warm-up if it is this much slower than the later ones' p99.
const WARM_UP_FACTOR: f64 = 1.25;

/// One family, fitted on one half of the timings and judged on the other.
#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub family: Family,
    /// The mean of the relative Wasserstein distance, which sees the tail, and the quantiles' relative error, which sees the body.
    pub error: f64,
    pub distances: Distances,
}

/// The quantile of ascending values, between its two neighbours; 0 if there are none.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let position = share * sorted.len().saturating_sub(1) as f64;
    let at = |index: f64| sorted.get(index as usize).copied().unwrap_or(0.0);
    at(position.floor()) + position.fract() * (at(position.ceil()) - at(position.floor()))
}

pub fn sorted(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// How many of the first timings, at most a tenth, belong to a warm-up: at least half of them are outliers.
pub fn warm_up_count(times_s: &[f64]) -> usize {
    let (early, later) = times_s.split_at(times_s.len() / 10);
    let fence_s = WARM_UP_FACTOR * quantile(&sorted(later.to_vec()), 0.99);
    let outliers = (1..).zip(early).filter(|row| *row.1 > fence_s).map(|row| row.0);
    outliers
        .zip(1..)
        .filter(|(rows, outliers)| 2 * outliers >= *rows)
        .last()
        .map_or(0, |last| last.0)
}

/// Two random halves, each ascending.
fn halves(times_s: &[f64], seed: u64, shuffle: u64) -> [Vec<f64>; 2] {
    let mut all = times_s.to_vec();
    let mut drawn = all.partial_shuffle(&mut seeded(seed, 16 + shuffle), MAX_COMPARED).0.to_vec();
    [sorted(drawn.split_off(drawn.len() / 2)), sorted(drawn)]
}

/// Best first. A family that cannot describe the timings is left out.
pub fn compare(times_s: &[f64], families: &[Family], seed: u64) -> Vec<Score> {
    let splits: Vec<_> = (0..SHUFFLES).map(|shuffle| halves(times_s, seed, shuffle)).collect();
    let score = |family: &Family| {
        let folds = splits.iter().flat_map(|[a, b]| [judge(*family, a, b), judge(*family, b, a)]);
        let folds: Vec<(f64, Distances)> = folds.collect::<Option<_>>()?;
        let average = |figure: fn(&(f64, Distances)) -> f64| {
            mean(&folds.iter().map(figure).collect::<Vec<_>>())
        };
        let distances = Distances {
            wasserstein_s: average(|fold| fold.1.wasserstein_s),
            kolmogorov_smirnov: average(|fold| fold.1.kolmogorov_smirnov),
            mann_whitney: average(|fold| fold.1.mann_whitney),
        };
        Some(Score { family: *family, error: average(|fold| fold.0), distances })
    };
    let mut scores: Vec<Score> = families.par_iter().filter_map(score).collect();
    scores.sort_by(|a, b| a.error.total_cmp(&b.error));
    scores
}

fn judge(family: Family, training: &[f64], held_out: &[f64]) -> Option<(f64, Distances)> {
    let model: ServiceTime = family.fit(training)?;
    let predicted = model_sample(&model);
    let distances = Distances::between(&predicted, held_out);
    let relative_error = |twentieth: u32| {
        let [ours, theirs] =
            [&predicted[..], held_out].map(|sample| quantile(sample, f64::from(twentieth) / 20.0));
        2.0 * (ours - theirs).abs() / (ours + theirs).max(1e-12)
    };
    let body_error = (1..20).map(relative_error).sum::<f64>() / 19.0;
    Some((body_error.midpoint(distances.wasserstein_s / mean(held_out).max(1e-12)), distances))
}
