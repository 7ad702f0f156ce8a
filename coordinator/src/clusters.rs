//! What each cluster's autoscaler last said of its nodes and its room.

use std::collections::{BTreeMap, BTreeSet};

use common::{
    Name, config,
    message::{ClusterStatus, Grant, Stamp},
};
use control::fleet;

/// Longer than a restart or a takeover, which must move no replica.
const SILENT_AFTER_S: f64 = 15.0;
/// Replicas that run for a cluster that has been silent for this long are stopped.
const FORGET_AFTER_S: f64 = 86_400.0;
/// After a start, every cluster must have had its say before any is told what the others run.
const LISTEN_FIRST_S: f64 = 5.0;
const MAX_CLUSTERS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Clusters(BTreeMap<Name, (f64, ClusterStatus)>);

impl Clusters {
    pub(crate) fn hear(&mut self, now_s: f64, status: ClusterStatus) {
        let known = self.0.get(&status.cluster).map(|known| known.1.stamp);
        let is_old = known.is_some_and(|known| !status.stamp.supersedes(&known));
        // An autoscaler that has just started has not yet heard what runs, and would report nothing.
        let is_unsettled = known.is_some()
            && status.stamp.uptime_s < LISTEN_FIRST_S
            && known.is_some_and(|known| known.uptime_s >= LISTEN_FIRST_S);
        if !is_old && !is_unsettled && (known.is_some() || self.0.len() < MAX_CLUSTERS) {
            self.0.insert(status.cluster.clone(), (now_s, status));
        }
    }

    /// Each status with its age.
    pub(crate) fn statuses(&self, now_s: f64) -> impl Iterator<Item = (f64, &ClusterStatus)> {
        self.0.values().map(move |(heard_s, status)| (now_s - heard_s, status))
    }

    pub(crate) fn grants(
        &mut self,
        now_s: f64,
        links: &[config::Link],
        stamp: Stamp,
        owns: impl Fn(&str) -> bool,
    ) -> Vec<Grant> {
        self.0.retain(|_, known| now_s - known.0 < FORGET_AFTER_S);
        if now_s < LISTEN_FIRST_S || links.is_empty() {
            return Vec::new();
        }
        let links: Vec<_> = links
            .iter()
            .map(|link| fleet::Link { between: link.between.clone(), round_trip_s: link.latency.0 })
            .collect();
        let services: BTreeSet<&Name> = self
            .0
            .values()
            .flat_map(|known| known.1.services.keys())
            .filter(|service| owns(service))
            .collect();
        let grants_for = |service: &Name| {
            let rooms = self.statuses(now_s).filter_map(|(age_s, status)| {
                Some((&status.cluster, (status.services.get(service)?, age_s < SILENT_AFTER_S)))
            });
            fleet::grants(service, &rooms.collect(), &links, stamp)
        };
        services.into_iter().flat_map(grants_for).collect()
    }
}
