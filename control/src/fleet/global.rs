//! The global scheduler: which cluster runs the replicas that others have no room for.

use std::collections::BTreeMap;

use common::{
    Name,
    message::{Grant, Quota, ServiceRoom, Stamp},
};

use crate::scheduler::{Host, spread_overflow};

pub struct Link {
    pub between: [Name; 2],
    pub round_trip_s: f64,
}

/// The grants for one service, from each cluster's last word and whether it is still heard.
///
/// A silent cluster may only be cut off, so what it runs and what runs for it stay as they are.
pub fn grants(
    service: &Name,
    clusters: &BTreeMap<&Name, (&ServiceRoom, bool)>,
    links: &[Link],
    stamp: Stamp,
) -> Vec<Grant> {
    let is_heard = |cluster: &Name| clusters.get(cluster).is_some_and(|known| known.1);
    let mut room: BTreeMap<&Name, u32> =
        clusters.iter().map(|(name, known)| (*name, known.0.room)).collect();
    // By (host, owner); begins as what is running, so that one owner cannot displace another.
    let mut hosted: BTreeMap<(&Name, &Name), u32> = BTreeMap::new();
    for (&host, (known, _)) in clusters {
        for quota in &known.hosting {
            hosted.insert((host, &quota.owner), quota.replicas);
            room.entry(host).and_modify(|free| *free = free.saturating_sub(quota.replicas));
        }
    }

    for (&owner, (asking, _)) in clusters.iter().filter(|cluster| cluster.1.1) {
        let mut hosts = Vec::new();
        for (&host, free) in room.iter_mut().filter(|host| *host.0 != owner && is_heard(host.0)) {
            *free += hosted.remove(&(host, owner)).unwrap_or(0);
            let link = links
                .iter()
                .find(|link| link.between.contains(host) && link.between.contains(owner));
            hosts.extend(link.map(|link| Host {
                cluster: host,
                round_trip_s: link.round_trip_s,
                room: *free,
            }));
        }
        for (host, replicas) in spread_overflow(asking.overflow, hosts) {
            hosted.insert((host, owner), replicas);
            room.entry(host).and_modify(|free| *free -= replicas);
        }
    }

    let grant_for = |cluster: &Name| {
        let others = || clusters.iter().filter(|other| *other.0 != cluster).map(|other| other.1.0);
        let here = hosted.iter().filter(|quota| quota.0.0 == cluster);
        Grant {
            cluster: cluster.clone(),
            service: service.clone(),
            stamp,
            host: here.map(|(key, &replicas)| Quota { owner: key.1.clone(), replicas }).collect(),
            in_use: others().flat_map(|other| other.remote_in_use.iter().copied()).collect(),
            remote: others()
                .flat_map(|other| &other.guests)
                .filter(|guest| guest.owner == *cluster)
                .cloned()
                .collect(),
        }
    };
    // A cluster that we have never heard, after our own restart, may run replicas that we cannot list.
    let is_informed = |cluster: &Name| {
        let is_listed = |address| {
            clusters
                .values()
                .flat_map(|known| &known.0.guests)
                .any(|guest| guest.address == address)
        };
        let has_unheard_link = links.iter().any(|link| {
            link.between.contains(cluster)
                && link.between.iter().any(|end| !clusters.contains_key(end))
        });
        !has_unheard_link
            || clusters
                .get(cluster)
                .is_some_and(|known| known.0.remote_in_use.iter().copied().all(is_listed))
    };
    clusters
        .keys()
        .copied()
        .filter(|cluster| is_heard(cluster) && is_informed(cluster))
        .map(grant_for)
        .collect()
}
