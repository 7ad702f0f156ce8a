//! How each proxy or library names its latency histogram, and the selectors that follow from that.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, ensure};
use common::{
    Buckets,
    series::{FAILURES, OPERATIONAL_PATHS, PATH_LABELS},
};
use serde::Deserialize;

use crate::selector::{Selector, is_name, literal};

pub const NO_BUCKETS: &str = "Its timer has no buckets. Turn them on; in Spring, that is \
    management.metrics.distribution.percentiles-histogram.";

const BUILT_IN: &str = include_str!("conventions.toml");
const FILE_VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Regular expressions for whole values, by label.
type Patterns = BTreeMap<String, String>;

/// One row of the table. `conventions.toml` explains the keys.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Convention {
    pub name: String,
    histogram: String,
    unit: Unit,
    workload: Patterns,
    #[serde(default)]
    only: Patterns,
    #[serde(default)]
    except: Patterns,
    #[serde(default)]
    failure: Patterns,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Unit {
    #[serde(alias = "seconds")]
    S,
    #[serde(alias = "milliseconds")]
    Ms,
    #[serde(alias = "microseconds")]
    Us,
    #[serde(alias = "nanoseconds")]
    Ns,
}

impl Unit {
    const ALL: [Self; 4] = [Self::S, Self::Ms, Self::Us, Self::Ns];

    fn seconds(self) -> f64 {
        [1.0, 1e-3, 1e-6, 1e-9][self as usize]
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    version: u32,
    convention: Vec<Convention>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requests {
    All,
    Succeeded,
}

/// A Deployment or the like, by the names that series may know it by.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Workload {
    pub namespace: String,
    pub name: String,
    /// The Kubernetes Services in front of it; at first only its namesake.
    pub services: Vec<String>,
    /// What its pods' names begin with, before the last dash. If empty, the usual forms are assumed.
    pub pod_owners: Vec<String>,
}

impl Workload {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            services: vec![name.to_owned()],
            pod_owners: Vec::new(),
        }
    }

    /// A regular expression for the names of its pods.
    pub fn pod_pattern(&self) -> String {
        // Kubernetes cuts a generated name to 58 characters before it adds five.
        const KEPT: usize = 58;
        let of_owner = |owner: &String| match owner.get(..KEPT) {
            Some(kept) => format!("{}[a-z0-9]{{5}}", literal(kept)),
            None => format!("{}-[a-z0-9]{{1,5}}", literal(owner)),
        };
        if self.pod_owners.is_empty() {
            format!("{}-([a-z0-9]{{6,10}}-[a-z0-9]{{5}}|[0-9]+)", literal(&self.name))
        } else {
            any_of(self.pod_owners.iter().map(of_owner))
        }
    }
}

fn any_of(patterns: impl Iterator<Item = String>) -> String {
    match &patterns.collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        all => format!("({})", all.join("|")),
    }
}

impl Convention {
    /// The rows of `file`, and then the built-in ones of other names. Earlier rows are preferred.
    pub fn table(file: Option<&Path>) -> anyhow::Result<Vec<Self>> {
        let read = |path: &Path| {
            ensure!(path.metadata()?.len() <= MAX_FILE_BYTES, "larger than the limit of 1 MiB");
            Self::parse(&std::fs::read_to_string(path)?)
        };
        let own = file.map(|path| read(path).with_context(|| path.display().to_string()));
        let mut rows = own.transpose()?.unwrap_or_default();
        let mut built_in = Self::parse(BUILT_IN)?;
        built_in.retain(|row| rows.iter().all(|own| own.name != row.name));
        rows.extend(built_in);
        Ok(rows)
    }

    /// A row for a histogram that is known only by its name, which must be a valid one.
    pub fn guessed(metric: &str) -> Self {
        let histogram = metric.trim_end_matches("_bucket").to_owned();
        let failure = FAILURES.iter().flat_map(|(labels, values)| {
            labels.iter().map(|label| ((*label).to_owned(), values.join("|")))
        });
        let paths = OPERATIONAL_PATHS.map(literal).join("|");
        Self {
            name: histogram.clone(),
            unit: Unit::ALL
                .into_iter()
                .find(|unit| unit.seconds() == Buckets::seconds_per_unit(metric))
                .unwrap_or(Unit::S),
            histogram,
            workload: Patterns::new(),
            only: Patterns::new(),
            except: PATH_LABELS.map(|label| (label.to_owned(), paths.clone())).into(),
            failure: failure.collect(),
        }
    }

    /// The histogram's name, without `_bucket`.
    pub fn histogram(&self) -> &str {
        &self.histogram
    }

    /// Whether it is of the histogram `metric`.
    pub fn is_of(&self, metric: &str) -> bool {
        self.histogram == metric.trim_end_matches("_bucket")
    }

    /// The same, for series that are picked by other labels than a workload's.
    pub fn for_any_workload(self) -> Self {
        Self { workload: Patterns::new(), ..self }
    }

