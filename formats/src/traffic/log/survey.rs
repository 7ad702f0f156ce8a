//! The first requests of a log, column by column.

use anyhow::Context;

use super::{record::Record, words};
use crate::{
    input::{Unit, field_name},
    traffic::wording::{list, quoted},
};

/// Objects that only group a request's own fields, so that `http.status` is a status and `db.duration` no latency.
const GROUPS: [&str; 16] = [
    "http",
    "http_request",
    "request",
    "req",
    "response",
    "res",
    "resp",
    "event",
    "data",
    "fields",
    "attributes",
    "json_payload",
    "properties",
    "context",
    "extra",
    "access",
];
const MAX_COLUMNS: usize = 1_000;

pub(super) struct Column<'a> {
    pub(super) key: &'a str,
    /// The key as `field_name` spells it, without the groups around it.
    pub(super) name: String,
    /// Those that are filled.
    pub(super) values: Vec<&'a str>,
}

pub(super) struct Survey<'a> {
    pub(super) columns: Vec<Column<'a>>,
    pub(super) rows: usize,
}

fn plain_name(mut key: &str) -> String {
    while let Some((_, rest)) =
        key.split_once('.').filter(|(group, _)| GROUPS.contains(&&*field_name(group)))
    {
        key = rest;
    }
    field_name(key)
}

impl<'a> Survey<'a> {
    pub(super) fn new(records: impl IntoIterator<Item = &'a Record<'a>>) -> Self {
        let (mut columns, mut indices, mut rows) =
            (Vec::new(), std::collections::HashMap::new(), 0);
        for record in records {
            rows += 1;
            for (key, value) in record.0.iter().filter(|field| field.0 != "_") {
                if !indices.contains_key(key) && columns.len() < MAX_COLUMNS {
                    indices.insert(key, columns.len());
                    columns.push(Column { key, name: plain_name(key), values: Vec::new() });
                }
                if let Some(index) = indices.get(key).filter(|_| !matches!(&**value, "" | "-")) {
                    columns[*index].values.push(value);
                }
            }
        }
        Self { columns, rows }
    }

    pub(super) fn by_key(&self, key: &str) -> Option<&Column<'a>> {
        self.columns.iter().find(|column| column.key == key)
    }

    /// The columns named after one of these stems, with or without a unit, in the stems' order.
    pub(super) fn by_stems<'s>(
        &'s self,
        stems: impl IntoIterator<Item = &'s str>,
    ) -> impl Iterator<Item = &'s Column<'a>> {
        stems
            .into_iter()
            .flat_map(|stem| self.columns.iter().filter(move |column| column.stem() == stem))
    }

    /// The column that a person means by `text`, in whatever letter case.
    pub(super) fn find(&self, text: &str) -> Option<&Column<'a>> {
        let name = field_name(text);
        self.by_key(text)
            .or_else(|| {
                self.columns.iter().find(|column| column.key.trim_matches(['$', '%']) == text)
            })
            .or_else(|| self.columns.iter().find(|column| field_name(column.key) == name))
    }

    pub(super) fn flagged(&self, flag: &str, text: &str) -> anyhow::Result<&Column<'a>> {
        self.find(text).with_context(|| {
            format!("it has no field {}: give {flag} with one of {}", quoted(text), self.choices())
        })
    }

    /// The fields that a flag can name, each with a value.
    pub(super) fn choices(&self) -> String {
        list(self.columns.iter().filter(|column| column.key != words::LAST).map(Column::example))
    }
}

/// How a field is called in a sentence.
pub(super) fn called(key: &str) -> String {
    match key {
        words::LAST => "the last word".to_owned(),
        _ if key.parse::<u16>().is_ok() => format!("word {key}"),
        _ => quoted(key),
    }
}

impl Column<'_> {
    pub(super) fn stem(&self) -> &str {
        Unit::split_name(&self.name).0
    }

    pub(super) fn is_word(&self) -> bool {
        self.key == words::LAST || self.key.parse::<u16>().is_ok()
    }

    /// Whether nearly all values are so.
    pub(super) fn mostly(&self, holds: impl Fn(&str) -> bool) -> bool {
        !self.values.is_empty()
            && 10 * self.values.iter().filter(|value| holds(value)).count() >= 9 * self.values.len()
    }

    pub(super) fn example(&self) -> String {
        let value: String =
            self.values.first().map_or("-", |value| value).chars().take(30).collect();
        format!("{} ({})", quoted(self.key), output::printable(&value))
    }
}
