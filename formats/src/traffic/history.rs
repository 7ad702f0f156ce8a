//! One service's traffic in a coordinator's history.

use std::{fs::File, io::Read, path::Path};

use anyhow::{bail, ensure};
use common::service_time::ServiceTime;
use sim::Traffic;

use super::Recording;
use crate::history::{ServiceHistory, StoredService, stored_services};

const SQLITE_MAGIC: [u8; 16] = *b"SQLite format 3\0";
/// A longer silence than this is time that nobody saw, and is cut out.
const MAX_GAP_S: f64 = 3.0;
/// The history keeps the mean service time but not its shape.
const ASSUMED_VARIATION: f64 = 0.3;

pub(super) fn is_database(path: &Path) -> bool {
    // Reading from a pipe would take the bytes away.
    let mut magic = [0; 16];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == SQLITE_MAGIC
}

/// `service` is `NAME` or `CLUSTER/NAME`, and may be left out if the file has only one.
pub(super) fn read(path: &Path, service: Option<&str>) -> anyhow::Result<Recording> {
    let history = ServiceHistory::open(path, find_service(path, service)?, f64::NEG_INFINITY)?;
    let (mut per_second, mut owed, mut before_s, mut elapsed_s) = (Vec::new(), 0.0, None, 0.0);
    history.visit_rates(|unix_s, rps| {
        let gap_s = before_s.replace(unix_s).map(|before_s| unix_s - before_s);
        elapsed_s += gap_s.filter(|gap_s| (-MAX_GAP_S..=MAX_GAP_S).contains(gap_s)).unwrap_or(1.0);
        // Carrying the fraction keeps the total exact.
        while (per_second.len() as f64) < elapsed_s.round() {
            let count = (owed + rps).round().max(0.0);
            owed += rps - count;
            per_second.push(count as u32);
        }
    })?;
    let service_time = history.last_service_s()?.map(|mean_s| {
        let origin = format!(
            "the history's last, taken as log-normal with a variation of {ASSUMED_VARIATION}"
        );
        (ServiceTime::lognormal(mean_s, ASSUMED_VARIATION), origin)
    });
    let statement = vec![
        "Read a coordinator's history: the service's requests in each second. Time that it did not see is cut out.".to_owned(),
    ];
    Ok(Recording { service_time, statement, ..Recording::new(Traffic::Counts { per_second }) })
}

fn find_service(path: &Path, wanted: Option<&str>) -> anyhow::Result<StoredService> {
    let mut all = stored_services(path)?;
    ensure!(!all.is_empty(), "the history has no service yet");
    let full_name = |known: &StoredService| format!("{}/{}", known.cluster, known.name);
    let choices = all.iter().map(full_name).collect::<Vec<_>>().join(", ");
    all.retain(|known| wanted.is_none_or(|name| name == known.name || name == full_name(known)));
    let Ok([only]) = <[StoredService; 1]>::try_from(all) else {
        bail!("pick a service with --service: {choices}");
    };
    Ok(only)
}
