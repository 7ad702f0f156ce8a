//! PromQL's selectors, in which every value stays text.

use std::fmt;

pub use common::config::is_prometheus_name as is_name;

/// A metric and the labels that its series must have. It is displayed as PromQL.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector {
    metric: String,
    matchers: Vec<String>,
}

impl Selector {
    /// Names of metrics and labels are not escaped, so they must not come from outside unchecked.
    pub fn new(metric: impl Into<String>) -> Self {
        Self { metric: metric.into(), matchers: Vec::new() }
    }

    pub fn equal(self, label: &str, value: &str) -> Self {
        self.with(label, "=", value)
    }

    /// `pattern` is a regular expression for the whole value.
    pub fn matching(self, label: &str, pattern: &str) -> Self {
        self.with(label, "=~", pattern)
    }

    pub fn not_matching(self, label: &str, pattern: &str) -> Self {
        self.with(label, "!~", pattern)
    }

    fn with(mut self, label: &str, operator: &str, value: &str) -> Self {
        // PromQL reads every escape that JSON writes.
        self.matchers.push(format!("{label}{operator}{}", serde_json::Value::from(value)));
        self
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{{{}}}", self.metric, self.matchers.join(","))
    }
}

/// A regular expression that matches `text` alone.
pub(crate) fn literal(text: &str) -> String {
    let escape = |c: char| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escape).collect()
}
