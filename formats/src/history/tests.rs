mod rolled_up;

use std::path::{Path, PathBuf};

use common::message::{Digest, JudgedDigest};
use rusqlite::Connection;
use tempfile::TempDir;

use super::{schema::MIGRATIONS, *};

/// One frozen sample for each version, all with the same seconds. From version 3 there is an earlier minute too.
const SAMPLES: [&str; MIGRATIONS.len()] = [
    include_str!("../../samples/history-v1.sql"),
    include_str!("../../samples/history-v2.sql"),
    include_str!("../../samples/history-v3.sql"),
];

fn file_from(sql: &str) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history.sqlite");
    Connection::open(&path).unwrap().execute_batch(sql).unwrap();
    (folder, path)
}

fn only_service(path: &Path) -> ServiceHistory {
    ServiceHistory::open(path, stored_services(path).unwrap().remove(0), 0.0).unwrap()
}

fn number(path: &Path, sql: &str) -> u32 {
    Connection::open(path).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

#[test]
fn every_version_opens_whole_before_and_after_migration() {
    let assert_whole = |path: &Path| {
        let service = stored_services(path).unwrap().remove(0);
        let history = ServiceHistory::open(path, service, 1_798_196_400.0).unwrap();
        let rates: Vec<f64> =
            history.seen_seconds(10).unwrap().iter().map(|second| second.rps).collect();
        assert_eq!(rates, [40.0, 44.0]);
        assert_eq!(history.last_service_s().unwrap(), Some(0.2));
        assert_eq!(history.totals_by_minute().unwrap()[0].violation_pct(), Some(50.0));
        assert_eq!(history.events(10).unwrap()[0].kind, EventKind::Order);
        assert_eq!(history.series(60.0, 10).unwrap().twin.predicted_mean_s, [0.24]);
    };
    for sample in SAMPLES {
        let (_folder, path) = file_from(sample);
        assert_whole(&path);
        HistoryWriter::open(&path).unwrap();
        assert_whole(&path);
    }
}

#[test]
fn a_newer_file_is_refused() {
    let (_folder, path) = file_from(&format!("PRAGMA user_version = {}", MIGRATIONS.len() + 1));
    for error in [HistoryWriter::open(&path).err().unwrap(), stored_services(&path).err().unwrap()]
    {
        assert!(error.to_string().contains("newer") && !may_pass(&error), "{error}");
    }
}

#[test]
fn a_migration_runs_once_and_whole_or_not_at_all() {
    let (_folder, path) = file_from(SAMPLES[0]);
    let migrate = |sql| schema::open_to_write(&path, &[MIGRATIONS[0], sql]).is_ok();
    let version_and_rate = || {
        [
            number(&path, "PRAGMA user_version"),
            number(&path, "SELECT CAST(min(rps) AS INTEGER) FROM seconds"),
        ]
    };
    assert!(!migrate("UPDATE seconds SET rps = rps + 1; DELETE FROM no_such_table;"));
    assert_eq!(version_and_rate(), [1, 40]);
    for _ in 0..2 {
        assert!(migrate("UPDATE seconds SET rps = rps + 1;"));
        assert_eq!(version_and_rate(), [2, 41]);
    }
}

fn digest() -> Digest {
    Digest {
        sequence: 0,
        uptime_s: 0.0,
        rps: Some(1.5),
        failed_rps: 0.0,
        percentile_s: None,
        violated: None,
        service_s: Some(0.2),
        counts: Default::default(),
        verdict: Default::default(),
    }
}

#[test]
fn totals_count_each_seen_second_once_and_outlive_it() {
    let (_folder, path) = file_from(SAMPLES[1]);
    let start_s = 1_798_196_400.0;
    let second = |offset_s: f64, latency_s, rps: Option<f64>| {
        let (judged_requests, slow_requests) = rps.map_or((0.0, 0.0), |rps| (rps, 1.0));
        let digest = Digest { rps, ..digest() };
        let digest = JudgedDigest {
            digest,
            judged_requests,
            slow_requests,
            request_latency_s: Some(latency_s),
        };
        HistoryRow::Second { unix_s: start_s + offset_s, digest }
    };
    let (new, repeated) = (second(2.0, 0.6, Some(16.0)), second(2.1, 0.6, Some(16.0)));
    let rows = [new, repeated, second(3.0, 0.6, None), second(4.0, 0.3, Some(9.0))];
    let mut writer = HistoryWriter::open(&path).unwrap();
    writer.write(rows.iter().map(|row| ("edge", "api", row)), None).unwrap();
    let mut totals_after = |days: f64| {
        let now_unix_s = start_s + days * 86_400.0;
        let retention =
            Retention { now_unix_s, oldest_unix_s: now_unix_s - 60.0, max_bytes: i64::MAX };
        writer.write([], Some(retention)).unwrap();
        TotalsSpan::ALL.map(|span| only_service(&path).request_totals(span, 0.6).unwrap())
    };
    let totals = RequestTotals { seen_s: 3.0, judged_requests: 100.0, slow_requests: 4.0 };
    let whole = vec![(start_s as i64, totals)];
    assert_eq!(totals_after(0.5), [whole.clone(), whole.clone()]);
    assert_eq!(number(&path, "SELECT count(*) FROM seconds"), 0);
    assert_eq!(totals_after(366.0), [vec![], whole]);
    assert_eq!(totals_after(368.0), [vec![], vec![]]);
}

#[test]
fn retention_bounds_age_and_size() {
    let (_folder, path) = file_from("");
    let rows: Vec<_> = (1..=20_000)
        .map(|second| HistoryRow::Second { unix_s: second.into(), digest: digest().into() })
        .collect();
    let mut writer = HistoryWriter::open(&path).unwrap();
    writer.write(rows.iter().map(|row| ("edge", "api", row)), None).unwrap();
    let mut prune = |oldest_unix_s, max_bytes| {
        writer
            .write([], Some(Retention { now_unix_s: 20_000.0, oldest_unix_s, max_bytes }))
            .unwrap()
            .unwrap()
            .bytes_in_use
    };
    let count = || number(&path, "SELECT count(*) FROM seconds");

    assert!(prune(10_000.5, i64::MAX) > 200_000);
    assert_eq!(count(), 10_000);
    assert!(prune(0.0, 200_000) <= 200_000);
    assert!(count() > 1_000);
    assert_eq!(
        number(&path, "SELECT max(unix_ms) FROM seconds"),
        20_000_000,
        "the newest rows stay"
    );
}
