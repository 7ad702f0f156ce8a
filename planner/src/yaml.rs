//! Reads YAML or JSON into plain values, and takes typed fields out of them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use crate::model::ObjectLabels;

const MAX_INPUT_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// YAML 1.1, as kubectl reads it: `yes` is true and `0644` is octal.
    Kubernetes,
    /// `no` is a word, as in `country: no`.
    Plain,
}

/// Reads a file, or standard input for `-`.
pub fn read_text(path: &Path) -> Result<String> {
    let failed = || format!("cannot read {}", path.display());
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path).with_context(failed)?)
    };
    let content = std::io::read_to_string(source.take(MAX_INPUT_BYTES + 1)).with_context(failed)?;
    ensure!(content.len() as u64 <= MAX_INPUT_BYTES, "{} is over 64 MiB", path.display());
    Ok(content)
}

/// Every document that is not empty, with Kubernetes lists unpacked.
pub fn documents(content: &str, dialect: Dialect) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        strict_booleans: dialect == Dialect::Plain,
        legacy_octal_numbers: dialect == Dialect::Kubernetes,
        leading_zero_numbers_as_strings: dialect == Dialect::Plain,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_documents: 100_000,
            max_nodes: 5_000_000,
            max_events: 10_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    let parsed: Vec<Value> = serde_saphyr::from_str_multiple_with_options(content, options)
        .map_err(|error| anyhow!("not valid YAML: {error}"))?;
    let mut documents = Vec::new();
    for mut document in parsed.into_iter().filter(|document| !document.is_null()) {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match document.get_mut("items") {
            Some(Value::Array(items)) if is_list => documents.append(items),
            _ => documents.push(document),
        }
    }
    Ok(documents)
}

/// A scalar as text.
pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// A list that may be absent.
pub fn list(value: &Value) -> Result<&[Value]> {
    match value {
        Value::Array(items) => Ok(items),
        Value::Null => Ok(&[]),
        other => bail!("expected a list, found {other}"),
    }
}

/// The entries of a map that may be absent.
pub(crate) fn entries(value: &Value) -> Result<impl Iterator<Item = (&String, &Value)>> {
    ensure!(value.is_object() || value.is_null(), "expected a map, found {value}");
    Ok(value.as_object().into_iter().flat_map(Map::iter))
}

pub(crate) fn labels(value: &Value) -> Result<ObjectLabels> {
    Ok(entries(value)?.map(|(key, value)| (key.clone(), text(value).unwrap_or_default())).collect())
}

/// A whole number that may be absent.
pub fn count(parent: &Value, key: &str) -> Result<Option<u32>> {
    field(parent, key, |figure| {
        figure.parse().map_err(|_| anyhow!("{figure:?} is not a whole number of 0 or more"))
    })
}

/// A scalar that may be absent, through `parse`.
pub(crate) fn field<T>(
    parent: &Value,
    key: &str,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    let value = &parent[key];
    let figure = || text(value).unwrap_or_else(|| value.to_string());
    (!value.is_null()).then(|| parse(&figure()).context(key.to_owned())).transpose()
}

/// Whether a value says anything: not null, `{}`, `[]` or `""`.
pub(crate) fn is_stated(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
        Value::String(text) => !text.is_empty(),
        _ => true,
    }
}
