//! A line as named fields, whichever notation it is written in.

use std::borrow::Cow;

use serde_json::Value;

use super::words;

const MAX_FIELDS: usize = 1_000;

#[derive(Clone, Default)]
pub(super) struct Record<'a>(pub(super) Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Record<'a> {
    pub(super) fn push(&mut self, key: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, str>>) {
        if self.0.len() < MAX_FIELDS {
            self.0.push((key.into(), value.into()));
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|field| field.0 == key).map(|field| &*field.1)
    }

    /// The value, unless it is one of the ways to write that there is none.
    pub(super) fn filled(&self, key: &str) -> Option<&str> {
        self.get(key).filter(|value| !matches!(*value, "" | "-"))
    }

    /// Nested keys are joined with dots, and of an array only the first item counts.
    fn push_json(&mut self, path: String, value: Value) {
        match value {
            Value::Object(object) => {
                for (key, value) in object {
                    self.push_json(
                        if path.is_empty() { key } else { format!("{path}.{key}") },
                        value,
                    );
                }
            }
            Value::Array(items) => {
                self.push_json(path, items.into_iter().next().unwrap_or_default())
            }
            Value::String(text) => self.push(path, text),
            Value::Null => self.push(path, "-"),
            other => self.push(path, other.to_string()),
        }
    }
}

/// The notations that name their own fields, or at least number them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Notation {
    Json,
    /// W3C's extended log format, whose `#Fields` line names the columns.
    W3c,
    Words,
}

/// Splits one file's lines, in order.
#[derive(Clone, Default)]
pub(super) struct Splitter {
    w3c_fields: Vec<String>,
    is_iis: bool,
}

impl Splitter {
    /// Whether the line is a comment or a directive, which is then taken note of.
    pub(super) fn takes_comment(&mut self, text: &str) -> bool {
        if let Some(names) = text.get(..8).filter(|word| word.eq_ignore_ascii_case("#fields:")) {
            self.w3c_fields =
                text[names.len()..].split_whitespace().map(str::to_lowercase).collect();
        }
        self.is_iis |= text.starts_with("#Software: Microsoft");
        text.starts_with('#')
    }

    pub(super) fn notation(&self, text: &str) -> Notation {
        if text.starts_with('{') {
            Notation::Json
        } else if self.w3c_fields.is_empty() {
            Notation::Words
        } else {
            Notation::W3c
        }
    }

    pub(super) fn split<'a>(&self, text: &'a str) -> Option<Record<'a>> {
        let mut record = Record::default();
        match self.notation(text) {
            Notation::Json => {
                record.push_json(
                    String::new(),
                    serde_json::from_str(text.trim_end_matches(',')).ok()?,
                );
            }
            Notation::W3c => {
                let splits: [fn(&'a str) -> Vec<&'a str>; 3] = [
                    |text| text.split('\t').collect(),
                    |text| text.split_whitespace().collect(),
                    |text| words::split(text).collect(),
                ];
                let fits = |values: &Vec<&str>| values.len() == self.w3c_fields.len();
                let values = splits.iter().map(|split| split(text)).find(fits)?;
                for (key, value) in self.w3c_fields.iter().zip(values) {
                    record.push(key.clone(), value.trim_matches('"'));
                }
                if self.is_iis {
                    record.push("software", "IIS");
                }
            }
            Notation::Words => record = words::record(text),
        }
        Some(record)
    }
}
