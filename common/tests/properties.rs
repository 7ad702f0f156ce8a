//! What holds of sketches and units for any value. The seed is fixed, so a failure repeats.

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use simuscale_common::{
    Sketch,
    units::{ByteCount, Seconds, Share},
};

/// From 2 µs to an hour, each order of magnitude as likely as any other.
fn times_s() -> impl Strategy<Value = Vec<f64>> {
    vec((-5.7..3.55).prop_map(|exponent| 10f64.powf(exponent)), 1..200)
}

fn sketch_of(times_s: &[f64]) -> Sketch {
    let mut sketch = Sketch::default();
    for &time_s in times_s {
        sketch.record(time_s);
    }
    sketch
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn merged_parts_are_the_sketch_of_the_whole(times_s in times_s(), cut in any::<prop::sample::Index>()) {
        let (first, second) = times_s.split_at(cut.index(times_s.len() + 1));
        let mut merged = sketch_of(first);
        merged.merge(&sketch_of(second));
        prop_assert_eq!(merged, sketch_of(&times_s));
    }

    #[test]
    fn a_quantile_is_within_a_bucket_of_the_exact_one(mut times_s in times_s(), percent in 0..=100usize) {
        let estimate_s = sketch_of(&times_s).quantile_s(percent as f64 / 100.0).unwrap();
        times_s.sort_by(f64::total_cmp);
        let exact_s = times_s[(percent * times_s.len()).div_ceil(100).max(1) - 1];
        prop_assert!((estimate_s / exact_s - 1.0).abs() <= 1.0 / 32.0, "{estimate_s} for {exact_s}");
    }

    #[test]
    fn only_times_near_a_limit_can_be_miscounted(times_s in times_s(), limit_s in 1e-3..10.0) {
        let up_to = |end_s: f64| times_s.iter().filter(|time_s| **time_s <= end_s).count() as f64;
        let bounds = up_to(limit_s * 32.0 / 33.0)..=up_to(limit_s * 33.0 / 32.0);
        prop_assert!(bounds.contains(&sketch_of(&times_s).count_within(limit_s)));
    }

    #[test]
    fn a_sketch_survives_the_wire(times_s in times_s()) {
        let sketch = sketch_of(&times_s);
        let bytes = rmp_serde::to_vec(&sketch).unwrap();
        prop_assert_eq!(rmp_serde::from_slice::<Sketch>(&bytes).unwrap(), sketch);
    }

    #[test]
    fn a_duration_reads_as_typed_and_as_printed(
        count in 0..3_000u32,
        (unit, unit_s) in prop::sample::select(&[("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("H", 3_600.0), ("d", 86_400.0)]),
    ) {
        let typed: Seconds = format!(" {count}{unit}").parse().unwrap();
        let printed: Seconds = typed.to_string().parse().unwrap();
        for read in [typed, printed] {
            prop_assert!((read.0 - f64::from(count) * unit_s).abs() < 1e-9, "{read:?}");
        }
    }

    #[test]
    fn a_share_reads_as_printed(millionths in 0..=1_000_000u32) {
        let share = Share(f64::from(millionths) / 1e6);
        prop_assert!((share.to_string().parse::<Share>().unwrap().0 - share.0).abs() < 1e-12);
    }

    #[test]
    fn a_size_reads_by_its_unit(
        count in 0..100_000u64,
        (unit, bytes) in prop::sample::select(&[("Ki", 1 << 10), ("Mi", 1 << 20), ("GiB", 1 << 30), ("MB", 1_000_000u64)]),
    ) {
        prop_assert_eq!(format!("{count}{unit}").parse(), Ok(ByteCount(count * bytes)));
    }
}