    fn parse(text: &str) -> anyhow::Result<Vec<Self>> {
        let mut file: File = toml::from_str(text)?;
        ensure!(file.version <= FILE_VERSION, "version {} needs a newer SimuScale", file.version);
        for row in &mut file.convention {
            row.histogram = row.histogram.trim_end_matches("_bucket").to_owned();
            row.check().with_context(|| format!("convention {:?}", row.name))?;
        }
        Ok(file.convention)
    }

    fn check(&self) -> anyhow::Result<()> {
        let tables = [&self.workload, &self.only, &self.except, &self.failure];
        for name in tables.into_iter().flat_map(Patterns::keys).chain([&self.histogram]) {
            ensure!(
                is_name(name),
                "{name:?} is not a name in Prometheus; write dots and dashes as _"
            );
        }
        let names_it = |pattern: &String| {
            ["{name}", "{service}", "{pod}"].iter().any(|mark| pattern.contains(mark))
        };
        ensure!(
            self.workload.values().any(names_it),
            "workload: give a label that holds {{name}}, {{service}} or {{pod}}"
        );
        Ok(())
    }

    /// Whether a label tells the requests that failed.
    pub fn shows_failures(&self) -> bool {
        !self.failure.is_empty()
    }

    /// What `le` and `_sum` are multiplied by.
    pub fn seconds_per_unit(&self) -> f64 {
        self.unit.seconds()
    }

    /// The series of every workload that count each request once. `suffix` is `_bucket`, `_sum` or `_count`.
    pub fn every_workload(&self, suffix: &str) -> Selector {
        let all = Selector::new(format!("{}{suffix}", self.histogram));
        let all = self.only.iter().fold(all, |all, (label, only)| all.matching(label, only));
        self.except.iter().fold(all, |all, (label, except)| all.not_matching(label, except))
    }

    /// As [`Self::every_workload`], for one.
    pub fn selector(&self, suffix: &str, workload: &Workload, requests: Requests) -> Selector {
        let mut selector = self.every_workload(suffix);
        for (label, pattern) in self.workload_patterns(workload) {
            selector = selector.matching(label, &pattern);
        }
        for (label, failure) in self.failure.iter().filter(|_| requests == Requests::Succeeded) {
            selector = selector.not_matching(label, failure);
        }
        selector
    }

    /// The buckets of `workload` that tell a latency: all but the infinite one.
    pub fn finite_buckets(&self, workload: &Workload) -> Selector {
        self.selector("_bucket", workload, Requests::All).not_matching("le", "[+]Inf")
    }

    /// The labels that tell one workload's series from another's.
    pub fn workload_labels(&self) -> impl Iterator<Item = &str> {
        self.workload.keys().map(String::as_str)
    }

    /// Each of those labels, with the regular expression that it matches for `workload`.
    pub fn workload_patterns(&self, workload: &Workload) -> impl Iterator<Item = (&str, String)> {
        // Braces in the names are escaped, so one mark cannot bring in another.
        self.workload.iter().map(move |(label, template)| {
            let pattern = template
                .replace("{namespace}", &literal(&workload.namespace))
                .replace("{name}", &literal(&workload.name))
                .replace("{service}", &any_of(workload.services.iter().map(|name| literal(name))))
                .replace("{pod}", &workload.pod_pattern());
            (label.as_str(), pattern)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROZEN_VERSION_1: &str = r#"
        version = 1
        [[convention]]
        name = "istio"
        histogram = "rpc_micros_bucket"
        unit = "us"
        workload = { app = "{namespace}/{name}" }
        only = { side = "server" }
        except = { route = "/healthz" }
        failure = { outcome = "error|panic" }
    "#;

    fn table_with(text: &str) -> anyhow::Result<Vec<Convention>> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        Convention::table(Some(file.path()))
    }

    #[test]
    fn a_users_row_comes_first_and_replaces_its_namesake() {
        let table = table_with(FROZEN_VERSION_1).unwrap();
        assert_eq!(table.len(), Convention::table(None).unwrap().len());
        assert_eq!(table[0].seconds_per_unit(), 1e-6);
        assert_eq!(
            table[0].selector("_sum", &Workload::new("a", "b"), Requests::Succeeded).to_string(),
            r#"rpc_micros_sum{side=~"server",route!~"/healthz",app=~"a/b",outcome!~"error|panic"}"#
        );
    }

    #[test]
    fn a_name_stays_text() {
        let workload = Workload::new("a.b", "\"} or {pod}\n");
        let selector =
            table_with(FROZEN_VERSION_1).unwrap()[0].selector("_sum", &workload, Requests::All);
        assert!(
            selector.to_string().ends_with(r#"app=~"a\\.b/\"\\} or \\{pod\\}\n"}"#),
            "{selector}"
        );
    }

    #[test]
    fn a_bad_row_is_named_with_its_remedy() {
        for (good, bad, remedy) in [
            ("rpc_micros", "rpc.micros", "write dots"),
            ("{name}", "cart", "give a label"),
            ("\"us\"", "\"min\"", "expected one of"),
            ("version = 1", "version = 2", "newer SimuScale"),
        ] {
            let error = table_with(&FROZEN_VERSION_1.replace(good, bad)).unwrap_err();
            assert!(format!("{error:#}").contains(remedy), "{error:#}");
        }
    }
}
