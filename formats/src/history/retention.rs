//! What the history gives up, and in which order, to stay within its age and its size.

use rusqlite::Connection;

use super::{
    roll_up::{MINUTE_MS, minute_start_ms, roll_up},
    rows::{EventKind, TotalsSpan, unix_ms},
};

/// Seconds are rolled up at this age, if there is room for them until then.
const SECONDS_KEPT_S: f64 = 86_400.0;
/// No younger second is rolled up, so that what reads single seconds may reach back this far.
pub const LEAST_SECONDS_KEPT_S: f64 = 7_200.0;
/// The log is cut to this age before any minute goes.
const LEAST_LOG_KEPT_S: f64 = 86_400.0;
/// About this many seconds are rolled up in one transaction, so that new rows do not wait for long.
const SECONDS_AT_ONCE: usize = 200_000;
/// A full file loses one part in this many of its time at once.
const PARTS_OF_SPAN: i64 = 200;
/// The tables whose rows age out.
const TABLES: [&str; 4] = ["seconds", "minutes", "events", "twin_checks"];

#[derive(Clone, Copy)]
pub struct Retention {
    /// Seconds are rolled up, and the totals of requests age out, counted from this time.
    pub now_unix_s: f64,
    pub oldest_unix_s: f64,
    pub max_bytes: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Pruned {
    pub bytes_in_use: i64,
    /// False while seconds wait to be rolled up, as after a migration. The file may be too large until then.
    pub is_done: bool,
}

/// Drops what is too old, and rolls up what is due. While the rest does not fit, younger seconds are rolled
/// up; then the log loses its oldest entries, except for orders; and then the oldest of everything goes.
pub(super) fn prune(database: &Connection, retention: Retention) -> rusqlite::Result<Pruned> {
    let Retention { now_unix_s, oldest_unix_s, max_bytes } = retention;
    for span in TotalsSpan::ALL {
        let rows = format!("request_totals WHERE span_s = {} AND", span as i64);
        delete_before(database, &rows, unix_ms(now_unix_s - span.kept_s() - span.length_s()))?;
    }
    delete_all_before(database, unix_ms(oldest_unix_s))?;

    let services: Vec<i64> = database
        .prepare("SELECT id FROM services")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    let minutes_at_once = (SECONDS_AT_ONCE / 60 / services.len().max(1)).clamp(1, 60) as i64;
    let routine_log = format!("events WHERE kind <> {} AND", EventKind::Order as u8);
    let log_kept_from_ms = unix_ms(now_unix_s - LEAST_LOG_KEPT_S);
    let next_part_ms =
        |from_ms: i64| from_ms + 1 + (unix_ms(now_unix_s) - from_ms).abs() / PARTS_OF_SPAN;
    let mut rolled_up = 0;
    loop {
        let bytes_in_use = bytes_in_use(database)?;
        let is_full = bytes_in_use > max_bytes;
        let kept_s = if is_full { LEAST_SECONDS_KEPT_S } else { SECONDS_KEPT_S };
        let due_ms = minute_start_ms(unix_ms(now_unix_s - kept_s));
        let oldest_second_ms = oldest_ms(database, "seconds WHERE")?;
        if let Some(from_ms) = oldest_second_ms.filter(|from_ms| *from_ms < due_ms) {
            if rolled_up >= SECONDS_AT_ONCE {
                return Ok(Pruned { bytes_in_use, is_done: false });
            }
            let until_ms = due_ms.min(minute_start_ms(from_ms) + minutes_at_once * MINUTE_MS);
            for &service in &services {
                rolled_up += roll_up(database, service, until_ms)?.max(1);
            }
        } else if !is_full {
            return Ok(Pruned { bytes_in_use, is_done: true });
        } else if let Some(from_ms) =
            oldest_ms(database, &routine_log)?.filter(|from_ms| *from_ms < log_kept_from_ms)
        {
            delete_before(database, &routine_log, next_part_ms(from_ms).min(log_kept_from_ms))?;
        } else if let Some(from_ms) = oldest_ms(database, "minutes WHERE")?.or(oldest_second_ms) {
            delete_all_before(database, next_part_ms(from_ms))?;
        } else {
            return Ok(Pruned { bytes_in_use, is_done: true });
        }
    }
}

fn bytes_in_use(database: &Connection) -> rusqlite::Result<i64> {
    let sql = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    database.query_row(sql, [], |row| row.get(0))
}

/// `rows` is a table and the start of a condition. Every key begins with the service, so each is looked up in turn.
fn oldest_ms(database: &Connection, rows: &str) -> rusqlite::Result<Option<i64>> {
    let sql = format!(
        "SELECT min((SELECT unix_ms FROM {rows} service = id ORDER BY unix_ms LIMIT 1)) FROM services"
    );
    database.query_row(&sql, [], |row| row.get(0))
}

fn delete_before(database: &Connection, rows: &str, cutoff_ms: i64) -> rusqlite::Result<()> {
    let sql = format!("DELETE FROM {rows} service IN (SELECT id FROM services) AND unix_ms < ?");
    database.execute(&sql, [cutoff_ms]).map(drop)
}

fn delete_all_before(database: &Connection, cutoff_ms: i64) -> rusqlite::Result<()> {
    TABLES
        .iter()
        .try_for_each(|table| delete_before(database, &format!("{table} WHERE"), cutoff_ms))
}
