//! Service-time models fitted to timings.

use common::service_time::ServiceTime;

const EMPIRICAL_POINTS: usize = 1_001;

/// The quantile of ascending values, between its two neighbours; 0 if there are none.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let position = share * sorted.len().saturating_sub(1) as f64;
    let at = |index: f64| sorted.get(index as usize).copied().unwrap_or(0.0);
    at(position.floor()) + position.fract() * (at(position.ceil()) - at(position.floor()))
}

/// The distribution of the timings themselves.
pub fn empirical(mut times_s: Vec<f64>) -> ServiceTime {
    times_s.sort_unstable_by(f64::total_cmp);
    let steps = (times_s.len().clamp(2, EMPIRICAL_POINTS) - 1) as f64;
    // A straight line up to the very slowest of many requests would overstate the mean.
    let share = |step: f64| step.clamp(0.1, steps - 0.1) / steps;
    ServiceTime::Empirical {
        quantiles_s: (0..=steps as u32)
            .map(|step| quantile(&times_s, share(f64::from(step))))
            .collect(),
    }
}
