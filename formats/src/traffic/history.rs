//! One service's traffic in a coordinator's history.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, bail, ensure};
use common::service_time::ServiceTime;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use sim::Traffic;

use super::Recording;

const SQLITE_MAGIC: [u8; 16] = *b"SQLite format 3\0";
const NEWEST_VERSION: u32 = 1;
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
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(version <= NEWEST_VERSION, "history version {version} needs a newer SimuScale");
    let id = find_service(&connection, service)?;

    let mut seconds = connection.prepare("SELECT unix_ms / 1e3, rps FROM seconds WHERE service = ? AND rps IS NOT NULL ORDER BY unix_ms")?;
    let (mut per_second, mut owed, mut before_s, mut elapsed_s) = (Vec::new(), 0.0, None, 0.0);
    for row in seconds.query_map([id], |row| <(f64, f64)>::try_from(row))? {
        let (unix_s, rps) = row?;
        let gap_s = before_s.replace(unix_s).map(|before_s| unix_s - before_s);
        elapsed_s += gap_s.filter(|gap_s| *gap_s <= MAX_GAP_S).unwrap_or(1.0);
        // Carrying the fraction keeps the total exact.
        while (per_second.len() as f64) < elapsed_s.round() {
            let count = (owed + rps).round().max(0.0);
            owed += rps - count;
            per_second.push(count as u32);
        }
    }
    let last_known = "SELECT service_s FROM seconds WHERE service = ? AND service_s > 0 ORDER BY unix_ms DESC LIMIT 1";
    let service_time =
        connection.query_row(last_known, [id], |row| row.get(0)).optional()?.map(|mean_s| {
            let origin = format!(
                "the history's last, taken as log-normal with a variation of {ASSUMED_VARIATION}"
            );
            (ServiceTime::lognormal(mean_s, ASSUMED_VARIATION), origin)
        });
    Ok(Recording { service_time, ..Recording::new(Traffic::Counts { per_second }) })
}

fn find_service(connection: &Connection, wanted: Option<&str>) -> anyhow::Result<i64> {
    let mut listing = connection
        .prepare("SELECT id, cluster || '/' || name, name FROM services ORDER BY 2")
        .context("it is not a SimuScale history")?;
    let all: Vec<(i64, String, String)> =
        listing.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    ensure!(!all.is_empty(), "the history has no service yet");
    let named: Vec<_> = all
        .iter()
        .filter(|known| wanted.is_none_or(|name| name == known.1 || name == known.2))
        .collect();
    let [(id, ..)] = named[..] else {
        bail!(
            "pick a service with --service: {}",
            all.iter().map(|known| known.1.as_str()).collect::<Vec<_>>().join(", ")
        );
    };
    Ok(*id)
}
