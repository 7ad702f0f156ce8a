//! Adding rows to the history.

use std::path::Path;

use common::message::JudgedDigest;
use rusqlite::{Connection, ErrorCode, OptionalExtension, ffi, params};

use super::{
    retention::{Pruned, Retention, prune},
    rows::{HistoryRow, TotalsSpan, unix_ms},
    schema,
};

/// A decision that is sent again after a restart lands this near to its first row.
pub const SAME_SECOND_S: f64 = 0.3;

pub struct HistoryWriter {
    connection: Connection,
}

impl HistoryWriter {
    /// Creates the file, or brings it to the newest version.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        Ok(Self { connection: schema::open_to_write(path, schema::MIGRATIONS)? })
    }

    /// Reads the whole file, and fails if it is damaged.
    pub fn verify(&self) -> anyhow::Result<()> {
        let finding: String =
            self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if finding == "ok" {
            return Ok(());
        }
        let code = ffi::Error::new(ffi::SQLITE_CORRUPT);
        Err(rusqlite::Error::SqliteFailure(code, Some(finding.replace('\n', " "))).into())
    }

    /// Adds rows, each after its cluster and service, in one transaction. With a `retention`, the
    /// same transaction prunes the file.
    pub fn write<'a>(
        &mut self,
        rows: impl IntoIterator<Item = (&'a str, &'a str, &'a HistoryRow)>,
        retention: Option<Retention>,
    ) -> anyhow::Result<Option<Pruned>> {
        let transaction = self.connection.transaction()?;
        for (cluster, service, row) in rows {
            insert(&transaction, [cluster, service], row)?;
        }
        let pruned = retention.map(|retention| prune(&transaction, retention)).transpose()?;
        transaction.commit()?;
        Ok(pruned)
    }
}

/// Whether a writer's error comes from a full or failing disk, and not from a damaged or newer file.
pub fn may_pass(error: &anyhow::Error) -> bool {
    matches!(code_of(error), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
}

/// Whether a reader's or writer's error says that the file is damaged.
pub fn is_damage(error: &anyhow::Error) -> bool {
    matches!(code_of(error), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

fn code_of(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code)
}

fn service_id(database: &Connection, names: [&str; 2]) -> rusqlite::Result<i64> {
    let known = database
        .prepare_cached("SELECT id FROM services WHERE cluster = ? AND name = ?")?
        .query_row(names, |row| row.get(0))
        .optional()?;
    let add = "INSERT INTO services (cluster, name) VALUES (?, ?)";
    known.map_or_else(|| database.prepare_cached(add)?.insert(names), Ok)
}

fn insert(database: &Connection, names: [&str; 2], row: &HistoryRow) -> rusqlite::Result<()> {
    let service = service_id(database, names)?;
    let near = |unix_s: f64| [unix_s - SAME_SECOND_S, unix_s + SAME_SECOND_S].map(unix_ms);
    match row {
        HistoryRow::Second { unix_s, digest: judged } => {
            let digest = &judged.digest;
            let sql = "INSERT INTO seconds SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?14, ?15
                WHERE NOT EXISTS (SELECT 1 FROM seconds WHERE service = ?1 AND unix_ms BETWEEN ?12 AND ?13)";
            let ([from_ms, to_ms], counts, verdict) = (near(*unix_s), digest.counts, &digest.verdict);
            let added = database.prepare_cached(sql)?.execute(params![
                service,
                unix_ms(*unix_s),
                digest.rps,
                digest.failed_rps,
                digest.percentile_s,
                digest.violated,
                digest.service_s,
                counts.ready,
                counts.total(),
                verdict.replicas,
                verdict.reason.name(),
                from_ms,
                to_ms,
                judged.judged_requests,
                judged.slow_requests,
            ])?;
            if added > 0 {
                add_to_totals(database, service, *unix_s, judged)?;
            }
            Ok(added)
        }
        HistoryRow::Event(event) => {
            // Only a change of the count, kind 0, can come twice: it is made anew from a resent decision.
            let sql = "INSERT INTO events SELECT ?1, ?2, ?3, ?4
                WHERE ?3 > 0 OR NOT EXISTS (SELECT 1 FROM events WHERE service = ?1 AND kind = 0 AND unix_ms BETWEEN ?5 AND ?6)";
            let [from_ms, to_ms] = near(event.unix_s);
            database.prepare_cached(sql)?.execute(params![service, unix_ms(event.unix_s), event.kind as u8, event.text, from_ms, to_ms])
        }
        HistoryRow::TwinCheck { unix_s, predicted_mean_s, observed_mean_s, error } => database
            .prepare_cached("INSERT OR REPLACE INTO twin_checks VALUES (?, ?, ?, ?, ?)")?
            .execute(params![service, unix_ms(*unix_s), predicted_mean_s, observed_mean_s, error]),
    }
    .map(drop)
}

fn add_to_totals(
    database: &Connection,
    service: i64,
    unix_s: f64,
    second: &JudgedDigest,
) -> rusqlite::Result<()> {
    let Some(latency_s) = second.accounted_latency_s() else { return Ok(()) };
    let mut add = database.prepare_cached(
        "INSERT INTO request_totals VALUES (?1, ?2, ?3, ?4, 1, ?5, ?6) ON CONFLICT DO UPDATE
        SET seen_s = seen_s + 1, judged_requests = judged_requests + ?5, slow_requests = slow_requests + ?6",
    )?;
    for span in TotalsSpan::ALL {
        let start_ms = 1_000 * span.start_s(unix_s);
        add.execute(params![
            service,
            span as i64,
            start_ms,
            latency_s,
            second.judged_requests,
            second.slow_requests
        ])?;
    }
    Ok(())
}
