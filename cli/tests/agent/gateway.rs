//! Requests through a gateway while its replicas and its bus come and go.

use common::message::{Assignment, ReplicaState::*, Route};
use futures_util::future::join_all;
use http_body_util::Full;
use hyper::{Request, Version};
use nix::sys::signal::Signal;
use tokio::time::sleep;

use crate::{
    harness::*,
    http::{self, get},
};

#[tokio::test]
async fn r1_a_stalled_or_dead_bus_fails_no_request() {
    let mut agent = AgentProcess::gateway(&python("")).await;
    agent.scale(1, 2).await;
    load_during(agent.address, 50.0, async {
        agent.nats.pause();
        sleep(SECOND * 3).await;
        agent.nats.stop();
        sleep(SECOND * 2).await;
        agent.nats.restart();
        agent.scale(2, 1).await;
    })
    .await;
}

#[tokio::test]
async fn r1_without_an_autoscaler_the_gateway_starts_its_minimum() {
    let mut agent = AgentProcess::gateway(&python("")).await;
    agent.nats.stop();
    assert_eq!(get(agent.address, "/").await.0, 200);
}

#[tokio::test]
async fn r2_scale_in_under_load_fails_no_request() {
    let agent = AgentProcess::gateway(&python("SLEEP_MS = '50'")).await;
    agent.scale(1, 6).await;
    let scale_in = async {
        sleep(SECOND).await;
        agent.scale(2, 3).await;
    };
    let sent = agent.under_load(200.0, scale_in).await;
    assert_eq!(agent.outcomes(sent).await, (0, sent));
    assert!(
        agent.reports().windows(2).all(|pair| pair[1].stamp.sequence == pair[0].stamp.sequence + 1)
    );
}

#[tokio::test]
async fn r2_a_replica_that_other_gateways_use_waits_to_be_released() {
    let agent = AgentProcess::gateway(&python("")).await;
    let address = agent.scale(1, 1).await[0].address;
    let shared = Assignment { gateways: vec![name("here"), name("there")], ..assignment(2, 0) };
    agent.assign(&shared, &[Draining]).await;
    agent.next_report("a later report", |_| true).await;
    assert_eq!(get(address, "/").await.0, 200);
    agent.assign(&Assignment { version: 3, released: vec![address], ..shared }, &[]).await;
}

#[tokio::test]
async fn r6_requests_wait_for_the_first_replica_in_a_bounded_queue() {
    let keys =
        format!("replicas.min = 0\nmax_held = 20\n{}", python("START_MS = '3000', SERIAL = '1'"));
    let agent = AgentProcess::gateway(&keys).await;
    let overflow_then_start = async {
        agent.report("20 held", |report| report.traffic.as_ref().unwrap().in_flight == 20).await;
        assert_eq!(get(agent.address, "/").await.0, 503);
        agent.scale(1, 1).await
    };
    let (answers, replicas) =
        tokio::join!(join_all((0..20).map(|_| get(agent.address, "/20"))), overflow_then_start);
    assert!(answers.iter().all(|answer| answer.0 == 200), "{answers:?}");
    assert!(replicas[0].startup_s.unwrap() >= 3.0);
    assert_eq!(agent.outcomes(21).await, (1, 20));
}

#[tokio::test]
async fn r7_a_killed_replica_leaves_rotation_and_is_replaced() {
    let agent = AgentProcess::gateway(&python("")).await;
    let victim = agent.scale(1, 2).await[0].address;
    let pid = get(victim, "/").await.1.trim().parse().unwrap();
    let kill = async {
        signal(pid, Signal::SIGKILL);
        agent
            .next_report("a replacement", |report| {
                let replicas = &report.runner.as_ref().unwrap().replicas;
                replicas
                    .iter()
                    .filter(|replica| replica.state == Ready && replica.address != victim)
                    .count()
                    == 2
            })
            .await;
    };
    agent.under_load(100.0, kill).await;
}

#[tokio::test]
async fn a_single_threaded_server_with_a_short_backlog_loses_no_request_of_a_step() {
    let agent = AgentProcess::gateway(&python("SLEEP_MS = '100', SERIAL = '1'")).await;
    agent.scale(1, 1).await;
    let scale_out = async {
        sleep(SECOND * 2).await;
        agent.scale(2, 6).await;
    };
    let sent = agent.under_load(40.0, scale_out).await;
    assert_eq!(agent.outcomes(sent).await, (0, sent));
}

#[tokio::test]
async fn an_idle_connection_does_not_block_a_single_threaded_server() {
    let agent = AgentProcess::gateway(&format!(
        "timeout = '6s'\n{}",
        python("SERIAL = '1', PROTOCOL = 'HTTP/1.1'")
    ))
    .await;
    agent.scale(1, 1).await;
    let answers = join_all((0..12).map(|_| get(agent.address, "/20"))).await;
    assert!(answers.iter().all(|answer| answer.0 == 200), "{answers:?}");
}

#[tokio::test]
async fn an_http2_client_reaches_a_replica_that_speaks_only_http1() {
    let agent = AgentProcess::gateway(&python("")).await;
    agent.scale(1, 1).await;
    let request = Request::get(format!("http://{}/", agent.address)).version(Version::HTTP_2);
    assert_eq!(http::status_and_text(request.body(Full::default()).unwrap()).await.0, 200);
    assert_eq!(agent.outcomes(1).await, (0, 1));
}

#[tokio::test]
async fn routes_of_other_nodes_are_used_past_a_dead_one_and_kept_without_the_bus() {
    let (live, dead) = (http::serve(async |_| http::text(200, "there")).await, reserve_port());
    let mut agent = AgentProcess::gateway(&python("")).await;
    let route = |address| Route { address, node: Some(name("there")), remote: false };
    agent
        .assign(
            &Assignment { routes: vec![route(dead.address), route(live)], ..assignment(5, 0) },
            &[],
        )
        .await;
    agent.publish(&assignment(4, 1));
    let runner = agent.next_report("a later report", |_| true).await.runner.unwrap();
    assert_eq!((runner.assignment_version, runner.replicas.len()), (5, 0));
    agent.nats.stop();
    for _ in 0..10 {
        assert_eq!(get(agent.address, "/").await, (200, "there".into()));
    }
}
