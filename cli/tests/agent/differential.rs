//! Sends the same seeded exchanges directly and through a sidecar, and compares what each side sees.

mod case;
mod http1;
mod http2;

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::time::timeout;

use crate::{harness::*, http};
use case::{Case, Message};

/// For each pair of protocols, unless the variable `SEEDS` asks for more.
const SEEDS: u64 = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protocol {
    Http1,
    Http2,
}

/// The requests that a replica has read, by seed.
type Received = Arc<Mutex<HashMap<u64, Message>>>;

/// The request as the replica saw it, and then each response as the client did.
async fn exchange(
    protocol: Protocol,
    address: SocketAddr,
    case: &Case,
    received: &Received,
) -> Vec<Message> {
    let responses = async {
        match protocol {
            Protocol::Http1 => http1::ask(address, case).await,
            Protocol::Http2 => http2::ask(address, case).await,
        }
    };
    let responses = timeout(PATIENCE, responses).await.ok().flatten();
    let responses = responses.unwrap_or_else(|| panic!("no whole answer to seed {}", case.seed));
    received.lock().unwrap().remove(&case.seed).into_iter().chain(responses).collect()
}

async fn compare(client: Protocol, replica: Protocol) {
    let (received, is_http1_only) =
        (Received::default(), [client, replica] == [Protocol::Http1; 2]);
    let record = received.clone();
    let direct = http::serve_tcp(move |stream| {
        let record = record.clone();
        async move {
            match replica {
                Protocol::Http1 => http1::serve(stream, record, is_http1_only).await,
                Protocol::Http2 => http2::serve(stream, record).await,
            }
        }
    })
    .await;
    let agent = AgentProcess::sidecar(direct, "").await;
    for seed in 0..std::env::var("SEEDS").map_or(SEEDS, |count| count.parse().unwrap()) {
        let case = Case::draw(seed, is_http1_only);
        let expected = exchange(replica, direct, &case, &received).await;
        let proxied = exchange(client, agent.address, &case, &received).await;
        assert_eq!(expected.len(), 1 + case.responses.len(), "seed {seed}");
        for (proxied, expected) in proxied.iter().zip(&expected) {
            assert!(
                proxied == expected,
                "seed {seed}, {client:?} to {replica:?}:\n{proxied}\ndirectly:\n{expected}"
            );
        }
        assert_eq!(proxied.len(), expected.len(), "seed {seed}, {client:?} to {replica:?}");
    }
}

#[tokio::test]
async fn r10_each_side_sees_the_same_with_and_without_the_sidecar() {
    use Protocol::*;
    tokio::join!(
        compare(Http1, Http1),
        compare(Http2, Http2),
        compare(Http2, Http1),
        compare(Http1, Http2)
    );
}
