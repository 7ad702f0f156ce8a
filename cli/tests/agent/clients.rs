//! Clients that hold connections and do nothing with them.

use common::message::ReplicaState::Ready;
use common::message::TrafficReport;
use futures_util::{future::join_all, stream};
use hyper::{
    Request,
    body::{Bytes, Frame},
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::{
    harness::*,
    http::{self, connect_http2, get, read_head},
};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n";

async fn is_closed(stream: &mut TcpStream) -> bool {
    timeout(SECOND / 10, stream.read_u8()).await.is_ok_and(|byte| byte.is_err())
}

pub async fn r11_idle_clients_cannot_use_up_the_descriptors() {
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit.min(65_536), hard_limit).unwrap();
    let keys = "process = { command = ['python3', 'replica.py'], ready_path = '/0' }";
    let agent = AgentProcess::gateway_with_descriptors(keys, Some(1_024)).await;
    agent.scale(1, 1).await;
    let mut idle = Vec::new();
    for _ in 0..1_100 {
        idle.push(TcpStream::connect(agent.address).await.unwrap());
    }
    assert_eq!(get(agent.address, "/").await.0, 200);
    agent.under_load(20.0, async { drop(agent.scale(2, 3).await) }).await;
    assert!(is_closed(&mut idle[0]).await && !is_closed(&mut idle[1_099]).await);

    let runners: Vec<_> = agent.reports().into_iter().filter_map(|report| report.runner).collect();
    assert!(runners.iter().all(|runner| runner.failed_starts == 0));
    assert!(runners.last().unwrap().replicas.iter().all(|replica| replica.state == Ready));
    let log = agent.log();
    assert!(log.lines().count() == 1 && log.contains("oldest idle"), "{log}");
}

pub async fn d20_clients_that_stop_reading_are_no_work_and_are_cut_off() {
    static BLOCK: [u8; 1 << 16] = [0; 1 << 16];
    let endless = async |_| {
        let blocks = stream::repeat_with(|| Frame::data(Bytes::from_static(&BLOCK)));
        http::reply(200, "application/zip", blocks)
    };
    let agent = AgentProcess::sidecar(http::serve(endless).await, "--stall-timeout 2s").await;
    let before = agent.descriptors();
    let stall = async |_| {
        let mut stream = TcpStream::connect(agent.address).await.unwrap();
        stream.write_all(REQUEST).await.unwrap();
        read_head(&mut stream).await.map(|_| stream)
    };
    let _stalled = join_all((0..10).map(stall)).await;
    let mut sender = connect_http2(agent.address).await;
    let request = Request::get("http://test/").body(()).unwrap();
    let _unread = sender.send_request(request, true).unwrap().0.await.unwrap();
    assert_eq!(agent.outcomes(11).await, (0, 11));
    let is_set_aside = |traffic: &TrafficReport| traffic.streams > 0 && traffic.in_flight == 0;
    agent.report("downloads that are no work", |it| it.traffic.iter().any(is_set_aside)).await;
    let traffic = agent.reports().into_iter().filter_map(|report| report.traffic);
    assert_eq!(
        traffic
            .map(|it| (it.weightless.arrivals, it.by_load.len()))
            .fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1)),
        (11, 0)
    );
    // The HTTP/2 client keeps its connection, and loses only the stream.
    eventually("free descriptors", || (agent.descriptors() <= before + 1).then_some(())).await;
}

pub async fn a_connection_stays_for_the_idle_timeout() {
    let replica = http::serve(async |_| http::text(200, "")).await;
    let agent = AgentProcess::sidecar(replica, "--idle-timeout 6s").await;
    let mut stream = TcpStream::connect(agent.address).await.unwrap();
    for _ in 0..4 {
        sleep(SECOND * 2).await;
        stream.write_all(REQUEST).await.unwrap();
        assert!(read_head(&mut stream).await.is_some());
    }
    assert_eq!(timeout(PATIENCE, read_head(&mut stream)).await, Ok(None));
}
