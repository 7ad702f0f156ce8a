//! Queries on the history. Each opens its own connection, so none waits for the writer.

use std::path::Path;

use anyhow::ensure;
use common::process;
use rusqlite::{Connection, OpenFlags, Row, params};
use serde::Serialize;

use super::{Event, EventKind, History, SCHEMA_VERSION};
use crate::{service::Totals, world::Key};

const SERVICE_SINCE: &str =
    "service = (SELECT id FROM services WHERE cluster = ?1 AND name = ?2) AND unix_ms >= ?3";

/// Columns for charts, one entry per bucket of time. A bucket without a decision is `None` throughout.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Series {
    bucket_s: f64,
    pub(super) unix_s: Vec<f64>,
    pub(super) rps: Vec<Option<f64>>,
    /// The worst second's, since percentiles cannot be averaged.
    percentile_s: Vec<Option<f64>>,
    violation_pct: Vec<Option<f64>>,
    ready_replicas: Vec<Option<f64>>,
    replicas: Vec<Option<f64>>,
    decided_replicas: Vec<Option<f64>>,
    pub(super) twin: TwinSeries,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct TwinSeries {
    unix_s: Vec<f64>,
    pub(super) predicted_mean_s: Vec<f64>,
    observed_mean_s: Vec<f64>,
}

fn connect(path: &Path) -> anyhow::Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(version <= SCHEMA_VERSION, "history version {version} needs a newer SimuScale");
    Ok(connection)
}

impl History {
    /// Runs `sql` on one service's rows of the last `span_s`, with `extra` as `?4`.
    fn query<T>(
        &self,
        sql: &str,
        key: &Key,
        span_s: f64,
        extra: i64,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        let (connection, since_ms) =
            (connect(&self.path)?, ((process::unix_s() - span_s) * 1e3) as i64);
        let mut statement = connection.prepare(&sql.replace("SERVICE_SINCE", SERVICE_SINCE))?;
        Ok(statement
            .query_map(params![&*key.0, &*key.1, since_ms, extra], read)?
            .collect::<Result<_, _>>()?)
    }

    pub(crate) fn totals_by_minute(&self, key: &Key, span_s: f64) -> anyhow::Result<Vec<Totals>> {
        let sql = "SELECT count(*), count(violated), total(violated), total(total), total(decided) FROM seconds
            WHERE SERVICE_SINCE GROUP BY unix_ms / ?4 ORDER BY unix_ms / ?4";
        self.query(sql, key, span_s, 60_000, |row| {
            Ok(Totals {
                seconds: row.get(0)?,
                windows: row.get(1)?,
                violations: row.get(2)?,
                replica_s: row.get(3)?,
                decided_replica_s: row.get(4)?,
            })
        })
    }

    pub(crate) fn series(&self, key: &Key, span_s: f64, points: u32) -> anyhow::Result<Series> {
        // Decisions are not quite a second apart, so a shorter bucket would sometimes be empty.
        let bucket_ms = ((span_s / f64::from(points)).ceil() as i64).max(2) * 1_000;
        let sql = "SELECT unix_ms / ?4, avg(rps), max(percentile_s), 100.0 * avg(violated), avg(ready), avg(total), avg(decided) FROM seconds
            WHERE SERVICE_SINCE GROUP BY 1 ORDER BY 1";
        let read = |row: &Row<'_>| {
            Ok((
                row.get::<_, i64>(0)?,
                [row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?, row.get(5)?, row.get(6)?],
            ))
        };
        let (mut series, mut previous) =
            (Series { bucket_s: bucket_ms as f64 / 1e3, ..Series::default() }, None);
        for (bucket, figures) in self.query(sql, key, span_s, bucket_ms, read)? {
            if let Some(empty) =
                previous.replace(bucket).map(|previous| previous + 1).filter(|next| *next < bucket)
            {
                series.push(empty, [None; 6]);
            }
            series.push(bucket, figures);
        }
        let sql = "SELECT avg(unix_ms) / 1e3, avg(predicted_mean_s), avg(observed_mean_s) FROM twin_checks
            WHERE SERVICE_SINCE GROUP BY unix_ms / ?4 ORDER BY 1";
        let checks =
            self.query(sql, key, span_s, bucket_ms, |row| <(f64, f64, f64)>::try_from(row))?;
        let (unix_s, predicted_mean_s, observed_mean_s) = checks.into_iter().collect();
        Ok(Series { twin: TwinSeries { unix_s, predicted_mean_s, observed_mean_s }, ..series })
    }

    /// Newest first.
    pub(crate) fn events(&self, key: &Key, span_s: f64, limit: u32) -> anyhow::Result<Vec<Event>> {
        let sql = "SELECT unix_ms / 1e3, kind, text FROM events WHERE SERVICE_SINCE ORDER BY unix_ms DESC, rowid DESC LIMIT ?4";
        self.query(sql, key, span_s, limit.into(), |row| {
            let kinds =
                [EventKind::Scale, EventKind::Thresholds, EventKind::Condition, EventKind::Order];
            let kind = kinds
                .get(usize::from(row.get::<_, u8>(1)?))
                .copied()
                .unwrap_or(EventKind::Condition);
            Ok(Event { unix_s: row.get(0)?, kind, text: row.get(2)? })
        })
    }

    /// The newest seconds in which the load was seen, oldest first: each one's rate and figures.
    pub(crate) fn seen_seconds(
        &self,
        key: &Key,
        span_s: f64,
    ) -> anyhow::Result<Vec<(f64, Totals)>> {
        let sql =
            "SELECT rps, violated IS NOT NULL, coalesce(violated, 0), total, decided FROM seconds
            WHERE SERVICE_SINCE AND rps IS NOT NULL ORDER BY unix_ms LIMIT ?4";
        self.query(sql, key, span_s, 2 * span_s as i64, |row| {
            let totals = Totals {
                seconds: 1.0,
                windows: row.get(1)?,
                violations: row.get(2)?,
                replica_s: row.get(3)?,
                decided_replica_s: row.get(4)?,
            };
            Ok((row.get(0)?, totals))
        })
    }
}

impl Series {
    fn push(&mut self, bucket: i64, figures: [Option<f64>; 6]) {
        self.unix_s.push((bucket as f64 + 0.5) * self.bucket_s);
        let columns = [
            &mut self.rps,
            &mut self.percentile_s,
            &mut self.violation_pct,
            &mut self.ready_replicas,
            &mut self.replicas,
            &mut self.decided_replicas,
        ];
        columns.into_iter().zip(figures).for_each(|(column, figure)| column.push(figure));
    }
}
