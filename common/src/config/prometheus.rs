//! How to reach a server of the Prometheus HTTP API, and where a service's requests are in it.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;

use super::Secret;
use crate::units::Seconds;

/// Prometheus, Thanos, Mimir or VictoriaMetrics.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PrometheusServer {
    /// Up to `/api/v1`, with any path prefix. It may hold a password, and parameters for every query.
    pub url: Secret,
    /// The authorities to trust, in place of the public ones.
    pub ca_file: Option<PathBuf>,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
    /// Such as Mimir's `X-Scope-OrgID`.
    pub headers: BTreeMap<String, Secret>,
    /// For each request.
    pub timeout: Seconds,
    /// How often a request is sent again when the server is busy, or its answer partial.
    pub retries: u32,
    /// Further conventions by which histograms are named.
    pub conventions_file: Option<PathBuf>,
}

impl Default for PrometheusServer {
    fn default() -> Self {
        Self {
            url: String::new().into(),
            ca_file: None,
            token: None,
            token_file: None,
            user: None,
            password: None,
            password_file: None,
            headers: BTreeMap::new(),
            timeout: Seconds(30.0),
            retries: 4,
            conventions_file: None,
        }
    }
}

impl PrometheusServer {
    /// For a loader that makes them relative to the configuration's folder.
    pub fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [
            &mut self.ca_file,
            &mut self.token_file,
            &mut self.password_file,
            &mut self.conventions_file,
        ]
        .into_iter()
        .flatten()
    }
}

/// The key `prometheus` of a service or a resource.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PrometheusSource {
    /// The histogram's name. When left out, it is found by the conventions, from the workload.
    pub metric: Option<String>,
    /// Only the series with these labels count.
    pub labels: BTreeMap<String, String>,
    /// A Deployment or the like, as `NAMESPACE/NAME`. Its pods' CPU is read too.
    pub workload: Option<String>,
}

impl PrometheusSource {
    /// The workload's namespace and name.
    pub fn workload(&self) -> Option<(&str, &str)> {
        self.workload.as_ref()?.split_once('/')
    }

    /// Names the first bad key, with its remedy.
    pub fn validate(&self) -> Result<(), String> {
        let problem = if self.workload.is_some() && self.workload().is_none() {
            "prometheus.workload: give NAMESPACE/NAME"
        } else if self.metric.is_none() && self.workload.is_none() {
            "prometheus: give the histogram's name in `metric`, or a `workload` to find it by"
        } else if !self.labels.keys().chain(&self.metric).all(|name| is_prometheus_name(name)) {
            "prometheus: a metric's or label's name has only letters, digits and _; write dots as _"
        } else {
            return Ok(());
        };
        Err(problem.to_owned())
    }
}

/// Whether `text` can stand in a query as the name of a metric or a label.
pub fn is_prometheus_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == ':')
}
