//! Replicas that misbehave, and rolling replacement: from gateways and runners, and back to runners.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Assignment, MAX_COUNTER, Message, Report, RunnerReport, Stamp, TrafficReport, Usage};
use crate::{Name, spec::MAX_REPLICAS};

/// What a gateway holds against a replica, from the least to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Doubt {
    /// It is new, the service has traffic, and it has yet to serve a few requests.
    Unproven,
    /// It has failed requests and served none. So may all the others.
    NeverServed,
    /// It fails requests that the others serve.
    Outlier,
    /// An outlier again after its ejection.
    Broken,
    /// It has requests, and has answered none for a whole time-out.
    Silent,
    /// A newer sender's.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    pub address: SocketAddr,
    pub doubt: Doubt,
}

/// How far the replacement of replicas that run an older release has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    /// Acknowledges [`Orders::restart`](super::Orders::restart).
    pub restart: u64,
    /// Replicas that are yet to be replaced.
    pub outdated: u32,
    /// A new replica has failed, so the old ones stay.
    pub is_stopped: bool,
}

/// What an agent says of its replicas' health and release, beside a [`Report`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Healing {
    /// From a gateway.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<Suspect>,
    /// From a gateway: the replicas that it no longer routes to, and that still send it streams of work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finishing: Vec<SocketAddr>,
    /// From a runner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
}

/// A report as it is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "ReceivedReport")]
pub struct ReportWithHealing {
    #[serde(flatten)]
    pub report: Report,
    #[serde(flatten)]
    pub healing: Healing,
}

/// Decoding through `flatten` copies the whole message first, and reports are most of an autoscaler's work.
#[derive(Deserialize)]
struct ReceivedReport {
    cluster: Name,
    service: Name,
    node: Name,
    stamp: Stamp,
    traffic: Option<TrafficReport>,
    runner: Option<RunnerReport>,
    usage: Option<Usage>,
    leaving: bool,
    #[serde(default)]
    suspects: Vec<Suspect>,
    #[serde(default)]
    finishing: Vec<SocketAddr>,
    rollout: Option<Rollout>,
}

impl From<ReceivedReport> for ReportWithHealing {
    fn from(all: ReceivedReport) -> Self {
        let ReceivedReport {
            cluster, service, node, stamp, traffic, runner, usage, leaving, ..
        } = all;
        Self {
            report: Report { cluster, service, node, stamp, traffic, runner, usage, leaving },
            healing: Healing {
                suspects: all.suspects,
                finishing: all.finishing,
                rollout: all.rollout,
            },
        }
    }
}

/// An assignment as it is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AssignmentWithHealing {
    #[serde(flatten)]
    pub assignment: Assignment,
    /// As in [`Orders`](super::Orders).
    #[serde(default)]
    pub restart: u64,
    /// The worst that any gateway holds against each replica.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<Suspect>,
    /// As in [`Healing`], of all gateways.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finishing: Vec<SocketAddr>,
}

impl Doubt {
    /// What an operator is told of a replica that is ejected or replaced for this; else `None`.
    pub fn fault(self) -> Option<&'static str> {
        match self {
            Self::Outlier | Self::Broken => Some("fails requests that the others serve"),
            Self::Silent => Some("takes requests and answers none"),
            Self::Unproven | Self::NeverServed | Self::Unknown => None,
        }
    }
}

impl Healing {
    fn is_sane(&self) -> bool {
        self.rollout.is_none_or(|it| it.restart < MAX_COUNTER && it.outdated <= MAX_REPLICAS)
    }
}

impl Message for ReportWithHealing {
    fn subject(&self) -> String {
        self.report.subject()
    }

    fn is_sane(&self) -> bool {
        self.report.is_sane() && self.healing.is_sane()
    }
}

impl Message for AssignmentWithHealing {
    fn subject(&self) -> String {
        self.assignment.subject()
    }

    fn is_sane(&self) -> bool {
        self.assignment.is_sane() && self.restart < MAX_COUNTER
    }
}
