use common::{Name, message::Verdict};
use rusqlite::Connection;

use super::*;

fn key() -> Key {
    (Name::sanitized("edge"), Name::sanitized("api"))
}

fn open(folder: &tempfile::TempDir) -> anyhow::Result<(History, JoinHandle<()>)> {
    History::open(
        folder.path().join("history.sqlite"),
        &CoordinatorConfig::default(),
        Arc::default(),
    )
}

fn rates(history: &History) -> Vec<f64> {
    history.seen_seconds(&key(), process::unix_s()).unwrap().iter().map(|second| second.0).collect()
}

fn digest(rps: Option<f64>) -> Digest {
    let (counts, verdict) = (Default::default(), Verdict::default());
    Digest {
        sequence: 0,
        uptime_s: 0.0,
        rps,
        failed_rps: 0.0,
        percentile_s: None,
        violated: None,
        service_s: Some(0.2),
        counts,
        verdict,
    }
}

#[test]
fn repeated_seconds_are_stored_once_and_blind_ones_are_no_traffic() {
    let (folder, start_s) = (tempfile::tempdir().unwrap(), process::unix_s() - 100.0);
    let (history, writer) = open(&folder).unwrap();
    for (offset_s, rps) in
        [(0.0, Some(4.5)), (1.0, Some(4.5)), (1.05, Some(4.5)), (2.0, None), (50.0, Some(7.0))]
    {
        history.add_second(&key(), start_s + offset_s, digest(rps));
    }
    history.close(writer);
    assert_eq!(rates(&history), [4.5, 4.5, 7.0]);
    assert!(
        history.series(&key(), 200.0, 100).unwrap().rps.contains(&None),
        "the gap shows in charts"
    );
}

#[test]
fn retention_bounds_age_and_size() {
    let (folder, now_s) = (tempfile::tempdir().unwrap(), process::unix_s());
    let (history, writer) = open(&folder).unwrap();
    (0..20_000)
        .for_each(|age_s| history.add_second(&key(), now_s - f64::from(age_s), digest(Some(1.5))));
    history.close(writer);
    let database = Connection::open(&*history.path).unwrap();
    let span = || {
        database
            .query_row("SELECT count(*), max(unix_ms) / 1e3 FROM seconds", [], |row| {
                <(u32, f64)>::try_from(row)
            })
            .unwrap()
    };

    assert!(write::prune(&database, now_s - 9_999.5, i64::MAX).unwrap() > 200_000);
    assert_eq!(span().0, 10_000);
    assert!(write::prune(&database, 0.0, 200_000).unwrap() <= 200_000);
    assert!(span().0 > 1_000 && now_s - span().1 < 0.01, "the newest rows stay");
}

#[test]
fn version_1_opens_whole_and_a_newer_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let database = Connection::open(folder.path().join("history.sqlite")).unwrap();
    database.execute_batch(include_str!("../../samples/history-v1.sql")).unwrap();
    let (history, writer) = open(&folder).unwrap();
    history.close(writer);
    let ever_s = process::unix_s();
    assert_eq!(rates(&history), [40.0, 44.0]);
    assert_eq!(history.events(&key(), ever_s, 10).unwrap()[0].kind, EventKind::Order);
    assert_eq!(history.series(&key(), ever_s, 10).unwrap().twin.predicted_mean_s, [0.24]);

    database.execute_batch("PRAGMA user_version = 2").unwrap();
    assert!(format!("{:#}", open(&folder).err().unwrap()).contains("newer"));
}
