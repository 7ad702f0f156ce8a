//! What the agent reports of streams, routes and requests that are no load.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use common::message::{
    Assignment, AssignmentWithHealing, ReplicaState, ReportWithHealing, TrafficReport,
};
use futures_util::{StreamExt, future::join_all, stream};
use http_body_util::{BodyExt, Full};
use hyper::{
    Request,
    body::{Bytes, Frame, Incoming},
};
use tokio::{sync::Semaphore, time::sleep};

use crate::{
    harness::{AgentProcess, SECOND, assignment, eventually, name, python},
    http::{self, Reply, get},
};

const GAP: Duration = Duration::from_millis(100);

/// Headers at once; then, with a slot, 15 chunks.
fn tokens(content_type: &str, slots: Arc<Semaphore>) -> Reply {
    let chunks = stream::once(slots.acquire_owned()).flat_map(|slot| {
        stream::iter(0..15).then(move |_| {
            let _held = &slot;
            async {
                sleep(GAP).await;
                Frame::data(Bytes::from("data: x\n\n"))
            }
        })
    });
    http::reply(200, content_type, chunks)
}

/// All reports so far, as one.
fn sum(agent: &AgentProcess) -> TrafficReport {
    let mut sum = TrafficReport::default();
    for traffic in agent.reports().into_iter().filter_map(|report| report.traffic) {
        traffic.routes.into_iter().for_each(|route| sum.add_route(route));
        traffic.streaming.iter().for_each(|it| sum.streaming.get_or_insert_default().merge(it));
        sum.refusals.extend(traffic.refusals);
        sum.weightless.arrivals += traffic.weightless.arrivals;
        sum.in_flight = sum.in_flight.max(traffic.in_flight);
        sum.failed += traffic.failed;
    }
    sum
}

pub async fn d22_streams_that_end_are_work_and_are_judged_on_their_first_byte() {
    for (method, content_type) in [("POST", "text/event-stream"), ("GET", "application/x-ndjson")] {
        let slots = Arc::new(Semaphore::new(2));
        let replica = http::serve(move |_| std::future::ready(tokens(content_type, slots.clone())));
        let agent = AgentProcess::sidecar(replica.await, "").await;
        let ask = |_| {
            let request =
                Request::builder().method(method).uri(format!("http://{}/", agent.address));
            http::status_and_text(request.body(Full::default()).unwrap())
        };
        join_all((0..4).map(ask)).await;
        agent
            .next_report("the end", |report| report.traffic.as_ref().unwrap().in_flight == 0)
            .await;

        let traffic = sum(&agent);
        let within = |limit_s| -> f64 {
            traffic.finished.iter().map(|cohort| cohort.latency.count_within(limit_s)).sum()
        };
        // Two wait for a slot until the first two have ended. None is judged on its headers.
        assert_eq!([0.09, 30.0].map(within), [0.0, 4.0], "{content_type}");
        assert!(within(1.4) <= 2.0);
        assert_eq!((traffic.in_flight, traffic.failed), (4, 0));
        let streaming = traffic.streaming.as_ref().unwrap();
        assert_eq!(streaming.most_flowing, 2);
        assert_eq!(streaming.gaps.iter().map(|bin| bin.count).sum::<f64>(), 4.0 * 14.0);
        assert_eq!(traffic.routes[0].longest_gaps.count_within(0.09), 0.0);
        assert_eq!(traffic.routes[0].longest_gaps.count(), 4);
    }
}

pub async fn a_route_shows_by_its_streams_whether_they_are_work() {
    let answer = async |request: Request<Incoming>| match request.uri().path() {
        "/tokens" => tokens("text/event-stream", Arc::new(Semaphore::new(1))),
        _ => {
            let first = stream::iter([Frame::data(Bytes::from("{}\n"))]);
            http::reply(200, "application/json", first.chain(stream::pending()))
        }
    };
    let agent = AgentProcess::sidecar(http::serve(answer).await, "--drain-timeout 1s").await;
    let open = |path| {
        let request = Request::get(format!("http://{}{path}", agent.address));
        http::send(request.body(Full::default()).unwrap())
    };
    let has = async |what, open: (u32, u32)| {
        let is_so = |traffic: &TrafficReport| (traffic.in_flight, traffic.streams) == open;
        agent.next_report(what, |report| report.traffic.iter().any(is_so)).await
    };
    for (what, expected) in [("a feed, for all that is known", (0, 1)), ("work", (1, 0))] {
        let tokens = open("/tokens").await;
        has(what, expected).await;
        tokens.collect().await.unwrap();
    }
    let _watch = open("/watch").await;
    has("a watch that has gone idle", (0, 1)).await;
    assert_eq!(agent.outcomes(3).await, (0, 3));
}

