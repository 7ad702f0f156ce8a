//! Where replicas run: from an autoscaler to its agents, and between autoscalers and the coordinator.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use serde::{Deserialize, Serialize};

use super::{MAX_COUNTER, Message, NodeReport, Replica, Stamp};
use crate::{Name, spec::MAX_REPLICAS};

/// How many replicas of a service each node is to run, and where gateways may send its requests.
///
/// It is absolute, and is repeated every second. It names no command: agents know those locally.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub cluster: Name,
    pub service: Name,
    /// Rises with every change, across restarts and takeovers too. Agents ignore lower versions.
    pub version: u64,
    /// A node that is not listed keeps what it runs. A listed one runs these and no other owner's.
    pub nodes: BTreeMap<Name, Vec<Quota>>,
    /// Every ready replica that serves this cluster.
    pub routes: Vec<Route>,
    /// The nodes with a gateway for this service.
    pub gateways: Vec<Name>,
    /// Draining replicas that no gateway uses any more.
    pub released: Vec<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub owner: Name,
    /// Starting, ready and unready replicas; draining ones are extra.
    pub replicas: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub address: SocketAddr,
    /// The node that runs it; `None` when no agent does, or when it is in another cluster.
    pub node: Option<Name>,
    /// In another cluster, so used only when it has fewer requests than every local replica.
    pub remote: bool,
}

/// An autoscaler's view of its cluster, for the global scheduler and the operator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub cluster: Name,
    pub stamp: Stamp,
    pub nodes: Vec<NodeStatus>,
    pub services: BTreeMap<Name, ServiceRoom>,
    pub refused_publishes: u64,
}

/// A status as it is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "ReceivedStatus")]
pub struct ClusterStatusWithRoster {
    #[serde(flatten)]
    pub status: ClusterStatus,
    /// Release 0.1 sends none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roster: Option<Roster>,
    /// Nodes that did not fit in the message.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unlisted_nodes: u32,
}

/// Decoding through `flatten` would copy every node first.
#[derive(Deserialize)]
struct ReceivedStatus {
    cluster: Name,
    stamp: Stamp,
    nodes: Vec<NodeStatus>,
    services: BTreeMap<Name, ServiceRoom>,
    refused_publishes: u64,
    roster: Option<Roster>,
    #[serde(default)]
    unlisted_nodes: u32,
}

impl From<ReceivedStatus> for ClusterStatusWithRoster {
    fn from(all: ReceivedStatus) -> Self {
        let ReceivedStatus { cluster, stamp, nodes, services, refused_publishes, .. } = all;
        let status = ClusterStatus { cluster, stamp, nodes, services, refused_publishes };
        Self { status, roster: all.roster, unlisted_nodes: all.unlisted_nodes }
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// Who sent a status and when, without the cost of decoding its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatusHead {
    pub cluster: Name,
    pub stamp: Stamp,
}

/// Every service that an autoscaler knows of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub scaled: BTreeSet<Name>,
    /// Those in its configuration or in agents' reports for which it has no objective.
    pub unscaled: BTreeSet<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub report: NodeReport,
    pub age_s: f64,
    /// The node's wall clock less the autoscaler's.
    pub skew_s: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceRoom {
    /// Replicas that the cluster wants and has no room for.
    pub overflow: u32,
    /// How many replicas it could run for others, those it runs now included.
    pub room: u32,
    /// The counts that it was last granted to run for others.
    pub hosting: Vec<Quota>,
    /// The replicas that it runs for others.
    pub guests: Vec<Replica>,
    /// Replicas in other clusters that its gateways still use.
    pub remote_in_use: Vec<SocketAddr>,
}

/// The global scheduler's answer to one cluster about one service. Absolute, and repeated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub cluster: Name,
    pub service: Name,
    pub stamp: Stamp,
    /// Replicas to run for other clusters.
    pub host: Vec<Quota>,
    /// Those of them that their owners' gateways still use.
    pub in_use: Vec<SocketAddr>,
    /// Replicas that other clusters run for this one.
    pub remote: Vec<Replica>,
}

fn within_limit(quotas: &[Quota]) -> bool {
    quotas.iter().map(|quota| u64::from(quota.replicas)).sum::<u64>() <= u64::from(MAX_REPLICAS)
}

impl Message for Assignment {
    fn subject(&self) -> String {
        format!("simuscale.control.{}.replicas.{}", self.cluster, self.service)
    }

    fn is_sane(&self) -> bool {
        self.version < MAX_COUNTER && self.nodes.values().all(|quotas| within_limit(quotas))
    }
}

impl ClusterStatus {
    pub fn subject_of(cluster: &str) -> String {
        format!("simuscale.decision.{cluster}.cluster")
    }
}

impl Message for StatusHead {
    fn subject(&self) -> String {
        ClusterStatus::subject_of(&self.cluster)
    }

    fn is_sane(&self) -> bool {
        self.stamp.is_sane()
    }
}

impl Message for ClusterStatus {
    fn subject(&self) -> String {
        Self::subject_of(&self.cluster)
    }

    fn is_sane(&self) -> bool {
        let node_is_sane =
            |node: &NodeStatus| node.report.is_sane() && (node.age_s + node.skew_s).is_finite();
        let room_is_sane = |room: &ServiceRoom| {
            room.overflow.max(room.room) <= MAX_REPLICAS
                && within_limit(&room.hosting)
                && room.guests.iter().all(Replica::is_sane)
        };
        self.stamp.is_sane()
            && self.nodes.iter().all(node_is_sane)
            && self.services.values().all(room_is_sane)
    }
}

impl Message for ClusterStatusWithRoster {
    fn subject(&self) -> String {
        self.status.subject()
    }

    fn is_sane(&self) -> bool {
        self.status.is_sane()
    }
}

impl Message for Grant {
    fn subject(&self) -> String {
        format!("simuscale.control.{}.grant.{}", self.cluster, self.service)
    }

    fn is_sane(&self) -> bool {
        self.stamp.is_sane() && within_limit(&self.host) && self.remote.iter().all(Replica::is_sane)
    }
}
