//! Publishes the cluster's status: whole, and a share for each coordinator that asks for one.

use std::collections::{BTreeMap, BTreeSet};

use common::{
    Name,
    bus::{Bus, Delivery},
    message::{
        ClusterStatus, ClusterStatusWithRoster, MAX_PAYLOAD_BYTES, Message, NodeStatus, Roster,
        Shard, StatusShare,
    },
};

/// A coordinator asks each second.
const ASKED_FOR_S: f64 = 5.0;
/// Further coordinators go on reading the whole status.
const MAX_SHARES: usize = 1_024;
/// No more than this fit in a message, however short their names.
const MAX_NODES_IN_MESSAGE: usize = 5_000;

#[derive(Default)]
pub(crate) struct StatusPublisher {
    asked_s: BTreeMap<Shard, f64>,
    last_whole: Option<Delivery>,
}

impl StatusPublisher {
    pub(crate) fn hear_request(&mut self, now_s: f64, shard: Shard) {
        self.asked_s.retain(|_, asked_s| now_s - *asked_s < ASKED_FOR_S);
        if self.asked_s.len() < MAX_SHARES || self.asked_s.contains_key(&shard) {
            self.asked_s.insert(shard, now_s);
        }
    }

    /// We hear our own status too, which need not be decoded.
    pub(crate) fn was_last_sent(&self, heard: &Delivery) -> bool {
        self.last_whole.as_ref().is_some_and(|sent| sent.payload == heard.payload)
    }

    pub(crate) fn publish(
        &mut self,
        now_s: f64,
        bus: &Bus,
        mut status: ClusterStatus,
        roster: &Roster,
    ) {
        let nodes = std::mem::take(&mut status.nodes);
        let nodes: Vec<_> = nodes.iter().collect();
        for (&shard, _) in self.asked_s.iter().filter(|(_, at_s)| now_s - **at_s < ASKED_FOR_S) {
            publish_share(bus, shard, &status, &nodes, roster);
        }
        (_, self.last_whole) =
            publish_as_many_as_fit(bus, &nodes, |listed| ClusterStatusWithRoster {
                unlisted_nodes: (nodes.len() - listed.len()) as u32,
                status: ClusterStatus { nodes: listed, ..status.clone() },
                roster: Some(roster.clone()),
            });
    }
}

fn publish_share(
    bus: &Bus,
    share: Shard,
    status: &ClusterStatus,
    all_nodes: &[&NodeStatus],
    roster: &Roster,
) {
    let nodes: Vec<_> =
        all_nodes.iter().copied().filter(|node| share.owns(&node.report.node)).collect();
    let own =
        |names: &BTreeSet<Name>| names.iter().filter(|name| share.owns(name)).cloned().collect();
    let mut roster = Roster { scaled: own(&roster.scaled), unscaled: own(&roster.unscaled) };
    let mut status = status.clone();
    status.services.retain(|name, _| share.owns(name));
    let mut left = &nodes[..];
    for page in 0.. {
        // A node that does not fit by itself is passed over.
        let (sent, _) = publish_as_many_as_fit(bus, left, |listed| StatusShare {
            share,
            page,
            is_last_page: listed.len().max(1) >= left.len(),
            status: ClusterStatus { nodes: listed, ..status.clone() },
            roster: roster.clone(),
            unlisted_nodes: (all_nodes.len() - nodes.len()) as u32,
        });
        match left.get(sent.max(1)..) {
            Some(rest) if !rest.is_empty() => left = rest,
            _ => break,
        }
        (status.services, roster) = Default::default();
    }
}

/// Publishes one message with the first of `nodes`, and returns how many those are, and the message.
fn publish_as_many_as_fit<M: Message>(
    bus: &Bus,
    nodes: &[&NodeStatus],
    message_with: impl Fn(Vec<NodeStatus>) -> M,
) -> (usize, Option<Delivery>) {
    let mut count = nodes.len().min(MAX_NODES_IN_MESSAGE);
    while let Some(delivery) =
        bus.encode(&message_with(nodes[..count].iter().copied().cloned().collect()))
    {
        let bytes = delivery.payload.len();
        if bytes <= MAX_PAYLOAD_BYTES || count == 0 {
            bus.publish_raw(delivery.clone());
            return (count, Some(delivery));
        }
        // A little fewer than in proportion, since nodes differ in size.
        count = (count * (MAX_PAYLOAD_BYTES / 20 * 19) / bytes).max(usize::from(count > 1));
    }
    (count, None)
}

#[cfg(test)]
mod tests;
