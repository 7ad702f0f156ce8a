//! What works directly works through the proxy: slow requests, many streams, early answers.

use std::{
    convert::Infallible,
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::join_all, stream};
use h2::client::SendRequest;
use http_body_util::BodyExt;
use hyper::{
    Request,
    body::{Bytes, Frame, Incoming},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{
    harness::*,
    http::{self, Reply, connect_http2, get, read_head},
};

/// `/watch` never ends. Any other path is a count of seconds to wait after the body's last byte.
async fn answer(request: Request<Incoming>) -> Reply {
    let Ok(wait_s) = request.uri().path()[1..].parse() else {
        let frames = stream::iter([Frame::data("1".into())]).chain(stream::pending());
        return http::reply(200, "application/grpc", frames);
    };
    let body = request.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    sleep(SECOND * wait_s).await;
    http::text(200, body)
}

/// The start of a gRPC call's answer, and the stream that has the rest.
async fn call(
    sender: &SendRequest<Bytes>,
    path: &str,
    deadline: &str,
) -> (Option<Bytes>, h2::RecvStream) {
    let request = Request::post(format!("http://test{path}"))
        .header("content-type", "application/grpc")
        .header("grpc-timeout", deadline);
    let mut sender = sender.clone().ready().await.unwrap();
    let (response, mut stream) = sender.send_request(request.body(()).unwrap(), false).unwrap();
    stream.send_data("ping".into(), true).unwrap();
    let mut body = response.await.unwrap().into_body();
    (body.data().await.map(Result::unwrap), body)
}

async fn open(address: SocketAddr, head: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(format!("{head}\r\nHost: test\r\n\r\n").as_bytes()).await.unwrap();
    stream
}

async fn status(stream: &mut TcpStream) -> u16 {
    timeout(PATIENCE, read_head(stream)).await.unwrap().unwrap()[9..12].parse().unwrap()
}

/// Sends two bytes a second.
async fn upload_slowly(address: SocketAddr, path: &str, seconds: u32) -> u16 {
    let head = format!("POST {path} HTTP/1.1\r\nContent-Length: {}", 2 * seconds);
    let mut stream = open(address, &head).await;
    for _ in 0..2 * seconds {
        sleep(SECOND / 2).await;
        stream.write_all(b"x").await.unwrap();
    }
    status(&mut stream).await
}

pub async fn r10_a_sidecar_sets_no_deadline() {
    let agent = AgentProcess::sidecar(http::serve(answer).await, "").await;
    let sender = connect_http2(agent.address).await;
    let (upload, poll, call) = tokio::join!(
        upload_slowly(agent.address, "/0", 32),
        get(agent.address, "/32"),
        call(&sender, "/32", "300S")
    );
    assert_eq!((upload, poll.0, call.0), (200, 200, Some("ping".into())));
}

pub async fn a_gateways_deadline_runs_from_the_last_byte_or_is_the_calls_own() {
    let agent = AgentProcess::gateway(&format!("timeout = '3s'\n{}", python(""))).await;
    agent.route_to(&[http::serve(answer).await]).await;
    let sender = connect_http2(agent.address).await;
    let (steady, late, call) = tokio::join!(
        upload_slowly(agent.address, "/0", 6),
        upload_slowly(agent.address, "/30", 1),
        call(&sender, "/6", "300S")
    );
    assert_eq!((steady, late, call.0), (200, 504, Some("ping".into())));
}

/// A replica of HTTP/2 alone, which asks each connection to go after `lifetime`.
async fn serve_http2(lifetime: Duration, calls: Arc<AtomicU32>) -> SocketAddr {
    http::serve_tcp(move |stream| {
        let calls = calls.clone();
        let service = service_fn(move |request| {
            calls.fetch_add(1, SeqCst);
            answer(request).map(Ok::<_, Infallible>)
        });
        async move {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            let builder = builder.max_concurrent_streams(100);
            let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
            if timeout(lifetime, &mut connection).await.is_err() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    })
    .await
}

#[tokio::test]
async fn r10_streams_are_limited_neither_by_the_replicas_connection_nor_by_the_clients() {
    let replica = serve_http2(PATIENCE, Arc::default()).await;
    let agent = AgentProcess::sidecar(replica, "--drain-timeout 1s").await;
    let shared = connect_http2(agent.address).await;
    let calls = async {
        let own = join_all((0..110).map(|_| connect_http2(agent.address))).await;
        let senders = own.iter().chain([&shared; 250]);
        let held = join_all(senders.map(|sender| call(sender, "/watch", "1H"))).await;
        assert!(held.iter().all(|(first, _)| *first == Some("1".into())));
        call(&shared, "/0", "1H").await.0
    };
    assert_eq!(timeout(PATIENCE, calls).await.unwrap(), Some("ping".into()));
}

#[tokio::test]
async fn r10_a_graceful_close_of_http2_fails_no_call_and_repeats_none() {
    let served = Arc::<AtomicU32>::default();
    let replica = serve_http2(Duration::from_millis(50), served.clone()).await;
    let agent = AgentProcess::sidecar(replica, "").await;
    let caller = async |_| {
        let sender = connect_http2(agent.address).await;
        for _ in 0..50 {
            assert_eq!(call(&sender, "/0", "1H").await.0, Some("ping".into()));
        }
    };
    join_all((0..16).map(caller)).await;
    assert_eq!(served.load(SeqCst), 16 * 50);
}

#[tokio::test]
async fn r10_a_call_past_the_last_stream_of_a_goaway_is_sent_again() {
    // Servers such as nginx name the last stream at once, with no round trip of warning.
    const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
    const GOAWAY: &[u8] = b"\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0";
    let (healthy, connections) = (http::serve(answer).await, AtomicU32::new(0));
    let replica = http::serve_tcp(move |mut stream| {
        let is_first = connections.fetch_add(1, SeqCst) == 0;
        async move {
            if !is_first {
                let mut healthy = TcpStream::connect(healthy).await?;
                return tokio::io::copy_bidirectional(&mut stream, &mut healthy).await.map(drop);
            }
            stream.write_all(SETTINGS).await?;
            let mut heard = Vec::new();
            while !heard.ends_with(b"ping") {
                heard.push(stream.read_u8().await?);
            }
            stream.write_all(GOAWAY).await?;
            stream.read_to_end(&mut heard).await.map(drop)
        }
    });
    let agent = AgentProcess::sidecar(replica.await, "").await;
    let sender = connect_http2(agent.address).await;
    assert_eq!(call(&sender, "/0", "1H").await.0, Some("ping".into()));
}

#[tokio::test]
async fn r10_an_upload_goes_on_after_an_early_answer() {
    const PART: &[u8] = &[7; 100_000];
    let (sizes, mut received) = mpsc::channel(2);
    let accept_then_read = move |request: Request<Incoming>| {
        let sizes = sizes.clone();
        tokio::spawn(async move {
            let (mut body, mut size) = (request.into_body(), 0);
            while let Some(Ok(frame)) = body.frame().await {
                size += frame.data_ref().map_or(0, Bytes::len);
            }
            sizes.send(size).await
        });
        std::future::ready(http::text(202, ""))
    };
    let agent = AgentProcess::sidecar(http::serve(accept_then_read).await, "").await;

    let mut stream = open(agent.address, "POST / HTTP/1.1\r\nContent-Length: 1000000").await;
    stream.write_all(PART).await.unwrap();
    assert_eq!(status(&mut stream).await, 202);
    stream.write_all(&PART.repeat(9)).await.unwrap();
    assert_eq!(timeout(PATIENCE, received.recv()).await.unwrap(), Some(1_000_000));

    let request = Request::post("http://test/").body(()).unwrap();
    let mut sender = connect_http2(agent.address).await;
    let (response, mut stream) = sender.send_request(request, false).unwrap();
    stream.send_data(PART.into(), false).unwrap();
    assert_eq!(response.await.unwrap().status(), 202);
    stream.send_data(PART.repeat(9).into(), true).unwrap();
    assert_eq!(timeout(PATIENCE, received.recv()).await.unwrap(), Some(1_000_000));
}

#[tokio::test]
async fn r10_an_upload_goes_on_after_an_early_switch_of_protocols_or_a_stray_line() {
    const BODY: &[u8] = &[7; 100_000];
    for answer in ["101 Go\r\nConnection: upgrade\r\nUpgrade: x", "204 No Content"] {
        let (sizes, mut received) = mpsc::channel(1);
        let replica = http::serve_tcp(move |mut stream| {
            let sizes = sizes.clone();
            async move {
                read_head(&mut stream).await?;
                stream.write_all(format!("HTTP/1.1 {answer}\r\n\r\n").as_bytes()).await.ok()?;
                stream.read_u8().await.ok()?;
                stream.write_all(b"\r\n").await.ok()?;
                sizes.send(stream.read_exact(&mut BODY.to_vec()).await.ok()?).await.ok()
            }
        });
        let agent = AgentProcess::sidecar(replica.await, "").await;
        let head = "POST / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: x\r\nContent-Length: 100001";
        let mut stream = open(agent.address, head).await;
        assert_eq!(status(&mut stream).await.to_string(), answer[..3]);
        stream.write_u8(7).await.unwrap();
        sleep(SECOND / 5).await;
        stream.write_all(BODY).await.unwrap();
        assert_eq!(timeout(PATIENCE, received.recv()).await.unwrap(), Some(BODY.len()));
    }
}

#[tokio::test]
async fn r10_only_the_replica_says_continue() {
    let replica = http::serve_tcp(async |mut stream| {
        if read_head(&mut stream).await?.starts_with("PUT /large") {
            return stream.write_all(b"HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n").await.ok();
        }
        stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await.ok()?;
        stream.read_u32().await.ok()?;
        stream.write_all(b"HTTP/1.1 204 Stored\r\n\r\n").await.ok()
    });
    let agent = AgentProcess::sidecar(replica.await, "").await;
    let head = |path| format!("PUT {path} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4");
    assert_eq!(status(&mut open(agent.address, &head("/large")).await).await, 413);
    let mut stream = open(agent.address, &head("/small")).await;
    assert_eq!(status(&mut stream).await, 100);
    stream.write_u32(7).await.unwrap();
    assert_eq!(status(&mut stream).await, 204);
}
