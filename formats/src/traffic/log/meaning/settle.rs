//! Settles a log's meaning: first as the flags say, then as its format does, and last as its first lines show.

use anyhow::bail;

use super::{Basis, BoundRule, Meaning};
use crate::{
    input::{Clock, Unit},
    traffic::{
        Entry, LogArgs,
        fields::{SERVICES, STATUSES, TIMES},
        log::{
            catalog::COMMON_RULES,
            latency::{self, Finding},
            pattern,
            record::Record,
            survey::{Column, Survey},
            words,
        },
        selection::Aside,
        wording::EARLIEST_UNIX_S,
    },
};

/// From 1990 to 2096. A field with no telling name must lie in here to be the time.
const PLAUSIBLE_UNIX_S: std::ops::Range<f64> = 6.4e8..4e9;
/// These name the site in some logs, and the client or the machine in others.
const HOSTS: [&str; 3] = ["http_host", "host", "cs_host"];

/// Rounding and threads put times this far out of order.
const ORDER_SLACK_S: f64 = 0.002;

pub(in crate::traffic::log) fn status_column<'s, 'a>(
    survey: &'s Survey<'a>,
) -> Option<&'s Column<'a>> {
    let is_code = |value: &&str| words::is_status(value);
    let longer_named = survey
        .columns
        .iter()
        .filter(|column| column.name.ends_with("_status") && column.mostly(words::is_status));
    survey.by_stems(STATUSES).chain(longer_named).find(|column| column.values.iter().any(is_code))
}

impl Meaning {
    /// Fills in what the format leaves open. `has_written` says whether wrappers tell each line's time.
    pub(in crate::traffic::log) fn complete(
        &mut self,
        survey: &Survey<'_>,
        basis: Basis,
        has_written: bool,
        args: &LogArgs,
    ) -> anyhow::Result<()> {
        self.settle_latency(survey, basis, args)?;
        self.settle_time(survey, has_written, args)?;
        if self.status.is_none() {
            self.status = status_column(survey).map(|column| column.key.to_owned());
        }
        if let Some(field) = &args.service_field {
            self.service = vec![survey.flagged("--service-field", field)?.key.to_owned()];
        } else if self.service.is_empty() {
            let is_name = |value: &str| {
                value.contains(char::is_alphabetic)
                    && latency::seconds(value, None).is_none()
                    && !value.contains("::")
            };
            let found = survey
                .by_stems(SERVICES.into_iter().chain(HOSTS))
                .find(|column| column.mostly(is_name));
            self.service.extend(found.map(|column| column.key.to_owned()));
        }
        let rules = COMMON_RULES
            .iter()
            .map(|rule| (rule, false))
            .chain(self.own_rules.iter().map(|rule| (rule, true)));
        for (rule, is_own) in rules {
            let column = survey.find(rule.field);
            let distance = self
                .rules
                .iter()
                .find(|known| known.aside.what == rule.what)
                .map_or(self.rules.len(), |known| known.aside.distance);
            self.rules.push(BoundRule {
                key: column.map_or(rule.field, |column| column.key).to_owned(),
                pattern: pattern(rule.pattern),
                when_missing: (is_own && column.is_some()).then_some("-"),
                aside: Aside { distance, what: rule.what },
            });
        }
        Ok(())
    }

