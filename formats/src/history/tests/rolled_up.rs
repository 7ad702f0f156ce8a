//! What readers get once seconds have become minutes, and what a full file gives up.

use common::message::{Counts, Verdict};
use serde_json::Value;

use super::*;

const DAY_S: f64 = 86_400.0;
/// The start of an hour.
const START_S: f64 = 1_798_200_000.0;

/// Decisions a little over a second apart, with bursts, blind seconds and gaps; the log; and the twin's checks.
fn rows(seconds: u32) -> Vec<HistoryRow> {
    let mut rows = Vec::new();
    for number in (0..seconds).filter(|number| !(500..745).contains(&(number % 4_000))) {
        let unix_s = START_S + 1.0005 * f64::from(number);
        let requests = f64::from(if number % 97 == 0 { 900 } else { 30 + number * 7 % 23 });
        let is_seen = number % 1_000 < 930;
        let digest = Digest {
            rps: is_seen.then_some(requests),
            percentile_s: is_seen.then_some(requests / 101.0),
            violated: is_seen.then_some(number % 13 == 0),
            service_s: is_seen.then_some(0.1 + f64::from(number) / 1e7),
            counts: Counts { ready: 5 + number % 7, starting: number % 2, ..Counts::default() },
            verdict: Verdict { replicas: 6 + number % 5, ..Verdict::default() },
            ..digest()
        };
        let (judged_requests, slow_requests) = (requests, f64::from(number % 3));
        let digest =
            JudgedDigest { digest, judged_requests, slow_requests, request_latency_s: Some(0.6) };
        rows.push(HistoryRow::Second { unix_s, digest });
        if number % 10 == 0 {
            let (predicted_mean_s, observed_mean_s) = (requests / 99.0, requests / 103.0);
            rows.push(HistoryRow::TwinCheck {
                unix_s,
                predicted_mean_s,
                observed_mean_s,
                error: 0.1,
            });
        }
        if number % 60 == 0 {
            let kind = if number == 0 { EventKind::Order } else { EventKind::Scale };
            rows.push(HistoryRow::Event(HistoryEvent { unix_s, kind, text: "x".repeat(90) }));
        }
    }
    rows
}

fn write(writer: &mut HistoryWriter, rows: &[HistoryRow]) {
    writer.write(rows.iter().map(|row| ("edge", "api", row)), None).unwrap();
}

fn prune(writer: &mut HistoryWriter, now_unix_s: f64, max_bytes: i64) -> Pruned {
    let retention = Retention { now_unix_s, oldest_unix_s: 0.0, max_bytes };
    writer.write([], Some(retention)).unwrap().unwrap()
}

fn rates(path: &Path) -> Vec<(f64, f64)> {
    let mut rates = Vec::new();
    only_service(path).visit_rates(|unix_s, rps| rates.push((unix_s, rps))).unwrap();
    rates
}

fn assert_close(after: &Value, before: &Value, tolerance: f64) {
    match (after, before) {
        (Value::Object(after), Value::Object(before)) => {
            for (key, before) in before {
                // A minute's checks of the twin take the time of its seconds.
                let tolerance = if key == "unix_s" { 30.0 } else { 1e-9 };
                assert_close(&after[key], before, tolerance);
            }
        }
        (Value::Array(after), Value::Array(before)) => {
            assert_eq!(after.len(), before.len());
            for (after, before) in after.iter().zip(before) {
                assert_close(after, before, tolerance);
            }
        }
        (Value::Number(after), Value::Number(before)) => {
            let error = after.as_f64().unwrap() - before.as_f64().unwrap();
            assert!(error.abs() <= tolerance, "{after}, not {before}");
        }
        _ => assert_eq!(after, before),
    }
}

#[test]
fn every_reader_gets_the_same_from_minutes_as_from_their_seconds() {
    let (_folder, path) = file_from("");
    let mut writer = HistoryWriter::open(&path).unwrap();
    write(&mut writer, &rows(10_000));
    let figures = || {
        let history = only_service(&path);
        let account = history.request_totals(TotalsSpan::Hour, 0.6).unwrap();
        serde_json::json!({
            "charts": history.series(12_000.0, 100).unwrap(),
            "totals": history.totals_by_minute().unwrap(),
            "service_s": history.last_service_s().unwrap(),
            "log": history.events(1_000).unwrap(),
            "account": format!("{account:?}"),
        })
    };
    let (before, rates_before) = (figures(), rates(&path));
    // First a part, which ends within a chart's bucket, and then all.
    for (age_s, seconds_left) in [(DAY_S + 5_000.0, 4_000..5_000), (2.0 * DAY_S, 0..1)] {
        assert!(prune(&mut writer, START_S + age_s, i64::MAX).is_done);
        assert!(seconds_left.contains(&number(&path, "SELECT count(*) FROM seconds")));
        assert_close(&figures(), &before, 0.0);
        let rates = rates(&path);
        assert_eq!(rates.len(), rates_before.len());
        for (after, before) in rates.iter().zip(&rates_before) {
            assert!(
                after.1 == before.1 && (after.0 - before.0).abs() <= 0.5,
                "{after:?} {before:?}"
            );
        }
    }
    assert_eq!(number(&path, "SELECT count(*) FROM twin_checks"), 0);
    assert_eq!(only_service(&path).series(12_000.0, 2_000).unwrap().bucket_s, 60.0);
}

