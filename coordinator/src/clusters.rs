//! What each cluster's autoscaler last said of its nodes and its room.

use std::collections::{BTreeMap, BTreeSet};

use common::{
    Name, config,
    message::{
        ClusterStatus, ClusterStatusWithRoster, Decision, Grant, Roster, Shard, Stamp, StatusShare,
    },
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
/// When no share has come for this long, the whole status is read again.
const SHARE_LAPSES_S: f64 = 3.5;

pub(crate) struct KnownClusters {
    shard: Shard,
    by_name: BTreeMap<Name, KnownCluster>,
}

struct KnownCluster {
    found_s: f64,
    heard_s: f64,
    /// It has only our own nodes.
    status: ClusterStatus,
    roster: Option<Roster>,
    all_nodes: usize,
    is_too_large: bool,
    share_heard_s: Option<f64>,
    /// The pages so far of a share that has more.
    pages: Option<StatusShare>,
}

/// How a cluster's messages reach us.
pub(crate) struct Source<'a> {
    pub(crate) cluster: &'a Name,
    pub(crate) found_s: f64,
    pub(crate) is_heard: bool,
    pub(crate) sends_share: bool,
    /// Its whole status leaves nodes out.
    pub(crate) is_too_large: bool,
    pub(crate) roster: Option<&'a Roster>,
}

impl KnownCluster {
    fn sends_share(&self, now_s: f64) -> bool {
        self.share_heard_s.is_some_and(|heard_s| now_s - heard_s < SHARE_LAPSES_S)
    }

    fn update(
        &mut self,
        now_s: f64,
        status: ClusterStatus,
        roster: Option<Roster>,
        all_nodes: usize,
    ) {
        // An autoscaler that has just started has not yet heard what runs, and would report nothing.
        let is_unsettled =
            status.stamp.uptime_s < LISTEN_FIRST_S && self.status.stamp.uptime_s >= LISTEN_FIRST_S;
        if status.stamp.supersedes(&self.status.stamp) && !is_unsettled {
            (self.heard_s, self.status, self.roster, self.all_nodes) =
                (now_s, status, roster, all_nodes);
        }
    }
}

impl KnownClusters {
    pub(crate) fn new(shard: Shard) -> Self {
        Self { shard, by_name: BTreeMap::new() }
    }

    pub(crate) fn hear(&mut self, now_s: f64, heard: ClusterStatusWithRoster) {
        let ClusterStatusWithRoster { mut status, roster, unlisted_nodes } = heard;
        let all_nodes = status.nodes.len() + unlisted_nodes as usize;
        let is_too_large = unlisted_nodes > 0;
        status.nodes.retain(|node| self.shard.owns(&node.report.node));
        if let Some(known) = self.by_name.get_mut(&status.cluster) {
            known.is_too_large = is_too_large;
            if !(is_too_large && known.sends_share(now_s)) {
                known.update(now_s, status, roster, all_nodes);
            }
        } else if self.by_name.len() < MAX_CLUSTERS {
            let known = KnownCluster {
                found_s: now_s,
                heard_s: now_s,
                status,
                roster,
                all_nodes,
                is_too_large,
                share_heard_s: None,
                pages: None,
            };
            self.by_name.insert(known.status.cluster.clone(), known);
        }
    }

    /// A share counts once all its pages have come.
    pub(crate) fn hear_share(&mut self, now_s: f64, page: StatusShare) {
        let known = self.by_name.get_mut(&page.status.cluster);
        let Some(known) = known.filter(|_| page.share == self.shard) else { return };
        let share = match known.pages.take() {
            _ if page.page == 0 => page,
            Some(mut share)
                if (share.status.stamp, share.page + 1) == (page.status.stamp, page.page) =>
            {
                share.status.nodes.extend(page.status.nodes);
                StatusShare { page: page.page, is_last_page: page.is_last_page, ..share }
            }
            _ => return,
        };
        if share.is_last_page {
            let all_nodes = share.status.nodes.len() + share.unlisted_nodes as usize;
            known.share_heard_s = Some(now_s);
            known.update(now_s, share.status, Some(share.roster), all_nodes);
        } else {
            known.pages = Some(share);
        }
    }

    pub(crate) fn sources(&self, now_s: f64) -> impl Iterator<Item = Source<'_>> {
        self.by_name.iter().map(move |(cluster, known)| Source {
            cluster,
            found_s: known.found_s,
            is_heard: now_s - known.heard_s < SILENT_AFTER_S,
            sends_share: known.sends_share(now_s),
            is_too_large: known.is_too_large,
            roster: known.roster.as_ref(),
        })
    }

    /// Those of other shards included.
    pub(crate) fn node_count(&self, cluster: &Name) -> usize {
        self.by_name.get(cluster).map_or(0, |known| known.all_nodes)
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
            .filter(|service| self.shard.owns(service))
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
