use common::{
    Name,
    message::{Digest, Verdict},
};

use super::*;

fn key() -> ServiceKey {
    ServiceKey { cluster: Name::sanitized("edge"), service: Name::sanitized("api") }
}

fn open(folder: &tempfile::TempDir) -> anyhow::Result<(History, JoinHandle<()>)> {
    History::open(
        folder.path().join("history.sqlite"),
        &CoordinatorConfig::default(),
        Arc::default(),
    )
}

fn rates(history: &History) -> Vec<f64> {
    let seconds = history.recent(&key(), 200.0).unwrap().seen_seconds(100).unwrap();
    seconds.iter().map(|second| second.rps).collect()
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
        history.recent(&key(), 200.0).unwrap().series(200.0, 100).unwrap().rps.contains(&None),
        "the gap shows in charts"
    );
}

#[test]
fn a_damaged_file_is_refused_with_a_remedy() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("history.sqlite"), [7; 4_096]).unwrap();
    assert!(format!("{:#}", open(&folder).err().unwrap()).contains("move it away"));
}
