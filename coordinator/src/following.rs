//! What a coordinator subscribes to and asks for, so that it receives only its own share.
//!
//! A cluster is found by its whole status. From then on the shard asks the autoscaler for a share of that,
//! and subscribes to the decisions of its own services by name. An earlier autoscaler sends no share, so its
//! whole status is read; if that has no roster, so are all its decisions.

use std::collections::BTreeSet;

use common::{
    bus::{Bus, Filters},
    message::{ClusterStatus, Shard, ShareRequest},
};

use crate::clusters::KnownClusters;

/// Every cluster's whole status is read this often, to find new clusters.
const SEARCH_EVERY_S: u64 = 30;
/// A subscription takes a round trip to begin, so one second could fall between two statuses every time.
const SEARCH_FOR_S: u64 = 2;
/// And without a break for this long after one was found, since clusters often start together.
const SEARCH_ON_S: f64 = 10.0;

pub(crate) struct Following {
    shard: Shard,
    filters: Filters,
    seconds: u64,
}

impl Following {
    pub(crate) fn new(shard: Shard, filters: Filters) -> Self {
        Self { shard, filters, seconds: 0 }
    }

    pub(crate) fn each_second(&mut self, now_s: f64, clusters: &KnownClusters, bus: &Bus) {
        self.seconds += 1;
        let is_alone = self.shard.shards == 1;
        for source in clusters.sources(now_s) {
            if source.is_heard && (!is_alone || source.is_too_large) {
                bus.publish(&ShareRequest::new(source.cluster.clone(), self.shard));
            }
        }
        let wanted = if is_alone {
            ["simuscale.decision.>".to_owned()].into()
        } else {
            self.own(now_s, clusters)
        };
        self.filters.set(wanted);
    }

    fn own(&self, now_s: f64, clusters: &KnownClusters) -> BTreeSet<String> {
        let mut wanted = BTreeSet::new();
        if self.seconds % SEARCH_EVERY_S < SEARCH_FOR_S
            || clusters.sources(now_s).all(|source| !source.is_heard)
            || clusters.sources(now_s).any(|source| now_s - source.found_s < SEARCH_ON_S)
        {
            wanted.insert(ClusterStatus::subject_of("*"));
        }
        for source in clusters.sources(now_s) {
            let cluster = source.cluster;
            wanted.insert(self.shard.subject(cluster));
            wanted.extend((!source.sends_share).then(|| ClusterStatus::subject_of(cluster)));
            let names = source.roster.map_or(vec!["*"], |roster| {
                roster
                    .scaled
                    .iter()
                    .map(|name| &**name)
                    .filter(|name| self.shard.owns(name))
                    .collect()
            });
            // The wildcard stands for both `service` and `backfill`.
            wanted
                .extend(names.iter().map(|name| format!("simuscale.decision.{cluster}.*.{name}")));
        }
        wanted
    }
}
