use std::ops::Range;

use super::*;
use crate::learn::cycle::tests::{is_period_of_pulse, pulse};

const EPOCH_S: u32 = 1_800_000_000;
const STARTUP_S: f64 = 10.0;

/// Returns the last outlook.
fn watch(
    forecaster: &mut Forecaster,
    seconds: Range<u32>,
    sight: Sight,
    rps_at: impl Fn(u32) -> f64,
) -> Outlook {
    let mut last = Outlook::default();
    for second in seconds {
        forecaster.set_clock(f64::from(EPOCH_S + second));
        last = forecaster.observe(sight, rps_at(second), STARTUP_S);
    }
    last
}

fn restarted(forecaster: &Forecaster) -> Forecaster {
    let saved = serde_json::to_string(forecaster.memory().unwrap()).unwrap();
    let memory: ForecastMemory = serde_json::from_str(&saved).unwrap();
    assert!(memory.is_sane());
    let mut next = Forecaster::default();
    next.restore(memory);
    next
}

#[test]
fn a_level_is_kept_and_a_ramp_is_led() {
    let level = watch(&mut Forecaster::default(), 0..900, Sight::Full, |_| 40.0);
    assert!(
        (level.ahead_rps - 40.0).abs() < 0.01 && level.spread_rps < 0.5 && level.steady_s > 800.0
    );
    let ramp =
        watch(&mut Forecaster::default(), 0..900, Sight::Full, |second| 2.0 * f64::from(second));
    assert!((1_805.0..1_840.0).contains(&ramp.ahead_rps), "{ramp:?}");
}

#[test]
fn a_restored_forecast_is_in_phase_after_a_gap_of_any_length() {
    let mut first = Forecaster::default();
    watch(&mut first, 0..3_050, Sight::Full, pulse);
    for gap_s in [0, 37, 230, 490] {
        let (mut next, mut stayed, back_s) = (restarted(&first), first.clone(), 3_050 + gap_s);
        watch(&mut stayed, 3_050..back_s, Sight::Blind, pulse);
        let pulse_s = (back_s / 200 + 1) * 200;
        let early = watch(&mut next, back_s..pulse_s - 50, Sight::Full, pulse);
        let ahead_rps = |second| watch(&mut next, second..second + 1, Sight::Full, pulse).ahead_rps;
        let due_rps = (pulse_s - 50..pulse_s - 1).map(ahead_rps).fold(0.0, f64::max);
        assert!(due_rps > early.ahead_rps + 10.0, "{gap_s}: {early:?}, {due_rps}");
        watch(&mut stayed, back_s..pulse_s - 1, Sight::Full, pulse);
        assert_eq!(next.learned.cycles, stayed.learned.cycles, "{gap_s}");
    }
    let fresh = watch(&mut Forecaster::default(), 3_050..3_195, Sight::Full, pulse);
    assert!(fresh.ahead_rps < 25.0);
}

#[test]
fn a_clock_that_went_back_costs_the_cycles() {
    let mut first = Forecaster::default();
    assert!(is_period_of_pulse(watch(&mut first, 0..3_050, Sight::Full, pulse).cycle_s));
    assert_eq!(watch(&mut restarted(&first), 1_000..1_010, Sight::Full, pulse).cycle_s, None);
}

#[test]
fn a_weekly_step_is_foretold_in_the_second_week() {
    let rps_at = |second: u32| if second % WEEK_S as u32 >= 1_800 { 300.0 } else { 50.0 };
    let mut first = Forecaster::default();
    assert!(watch(&mut first, 0..1_795, Sight::Full, rps_at).ahead_rps < 51.0);
    watch(&mut first, 1_795..2_400, Sight::Full, rps_at);
    for (days, is_foretold) in [(7, true), (6, false)] {
        let start_s = days * 86_400;
        let due = watch(&mut restarted(&first), start_s..start_s + 1_795, Sight::Full, |_| 50.0);
        assert_eq!(due.ahead_rps > 150.0, is_foretold, "{due:?}");
        assert_eq!(due.cycle_s == Some(WEEK_S), is_foretold);
    }
}

#[test]
fn a_partial_rate_teaches_nothing_and_is_a_lower_bound() {
    let mut forecaster = Forecaster::default();
    watch(&mut forecaster, 0..600, Sight::Full, |_| 100.0);
    let mut blind = forecaster.clone();
    watch(&mut blind, 600..903, Sight::Blind, |_| 0.0);
    let low = watch(&mut forecaster, 600..900, Sight::Partial, |_| 40.0);
    let high = watch(&mut forecaster, 900..903, Sight::Partial, |_| 400.0);
    assert!((low.ahead_rps - 100.0).abs() < 0.01, "{low:?}");
    assert!((350.0..=400.0).contains(&high.ahead_rps), "{high:?}");
    assert_eq!(forecaster.memory(), blind.memory());
}

#[test]
fn a_memory_that_no_forecaster_left_is_refused() {
    let sound = serde_json::to_string(&ForecastMemory::default()).unwrap();
    for (good, bad) in [
        ("\"sample_s\":15", "\"sample_s\":0"),
        ("\"period_samples\":null", "\"period_samples\":18446744073709551615"),
        ("\"weights\":[0.35", "\"weights\":[1e300"),
    ] {
        let spoilt: ForecastMemory = serde_json::from_str(&sound.replace(good, bad)).unwrap();
        assert!(!spoilt.is_sane(), "{bad}");
    }
}
