//! Which of a service's histograms to read. Only one is, so that a request counts once.

/// A histogram that counts less than this share of what another does misses some of the requests,
/// as an ingress misses those from within the cluster.
pub const LEAST_COVERAGE: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HistogramVolume {
    /// A count or a rate, alike for all that are compared.
    pub requests: f64,
    pub has_finite_buckets: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HistogramChoice {
    pub index: usize,
    /// Its requests as a share of the most that any has, with buckets or without.
    pub coverage: f64,
}

/// The first with finite buckets that has [`LEAST_COVERAGE`] of the most that any such has.
pub fn choose_histogram(all: &[HistogramVolume]) -> Option<HistogramChoice> {
    // `max` turns a NaN into nothing.
    let requests = |index: usize| all[index].requests.max(0.0);
    let mut usable = (0..all.len()).filter(|index| all[*index].has_finite_buckets);
    let most_usable = usable.clone().map(requests).fold(0.0, f64::max);
    let index = usable.find(|index| requests(*index) >= LEAST_COVERAGE * most_usable)?;
    let most = (0..all.len()).map(requests).fold(0.0, f64::max);
    let coverage = if requests(index) < most { requests(index) / most } else { 1.0 };
    Some(HistogramChoice { index, coverage })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(all: &[(f64, bool)]) -> Option<(usize, f64)> {
        let volume =
            |&(requests, has_finite_buckets)| HistogramVolume { requests, has_finite_buckets };
        let all: Vec<_> = all.iter().map(volume).collect();
        choose_histogram(&all).map(|choice| (choice.index, choice.coverage))
    }

    #[test]
    fn the_first_that_sees_enough_is_chosen() {
        assert_eq!(choice(&[(79.0, true), (80.0, true), (100.0, true)]), Some((1, 0.8)));
        assert_eq!(choice(&[(f64::NAN, true), (0.0, true)]), Some((0, 1.0)));
    }

    #[test]
    fn a_timer_without_buckets_counts_only_towards_the_coverage() {
        assert_eq!(choice(&[(10.0, true), (1e3, false), (100.0, true)]), Some((2, 0.1)));
        assert_eq!(choice(&[(1e3, false)]), None);
    }
}