#[test]
fn a_second_that_comes_after_its_minute_was_rolled_up_counts_too() {
    let (_folder, path) = file_from("");
    let mut writer = HistoryWriter::open(&path).unwrap();
    for offset_s in [30.0, 10.0] {
        write(
            &mut writer,
            &[HistoryRow::Second { unix_s: START_S + offset_s, digest: digest().into() }],
        );
        prune(&mut writer, START_S + 2.0 * DAY_S, i64::MAX);
    }
    assert_eq!(rates(&path), [(START_S + 10.0, 1.5), (START_S + 30.0, 1.5)]);
    assert_eq!(only_service(&path).totals_by_minute().unwrap()[0].seconds, 2.0);
}

#[test]
fn older_versions_are_rolled_up_and_the_frozen_minute_reads_as_it_was_written() {
    for sample in &SAMPLES[..2] {
        let (_folder, path) = file_from(sample);
        let before = rates(&path);
        prune(&mut HistoryWriter::open(&path).unwrap(), START_S + 2.0 * DAY_S, i64::MAX);
        assert_eq!((number(&path, "SELECT sum(seconds) FROM minutes"), rates(&path)), (2, before));
    }
    let (_folder, path) = file_from(SAMPLES[2]);
    let at_s = 1_798_023_600.0;
    assert_eq!(rates(&path)[..3], [(at_s, 40.0), (at_s + 1.0, 38.0), (at_s + 9.0, 301.0)]);
    let series = only_service(&path).series(3.0 * DAY_S, 100).unwrap();
    assert_eq!((series.unix_s[0], series.ready_replicas[0]), (at_s + 3.75, Some(9.0)));
    assert_eq!((series.percentile_s[0], series.twin.observed_mean_s[0]), (Some(0.7), 0.3));
}

#[test]
fn a_full_file_gives_up_single_seconds_then_its_old_log_and_only_then_any_time() {
    let (_folder, path) = file_from("");
    let mut writer = HistoryWriter::open(&path).unwrap();
    let (rows, now_s) = (rows(260_000), START_S + 260_130.0);
    write(&mut writer, &rows);
    let [all_seconds, all_events] =
        ["seconds", "events"].map(|table| number(&path, &format!("SELECT count(*) FROM {table}")));
    let kept = || {
        [
            "SELECT count(*) FROM seconds",
            "SELECT count(*) + (SELECT sum(seconds) FROM minutes) FROM seconds",
            "SELECT count(*) FROM events",
            "SELECT count(*) FROM events WHERE kind = 3",
        ]
        .map(|sql| number(&path, sql))
    };
    // Nothing is dropped for a size that rolling up has yet to bring down.
    assert!(!prune(&mut writer, now_s, 1).is_done);
    assert_eq!(kept()[1..3], [all_seconds, all_events]);

    let mut max_bytes = prune(&mut writer, now_s, i64::MAX).bytes_in_use;
    let mut stages = Vec::new();
    while kept()[1] == all_seconds {
        max_bytes -= max_bytes / 20;
        assert!(prune(&mut writer, now_s, max_bytes).bytes_in_use <= max_bytes);
        let [seconds, in_all, events, orders] = kept();
        assert!(seconds > 6_700, "{seconds}");
        stages.push((seconds > 7_260, events == all_events, in_all == all_seconds, orders));
    }
    stages.dedup();
    stages.retain(|stage| *stage != (false, true, true, 1));
    assert_eq!(stages, [(true, true, true, 1), (false, false, true, 1), (false, false, false, 0)]);

    let minutes = number(&path, "SELECT count(*) FROM minutes");
    let bytes = number(&path, "SELECT sum(pgsize) FROM dbstat WHERE name = 'minutes'");
    assert!(bytes / minutes < 180, "{bytes} bytes for {minutes} minutes");
}
