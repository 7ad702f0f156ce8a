//! How to reach a server of the Prometheus HTTP API.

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
        }
    }
}

impl PrometheusServer {
    /// For a loader that makes them relative to the configuration's folder.
    pub fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.ca_file, &mut self.token_file, &mut self.password_file].into_iter().flatten()
    }
}
