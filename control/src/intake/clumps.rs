//! Finds the requests that came together within a second.
//!
//! A window of `w` of the second's 64 phases, with `n` arrivals where Poisson arrivals would bring
//! `μ = total × w ÷ 64`, has the deviance `2 (n ln(n ÷ μ) − (n − μ))`. The window with the greatest
//! is a clump if chance cannot explain it. It is taken out, and the search is repeated.

use common::message::{Clump, PHASES};

/// In phases: from 16 to 125 ms. What is spread wider shows in the rate.
const WIDTHS: [usize; 4] = [1, 2, 4, 8];
/// Poisson arrivals reach this about once an hour.
const SIGNIFICANT_DEVIANCE: f64 = 22.0;
/// At high rates a slight unevenness is significant too, and harms nothing.
const LEAST_DENSITY_RATIO: f64 = 3.0;
/// Fewer than this never reach the deviance.
const LEAST_REQUESTS: u64 = 4;
const MAX_CLUMPS: usize = 16;
/// Fewer arrivals are often evenly spaced by chance.
const LEAST_EVEN_REQUESTS: f64 = 32.0;
/// Of the way from the least variance that whole counts can have to that of Poisson arrivals.
const MAX_EVEN_VARIANCE_SHARE: f64 = 0.25;

pub(super) fn is_evenly_spaced(arrivals: &[u64; PHASES]) -> bool {
    let counts = || arrivals.iter().map(|count| *count as f64);
    let mean = counts().sum::<f64>() / PHASES as f64;
    let variance = counts().map(|count| (count - mean).powi(2)).sum::<f64>() / PHASES as f64;
    let least = mean.fract() * (1.0 - mean.fract());
    mean * PHASES as f64 >= LEAST_EVEN_REQUESTS
        && variance - least < MAX_EVEN_VARIANCE_SHARE * (mean - least)
}

/// Takes the clumps out of `arrivals`.
pub(super) fn take(arrivals: &mut [u64; PHASES]) -> Vec<Clump> {
    let mut clumps = Vec::new();
    while clumps.len() < MAX_CLUMPS {
        let Some((first, width)) = densest_window(arrivals) else { break };
        let window = || (first..first + width).map(|phase| phase % PHASES);
        let inside: u64 = window().map(|phase| arrivals[phase]).sum();
        let usual = (arrivals.iter().sum::<u64>() - inside) / (PHASES - width) as u64;
        window().for_each(|phase| arrivals[phase] = usual);
        clumps.push(Clump {
            requests: (inside - usual * width as u64).min(1_000_000) as u32,
            span_s: (width - 1) as f64 / PHASES as f64,
        });
    }
    clumps
}

/// Its first phase and its width. Windows wrap round, since a report begins at any phase.
fn densest_window(arrivals: &[u64; PHASES]) -> Option<(usize, usize)> {
    let total: u64 = arrivals.iter().sum();
    if total < LEAST_REQUESTS {
        return None;
    }
    let (mut sums, mut best) = (*arrivals, (SIGNIFICANT_DEVIANCE, None));
    for width in WIDTHS {
        if width > 1 {
            sums = std::array::from_fn(|first| sums[first] + sums[(first + width / 2) % PHASES]);
        }
        let most = sums.iter().copied().max()?;
        let (count, expected) = (most as f64, (total * width as u64) as f64 / PHASES as f64);
        if most >= LEAST_REQUESTS && count >= LEAST_DENSITY_RATIO * expected {
            let deviance = 2.0 * (count * (count / expected).ln() - (count - expected));
            if deviance > best.0 {
                best = (deviance, Some((sums.iter().position(|sum| *sum == most)?, width)));
            }
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::Xoshiro256PlusPlus};
    use rand_distr::{Distribution, Poisson};

    use super::*;

    #[test]
    fn clumps_stand_out_from_a_steady_flow_and_wrap_round_the_second() {
        let mut arrivals = [2; PHASES];
        (arrivals[63], arrivals[0], arrivals[30]) = (22, 22, 20);
        let clump = |requests, phases| Clump { requests, span_s: phases / 64.0 };
        assert_eq!(take(&mut arrivals), [clump(40, 1.0), clump(18, 0.0)]);
        assert!(is_evenly_spaced(&arrivals));
    }

    #[test]
    fn poisson_arrivals_have_next_to_none() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for rps in [3.0, 40.0, 1_000.0] {
            let phase = Poisson::new(rps / 64.0).unwrap();
            let mut second = || std::array::from_fn(|_| phase.sample(&mut rng) as u64);
            let found: usize = (0..3_000).map(|_| take(&mut second()).len()).sum();
            let even = (0..3_000).filter(|_| is_evenly_spaced(&second())).count();
            assert!(found <= 4 && even <= 150, "{found} and {even} at {rps} requests/s");
        }
    }
}
