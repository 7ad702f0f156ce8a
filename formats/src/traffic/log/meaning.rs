//! What a log's fields mean, and how they make a request.

mod settle;

use regex::Regex;

use super::{
    catalog::{Format, Rule},
    latency,
    record::Record,
    survey::called,
};
use crate::{
    input::{Clock, Fault, Unit},
    traffic::{Entry, fields, selection::Aside, wording},
};
pub(super) use settle::status_column;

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

impl Meaning {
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
            is_ignored: None,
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
