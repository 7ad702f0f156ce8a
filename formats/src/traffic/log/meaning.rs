//! What a log's fields mean: first as the flags say, then as its format does, and last as its first lines show.

use anyhow::bail;
use regex::Regex;

use super::{
    catalog::{COMMON_RULES, Format, Rule},
    latency::{self, Finding},
    record::Record,
    survey::{Column, Survey, called},
};
use crate::{
    input::{Clock, Fault, Unit},
    traffic::{
        Entry, LogArgs,
        fields::{self, SERVICES, STATUSES, TIMES},
        selection::Aside,
        wording::{self, EARLIEST_UNIX_S, list},
    },
};

/// These name the site in some logs, and the client or the machine in others.
const HOSTS: [&str; 3] = ["http_host", "host", "cs_host"];

#[derive(Clone, Default)]
pub(super) struct Meaning {
    /// Empty where the wrapper's time is all there is.
    pub(super) time: Vec<String>,
    pub(super) marks_end: Option<bool>,
    pub(super) latency: Vec<String>,
    pub(super) unit: Option<Unit>,
    pub(super) status: Option<String>,
    pub(super) service: Vec<String>,
    /// Whether a value without decimals is another field that has slipped into the latency's place.
    needs_decimals: bool,
    own_rules: &'static [Rule],
    rules: Vec<BoundRule>,
    assumption: Option<String>,
    pub(super) doubt: Option<String>,
}

#[derive(Clone)]
struct BoundRule {
    key: String,
    pattern: Regex,
    when_missing: Option<&'static str>,
    aside: Aside,
}

/// Where a log's layout comes from, which decides how much is left to find out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Basis {
    /// The catalog's layout or the user's format string.
    Layout,
    /// The catalog's keys, whose units a setting may change.
    Keys,
    UnknownKeys,
    UnknownText,
}

fn owned(keys: &[&str]) -> Vec<String> {
    keys.iter().map(|key| (*key).to_owned()).collect()
}

impl From<&Format> for Meaning {
    fn from(format: &Format) -> Self {
        Self {
            time: owned(format.time),
            marks_end: Some(format.marks_end),
            latency: owned(format.latency),
            unit: Some(format.unit),
            status: Some(format.status.to_owned()),
            service: owned(format.service),
            own_rules: format.aside,
            ..Self::default()
        }
    }
}

pub(super) fn status_column<'s, 'a>(survey: &'s Survey<'a>) -> Option<&'s Column<'a>> {
    let is_code = |value: &&str| super::words::is_status(value);
    let longer_named = survey.columns.iter().filter(|column| {
        column.name.ends_with("_status") && column.mostly(super::words::is_status)
    });
    survey.by_stems(STATUSES).chain(longer_named).find(|column| column.values.iter().any(is_code))
}

