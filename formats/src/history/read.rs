//! Queries on the history. Each reader has its own connection, so none waits for the writer.

use std::path::Path;

use anyhow::Context;
use rusqlite::{Connection, Row, params, types::Type};
use serde::{Deserialize, Serialize};

use super::{
    packed_rates,
    roll_up::MINUTE_MS,
    rows::{EventKind, HistoryEvent, PeriodTotals, RequestTotals, SeenSecond, TotalsSpan, unix_ms},
    schema,
};

const SERVICE_SINCE: &str =
    "service = (SELECT id FROM services WHERE cluster = ?1 AND name = ?2) AND unix_ms >= ?3";
/// Seconds and rolled-up minutes alike, in the columns of the minutes.
const SPANS: &str = "(SELECT unix_ms, mean_offset_ms, seconds, seen_s, rps_sum, worst_percentile_s, windows, violations,
        ready_sum, total_sum, decided_sum, judged_requests, slow_requests FROM minutes WHERE SERVICE_SINCE
    UNION ALL SELECT unix_ms, 0, 1, rps IS NOT NULL, rps, percentile_s, violated IS NOT NULL, violated,
        ready, total, decided, judged_requests, slow_requests FROM seconds WHERE SERVICE_SINCE)";
/// A page at some moment begins with this many later events, which show what came of it.
const EVENTS_AFTER_MOMENT: u32 = 3;
const CHART_COLUMNS: usize = 9;

/// Columns for charts, one entry per bucket of time. A bucket without a decision is `None` throughout.
#[derive(Debug, Default, Serialize)]
pub struct ChartSeries {
    pub bucket_s: f64,
    pub unix_s: Vec<f64>,
    pub rps: Vec<Option<f64>>,
    /// The worst second's, since percentiles cannot be averaged.
    pub percentile_s: Vec<Option<f64>>,
    pub violation_pct: Vec<Option<f64>>,
    pub ready_replicas: Vec<Option<f64>>,
    pub replicas: Vec<Option<f64>>,
    pub decided_replicas: Vec<Option<f64>>,
    /// These three are sums over the bucket.
    pub judged_seconds: Vec<Option<f64>>,
    pub judged_requests: Vec<Option<f64>>,
    pub slow_requests: Vec<Option<f64>>,
    pub twin: TwinSeries,
}

#[derive(Debug, Default, Serialize)]
pub struct TwinSeries {
    pub unix_s: Vec<f64>,
    pub predicted_mean_s: Vec<f64>,
    pub observed_mean_s: Vec<f64>,
}

/// Which events to read. They are counted from the newest.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct EventQuery {
    pub kind: Option<EventKind>,
    /// Later events are left out, so that pages stay in place while new ones come.
    pub until_unix_s: Option<f64>,
    pub offset: u32,
    /// Instead of `offset`: the page that leads up to this moment.
    pub at_unix_s: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct EventPage {
    pub total: u32,
    pub offset: u32,
    pub events: Vec<HistoryEvent>,
}

pub struct StoredService {
    pub cluster: String,
    pub name: String,
}

/// Every service in the file, in the order of `CLUSTER/NAME`.
pub fn stored_services(path: &Path) -> anyhow::Result<Vec<StoredService>> {
    let connection = schema::open_to_read(path)?;
    let mut listing = connection
        .prepare("SELECT cluster, name FROM services ORDER BY cluster || '/' || name")
        .context("it is not a SimuScale history")?;
    let read = |row: &Row<'_>| Ok(StoredService { cluster: row.get(0)?, name: row.get(1)? });
    Ok(listing.query_map([], read)?.collect::<Result<_, _>>()?)
}

/// One service's rows from some time on. A service that the file does not know has none.
pub struct ServiceHistory {
    connection: Connection,
    service: StoredService,
    since_ms: i64,
}

