//! Turns old seconds, and the twin's checks among them, into a row for each minute.

use rusqlite::{Connection, params};

use super::packed_rates::{self, Rate};

pub(super) const MINUTE_MS: i64 = 60_000;

const ADD_MINUTE: &str = "INSERT OR IGNORE INTO minutes SELECT ?1, own.*, checks.*, ?4 FROM
    (SELECT min(unix_ms), round(avg(unix_ms) - min(unix_ms)), count(*), count(rps), total(rps), total(failed_rps),
        max(percentile_s), count(violated), total(violated), ?5, sum(ready), sum(total), sum(decided),
        total(judged_requests), total(slow_requests)
        FROM seconds WHERE service = ?1 AND unix_ms >= ?2 AND unix_ms < ?3) AS own,
    (SELECT count(*), total(predicted_mean_s), total(observed_mean_s)
        FROM twin_checks WHERE service = ?1 AND unix_ms >= ?2 AND unix_ms < ?3) AS checks";

struct Second {
    unix_ms: i64,
    rps: Option<f64>,
    service_s: Option<f64>,
}

pub(super) fn minute_start_ms(unix_ms: i64) -> i64 {
    unix_ms - unix_ms.rem_euclid(MINUTE_MS)
}

/// Rolls up a service's seconds before `until_ms`, which is the start of a minute. Returns how many there were.
pub(super) fn roll_up(
    database: &Connection,
    service: i64,
    until_ms: i64,
) -> rusqlite::Result<usize> {
    let sql = "SELECT unix_ms, rps, service_s FROM seconds WHERE service = ? AND unix_ms < ? ORDER BY unix_ms";
    let seconds: Vec<_> = database
        .prepare_cached(sql)?
        .query_map([service, until_ms], |row| {
            Ok(Second { unix_ms: row.get(0)?, rps: row.get(1)?, service_s: row.get(2)? })
        })?
        .collect::<Result<_, _>>()?;
    for minute in seconds.chunk_by(|a, b| minute_start_ms(a.unix_ms) == minute_start_ms(b.unix_ms))
    {
        let first_ms = minute[0].unix_ms;
        let rate = |second: &Second| {
            Some(Rate { offset_s: (second.unix_ms - first_ms) as f64 / 1e3, rps: second.rps? })
        };
        let rates = packed_rates::pack(&minute.iter().filter_map(rate).collect::<Vec<_>>());
        let last_service_s =
            minute.iter().filter_map(|second| second.service_s).rfind(|mean_s| *mean_s > 0.0);
        let from_ms = minute_start_ms(first_ms);
        let to_ms = from_ms + MINUTE_MS;
        database.prepare_cached(ADD_MINUTE)?.execute(params![
            service,
            from_ms,
            to_ms,
            rates,
            last_service_s
        ])?;
        database
            .prepare_cached(
                "DELETE FROM twin_checks WHERE service = ? AND unix_ms >= ? AND unix_ms < ?",
            )?
            .execute([service, from_ms, to_ms])?;
    }
    database
        .prepare_cached("DELETE FROM seconds WHERE service = ? AND unix_ms < ?")?
        .execute([service, until_ms])
}
