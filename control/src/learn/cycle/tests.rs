use super::*;

/// 100 for the first 30 s of every 200, and otherwise 20.
pub(crate) fn pulse(second: u32) -> f64 {
    if second % 200 < 30 { 100.0 } else { 20.0 }
}

/// The score hardly grows with the strength of a correlation, so a sharp pulse may be found one block off.
pub(crate) fn is_period_of_pulse(period_s: Option<f64>) -> bool {
    period_s.is_some_and(|period_s| (period_s - 200.0).abs() <= SAMPLES_PER_BLOCK as f64)
}

fn after(seconds: u32, rps_at: impl Fn(u32) -> Option<f64>) -> Cycle {
    let mut cycle = Cycle::new(1);
    for second in 0..seconds {
        cycle.observe(rps_at(second));
    }
    cycle
}

#[test]
fn a_pulse_is_found_and_foretold_and_a_single_burst_is_no_cycle() {
    let (cycle, early) =
        [2_995, 2_930].map(|seconds| after(seconds, |second| Some(pulse(second)))).into();
    assert!(is_period_of_pulse(cycle.period_s()));
    assert!(cycle.expected_change_rps(12, 30, 5) > 30.0);
    assert_eq!(early.expected_change_rps(12, 30, 5), 0.0);
    assert_eq!(after(3_000, |second| Some(pulse(second.clamp(1_199, 1_250)))).period_s(), None);
}

#[test]
fn unknown_seconds_keep_the_phase_and_are_no_round() {
    let mut cycle =
        after(3_395, |second| (!(2_970..3_330).contains(&second)).then(|| pulse(second)));
    assert!(is_period_of_pulse(cycle.period_s()));
    cycle.period_samples = Some(200);
    // Of the last four rounds, two were seen.
    assert_eq!(cycle.expected_change_rps(12, 15, 5), 2.0 * 80.0 / 2.5);
}
