//! Gaps and strays in logs.

use super::*;

/// A minute of five requests a second from each of these moments, and single requests at the others.
fn log(minutes_s: &[f64], singles_s: &[f64], origin_s: f64) -> String {
    let times_s = minutes_s
        .iter()
        .flat_map(|from_s| (0..300).map(move |index| from_s + 0.1 + 0.2 * f64::from(index)));
    times_s
        .chain(singles_s.iter().copied())
        .fold("time_s\n".to_owned(), |text, time_s| text + &format!("{}\n", origin_s + time_s))
}

#[test]
fn a_gap_is_cut_out_unless_it_is_to_be_kept() {
    let log = log(&[0.0, 3_660.0], &[], 1.7e9);
    let recording = parse(log.clone()).unwrap();
    assert_eq!(
        (recording.traffic.expected_requests(), recording.traffic.duration_s()),
        (600.0, 120.0)
    );
    assert_says(&recording, "no data for 1h from 2023-11-14 22:14:20 UTC");
    assert_eq!(parse_with(log, &["--gaps", "keep"]).unwrap().traffic.duration_s(), 3_720.0);
}

#[test]
fn strays_do_not_stretch_the_run_however_far_off() {
    let scattered_s = [-9e6, -8e6, -7e6, -6e6, 6e6, 7e6, 8e6];
    for (singles_s, origin_s) in
        [(&[-1.7e9][..], 1.7e9), (&[9e7], 1.7e9), (&scattered_s, 1.7e9), (&[2e6], 0.0)]
    {
        let recording = parse(log(&[0.0], singles_s, origin_s)).unwrap();
        assert_eq!(recording.traffic.expected_requests(), 300.0 + singles_s.len() as f64);
        assert_eq!(recording.traffic.duration_s(), 60.0, "{singles_s:?}");
        assert_says(&recording, &format!("Stray: {} request", singles_s.len()));
    }
}

#[test]
fn habitual_silences_and_those_of_a_made_trace_are_traffic() {
    let hourly_s: Vec<f64> = (0..10).map(|hour| 3_600.0 * f64::from(hour)).collect();
    for (minutes_s, origin_s, duration_s) in
        [(&hourly_s[..], 1.7e9, 32_460.0), (&[0.0, 3_660.0], 0.0, 3_720.0)]
    {
        let log = log(minutes_s, &[], origin_s);
        let recording = parse(log.clone()).unwrap();
        assert_eq!(recording.traffic.duration_s(), duration_s);
        assert_says(&recording, "--gaps cut");
        assert_eq!(
            parse_with(log, &["--gaps", "cut"]).unwrap().traffic.duration_s(),
            60.0 * minutes_s.len() as f64
        );
    }
}

#[test]
fn a_log_that_is_kept_as_counts_loses_its_gap_too() {
    let mut requests = Requests::default();
    for index in 0..2_000_002 {
        let stamp_s = 1.7e9 + 0.5 + f64::from(index % 2) * 9_000.0 + f64::from(index % 4 / 2);
        requests
            .add(Entry {
                stamp_s,
                marks_end: false,
                latency_s: None,
                is_served: true,
                is_ignored: None,
            })
            .unwrap();
    }
    let per_second = vec![500_001, 500_000, 500_001, 500_000];
    assert_eq!(requests.finish(1).unwrap().traffic, Traffic::Counts { per_second });
}
