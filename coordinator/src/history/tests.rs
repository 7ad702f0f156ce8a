use common::{
    Name,
    message::{Digest, Verdict},
};

use super::*;

fn key() -> ServiceKey {
    ServiceKey { cluster: Name::sanitized("edge"), service: Name::sanitized("api") }
}

fn open(folder: &tempfile::TempDir) -> anyhow::Result<(History, JoinHandle<()>)> {
    let path = folder.path().join("history.sqlite");
    let (history, file) = History::new(path, &CoordinatorConfig::default(), Arc::default());
    Ok((history, file.open()?))
}

fn rates(history: &History) -> Vec<f64> {
    let seconds = history.read(&key(), 200.0, |recent| recent.seen_seconds(100)).unwrap();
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
        history
            .read(&key(), 200.0, |recent| recent.series(200.0, 100))
            .unwrap()
            .rps
            .contains(&None),
        "the gap shows in charts"
    );
}

#[test]
fn r12_a_file_damaged_at_its_start_or_in_its_middle_is_set_aside() {
    for damaged_share in [0.0, 0.5] {
        let (folder, start_s) = (tempfile::tempdir().unwrap(), process::unix_s() - 5_000.0);
        let (history, writer) = open(&folder).unwrap();
        for offset_s in 0..4_000 {
            history.add_second(&key(), start_s + f64::from(offset_s), digest(Some(1.0)));
        }
        history.close(writer);
        let path = folder.path().join("history.sqlite");
        let mut bytes = std::fs::read(&path).unwrap();
        let from = (bytes.len() as f64 * damaged_share) as usize;
        bytes[from..from + 8_192].fill(7);
        std::fs::write(&path, &bytes).unwrap();

        let (history, writer) = open(&folder).unwrap();
        history.add_second(&key(), process::unix_s(), digest(Some(2.0)));
        history.close(writer);
        assert_eq!(rates(&history), [2.0]);
        let is_kept = |entry: std::fs::DirEntry| {
            entry.path() != path && std::fs::read(entry.path()).unwrap() == bytes
        };
        assert!(folder.path().read_dir().unwrap().flatten().any(is_kept), "{damaged_share}");
    }
}

#[test]
fn a_panic_while_reading_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let (history, writer) = open(&folder).unwrap();
    history.add_second(&key(), process::unix_s(), digest(Some(2.0)));
    history.close(writer);
    let error = history.read::<()>(&key(), 200.0, |_| panic!("a bad row")).unwrap_err();
    assert!(error.to_string().contains("a bad row"), "{error}");
}
