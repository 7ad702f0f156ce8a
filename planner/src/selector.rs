//! Label selectors, taints and tolerations, with Kubernetes' meaning.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::model::PlanNode;
use crate::yaml::{labels, list, text};

#[derive(Clone, Debug)]
pub(crate) enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    Above(i64),
    Below(i64),
}

impl Test {
    pub fn passes(&self, value: Option<&str>) -> bool {
        let among = |values: &[String]| values.iter().any(|each| Some(each.as_str()) == value);
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::In(values) => among(values),
            Self::NotIn(values) => !among(values),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::Above(limit) => number().is_some_and(|number| number > *limit),
            Self::Below(limit) => number().is_some_and(|number| number < *limit),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Requirement {
    pub key: String,
    pub test: Test,
}

impl Requirement {
    pub fn equals(key: &str, value: &str) -> Self {
        Self { key: key.into(), test: Test::In(vec![value.into()]) }
    }

    /// One requirement for each entry of a plain `key: value` map.
    pub fn from_map(map: &Value) -> Result<Vec<Self>> {
        Ok(labels(map)?.iter().map(|(key, value)| Self::equals(key, value)).collect())
    }

    /// Reads a `matchExpressions` or `matchFields` list.
    pub fn from_expressions(expressions: &Value) -> Result<Vec<Self>> {
        list(expressions)?.iter().map(Self::from_expression).collect()
    }

    fn from_expression(expression: &Value) -> Result<Self> {
        let key = text(&expression["key"]).context("a match expression has no key")?;
        let values: Vec<String> = list(&expression["values"])?.iter().filter_map(text).collect();
        let limit = || {
            let number = values.first().and_then(|value| value.parse().ok());
            number.with_context(|| format!("Gt or Lt on {key} needs a whole number"))
        };
        let test = match expression["operator"].as_str().unwrap_or_default() {
            "In" => Test::In(values),
            "NotIn" => Test::NotIn(values),
            "Exists" => Test::Exists,
            "DoesNotExist" => Test::DoesNotExist,
            "Gt" => Test::Above(limit()?),
            "Lt" => Test::Below(limit()?),
            other => bail!("unknown operator {other:?} on {key}"),
        };
        Ok(Self { key, test })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let key = &self.key;
        match &self.test {
            Test::In(values) => write!(out, "{key}={}", values.join("|")),
            Test::NotIn(values) => write!(out, "{key}!={}", values.join("|")),
            Test::Exists => write!(out, "{key}"),
            Test::DoesNotExist => write!(out, "!{key}"),
            Test::Above(limit) => write!(out, "{key}>{limit}"),
            Test::Below(limit) => write!(out, "{key}<{limit}"),
        }
    }
}

/// Requirements on a node that must all hold.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeTerm {
    pub labels: Vec<Requirement>,
    /// Tests of the node's name.
    pub names: Vec<Requirement>,
}

impl NodeTerm {
    pub fn on_labels(labels: Vec<Requirement>) -> Self {
        Self { labels, names: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.names.is_empty()
    }

    pub fn matches(&self, node: &PlanNode) -> bool {
        self.labels.iter().all(|each| each.test.passes(node.label(&each.key)))
            && self.names.iter().all(|each| each.test.passes(Some(&node.name)))
    }
}

impl fmt::Display for NodeTerm {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let parts: Vec<_> = self.labels.iter().chain(&self.names).map(|r| r.to_string()).collect();
        out.write_str(&parts.join(", "))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: &str) -> Result<Self> {
        ensure!(
            matches!(effect, "NoSchedule" | "NoExecute" | "PreferNoSchedule"),
            "taint {key}: the effect {effect:?} is not NoSchedule, NoExecute or PreferNoSchedule"
        );
        Ok(Self { key: key.into(), value: value.into(), effect: effect.into() })
    }

    pub fn forbids(&self) -> bool {
        self.effect != "PreferNoSchedule"
    }
}

impl FromStr for Taint {
    type Err = anyhow::Error;

    /// Reads `key[=value]:Effect`, as `kubectl taint` does.
    fn from_str(spec: &str) -> Result<Self> {
        let (pair, effect) = spec.rsplit_once(':').unwrap_or((spec, ""));
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Self::new(key, value, effect)
    }
}

/// A field that is `None` matches anything.
#[derive(Clone, Debug, Default)]
pub(crate) struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
}

impl Toleration {
    pub fn covers(&self, taint: &Taint) -> bool {
        [(&self.key, &taint.key), (&self.value, &taint.value), (&self.effect, &taint.effect)]
            .iter()
            .all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == *actual))
    }
}
