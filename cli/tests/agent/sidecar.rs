//! Protocols, failures and readings, seen through a sidecar.

use std::{
    fs,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use common::message::Source;
use futures_util::{StreamExt, future::join_all, stream};
use http_body_util::{BodyExt, Full};
use hyper::{
    HeaderMap, Request, Version,
    body::{Frame, Incoming},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};

use crate::{
    harness::*,
    http::{self, Reply, get, read_head},
};

async fn answer(mut request: Request<Incoming>) -> Reply {
    let one_then_silence =
        || stream::iter([Frame::data("data: 1\n\n".into())]).chain(stream::pending());
    let uri = request.uri().clone();
    match uri.path().split('/').collect::<Vec<_>>()[1..] {
        ["events"] => http::reply(200, "text/event-stream", one_then_silence()),
        ["grpc", "watch"] => http::reply(200, "application/grpc", one_then_silence()),
        ["grpc", code] => {
            assert_eq!(request.headers()["te"], "trailers");
            let trailers =
                HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.parse().unwrap())]);
            let echo = request.collect().await.unwrap().to_bytes();
            http::reply(
                200,
                "application/grpc",
                stream::iter([Frame::data(echo), Frame::trailers(trailers)]),
            )
        }
        ["socket"] => {
            let upgrade = hyper::upgrade::on(&mut request);
            tokio::spawn(async {
                let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
                tokio::io::copy(&mut from, &mut to).await
            });
            let mut reply = http::text(101, "");
            reply.headers_mut().insert("upgrade", request.headers()["upgrade"].clone());
            reply
        }
        ["slow-body"] => {
            let last =
                stream::once(sleep(Duration::from_millis(300))).map(|()| Frame::data("end".into()));
            http::reply(200, "text/plain", last)
        }
        ["echo"] => http::text(200, request.collect().await.unwrap().to_bytes()),
        ["never"] => std::future::pending().await,
        [status] => http::text(
            status.parse().unwrap_or(200),
            request.headers()["x-forwarded-for"].as_bytes().to_vec(),
        ),
        _ => http::text(404, ""),
    }
}

fn grpc(agent: &AgentProcess, method: &str) -> Request<Full<hyper::body::Bytes>> {
    let request =
        Request::post(format!("http://{}/grpc/{method}", agent.address)).version(Version::HTTP_2);
    request
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body("ping".into())
        .unwrap()
}

#[tokio::test]
async fn r4_streams_pass_unbuffered_and_are_counted_apart() {
    let agent = AgentProcess::sidecar(http::serve(answer).await, "--drain-timeout 1s").await;
    let events =
        |_| Request::get(format!("http://{}/events", agent.address)).body(Full::default()).unwrap();
    let mut streams =
        join_all((0..98).map(events).chain([grpc(&agent, "watch")]).map(http::send)).await;
    for stream in &mut streams {
        assert_eq!(stream.frame().await.unwrap().unwrap().into_data().unwrap(), "data: 1\n\n");
    }
    let mut socket = TcpStream::connect(agent.address).await.unwrap();
    socket
        .write_all(
            b"GET /socket HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
        )
        .await
        .unwrap();
    assert!(read_head(&mut socket).await.unwrap().starts_with("HTTP/1.1 101"));
    socket.write_u32(7).await.unwrap();
    assert_eq!(socket.read_u32().await.unwrap(), 7);
    assert_eq!(get(agent.address, "/").await, (200, "127.0.0.1".into()));

    assert_eq!(agent.outcomes(101).await, (0, 101));
    let traffic = agent.next_report("a later report", |_| true).await.traffic.unwrap();
    assert_eq!((traffic.source, traffic.streams, traffic.in_flight), (Source::Sidecar, 100, 0));
    drop((streams, socket));
    agent
        .next_report("closed streams", |report| report.traffic.as_ref().unwrap().streams == 0)
        .await;
    assert_eq!(agent.outcomes(101).await, (0, 101));
}

#[tokio::test]
async fn r4_a_request_is_timed_to_the_end_of_its_body_and_large_bodies_pass_whole() {
    let agent = AgentProcess::sidecar(http::serve(answer).await, "").await;
    assert_eq!(get(agent.address, "/slow-body").await, (200, "end".into()));
    let report = agent
        .report("its time", |report| !report.traffic.as_ref().unwrap().by_load.is_empty())
        .await;
    let traffic = report.traffic.unwrap();
    assert!(traffic.by_load[0].sum_s >= 0.3 && traffic.unqueued.count() == 1, "{traffic:?}");

    let upload = "0123456789".repeat(500_000);
    for version in [Version::HTTP_11, Version::HTTP_2] {
        let request = Request::post(format!("http://{}/echo", agent.address)).version(version);
        assert!(
            http::status_and_text(request.body(upload.clone().into()).unwrap()).await.1 == upload
        );
    }
    assert_eq!(agent.outcomes(3).await, (0, 3));
}

#[tokio::test]
async fn d3_errors_failing_grpc_statuses_and_time_outs_count_as_failed() {
    let agent = AgentProcess::sidecar(http::serve(answer).await, "--timeout 3s").await;
    for (path, status) in [("/503", 503), ("/429", 429), ("/404", 404), ("/never", 504)] {
        assert_eq!(get(agent.address, path).await.0, status);
    }
    for code in ["0", "5", "14"] {
        let body = http::send(grpc(&agent, code)).await.collect().await.unwrap();
        assert_eq!(body.trailers().unwrap()["grpc-status"], code);
        assert_eq!(body.to_bytes(), "ping");
    }
    assert_eq!(agent.outcomes(7).await, (4, 3));
}

