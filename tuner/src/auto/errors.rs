//! The errors to expect of the forecast, in each band of rates, far tail included.
//!
//! A band's own errors are drawn toward those of all bands, and those toward a two-sided exponential,
//! each by a prior that is worth so many seconds. A small share is then moved further out.

use super::{
    histogram::STEP,
    hold::{BAND, HoldRecord},
};

/// The bins of `LOG_ERRORS`.
const FIRST_BIN: i32 = -100;
pub(super) const BINS: usize = 251;

// Fitted on the two benchmark suites, and on drawn settings.
const PRIOR_S: f64 = 120.0;
/// The prior's mean logarithm, for starts of this length or longer. For shorter ones it falls with the cube root.
const PRIOR_LOG_ERROR: f64 = 0.22;
const PRIOR_STARTUP_S: f64 = 20.0;
/// The usual mean is worth so many seconds against this multiple of the service's own mean rise, which
/// stays within these ratios of it.
const USUAL_SCALE_S: f64 = 3_600.0;
const OWN_RISES: f64 = 3.0;
const OWN_SCALE_RANGE: (f64, f64) = (0.4, 1.3);
const ALL_BANDS_S: f64 = 200.0;
const NEIGHBOUR_WEIGHT: f64 = 0.5;
/// A rise that was seen at a lower rate grows with this power of the rate: 0 would add, and 1 multiply.
const RISE_POWER: f64 = 0.6;
/// But it grows to at most this many times the requests a second.
const MAX_RISE_GROWTH: f64 = 3.0;
/// The largest error has not come yet. For this many seconds of those seen, but at most for this share,
/// errors are taken to lie this many times as far above their median.
const UNSEEN_S: f64 = 300.0;
const MAX_UNSEEN_SHARE: f64 = 0.05;
const UNSEEN_STRETCH: f64 = 2.0;

/// By bin, from the lowest; they add up to 1.
pub(super) type Shares = [f64; BINS];

/// Each band's logarithm of the rate, ascending, with its errors. There is at least one.
pub(super) fn by_band(record: &HoldRecord, startup_s: f64) -> Vec<(f64, Shares)> {
    let scale = prior_scale(record, startup_s);
    let prior: Shares = std::array::from_fn(|index| {
        STEP / (2.0 * scale) * (-(f64::from(FIRST_BIN + index as i32) * STEP).abs() / scale).exp()
    });
    let unseen_share = (UNSEEN_S / record.rates.total().max(1.0)).min(MAX_UNSEEN_SHARE);
    let mut bands = record.errors.keys().copied();
    let lowest = bands.next().unwrap_or(0);
    let errors_in = |band: i32| {
        let all = mix(record, band, |_| 1.0, &prior, PRIOR_S);
        let nearness = |other: i32| {
            [1.0, NEIGHBOUR_WEIGHT].get(other.abs_diff(band) as usize).copied().unwrap_or(0.0)
        };
        let (own, unseen) = (mix(record, band, nearness, &all, ALL_BANDS_S), stretched(&all));
        std::array::from_fn(|index| own[index] + unseen_share * (unseen[index] - own[index]))
    };
    (lowest..=bands.next_back().unwrap_or(lowest))
        .map(|band| (f64::from(band) * BAND, errors_in(band)))
        .collect()
}

/// The prior's mean logarithm: at first the usual one, and then a multiple of this service's own mean rise.
fn prior_scale(record: &HoldRecord, startup_s: f64) -> f64 {
    let usual = PRIOR_LOG_ERROR * (startup_s / PRIOR_STARTUP_S).clamp(0.1, 1.0).cbrt();
    let lowest = record.errors.keys().next().copied().unwrap_or(0);
    let seen = mix(record, lowest, |_| 1.0, &[0.0; BINS], 1e-9);
    let rises = seen.iter().skip(median(&seen)).zip(0..);
    let mean_rise: f64 = rises.map(|(share, bins)| 2.0 * share * STEP * f64::from(bins)).sum();
    let own = (OWN_RISES * mean_rise).clamp(OWN_SCALE_RANGE.0 * usual, OWN_SCALE_RANGE.1 * usual);
    let seconds: f64 = record.errors.values().map(|band| band.seconds).sum();
    usual * (own / usual).powf(seconds / (seconds + USUAL_SCALE_S))
}

fn median(errors: &Shares) -> usize {
    let below = errors.iter().scan(0.0, |sum, error| {
        *sum += error;
        Some(*sum)
    });
    below.take_while(|sum| *sum < 0.5).count()
}

/// The errors of the bands, each with its weight and as it would be in `band`, and `usual` as if seen for `usual_s`.
fn mix(
    record: &HoldRecord,
    band: i32,
    weight_of: impl Fn(i32) -> f64,
    usual: &Shares,
    usual_s: f64,
) -> Shares {
    let (mut seen, mut seconds) = ([0.0; BINS], 0.0);
    for (other, errors) in record.errors.iter().filter(|pair| weight_of(*pair.0) > 0.0) {
        let (weight, rate_ratio) = (weight_of(*other), (f64::from(other - band) * BAND).exp());
        let shrink = rate_ratio.powf(1.0 - RISE_POWER).min(MAX_RISE_GROWTH * rate_ratio);
        seconds += weight * errors.seconds;
        for (mut bin, units) in errors.histogram.bins() {
            if bin > 0 && shrink < 1.0 {
                bin = (((f64::from(bin) * STEP).exp_m1() * shrink).ln_1p() / STEP).round() as i32;
            }
            seen[(bin - FIRST_BIN).clamp(0, BINS as i32 - 1) as usize] += weight * units;
        }
    }
    let units: f64 = seen.iter().sum();
    let seen_share = if units > 0.0 { seconds / (seconds + usual_s) } else { 0.0 };
    std::array::from_fn(|index| {
        seen_share * seen[index] / units.max(1e-30) + (1.0 - seen_share) * usual[index]
    })
}

fn stretched(errors: &Shares) -> Shares {
    let median = median(errors);
    let mut moved = [0.0; BINS];
    for (index, error) in errors.iter().enumerate() {
        let further = index.saturating_sub(median) as f64 * (UNSEEN_STRETCH - 1.0);
        moved[(index + further as usize).min(BINS - 1)] += error;
    }
    moved
}

#[cfg(test)]
mod tests {
    use super::{super::hold::LOG_ERRORS, *};

    #[test]
    fn a_burst_from_idle_weighs_on_its_own_band_and_little_on_a_busy_one() {
        assert_eq!(
            [FIRST_BIN, FIRST_BIN + BINS as i32 - 1].map(|bin| f64::from(bin) * STEP),
            [*LOG_ERRORS.start(), *LOG_ERRORS.end()]
        );
        let mut record = HoldRecord::default();
        for (band, log_error, seconds) in [(-10, 3.0, 100.0), (10, 0.0, 900.0)] {
            let errors = record.errors.entry(band).or_default();
            errors.histogram.add(log_error, seconds);
            errors.seconds = seconds;
            record.rates.add(f64::from(band) * BAND, seconds);
        }
        let bands = by_band(&record, 20.0);
        let over_eightfold =
            |shares: &Shares| shares[(8f64.ln() / STEP) as usize + 100..].iter().sum::<f64>();
        assert!(bands.iter().all(|band| (band.1.iter().sum::<f64>() - 1.0).abs() < 0.01));
        assert!(over_eightfold(&bands[0].1) > 0.3 && over_eightfold(&bands[20].1) < 0.001);
    }
}
