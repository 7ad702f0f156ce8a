//! Replicas that stay up and do not serve, and releases that are ready and fail.

use std::{fs, net::SocketAddr};

use common::message::{Assignment, Quota, Replica, ReplicaState::*, Report};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tokio::{net::TcpStream, time::sleep};

use crate::{harness::*, http::get};

fn checked(env: &str) -> String {
    python(env).replace("env =", "ready_path = '/0', env =")
}

async fn pid_of(replica: SocketAddr) -> u32 {
    get(replica, "/0").await.1.split(' ').next().unwrap().parse().unwrap()
}

fn addresses(replicas: &[Replica]) -> Vec<SocketAddr> {
    replicas.iter().map(|replica| replica.address).collect()
}

/// `None` unless all are ready.
fn settled(report: &Report) -> Option<Vec<SocketAddr>> {
    let replicas = &report.runner.as_ref()?.replicas;
    replicas.iter().all(|replica| replica.state == Ready).then(|| addresses(replicas))
}

/// `None` if the gateway does not route to it.
fn requests_to(replica: SocketAddr, report: &Report) -> Option<u32> {
    let backends = &report.traffic.as_ref()?.backends;
    backends.iter().find(|load| load.address == replica).map(|load| load.requests)
}

impl AgentProcess {
    fn set_fault(&self, whose: impl std::fmt::Display, fault: &str) {
        fs::write(self.folder.path().join(format!("fault-{whose}")), fault).unwrap();
    }

    /// Sends `rate` requests a second while `action` runs. They may fail.
    async fn amid_requests<T>(&self, rate: u32, action: impl Future<Output = T>) -> T {
        let send = async {
            loop {
                tokio::spawn(get(self.address, "/"));
                sleep(SECOND / rate).await;
            }
        };
        tokio::select! { result = action => result, never = send => never }
    }

    async fn logs(&self, text: &str) {
        eventually(text, || self.log().contains(text).then_some(())).await;
    }

    /// Waits until `count` are ready and `gone` is not among them.
    async fn replaces(&self, gone: SocketAddr, count: usize) -> Vec<SocketAddr> {
        let is_replaced = |report: &Report| {
            settled(report).is_some_and(|ready| ready.len() == count && !ready.contains(&gone))
        };
        settled(&self.next_report("a replacement", is_replaced).await).unwrap()
    }

    async fn expect_served_by(&self, word: &str) {
        for (status, text) in join_all((0..20).map(|_| get(self.address, "/"))).await {
            assert!(status == 200 && text.ends_with(word), "{status} {text}");
        }
    }
}

pub async fn r8_a_replica_that_answers_500_is_ejected_named_and_replaced() {
    let agent = AgentProcess::gateway(&checked("SLEEP_MS = '100'")).await;
    let before = addresses(&agent.scale(1, 5).await);
    agent.set_fault(pid_of(before[0]).await, "500");
    let after = agent.amid_requests(25, agent.replaces(before[0], 5)).await;
    assert_eq!(after[..4], before[1..]);
    agent.expect_served_by("").await;

    let is_ejected = |report: &Report| {
        requests_to(before[0], report) == Some(0)
            && report.traffic.as_ref().unwrap().arrivals >= 10
            && settled(report).as_ref() == Some(&before)
    };
    assert!(agent.reports().iter().any(is_ejected));
    let log = agent.log();
    assert!(log.lines().all(|line| line.contains(&before[0].to_string())), "{log}");
    assert!(log.contains("fails requests that the others serve"), "{log}");
}

pub async fn r9_the_only_replica_hangs_and_is_replaced() {
    let agent = AgentProcess::gateway(&format!("timeout = '4s'\n{}", python(""))).await;
    let hung = agent.scale(1, 1).await[0].address;
    agent.set_fault(pid_of(hung).await, "hang");
    agent.amid_requests(3, agent.replaces(hung, 1)).await;
    assert_eq!(get(agent.address, "/").await.0, 200);
}

/// There is no traffic, so only the check can tell.
pub async fn r9_a_stopped_replica_with_a_ready_path_is_replaced() {
    let agent = AgentProcess::gateway(&checked("")).await;
    let stopped = agent.scale(1, 1).await[0].address;
    let pid = pid_of(stopped).await;
    signal(pid, Signal::SIGSTOP);
    agent.logs("fails its readiness check").await;
    agent.logs("stopping a replica that keeps failing").await;
    assert_eq!(get(agent.address, "/").await.0, 200);
    eventually("its end", || (!is_running(pid)).then_some(())).await;
}

pub async fn a_fault_that_all_share_restarts_nothing() {
    let agent = AgentProcess::gateway(&format!("timeout = '4s'\n{}", python(""))).await;
    let before = addresses(&agent.scale(1, 3).await);
    let faults = async {
        sleep(SECOND * 2).await;
        agent.set_fault("all", "500");
        sleep(SECOND * 10).await;
        assert_eq!(agent.log(), "");
        agent.set_fault("all", "hang");
        agent.logs("the cause may be shared").await;
        agent.set_fault("all", "");
        sleep(SECOND * 3).await;
        agent.next_report("recovery", |report| settled(report).is_some()).await
    };
    assert_eq!(settled(&agent.amid_requests(8, faults).await), Some(before));
}

pub async fn a_reload_stops_at_a_release_that_answers_500() {
    let agent = AgentProcess::gateway(&checked("WORD = 'old'")).await;
    let old = addresses(&agent.scale(1, 2).await);
    let reload = |env: &str| {
        agent.write_config(&checked(env));
        agent.signal(Signal::SIGHUP);
    };
    reload("FAULT = '500'");
    agent.amid_requests(20, agent.logs("the rollout is stopped")).await;
    assert_eq!(addresses(&agent.scale(2, 3).await)[..2], old);
    // The replica that scale-out added runs the old release too.
    agent.expect_served_by("old").await;

    let last_old = agent.scale(3, 1).await[0].address;
    reload("WORD = 'mended'");
    agent.under_load(20.0, async { drop(agent.replaces(last_old, 1).await) }).await;
    agent.expect_served_by("mended").await;
}

pub async fn a_guest_is_stopped_without_the_coordinators_word() {
    let agent = AgentProcess::gateway(&format!("drain_timeout = '10m'\n{}", python(""))).await;
    let hosting = |version, replicas| Assignment {
        nodes: [(name("here"), vec![Quota { owner: name("edge"), replicas }])].into(),
        ..assignment(version, 0)
    };
    let guest = agent.assign(&hosting(1, 1), &[Ready]).await[0].address;
    let from_the_edge = TcpStream::connect(guest).await.unwrap();
    agent.assign(&hosting(2, 0), &[Draining]).await;
    sleep(SECOND * 7).await;
    assert_eq!(get(guest, "/").await.0, 200, "it stays while anyone is connected");
    drop(from_the_edge);
    agent.assign(&hosting(2, 0), &[]).await;
}
