//! What each cluster's autoscaler last said of its nodes and its room.

use std::collections::{BTreeMap, BTreeSet};

use common::{
    Name, config,
    message::{ClusterStatus, ClusterStatusWithRoster, Decision, Grant, Roster, Stamp},
};
use control::fleet;

use crate::view::STALE_AFTER_S;

/// Longer than a restart or a takeover, which must move no replica.
const SILENT_AFTER_S: f64 = 15.0;
/// Replicas that run for a cluster that has been silent for this long are stopped.
const FORGET_AFTER_S: f64 = 86_400.0;
/// After a start, no grant goes out for this long, so that every cluster has been heard first.
const LISTEN_FIRST_S: f64 = 5.0;
/// An autoscaler that has just started may not yet have listed its platform's services.
const DISCOVERY_S: f64 = 30.0;
const MAX_CLUSTERS: usize = 10_000;

#[derive(Default)]
pub(crate) struct KnownClusters {
    by_name: BTreeMap<Name, HeardStatus>,
}

struct HeardStatus {
    heard_s: f64,
    status: ClusterStatus,
    roster: Option<Roster>,
}

impl KnownClusters {
    pub(crate) fn hear(&mut self, now_s: f64, heard: ClusterStatusWithRoster) {
        let ClusterStatusWithRoster { status, roster } = heard;
        let known = self.by_name.get(&status.cluster).map(|known| known.status.stamp);
        let is_old = known.is_some_and(|known| !status.stamp.supersedes(&known));
        // An autoscaler that has just started has not yet heard what runs, and would report nothing.
        let is_unsettled = status.stamp.uptime_s < LISTEN_FIRST_S
            && known.is_some_and(|known| known.uptime_s >= LISTEN_FIRST_S);
        if !is_old && !is_unsettled && (known.is_some() || self.by_name.len() < MAX_CLUSTERS) {
            self.by_name
                .insert(status.cluster.clone(), HeardStatus { heard_s: now_s, status, roster });
        }
    }

    /// Each status with its age.
    pub(crate) fn statuses(&self, now_s: f64) -> impl Iterator<Item = (f64, &ClusterStatus)> {
        self.by_name.values().map(move |known| (now_s - known.heard_s, &known.status))
    }

    /// The services of each autoscaler that is heard now and lists them.
    pub(crate) fn rosters(&self, now_s: f64) -> impl Iterator<Item = (&Name, &Roster)> {
        self.by_name
            .keys()
            .filter_map(move |cluster| Some((cluster, self.roster(now_s, cluster)?.1)))
    }

    fn roster(&self, now_s: f64, cluster: &Name) -> Option<(Stamp, &Roster)> {
        let known =
            self.by_name.get(cluster).filter(|known| now_s - known.heard_s <= STALE_AFTER_S)?;
        Some((known.status.stamp, known.roster.as_ref()?))
    }

    /// Whether the autoscaler has stopped scaling the service for which `last` was decided.
    pub(crate) fn has_dropped(&self, now_s: f64, last: &Decision) -> bool {
        self.roster(now_s, &last.cluster).is_some_and(|(stamp, roster)| {
            let is_later = if stamp.boot_id == last.stamp.boot_id {
                stamp.uptime_s > last.stamp.uptime_s
            } else {
                stamp.uptime_s > DISCOVERY_S
            };
            is_later && !roster.scaled.contains(&last.service)
        })
    }

    pub(crate) fn grants(
        &mut self,
        now_s: f64,
        links: &[config::Link],
        stamp: Stamp,
        owns: impl Fn(&str) -> bool,
    ) -> Vec<Grant> {
        self.by_name.retain(|_, known| now_s - known.heard_s < FORGET_AFTER_S);
        if now_s < LISTEN_FIRST_S || links.is_empty() {
            return Vec::new();
        }
        let links: Vec<_> = links
            .iter()
            .map(|link| fleet::ClusterLink {
                between: link.between.clone(),
                round_trip_s: link.latency.0,
            })
            .collect();
        let services: BTreeSet<&Name> = self
            .by_name
            .values()
            .flat_map(|known| known.status.services.keys())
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