impl ServiceHistory {
    pub fn open(path: &Path, service: StoredService, since_unix_s: f64) -> anyhow::Result<Self> {
        let connection = schema::open_to_read(path)?;
        Ok(Self { connection, service, since_ms: unix_ms(since_unix_s) })
    }

    /// Runs `sql`, in which `SERVICE_SINCE` picks our rows and `?4` is `extra`.
    fn query<T>(
        &self,
        sql: &str,
        extra: i64,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        let sql = sql.replace("SPANS", SPANS).replace("SERVICE_SINCE", SERVICE_SINCE);
        let mut statement = self.connection.prepare(&sql)?;
        let values = params![self.service.cluster, self.service.name, self.since_ms, extra];
        Ok(statement.query_map(values, read)?.collect::<Result<_, _>>()?)
    }

    /// Calls `visit` with the time and the rate of each second in which the load was seen, oldest first.
    pub fn visit_rates(&self, mut visit: impl FnMut(f64, f64)) -> anyhow::Result<()> {
        let sql = "SELECT unix_ms, rps_sum, rates FROM minutes WHERE SERVICE_SINCE
            UNION ALL SELECT unix_ms, rps, NULL FROM seconds WHERE SERVICE_SINCE AND rps IS NOT NULL
            ORDER BY unix_ms LIMIT ?4";
        self.query(sql, i64::MAX, |row| {
            let (unix_s, rps_sum) = (row.get::<_, f64>(0)? / 1e3, row.get(1)?);
            let Some(packed) = row.get::<_, Option<Vec<u8>>>(2)? else {
                visit(unix_s, rps_sum);
                return Ok(());
            };
            let rates = packed_rates::unpack(&packed, rps_sum).map_err(|damage| {
                rusqlite::Error::FromSqlConversionFailure(2, Type::Blob, damage.into())
            })?;
            for rate in rates {
                visit(unix_s + rate.offset_s, rate.rps);
            }
            Ok(())
        })?;
        Ok(())
    }

    /// The mean service time that was last known.
    pub fn last_service_s(&self) -> anyhow::Result<Option<f64>> {
        let sql =
            "SELECT unix_ms, last_service_s FROM minutes WHERE SERVICE_SINCE AND last_service_s > 0
            UNION ALL SELECT unix_ms, service_s FROM seconds WHERE SERVICE_SINCE AND service_s > 0
            ORDER BY unix_ms DESC LIMIT ?4";
        Ok(self.query(sql, 1, |row| row.get(1))?.pop())
    }

    pub fn totals_by_minute(&self) -> anyhow::Result<Vec<PeriodTotals>> {
        let sql = "SELECT total(seconds), total(windows), total(violations), total(total_sum), total(decided_sum),
            total(judged_requests), total(slow_requests) FROM SPANS GROUP BY unix_ms / ?4 ORDER BY unix_ms / ?4";
        self.query(sql, MINUTE_MS, |row| {
            Ok(PeriodTotals {
                seconds: row.get(0)?,
                windows: row.get(1)?,
                violations: row.get(2)?,
                replica_s: row.get(3)?,
                decided_replica_s: row.get(4)?,
                judged_requests: row.get(5)?,
                slow_requests: row.get(6)?,
            })
        })
    }

    /// The sums of the requests that were judged by `latency_s`, each after its span's start in Unix seconds.
    pub fn request_totals(
        &self,
        span: TotalsSpan,
        latency_s: f64,
    ) -> anyhow::Result<Vec<(i64, RequestTotals)>> {
        let sql = "SELECT latency_s, unix_ms / 1000, seen_s, judged_requests, slow_requests FROM request_totals
            WHERE SERVICE_SINCE AND span_s = ?4 ORDER BY unix_ms";
        let rows = self.query(sql, span as i64, |row| {
            let totals = RequestTotals {
                seen_s: row.get(2)?,
                judged_requests: row.get(3)?,
                slow_requests: row.get(4)?,
            };
            Ok((row.get::<_, f64>(0)?, row.get(1)?, totals))
        })?;
        let of_latency = rows.into_iter().filter(|(judged_by_s, ..)| *judged_by_s == latency_s);
        Ok(of_latency.map(|(_, start_s, totals)| (start_s, totals)).collect())
    }

