//! What a shard receives, from autoscalers of this release and of earlier ones.

use common::{
    Name,
    message::{
        ClusterStatus, ClusterStatusWithRoster, JudgedBackfill, Roster, Shard, ShareRequest,
        StatusShare,
    },
};

use super::rig::{ALONE, Rig, key};

const SHARD: Shard = Shard { shard: 1, shards: 4 };

fn names() -> impl Iterator<Item = Name> {
    (0..40).map(|number| Name::sanitized(&format!("name-{number}")))
}

fn own_names() -> Vec<Name> {
    names().filter(|name| SHARD.owns(name)).collect()
}

/// Its nodes and services have the same 40 names.
fn whole(sequence: u64) -> ClusterStatusWithRoster {
    let sample = include_str!("../../../common/samples/wire-v1/cluster-status.json");
    let mut sample: serde_json::Value = serde_json::from_str(sample).unwrap();
    let mut status: ClusterStatus = serde_json::from_value(sample["message"].take()).unwrap();
    let node = |name| {
        let mut node = status.nodes[0].clone();
        node.report.node = name;
        node
    };
    status.nodes = names().map(node).collect();
    (status.cluster, status.stamp.sequence) = (key().cluster, sequence);
    let roster = Some(Roster { scaled: names().collect(), ..Roster::default() });
    ClusterStatusWithRoster { status, roster, unlisted_nodes: 0 }
}

fn share(share: Shard, sequence: u64) -> StatusShare {
    let mut status = whole(sequence).status;
    status.nodes.retain(|node| share.owns(&node.report.node));
    let scaled = names().filter(|name| share.owns(name)).collect();
    let (roster, unlisted_nodes) =
        (Roster { scaled, ..Roster::default() }, 40 - status.nodes.len() as u32);
    StatusShare { share, page: 0, is_last_page: true, status, roster, unlisted_nodes }
}

fn services_received(rig: &mut Rig) -> Vec<Name> {
    let is_received = |name: &Name| {
        rig.decision.service = name.clone();
        let decision = rig.next_decision();
        let (cluster, stamp) = (key().cluster, decision.stamp);
        let backfill = JudgedBackfill { cluster, service: name.clone(), stamp, digests: vec![] };
        let is_received = rig.offer(&decision);
        assert_eq!(rig.offer(&backfill), is_received);
        is_received
    };
    names().filter(is_received).collect()
}

fn nodes(rig: &Rig) -> Vec<Name> {
    let nodes = rig.coordinator.clusters.statuses(0.0).flat_map(|(_, status)| &status.nodes);
    nodes.map(|node| node.report.node.clone()).collect()
}

fn shares_asked_for(rig: &mut Rig) -> Vec<Shard> {
    rig.sent::<ShareRequest>().into_iter().filter_map(|request| request.share).collect()
}

/// Lets a second pass for the clusters and the subscriptions, in which `page` comes.
fn second_with(rig: &mut Rig, now_s: f64, page: StatusShare) {
    rig.coordinator.clusters.hear_share(now_s, page);
    rig.coordinator.each_second(now_s);
}

#[tokio::test]
async fn a_shard_receives_its_own_decisions_and_nodes_and_looks_for_new_clusters_now_and_then() {
    let mut rig = Rig::start_as(SHARD).await;
    assert!(rig.offer(&whole(1)));
    rig.coordinator.each_second(rig.coordinator.outlets.boot.uptime_s());
    assert_eq!(shares_asked_for(&mut rig), [SHARD]);
    assert_eq!(services_received(&mut rig), own_names());
    assert!(rig.offer(&share(SHARD, 2)) && !rig.offer(&share(Shard { shard: 2, shards: 4 }, 2)));
    assert_eq!(
        (nodes(&rig), rig.coordinator.clusters.node_count(&key().cluster)),
        (own_names(), 40)
    );

    let whole_statuses = (1_000..1_060).filter(|&second| {
        second_with(&mut rig, second as f64, share(SHARD, second));
        rig.offer(&whole(0))
    });
    let seconds: Vec<_> = whole_statuses.map(|second| second - 1_000).collect();
    assert_eq!(seconds, [27, 28, 57, 58]);
}

#[tokio::test]
async fn a_shard_follows_an_autoscaler_back_to_release_0_1_and_up_again() {
    let mut rig = Rig::start_as(SHARD).await;
    rig.offer(&whole(1));
    second_with(&mut rig, 1_000.0, share(SHARD, 2));
    let released = ClusterStatusWithRoster { roster: None, ..whole(3) };
    assert!(!rig.offer(&whole(0)));
    rig.coordinator.each_second(1_004.0);
    assert!(rig.offer(&released), "no share has come for a while");
    rig.coordinator.each_second(1_005.0);
    assert_eq!(services_received(&mut rig).len(), 40);
    assert_eq!((rig.coordinator.services.len(), nodes(&rig)), (own_names().len(), own_names()));

    second_with(&mut rig, 1_006.0, share(SHARD, 4));
    assert_eq!(services_received(&mut rig), own_names());
}

#[tokio::test]
async fn a_lone_coordinator_asks_only_for_what_does_not_fit_and_takes_no_share_with_a_page_missing()
{
    let mut rig = Rig::start().await;
    rig.offer(&whole(1));
    rig.coordinator.each_second(1.0);
    assert_eq!(shares_asked_for(&mut rig), []);

    let cut = |sequence| {
        let mut cut = ClusterStatusWithRoster { unlisted_nodes: 30, ..whole(sequence) };
        cut.status.nodes.truncate(10);
        cut
    };
    rig.offer(&cut(2));
    rig.coordinator.each_second(2.0);
    assert_eq!(shares_asked_for(&mut rig), [ALONE]);
    let mut nodes_after = |pages: &[(u64, usize)]| {
        for &(sequence, page) in pages {
            let mut part = StatusShare {
                page: page as u32,
                is_last_page: page == 3,
                ..share(ALONE, sequence)
            };
            part.status.nodes = part.status.nodes[10 * page..][..10].to_vec();
            rig.offer(&part);
        }
        nodes(&rig).len()
    };
    assert_eq!(nodes_after(&[(3, 0), (3, 1), (3, 3)]), 10);
    assert_eq!(nodes_after(&[(4, 0), (4, 1), (5, 2), (5, 3)]), 10);
    assert_eq!(nodes_after(&[(6, 0), (6, 1), (6, 2), (6, 3)]), 40);
    rig.coordinator.clusters.hear(0.0, cut(7));
    assert_eq!(nodes(&rig), names().collect::<Vec<_>>());
}