impl Meaning {
    /// Fills in what the format leaves open. `has_written` says whether wrappers tell each line's time.
    pub(super) fn complete(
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
                pattern: super::pattern(rule.pattern),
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
        let starts = |column: &Column<'_>| TIMES.iter().any(|row| row.1 && row.0 == column.stem());
        let is_known =
            !self.time.is_empty() && self.time.iter().all(|key| survey.by_key(key).is_some());
        let column = match &args.time_field {
            Some(field) => Some(survey.flagged("--time-field", field)?),
            None if is_known => None,
            None => {
                self.time.clear();
                let reads = |value: &str| Clock::default().read(value).ok();
                let is_clock = |column: &&Column<'_>| {
                    2 * column.values.len() >= survey.rows
                        && !self.latency.iter().any(|key| key == column.key)
                        && column.mostly(|value| {
                            reads(value).is_some_and(|time_s| time_s >= EARLIEST_UNIX_S)
                                && value.len() >= 10
                        })
                };
                let has_time_of_day = |column: &&Column<'_>| {
                    column.mostly(|value| value.contains(':') || value.parse::<f64>().is_ok())
                };
                let named = || survey.by_stems(TIMES.map(|row| row.0));
                let is_date = |column: &&Column<'_>| {
                    column.mostly(|value| {
                        value.contains(':') || (1.2e9..4e9).contains(&reads(value).unwrap_or(0.0))
                    })
                };
                let found = named().filter(has_time_of_day).find(is_clock);
                let in_two =
                    survey.by_stems(["date"]).find(is_clock).zip(survey.by_stems(["time"]).next());
                if let Some((date, time)) = in_two.filter(|_| found.is_none()) {
                    self.time = owned(&[date.key, time.key]);
                    None
                } else if found.is_some() || has_written {
                    self.marks_end = self.marks_end.filter(|_| found.is_some());
                    found
                } else {
                    let found = survey
                        .columns
                        .iter()
                        .filter(is_clock)
                        .filter(has_time_of_day)
                        .find(is_date);
                    let found = found.or_else(|| {
                        named().find(|column| column.mostly(|value| reads(value).is_some()))
                    });
                    if found.is_none() {
                        bail!(
                            "its lines have no time that can be read: give --time-field with one of {}; or add times, as `kubectl logs --timestamps` does",
                            list(
                                survey
                                    .columns
                                    .iter()
                                    .filter(|column| column.key != super::words::LAST)
                                    .map(Column::example)
                            )
                        );
                    }
                    found
                }
            }
        };
        if let Some(column) = column.filter(|column| self.time != [column.key]) {
            self.time = vec![column.key.to_owned()];
            if starts(column) || args.time_field.is_some() && is_known {
                self.marks_end = Some(!starts(column));
            }
        }
        self.marks_end = args.marks_end().or(self.marks_end);
        Ok(())
    }

    /// Most programs write a line, and its time, when the request is over.
    fn marks_end(&self) -> bool {
        self.marks_end.unwrap_or(true)
    }

    pub(super) fn entry(
        &self,
        record: &Record<'_>,
        written: Option<&str>,
        clock: &mut Clock,
    ) -> Result<Entry, Fault> {
        let mut time = String::new();
        for key in &self.time {
            time += if key.contains("_frac") { "." } else { " " };
            time += record.get(key).unwrap_or_default();
        }
        let own = Some(time.trim()).filter(|time| !time.is_empty());
        let stamp_s = clock.read(own.or(written).unwrap_or_default())?;
        let part_s = |key: &String| {
            latency::seconds(
                record.get(key).filter(|value| !self.needs_decimals || value.contains('.'))?,
                self.unit,
            )
        };
        let latency_s = self
            .latency
            .iter()
            .map(part_s)
            .sum::<Option<f64>>()
            .filter(|_| !self.latency.is_empty());
        let status = self.status.as_ref().and_then(|key| record.get(key));
        Ok(Entry {
            stamp_s,
            marks_end: self.marks_end(),
            latency_s,
            is_served: status.is_none_or(fields::was_served),
        })
    }

    pub(super) fn service<'r>(&self, record: &'r Record<'_>) -> Option<&'r str> {
        self.service
            .iter()
            .filter_map(|key| record.filled(key))
            .map(service_name)
            .find(|name| !name.is_empty())
    }

    pub(super) fn aside(&self, record: &Record<'_>) -> Option<Aside> {
        let applies = |rule: &&BoundRule| {
            record
                .get(&rule.key)
                .or(rule.when_missing)
                .is_some_and(|value| rule.pattern.is_match(value))
        };
        self.rules.iter().filter(applies).map(|rule| rule.aside).max()
    }

    pub(super) fn describe(&self) -> String {
        let joined = |keys: &[String], sign: &str| {
            keys.iter().map(|key| called(key)).collect::<Vec<_>>().join(sign)
        };
        let latency = match (&self.latency[..], self.unit) {
            ([], _) if self.doubt.is_some() => "unclear".to_owned(),
            ([], _) => "none".to_owned(),
            (keys, Some(unit)) => format!("{}, in {}", joined(keys, " + "), unit.name()),
            (keys, None) => format!("{}, in the unit that each value states", joined(keys, " + ")),
        };
        let time = if self.time.is_empty() {
            "the prefix's".to_owned()
        } else {
            joined(&self.time, " and ")
        };
        let assumption = self.assumption.as_ref().map_or(String::new(), |text| format!("\n{text}"));
        format!("Latency: {latency}. {}{assumption}", wording::times(&time, self.marks_end()))
    }
}

/// The name within an ARN, one of Istio's clusters or an address. Istio's inbound clusters have none.
fn service_name(value: &str) -> &str {
    let name = match value.split_once(":targetgroup/") {
        Some((_, group)) => group.split('/').next(),
        None if value.starts_with("Inbound") => None,
        // Callers reach one Kubernetes service by its short name and by its full one.
        None if value.contains(".svc") && !value.contains('|') => value.split('.').next(),
        None => value.rsplit('|').next(),
    };
    let name = name.unwrap_or_default().trim_end_matches(';');
    name.rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(name, |(host, _)| host)
}
