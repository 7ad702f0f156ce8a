//! The history's writer, and its retention.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc::Receiver},
    time::{Duration, Instant},
};

use anyhow::ensure;
use common::{config::CoordinatorConfig, process};
use rusqlite::{Connection, ErrorCode, params};

use super::{QUEUE_ROWS, Row, SCHEMA_VERSION};
use crate::{metrics::Metrics, world::Key};

const BATCH_GAP: Duration = Duration::from_millis(500);
const PRUNE_EVERY: Duration = Duration::from_secs(10);
const TABLES: [&str; 3] = ["seconds", "events", "twin_checks"];
/// A decision that is sent again after a restart lands this near to its first row.
const SAME_SECOND_MS: i64 = 300;

pub(super) struct Writer {
    path: PathBuf,
    connection: Option<Connection>,
    retention_s: f64,
    max_bytes: i64,
    metrics: Arc<Metrics>,
    pruned: Option<Instant>,
}

fn unix_ms(unix_s: f64) -> i64 {
    (unix_s * 1e3) as i64
}

impl Writer {
    pub(super) fn new(path: PathBuf, options: &CoordinatorConfig, metrics: Arc<Metrics>) -> Self {
        metrics.history_writable.set(1);
        let max_bytes = options.max_history_size.0.try_into().unwrap_or(i64::MAX);
        Self {
            path,
            connection: None,
            retention_s: options.retention.0,
            max_bytes,
            metrics,
            pruned: None,
        }
    }

    /// Fails for a damaged or newer file, but not for a full disk, which may pass.
    pub(super) fn check(&mut self) -> anyhow::Result<()> {
        let is_passing = |error: &anyhow::Error| {
            let code = error
                .downcast_ref::<rusqlite::Error>()
                .and_then(rusqlite::Error::sqlite_error_code);
            matches!(code, Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
        };
        self.write(&[]).or_else(|error| if is_passing(&error) { Ok(()) } else { Err(error) })
    }

    pub(super) fn run(mut self, queued: &Receiver<Option<(Key, Row)>>) {
        while let Ok(first) = queued.recv() {
            let batch: Vec<_> =
                [first].into_iter().chain(queued.try_iter().take(QUEUE_ROWS)).collect();
            let is_last = batch.iter().any(Option::is_none);
            let rows: Vec<_> = batch.into_iter().flatten().collect();
            let result = self.write(&rows);
            let was_writable = self.metrics.history_writable.set(result.is_ok().into()) == 1;
            match result {
                Ok(()) if !was_writable => tracing::info!("history is being written again"),
                Ok(()) => {}
                Err(error) => {
                    self.metrics.history_dropped.inc_by(rows.len() as u64);
                    if was_writable {
                        tracing::error!(
                            "cannot write history: {error:#}; scaling and tuning go on"
                        );
                    }
                }
            }
            if is_last {
                return;
            }
            std::thread::sleep(BATCH_GAP);
        }
    }

    fn connect(&self) -> anyhow::Result<Connection> {
        let connection = Connection::open(&self.path)?;
        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(version <= SCHEMA_VERSION, "its version, {version}, needs a newer SimuScale");
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304;")?;
        if version == 0 {
            connection.execute_batch(&format!(
                "BEGIN; {} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;",
                include_str!("schema.sql")
            ))?;
        }
        Ok(connection)
    }

    fn write(&mut self, rows: &[(Key, Row)]) -> anyhow::Result<()> {
        let connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let connection = self.connection.insert(connection);
        let transaction = connection.transaction()?;
        rows.iter().try_for_each(|(key, row)| insert(&transaction, key, row))?;
        if !rows.is_empty() && self.pruned.is_none_or(|at| at.elapsed() >= PRUNE_EVERY) {
            self.pruned = Some(Instant::now());
            self.metrics.history_bytes.set(prune(
                &transaction,
                process::unix_s() - self.retention_s,
                self.max_bytes,
            )?);
        }
        Ok(transaction.commit()?)
    }
}

fn insert(database: &Connection, key: &Key, row: &Row) -> rusqlite::Result<()> {
    let names = [&*key.0, &*key.1];
    database
        .prepare_cached("INSERT OR IGNORE INTO services (cluster, name) VALUES (?, ?)")?
        .execute(names)?;
    let service: i64 = database
        .prepare_cached("SELECT id FROM services WHERE cluster = ? AND name = ?")?
        .query_row(names, |row| row.get(0))?;
    let near = |unix_s: f64| [unix_ms(unix_s) - SAME_SECOND_MS, unix_ms(unix_s) + SAME_SECOND_MS];
    match row {
        Row::Second(unix_s, digest) => {
            let sql = "INSERT INTO seconds SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11
                WHERE NOT EXISTS (SELECT 1 FROM seconds WHERE service = ?1 AND unix_ms BETWEEN ?12 AND ?13)";
            let ([from_ms, to_ms], counts, verdict) = (near(*unix_s), digest.counts, &digest.verdict);
            database.prepare_cached(sql)?.execute(params![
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
            ])
        }
        Row::Event(event) => {
            let sql = "INSERT INTO events SELECT ?1, ?2, ?3, ?4
                WHERE ?3 > 0 OR NOT EXISTS (SELECT 1 FROM events WHERE service = ?1 AND kind = 0 AND unix_ms BETWEEN ?5 AND ?6)";
            let [from_ms, to_ms] = near(event.unix_s);
            database.prepare_cached(sql)?.execute(params![service, unix_ms(event.unix_s), event.kind as u8, event.text, from_ms, to_ms])
        }
        Row::Twin(unix_s, check) => database
            .prepare_cached("INSERT OR REPLACE INTO twin_checks VALUES (?, ?, ?, ?, ?)")?
            .execute(params![service, unix_ms(*unix_s), check.predicted_mean_s, check.observed_mean_s, check.error]),
    }
    .map(drop)
}

/// Drops what is older than `oldest_unix_s`, and then the oldest until the rest fits. Returns the bytes in use.
pub(super) fn prune(
    database: &Connection,
    oldest_unix_s: f64,
    max_bytes: i64,
) -> rusqlite::Result<i64> {
    let mut cutoff_ms = unix_ms(oldest_unix_s);
    loop {
        for table in TABLES {
            database.execute(
                &format!(
                    "DELETE FROM {table} WHERE service IN (SELECT id FROM services) AND unix_ms < ?"
                ),
                [cutoff_ms],
            )?;
        }
        let in_use = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let bytes: i64 = database.query_row(in_use, [], |row| row.get(0))?;
        let span = "SELECT min((SELECT min(unix_ms) FROM seconds WHERE service = id)), max((SELECT max(unix_ms) FROM seconds WHERE service = id)) FROM services";
        match database.query_row(span, [], |row| {
            Ok(row.get::<_, Option<i64>>(0)?.zip(row.get::<_, Option<i64>>(1)?))
        })? {
            Some((first_ms, last_ms)) if bytes > max_bytes => {
                cutoff_ms = first_ms + 1 + (last_ms - first_ms) / 50
            }
            _ => return Ok(bytes),
        }
    }
}
