//! One replica's task: checks its readiness, notices its end, and stops it when told.

use std::{
    convert::Infallible,
    net::SocketAddr,
    time::{Duration, Instant},
};

use common::{Name, config::ServiceConfig};
use tokio::{
    net::TcpStream,
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::launcher::Instance;
use crate::fetch;

const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_millis(500);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Long, since a check waits in the same queue as requests.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// By then the gateways that can be told of a drain have been.
const LOOK_FOR_CONNECTIONS_AFTER: Duration = Duration::from_secs(4);
const FAILED_CHECKS_TO_UNREADY: u32 = 3;

pub(crate) struct ReplicaEvent {
    pub(crate) service: Name,
    pub(super) address: SocketAddr,
    pub(super) change: ReplicaChange,
}

pub(super) enum ReplicaChange {
    Running {
        pid: u32,
    },
    Ready,
    Unready,
    /// It is draining, and has just been seen without a connection.
    Unconnected,
    /// Nothing of it runs any more.
    Ended(String),
}

pub(super) struct Watch {
    pub(super) config: ServiceConfig,
    pub(super) address: SocketAddr,
    pub(super) events: mpsc::Sender<ReplicaEvent>,
    pub(super) draining: CancellationToken,
}

impl Watch {
    pub(super) async fn run(self, mut instance: Instance, stop: CancellationToken) {
        let on_pid = |pid| drop(self.events.try_send(self.event(ReplicaChange::Running { pid })));
        let ended = async {
            match &mut instance {
                Instance::Process(process) => process.ended().await,
                Instance::Unit(unit) => unit.ended(on_pid).await,
            }
        };
        let cause = tokio::select! {
            cause = ended => cause,
            () = self.follow_readiness() => "it was not ready within start_timeout".into(),
            never = self.follow_connections() => match never {},
            () = stop.cancelled() => "it was stopped".into(),
            () = self.events.closed() => return,
        };
        match instance {
            Instance::Process(process) => process.stop().await,
            Instance::Unit(unit) => unit.stop().await,
        }
        self.send(ReplicaChange::Ended(cause)).await;
    }

    fn event(&self, change: ReplicaChange) -> ReplicaEvent {
        ReplicaEvent { service: self.config.name.clone(), address: self.address, change }
    }

    async fn send(&self, change: ReplicaChange) {
        // It fails only when the agent has stopped.
        let _ = self.events.send(self.event(change)).await;
    }

    /// Returns only if the replica never becomes ready.
    async fn follow_readiness(&self) {
        let began = Instant::now();
        while !self.is_ready().await {
            if began.elapsed() >= self.config.start_timeout.duration() {
                return;
            }
            sleep((began.elapsed() / 50).clamp(FIRST_POLL, SLOWEST_POLL)).await;
        }
        self.send(ReplicaChange::Ready).await;
        if self.config.ready_path().is_none() {
            return std::future::pending().await;
        }
        let mut failures = 0_u32;
        loop {
            sleep(CHECK_INTERVAL).await;
            if self.draining.is_cancelled() {
                return std::future::pending().await;
            }
            let was_ready = failures < FAILED_CHECKS_TO_UNREADY;
            failures = if self.is_ready().await { 0 } else { failures.saturating_add(1) };
            match (was_ready, failures < FAILED_CHECKS_TO_UNREADY) {
                (true, false) => self.send(ReplicaChange::Unready).await,
                (false, true) => self.send(ReplicaChange::Ready).await,
                _ => {}
            }
        }
    }

    async fn follow_connections(&self) -> Infallible {
        self.draining.cancelled().await;
        sleep(LOOK_FOR_CONNECTIONS_AFTER).await;
        loop {
            let port = self.address.port();
            let looked =
                tokio::task::spawn_blocking(move || crate::connections::is_unconnected(port));
            if looked.await.unwrap_or(false) {
                self.send(ReplicaChange::Unconnected).await;
            }
            sleep(CHECK_INTERVAL).await;
        }
    }

    async fn is_ready(&self) -> bool {
        let check = async {
            match self.config.ready_path() {
                Some(path) => fetch::get(&format!("http://{}{path}", self.address)).await.is_ok(),
                // Connecting to a free local port can succeed, if the kernel picks that same
                // port as the source. Such a socket is connected to itself.
                None => TcpStream::connect(self.address)
                    .await
                    .is_ok_and(|stream| stream.local_addr().ok() != Some(self.address)),
            }
        };
        timeout(CHECK_TIMEOUT, check).await.unwrap_or(false)
    }
}
