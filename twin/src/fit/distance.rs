//! How far two samples are from each other.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distance {
    Wasserstein,
    KolmogorovSmirnov,
    MannWhitney,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Distances {
    /// The area between the two distribution functions.
    pub wasserstein_s: f64,
    /// The widest gap between them.
    pub kolmogorov_smirnov: f64,
    /// U ÷ (n × m): how often a value of the first sample is the greater. Alike samples give 0.5.
    pub mann_whitney: f64,
}

impl Distances {
    /// Both samples are ascending and not empty.
    pub fn between(first: &[f64], second: &[f64]) -> Self {
        let mut found = Self { wasserstein_s: 0.0, kolmogorov_smirnov: 0.0, mann_whitney: 0.0 };
        let (first_step, second_step) = (1.0 / first.len() as f64, 1.0 / second.len() as f64);
        let (mut in_first, mut in_second, mut gap, mut previous) = (0, 0, 0.0, 0.0);
        while in_first < first.len() || in_second < second.len() {
            let next =
                |sample: &[f64], index: usize| sample.get(index).copied().unwrap_or(f64::INFINITY);
            let value = next(first, in_first).min(next(second, in_second));
            let ties = |rest: &[f64]| {
                rest.iter()
                    .take_while(|other| value.partial_cmp(other) != Some(std::cmp::Ordering::Less))
                    .count()
            };
            let (first_ties, second_ties) = (ties(&first[in_first..]), ties(&second[in_second..]));
            found.wasserstein_s += gap * (value - previous);
            found.mann_whitney += first_ties as f64
                * first_step
                * (in_second as f64 + second_ties as f64 / 2.0)
                * second_step;
            (in_first, in_second, previous) =
                (in_first + first_ties, in_second + second_ties, value);
            gap = (in_first as f64 * first_step - in_second as f64 * second_step).abs();
            found.kolmogorov_smirnov = found.kolmogorov_smirnov.max(gap);
        }
        found
    }

    /// One of the three, without a unit and 0 at best.
    pub(super) fn relative(&self, distance: Distance, mean_s: f64) -> f64 {
        match distance {
            Distance::Wasserstein => self.wasserstein_s / mean_s,
            Distance::KolmogorovSmirnov => self.kolmogorov_smirnov,
            Distance::MannWhitney => (self.mann_whitney - 0.5).abs(),
        }
    }
}