#[tokio::test]
async fn d3_a_dead_upstream_is_a_502_and_counts_as_demand() {
    let dead = reserve_port();
    let agent = AgentProcess::sidecar(dead.address, "").await;
    assert_eq!(get(agent.address, "/").await.0, 502);
    assert_eq!(agent.outcomes(1).await, (1, 0));
    agent.report("its arrival", |report| report.traffic.as_ref().unwrap().arrivals == 1).await;
}

#[tokio::test]
async fn r5_closing_idle_connections_causes_no_502_and_no_post_is_repeated() {
    let posts = Arc::new(Mutex::new(Vec::new()));
    let seen = posts.clone();
    // The worst case: every connection is closed just as its second request arrives.
    let upstream = http::serve_tcp(move |mut stream| {
        let seen = seen.clone();
        async move {
            for is_first in [true, false] {
                let head = read_head(&mut stream).await?;
                let path = head.strip_prefix("POST ").and_then(|rest| rest.split(' ').next());
                seen.lock().unwrap().extend(path.map(str::to_owned));
                if !is_first || path == Some("/crash") {
                    break;
                }
                stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.ok()?;
            }
            Some(())
        }
    });
    let agent = AgentProcess::sidecar(upstream.await, "").await;
    let post = async |path: &str| {
        let request = Request::post(format!("http://{}{path}", agent.address));
        http::status_and_text(request.body(Full::default()).unwrap()).await.0
    };
    let mut paths: Vec<_> = (0..20).map(|index| format!("/{index}")).collect();
    for path in &paths {
        assert_eq!((get(agent.address, "/").await.0, post(path).await), (200, 200));
    }
    assert_eq!(post("/crash").await, 502);
    paths.push("/crash".into());
    assert_eq!(*posts.lock().unwrap(), paths);
}

#[tokio::test]
async fn o5_the_replicas_cgroup_is_reported_and_what_is_unreadable_is_unknown() {
    let (cgroup, upstream) = (tempfile::tempdir().unwrap(), reserve_port());
    fs::write(cgroup.path().join("cpu.max"), "50000 100000\n").unwrap();
    let agent =
        AgentProcess::sidecar(upstream.address, &format!("--cgroup {}", cgroup.path().display()))
            .await;
    let usage = agent.next_report("a second report", |_| true).await.usage.unwrap();
    assert_eq!(
        (usage.cpu_limit_cores, usage.cpu_cores, usage.memory_bytes),
        (Some(0.5), None, None)
    );
    fs::write(cgroup.path().join("cpu.stat"), "usage_usec 5\n").unwrap();
    agent
        .next_report("an idle replica", |report| report.usage.unwrap().cpu_cores == Some(0.0))
        .await;
    assert!(!agent.folder.path().join("state").exists());
}

#[tokio::test]
async fn a_drain_call_sends_clients_away_and_returns_when_they_have_gone() {
    let (hook, metrics) = (reserve_port(), reserve_port());
    let flags = format!(
        "--drain-listen {} --drain-quiet 2s --metrics-listen {}",
        hook.address, metrics.address
    );
    let agent = AgentProcess::sidecar(http::serve(answer).await, &flags).await;
    let drained = tokio::spawn(get(hook.address, "/drain"));
    let request =
        || Request::get(format!("http://{}/", agent.address)).body(Full::default()).unwrap();
    while !http::send(request()).await.headers().contains_key("connection") {
        assert!(!drained.is_finished());
    }
    let busy = async {
        sleep(Duration::from_secs(3)).await;
        assert!(!drained.is_finished());
    };
    agent.under_load(20.0, busy).await;
    assert_eq!(drained.await.unwrap().0, 200);
    assert_eq!(get(metrics.address, "/healthz").await.0, 200);
    assert!(
        get(metrics.address, "/metrics")
            .await
            .1
            .contains("simuscale_agent_requests_total{service=\"api\"}")
    );
}

#[tokio::test]
async fn a_scraped_histogram_is_reported_and_a_failed_scrape_is_unknown() {
    let count = Arc::new(AtomicU32::new(1_000));
    let shown = count.clone();
    let page = http::serve(move |_| {
        let count = shown.load(SeqCst);
        let page = format!("t_bucket{{le=\"0.1\"}} {count}\nt_bucket{{le=\"+Inf\"}} {count}\n");
        std::future::ready(http::text(if count == 0 { 500 } else { 200 }, page))
    })
    .await;
    let agent =
        AgentProcess::beside(|_| format!("scrape --url http://{page}/metrics --metric t")).await;
    let first =
        agent.report("a known second", |report| report.traffic.is_some()).await.traffic.unwrap();
    assert_eq!((first.source, first.arrivals), (Source::Scrape, 0));
    count.fetch_add(40, SeqCst);
    assert_eq!(agent.outcomes(40).await, (0, 40));
    count.store(0, SeqCst);
    agent.next_report("an unknown second", |report| report.traffic.is_none()).await;
}
