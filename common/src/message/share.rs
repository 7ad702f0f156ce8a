//! The part of a cluster's status that one coordinator needs, and how it asks for that.

use serde::{Deserialize, Serialize};

use super::{ClusterStatus, Message, Resend, Roster};
use crate::Name;

/// Room for the 100,000 nodes that an autoscaler may know, at over 1 kB each.
const MAX_PAGES: u32 = 128;

/// One of several coordinators. It owns the services and nodes whose name hashes to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard {
    /// From 0.
    pub shard: u32,
    pub shards: u32,
}

impl Shard {
    /// By FNV-1a, since every role of every release must agree.
    pub fn owns(self, name: &str) -> bool {
        let hash = name
            .bytes()
            .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        (hash >> 8).checked_rem(self.shards) == Some(self.shard)
    }

    /// Where its share of a cluster's status is published.
    pub fn subject(self, cluster: &str) -> String {
        format!("simuscale.decision.{cluster}.share.{}.{}", self.shard, self.shards)
    }
}

/// A [`Resend`] as it is received, which may ask for a share instead of decisions.
///
/// It needs no subject of its own, and so no further permission. An earlier autoscaler takes it for
/// a request to another run of itself, and ignores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShareRequest {
    #[serde(flatten)]
    pub resend: Resend,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<Shard>,
}

impl ShareRequest {
    pub fn new(cluster: Name, shard: Shard) -> Self {
        let service = Name::sanitized("_share");
        let resend = Resend { cluster, service, boot_id: 0, first_sequence: 0, last_sequence: 0 };
        Self { resend, share: Some(shard) }
    }
}

/// A status with only one shard's nodes and services, in as many pages as the nodes need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatusShare {
    pub share: Shard,
    /// From 0. Later pages add only nodes.
    pub page: u32,
    pub is_last_page: bool,
    pub status: ClusterStatus,
    pub roster: Roster,
    /// The cluster's nodes that are other shards'.
    pub unlisted_nodes: u32,
}

impl Message for ShareRequest {
    fn subject(&self) -> String {
        self.resend.subject()
    }

    fn is_sane(&self) -> bool {
        self.resend.is_sane() && self.share.is_none_or(|share| share.shard < share.shards)
    }
}

impl Message for StatusShare {
    fn subject(&self) -> String {
        self.share.subject(&self.status.cluster)
    }

    fn is_sane(&self) -> bool {
        self.page < MAX_PAGES && self.status.is_sane()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_are_fixed_and_even() {
        for (name, shard) in [("api", 322), ("search", 704), ("checkout", 719)] {
            assert!(Shard { shard, shards: 1_000 }.owns(name), "{name}");
        }
        let first = Shard { shard: 0, shards: 2 };
        let owned = (0..200).filter(|index| first.owns(&format!("service-{index}"))).count();
        assert!((80..=120).contains(&owned), "{owned}");
    }
}
