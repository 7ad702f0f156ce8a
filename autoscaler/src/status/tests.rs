use common::{
    bus::Delivery,
    config::BusConfig,
    message::{self, Encoding},
};

use super::*;

fn names(count: usize) -> impl Iterator<Item = Name> {
    (0..count).map(|number| Name::sanitized(&format!("name-{number}")))
}

/// A cluster with so many nodes, and 100 services.
fn status(nodes: usize) -> ClusterStatus {
    let sample = include_str!("../../../common/samples/wire-v1/cluster-status.json");
    let mut sample: serde_json::Value = serde_json::from_str(sample).unwrap();
    let status: ClusterStatus = serde_json::from_value(sample["message"].take()).unwrap();
    let node = |name| {
        let mut node = status.nodes[0].clone();
        node.report.node = name;
        node
    };
    let services = names(100).map(|name| (name, Default::default())).collect();
    ClusterStatus { nodes: names(nodes).map(node).collect(), services, ..status }
}

/// The shares, and the whole status, when `shards` asked 1 s ago and another 10 s ago.
async fn published(
    status: &ClusterStatus,
    shards: u32,
    encoding: Encoding,
) -> (Vec<StatusShare>, ClusterStatusWithRoster) {
    let bus = Bus::open(&BusConfig { encoding, ..BusConfig::default() }, "test").await.unwrap();
    let mut heard = bus.subscribe(["simuscale.decision.cloud.>".to_owned()]);
    let mut publisher = StatusPublisher::default();
    publisher.hear_request(0.0, Shard { shard: 0, shards: 99 });
    for shard in 0..shards {
        publisher.hear_request(9.0, Shard { shard, shards });
    }
    let roster = Roster { scaled: names(100).collect(), unscaled: BTreeSet::new() };
    publisher.publish(10.0, &bus, status.clone(), &roster);
    let mut all: Vec<_> = std::iter::from_fn(|| heard.try_recv().ok()).collect();
    fn decoded<M: Message>(delivery: &Delivery) -> M {
        message::decode(&delivery.subject, &delivery.payload).unwrap()
    }
    let whole = decoded(&all.pop().unwrap());
    (all.iter().map(decoded).collect(), whole)
}

#[tokio::test]
async fn the_whole_status_stays_as_it_is_and_each_share_has_only_its_own() {
    let status = status(400);
    for shards in [0, 4] {
        let (shares, whole) = published(&status, shards, Encoding::Msgpack).await;
        assert_eq!((&whole.status, whole.unlisted_nodes), (&status, 0));
        assert_eq!(shares.len(), shards as usize);
        for StatusShare { share, status, roster, unlisted_nodes, .. } in shares {
            let own = |count| names(count).filter(|name| share.owns(name)).collect::<BTreeSet<_>>();
            let nodes: BTreeSet<_> = status.nodes.into_iter().map(|it| it.report.node).collect();
            assert_eq!(nodes.len() + unlisted_nodes as usize, 400);
            assert_eq!((nodes, roster.scaled), (own(400), own(100)));
            assert_eq!(status.services.into_keys().collect::<BTreeSet<_>>(), own(100));
        }
    }
}

#[tokio::test]
async fn ten_thousand_nodes_come_in_pages_and_the_whole_status_has_those_that_fit() {
    let status = status(10_000);
    for encoding in [Encoding::Msgpack, Encoding::Json] {
        let (pages, whole) = published(&status, 1, encoding).await;
        assert!(whole.status.nodes.len() > 2_000 && whole.status.services.len() == 100);
        assert_eq!(whole.status.nodes.len() + whole.unlisted_nodes as usize, 10_000);
        for (page, share) in pages.iter().enumerate() {
            assert_eq!((share.page as usize, share.is_last_page), (page, page + 1 == pages.len()));
        }
        assert!(pages.iter().flat_map(|page| &page.status.nodes).eq(&status.nodes));
    }
}

#[tokio::test]
async fn a_node_that_fits_in_no_message_hides_no_other() {
    let mut status = status(5);
    for at in [2, 4] {
        status.nodes[at].report.labels.insert("huge".into(), "x".repeat(MAX_PAYLOAD_BYTES));
    }
    let (pages, _) = published(&status, 1, Encoding::Msgpack).await;
    let nodes = pages.iter().flat_map(|page| &page.status.nodes).map(|node| &*node.report.node);
    assert_eq!(nodes.collect::<Vec<_>>(), ["name-0", "name-1", "name-3"]);
    assert!(pages.last().unwrap().is_last_page);
}