pub async fn d19_probes_and_instant_429s_are_reported_apart_and_routes_are_folded() {
    let answer = async |request: Request<Incoming>| {
        http::text(if request.uri().path() == "/limited" { 429 } else { 200 }, "")
    };
    let agent = AgentProcess::sidecar(http::serve(answer).await, "--ignore /users/*/export").await;
    for id in 0..50 {
        for path in ["/healthz", "/limited", &format!("/orders/{id}?x"), "/users/ann/export"] {
            get(agent.address, path).await;
        }
    }
    assert_eq!(agent.outcomes(200).await, (50, 150));
    let traffic = sum(&agent);
    let routes: Vec<_> = traffic.routes.iter().map(|it| (it.route.as_str(), it.arrivals)).collect();
    assert_eq!(
        routes,
        [("/healthz", 50), ("/limited", 50), ("/orders/*", 50), ("/users/*/export", 50)]
    );
    // A busy machine may stretch a few of them.
    let refused: f64 = traffic.refusals.iter().map(|bin| bin.count).sum();
    assert!(refused > 25.0 && traffic.refusals.iter().all(|bin| bin.outstanding == 1));
    assert!((1..100).contains(&traffic.weightless.arrivals), "{:?}", traffic.weightless);
}

pub async fn a_stopping_replica_finishes_its_stream_past_the_drain_timeout() {
    let program = std::env::var("CARGO_BIN_EXE_simuscale").unwrap();
    let command = "'demo-service', '--stream=100ms:100ms', '--service-time=constant:5s'";
    let keys = format!("drain_timeout = '1s'\nprocess.command = [{program:?}, {command}]");
    let agent = AgentProcess::gateway(&keys).await;
    agent.scale(1, 1).await;
    let request = Request::post(format!("http://{}/", agent.address));
    let mut tokens = http::send(request.body(Full::default()).unwrap()).await;
    tokens.frame().await.unwrap().unwrap();
    agent.assign(&assignment(2, 0), &[ReplicaState::Draining]).await;
    sleep(SECOND).await;
    assert!(tokens.collect().await.unwrap().to_bytes().ends_with(b"data: token 49\n\n"));
    agent.assign(&assignment(2, 0), &[]).await;
}

fn post(agent: &AgentProcess) -> Request<Full<Bytes>> {
    Request::post(format!("http://{}/", agent.address)).body(Full::default()).unwrap()
}

/// Sends `chunks` of a stream, and then nothing.
fn stalling(chunks: usize) -> Reply {
    let sent = stream::iter(0..chunks).map(|_| Frame::data(Bytes::from("data: x\n\n")));
    http::reply(200, "text/event-stream", sent.chain(stream::pending()))
}

pub async fn a_stream_through_another_nodes_gateway_outlasts_the_drain_timeout() {
    let replica = http::serve(|_| std::future::ready(stalling(1))).await;
    let gateway = AgentProcess::gateway(&python("")).await;
    gateway.route_to(&[replica]).await;
    let mut stream = http::send(post(&gateway)).await;
    stream.frame().await.unwrap().unwrap();
    let mut reports = gateway.bus().subscribe(["simuscale.telemetry.*.service.>".into()]);
    gateway.publish(&assignment(2, 0));
    eventually("the gateway names the replica", || {
        let sent: ReportWithHealing = gateway.bus().decode(&reports.try_recv().ok()?)?;
        (sent.healing.finishing == [replica]).then_some(())
    })
    .await;

    let runner = AgentProcess::gateway(&format!("drain_timeout = '1s'\n{}", python(""))).await;
    let finishing = vec![runner.scale(1, 1).await[0].address];
    let assignment = Assignment { gateways: vec![name("there")], ..assignment(2, 0) };
    let sent = AssignmentWithHealing { assignment, restart: 0, suspects: Vec::new(), finishing };
    for _ in 0..16 {
        runner.bus().publish(&sent);
        sleep(SECOND / 4).await;
    }
    assert_eq!(runner.reports().pop().unwrap().runner.unwrap().replicas.len(), 1);
    runner.assign(&sent.assignment, &[]).await;
}

pub async fn a_replica_that_sends_only_the_heads_of_streams_is_found_silent() {
    let has_served = Arc::new(AtomicBool::new(false));
    let replica = http::serve(move |_| {
        std::future::ready(if has_served.swap(true, Relaxed) {
            stalling(0)
        } else {
            tokens("text/event-stream", Arc::new(Semaphore::new(1)))
        })
    });
    let agent = AgentProcess::gateway(&format!("timeout = '2s'\n{}", python(""))).await;
    agent.route_to(&[replica.await]).await;
    http::status_and_text(post(&agent)).await;
    let _waiting = join_all((0..3).map(|_| http::send(post(&agent)))).await;
    eventually("a verdict", || agent.log().contains("answers none").then_some(())).await;
}

pub async fn a_stream_that_stalls_until_its_client_gives_up_has_that_gap() {
    let replica = http::serve(|_| std::future::ready(stalling(2))).await;
    let agent = AgentProcess::sidecar(replica, "--stall-timeout 1s").await;
    let mut stream = http::send(post(&agent)).await;
    stream.frame().await.unwrap().unwrap();
    sleep(SECOND / 2).await;
    drop(stream);
    let gaps = eventually("its end", || {
        let gaps = sum(&agent).routes.pop()?.longest_gaps;
        (gaps.count() == 1).then_some(gaps)
    });
    assert_eq!(gaps.await.count_within(0.4), 0.0);
}
