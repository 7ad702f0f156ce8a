//! The global scheduler: which cluster runs the replicas that others have no room for.

use std::collections::BTreeMap;

use common::{
    Name,
    message::{Grant, Quota, ServiceRoom, Stamp},
};

use crate::scheduler::{Host, spread_overflow};

/// Two clusters that may run replicas for each other.
pub struct ClusterLink {
    pub between: [Name; 2],
    pub round_trip_s: f64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Hosting<'a> {
    host: &'a Name,
    owner: &'a Name,
}

/// The grants for one service, from each cluster's last status and whether it is still heard.
///
/// A silent cluster may only be cut off, so what it runs and what runs for it stay as they are.
pub fn grants(
    service: &Name,
    clusters: &BTreeMap<&Name, (&ServiceRoom, bool)>,
    links: &[ClusterLink],
    stamp: Stamp,
) -> Vec<Grant> {
    let is_heard = |cluster: &Name| clusters.get(cluster).is_some_and(|(_, is_heard)| *is_heard);
    let mut room: BTreeMap<&Name, u32> =
        clusters.iter().map(|(name, (known, _))| (*name, known.room)).collect();
    // It begins as what is running, so that one owner cannot displace another.
    let mut hosted: BTreeMap<Hosting, u32> = BTreeMap::new();
    for (&host, (known, _)) in clusters {
        for quota in &known.hosting {
            hosted.insert(Hosting { host, owner: &quota.owner }, quota.replicas);
            room.entry(host).and_modify(|free| *free = free.saturating_sub(quota.replicas));
        }
    }

    for (&owner, (asking, _)) in clusters.iter().filter(|(name, _)| is_heard(name)) {
        let own_links: Vec<_> = links.iter().filter(|link| link.between.contains(owner)).collect();
        let mut hosts = Vec::new();
        for (&host, free) in room.iter_mut().filter(|(host, _)| **host != owner && is_heard(host)) {
            *free += hosted.remove(&Hosting { host, owner }).unwrap_or(0);
            let link = own_links.iter().find(|link| link.between.contains(host));
            hosts.extend(link.map(|link| Host {
                cluster: host,
                round_trip_s: link.round_trip_s,
                room: *free,
            }));
        }
        for (host, replicas) in spread_overflow(asking.overflow, hosts) {
            hosted.insert(Hosting { host, owner }, replicas);
            room.entry(host).and_modify(|free| *free -= replicas);
        }
    }

    let grant_for = |cluster: &Name| {
        let others =
            || clusters.iter().filter(|(name, _)| **name != cluster).map(|(_, (other, _))| *other);
        let here = hosted.iter().filter(|(hosting, _)| hosting.host == cluster);
        Grant {
            cluster: cluster.clone(),
            service: service.clone(),
            stamp,
            host: here
                .map(|(hosting, &replicas)| Quota { owner: hosting.owner.clone(), replicas })
                .collect(),
            in_use: others().flat_map(|other| other.remote_in_use.iter().copied()).collect(),
            remote: others()
                .flat_map(|other| &other.guests)
                .filter(|guest| guest.owner == *cluster)
                .cloned()
                .collect(),
        }
    };
    // After our own restart, a linked cluster that is still unheard may run replicas for this one.
    // A grant that left them out would take them off its routes, so it gets none until then.
    let is_informed = |cluster: &Name| {
        let is_listed = |address| {
            clusters
                .values()
                .flat_map(|(known, _)| &known.guests)
                .any(|guest| guest.address == address)
        };
        let has_unheard_link = links.iter().any(|link| {
            link.between.contains(cluster)
                && link.between.iter().any(|end| !clusters.contains_key(end))
        });
        !has_unheard_link
            || clusters
                .get(cluster)
                .is_some_and(|(known, _)| known.remote_in_use.iter().copied().all(is_listed))
    };
    clusters
        .keys()
        .copied()
        .filter(|cluster| is_heard(cluster) && is_informed(cluster))
        .map(grant_for)
        .collect()
}
