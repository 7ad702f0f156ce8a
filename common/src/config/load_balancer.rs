//! The keys of a service that stands behind its owner's nginx or HAProxy.

use std::{collections::BTreeMap, ops::RangeInclusive, path::PathBuf};

use serde::Deserialize;

/// A file that lists the ready replicas, and the command that makes the load balancer read it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LoadBalancerConfig {
    pub kind: LoadBalancerKind,
    pub file: PathBuf,
    /// The program and its arguments. No shell reads them.
    pub reload: Vec<String>,
    /// More lines of the `upstream` or `backend`, such as `keepalive 16`.
    #[serde(default)]
    pub options: Vec<String>,
    /// What follows each server's address, such as `maxconn 4`.
    #[serde(default)]
    pub server_options: String,
    /// Where the command runs: the configuration file's folder.
    #[serde(skip)]
    pub dir: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LoadBalancerKind {
    Nginx,
    Haproxy,
}

/// A log with a line for each request, to follow instead of timing requests.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AccessLogConfig {
    pub path: PathBuf,
    /// `nginx`, `haproxy`, or the string of an nginx `log_format`.
    pub format: String,
    /// Only the lines whose fields have these values count.
    #[serde(default)]
    pub only: BTreeMap<String, String>,
}

/// Written as `20000-20099`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct PortRange(pub RangeInclusive<u16>);

impl TryFrom<String> for PortRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let port = |text: &str| text.trim().parse::<u16>().ok().filter(|port| *port > 0);
        let ends =
            text.split_once(['-', ':']).and_then(|(first, last)| port(first).zip(port(last)));
        ends.filter(|(first, last)| first <= last)
            .map(|(first, last)| Self(first..=last))
            .ok_or_else(|| format!("{text:?} is not a range of ports, such as \"20000-20099\""))
    }
}

impl PortRange {
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.0.start() <= other.0.end() && other.0.start() <= self.0.end()
    }
}