    fn settle_latency(
        &mut self,
        survey: &Survey<'_>,
        basis: Basis,
        args: &LogArgs,
    ) -> anyhow::Result<()> {
        let (field, given_unit) = args.latency();
        let known = self.latency.first().and_then(|key| survey.by_key(key));
        let finding = match (field, known) {
            (Some(field), _) => {
                let column = survey.flagged("--latency-field", field)?;
                if !column
                    .values
                    .iter()
                    .any(|value| latency::seconds(value, Some(Unit::S)).is_some())
                {
                    bail!("--latency-field: {} holds no numbers", column.example());
                }
                let is_formats_own = self.latency.iter().any(|key| key == column.key);
                match given_unit {
                    Some(_) => {
                        Finding::Found { key: column.key, unit: given_unit, assumption: None }
                    }
                    None => latency::of_column(
                        column,
                        self.unit.filter(|_| is_formats_own).or(latency::usual_unit(column)),
                    ),
                }
            }
            (None, Some(column))
                if given_unit.is_none() && (basis == Basis::Keys || self.unit.is_none()) =>
            {
                latency::of_column(column, self.unit)
            }
            (None, Some(_)) => {
                self.unit = given_unit.or(self.unit);
                return Ok(());
            }
            (None, None) => latency::find(survey, basis == Basis::UnknownText, given_unit),
        };
        self.latency.clear();
        match finding {
            Finding::Found { key, unit, assumption } => {
                let has_decimals = |column: &Column<'_>| {
                    column.is_word() && column.mostly(|value| value.contains('.'))
                };
                self.needs_decimals = assumption.is_some()
                    && unit.is_some()
                    && survey.by_key(key).is_some_and(has_decimals);
                (self.latency, self.unit, self.assumption) =
                    (vec![key.to_owned()], unit, assumption);
            }
            Finding::Doubt(doubt) if field.is_some() => bail!(doubt),
            Finding::Doubt(doubt) => self.doubt = Some(doubt),
            Finding::Nothing => {}
        }
        // Of the servers that write bare text, only Apache logs microseconds, and only it stamps the start.
        if basis == Basis::UnknownText && self.unit == Some(Unit::Us) {
            self.marks_end = Some(false);
        }
        Ok(())
    }

    fn settle_time(
        &mut self,
        survey: &Survey<'_>,
        has_written: bool,
        args: &LogArgs,
    ) -> anyhow::Result<()> {
        let is_known =
            !self.time.is_empty() && self.time.iter().all(|key| survey.by_key(key).is_some());
        let columns = match &args.time_field {
            Some(field) => Some(vec![survey.flagged("--time-field", field)?]),
            None if is_known => None,
            None => Some(self.find_time(survey, has_written)?),
        };
        if let Some(columns) = columns {
            let keys: Vec<String> = columns.iter().map(|column| column.key.to_owned()).collect();
            let is_start =
                |column: &&Column<'_>| TIMES.iter().any(|row| row.1 && row.0 == column.stem());
            if columns.iter().any(is_start) {
                self.marks_end = Some(false);
            } else if keys.is_empty() || is_known && keys != self.time {
                // What the format says of its own time does not hold for another.
                self.marks_end = None;
            }
            self.time = keys;
        }
        self.marks_end = args.marks_end().or(self.marks_end);
        Ok(())
    }

    /// A timestamp, or a date and a time of day, or nothing if the wrapper's time will do.
    fn find_time<'s, 'a>(
        &self,
        survey: &'s Survey<'a>,
        has_written: bool,
    ) -> anyhow::Result<Vec<&'s Column<'a>>> {
        let read = |value: &str| Clock::default().read(value).ok();
        let is_clock = |column: &&Column<'_>| {
            2 * column.values.len() >= survey.rows
                && !self.latency.iter().any(|key| key == column.key)
                && column.mostly(|value| value.len() >= 10 && read(value) >= Some(EARLIEST_UNIX_S))
        };
        let is_stamp = |column: &&Column<'_>| {
            is_clock(column)
                && column.mostly(|value| value.contains(':') || value.parse::<f64>().is_ok())
        };
        let named = || survey.by_stems(TIMES.map(|row| row.0));
        if let Some(stamp) = named().find(is_stamp) {
            return Ok(vec![stamp]);
        } else if let Some((date, time)) =
            survey.by_stems(["date"]).find(is_clock).zip(survey.by_stems(["time"]).next())
        {
            return Ok(vec![date, time]);
        } else if has_written {
            return Ok(Vec::new());
        }
        let is_of_our_time =
            |value: &str| read(value).is_some_and(|time_s| PLAUSIBLE_UNIX_S.contains(&time_s));
        let unnamed =
            survey.columns.iter().filter(is_stamp).find(|column| column.mostly(is_of_our_time));
        match unnamed
            .or_else(|| named().find(|column| column.mostly(|value| read(value).is_some())))
        {
            Some(column) => Ok(vec![column]),
            None => bail!(
                "its lines have no time that can be read: give --time-field with one of {}; or add times, as `kubectl logs --timestamps` does",
                survey.choices()
            ),
        }
    }

    /// Lines are written as requests end. If the times are in order only with the latencies added, they are starts.
    pub(in crate::traffic::log) fn settle_by_order<'a>(
        &mut self,
        records: impl Iterator<Item = &'a Record<'a>>,
    ) {
        if self.marks_end.is_some() {
            return;
        }
        let mut clock = Clock::default();
        let entries: Vec<Entry> =
            records.filter_map(|record| self.entry(record, None, &mut clock).ok()).collect();
        let steps_back = |time_s: fn(&Entry) -> f64| {
            entries
                .windows(2)
                .filter(|pair| time_s(&pair[1]) < time_s(&pair[0]) - ORDER_SLACK_S)
                .count()
        };
        let (as_ends, as_starts) = (
            steps_back(|entry| entry.stamp_s),
            steps_back(|entry| entry.stamp_s + entry.latency_s.unwrap_or(0.0)),
        );
        if as_ends >= 5 && 4 * as_starts < as_ends {
            self.marks_end = Some(false);
        }
    }
}