    /// The times of the first decisions, ascending.
    pub fn decision_times_s(&self, limit: u32) -> anyhow::Result<Vec<f64>> {
        let sql = "SELECT unix_ms / 1e3 FROM seconds WHERE SERVICE_SINCE ORDER BY unix_ms LIMIT ?4";
        self.query(sql, limit.into(), |row| row.get(0))
    }

    /// Cuts `span_s` into at most `points` buckets, which are whole minutes if it reaches any that is rolled up.
    pub fn series(&self, span_s: f64, points: u32) -> anyhow::Result<ChartSeries> {
        // Decisions are not quite a second apart, so a shorter bucket would sometimes be empty.
        let least_ms = ((span_s / f64::from(points)).ceil() as i64).max(2) * 1_000;
        let any_minute = "SELECT 1 FROM minutes WHERE SERVICE_SINCE LIMIT ?4";
        let step_ms = if self.query(any_minute, 1, |_| Ok(()))?.is_empty() { 1 } else { MINUTE_MS };
        let bucket_ms = (least_ms + step_ms - 1) / step_ms * step_ms;
        let sql = "SELECT unix_ms / ?4, total(rps_sum) / sum(seen_s), max(worst_percentile_s),
            100.0 * total(violations) / sum(windows), total(ready_sum) / sum(seconds), total(total_sum) / sum(seconds),
            total(decided_sum) / sum(seconds), sum(windows), total(judged_requests), total(slow_requests),
            total((unix_ms + mean_offset_ms) * seconds) / sum(seconds) / 1e3 FROM SPANS GROUP BY 1 ORDER BY 1";
        let read = |row: &Row<'_>| {
            let mut figures = [None; CHART_COLUMNS];
            for (index, figure) in figures.iter_mut().enumerate() {
                *figure = row.get(1 + index)?;
            }
            Ok((row.get::<_, i64>(0)?, row.get(1 + CHART_COLUMNS)?, figures))
        };
        let (mut series, mut previous) =
            (ChartSeries { bucket_s: bucket_ms as f64 / 1e3, ..ChartSeries::default() }, None);
        for (bucket, mean_unix_s, figures) in self.query(sql, bucket_ms, read)? {
            if let Some(empty) =
                previous.replace(bucket).map(|previous| previous + 1).filter(|next| *next < bucket)
            {
                series.push((empty as f64 + 0.5) * series.bucket_s, [None; CHART_COLUMNS]);
            }
            // The middle of the newest bucket may lie in the future.
            series.push(mean_unix_s, figures);
        }
        let sql = "SELECT total(at_ms * checks) / sum(checks) / 1e3, total(predicted_s) / sum(checks), total(observed_s) / sum(checks)
            FROM (SELECT unix_ms + mean_offset_ms AS at_ms, twin_checks AS checks, predicted_sum_s AS predicted_s,
                    observed_sum_s AS observed_s FROM minutes WHERE SERVICE_SINCE AND twin_checks > 0
                UNION ALL SELECT unix_ms, 1, predicted_mean_s, observed_mean_s FROM twin_checks WHERE SERVICE_SINCE)
            GROUP BY at_ms / ?4 ORDER BY 1";
        let checks = self.query(sql, bucket_ms, |row| <(f64, f64, f64)>::try_from(row))?;
        let (unix_s, predicted_mean_s, observed_mean_s) = checks.into_iter().collect();
        Ok(ChartSeries { twin: TwinSeries { unix_s, predicted_mean_s, observed_mean_s }, ..series })
    }

    /// Newest first.
    pub fn events(&self, limit: u32) -> anyhow::Result<Vec<HistoryEvent>> {
        Ok(self.event_page(EventQuery::default(), limit)?.events)
    }

    pub fn last_event(&self, kind: EventKind) -> anyhow::Result<Option<HistoryEvent>> {
        let sql = "SELECT unix_ms / 1e3, text FROM events WHERE SERVICE_SINCE AND kind = ?4
            ORDER BY unix_ms DESC, rowid DESC LIMIT 1";
        let read =
            |row: &Row<'_>| Ok(HistoryEvent { unix_s: row.get(0)?, kind, text: row.get(1)? });
        Ok(self.query(sql, kind as i64, read)?.pop())
    }

    pub fn event_page(&self, asked: EventQuery, limit: u32) -> anyhow::Result<EventPage> {
        let of_kind = asked.kind.map_or(String::new(), |kind| format!("AND kind = {}", kind as u8));
        let count_until = |until_ms: i64| {
            let sql = format!(
                "SELECT count(*) FROM events WHERE SERVICE_SINCE {of_kind} AND unix_ms <= ?4"
            );
            anyhow::Ok(self.query(&sql, until_ms, |row| row.get::<_, u32>(0))?.pop().unwrap_or(0))
        };
        let until_ms = asked.until_unix_s.map_or(i64::MAX, unix_ms);
        let total = count_until(until_ms)?;
        let offset = match asked.at_unix_s {
            Some(at_s) => total.saturating_sub(count_until(unix_ms(at_s))? + EVENTS_AFTER_MOMENT),
            None => asked.offset,
        };
        let sql = format!(
            "SELECT unix_ms / 1e3, kind, text FROM events WHERE SERVICE_SINCE {of_kind} AND unix_ms <= ?4
            ORDER BY unix_ms DESC, rowid DESC LIMIT {limit} OFFSET {offset}"
        );
        let events = self.query(&sql, until_ms, |row| {
            let kinds =
                [EventKind::Scale, EventKind::Thresholds, EventKind::Condition, EventKind::Order];
            let kind = kinds
                .get(usize::from(row.get::<_, u8>(1)?))
                .copied()
                .unwrap_or(EventKind::Condition);
            Ok(HistoryEvent { unix_s: row.get(0)?, kind, text: row.get(2)? })
        })?;
        Ok(EventPage { total, offset, events })
    }

    /// Oldest first. Like [`Self::decision_times_s`], it has only the seconds that are not rolled up.
    pub fn seen_seconds(&self, limit: u32) -> anyhow::Result<Vec<SeenSecond>> {
        let sql =
            "SELECT rps, violated IS NOT NULL, coalesce(violated, 0), total, decided, judged_requests, slow_requests,
            reason IN ('Pinned', 'Paused', 'Schedule', 'SetToZero') FROM seconds
            WHERE SERVICE_SINCE AND rps IS NOT NULL ORDER BY unix_ms LIMIT ?4";
        self.query(sql, limit.into(), |row| {
            let totals = PeriodTotals {
                seconds: 1.0,
                windows: row.get(1)?,
                violations: row.get(2)?,
                replica_s: row.get(3)?,
                decided_replica_s: row.get(4)?,
                judged_requests: row.get(5)?,
                slow_requests: row.get(6)?,
            };
            Ok(SeenSecond { rps: row.get(0)?, is_overruled: row.get(7)?, totals })
        })
    }
}

impl ChartSeries {
    fn push(&mut self, unix_s: f64, figures: [Option<f64>; CHART_COLUMNS]) {
        self.unix_s.push(unix_s);
        let columns = [
            &mut self.rps,
            &mut self.percentile_s,
            &mut self.violation_pct,
            &mut self.ready_replicas,
            &mut self.replicas,
            &mut self.decided_replicas,
            &mut self.judged_seconds,
            &mut self.judged_requests,
            &mut self.slow_requests,
        ];
        for (column, figure) in columns.into_iter().zip(figures) {
            column.push(figure);
        }
    }
}
