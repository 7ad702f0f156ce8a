//! One replica as the proxy sees it: its load, whether it accepts connections, and the idle ones.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use nix::errno::Errno;
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{
    balancer::LoadBalancer,
    occupancy::OccupancyClock,
    outliers::Outcomes,
    refusals::RecentRefusals,
    replica::{Http1, Http2Pool, Http2Stream, ReplicaSocket},
};

/// Checked each second, so that we close before servers do: their limits begin at 2 s.
const MAX_IDLE_TIME: Duration = Duration::from_secs(1);
const MAX_IDLE_CONNECTIONS: usize = 1_024;
/// A request that cannot be repeated gets a new connection, which the server cannot be closing as
/// idle. Past this rate ports would run short, and no connection idles long enough to be closed.
const MAX_RENEWALS_PER_SECOND: u32 = 200;
/// A full backlog drops the SYN, and the kernel would wait a second to send it again.
const MIN_CONNECT_PATIENCE: Duration = Duration::from_millis(25);
const MAX_CONNECT_PATIENCE: Duration = Duration::from_secs(1);
const MAX_PROBE_PAUSE: Duration = Duration::from_millis(500);
/// How long another node may leave what we sent unacknowledged.
const DEAD_PEER_AFTER: Duration = Duration::from_secs(3);
const CONCURRENCY_TRIAL: Duration = Duration::from_millis(2);

pub(super) struct Backend {
    pub(super) address: SocketAddr,
    pub(super) outstanding: AtomicU32,
    pub(super) occupancy: OccupancyClock,
    pub(super) refusals: RecentRefusals,
    /// Open, but no work.
    pub(super) streams: AtomicU32,
    /// Those of the outstanding requests that are streams past their first byte.
    pub(super) flowing: AtomicU32,
    /// Sent since the last report.
    pub(super) requests: AtomicU32,
    /// Since the last review, like the four that follow.
    pub(super) served: AtomicU32,
    pub(super) failed: AtomicU32,
    pub(super) unanswered: AtomicU32,
    pub(super) timed_out: AtomicU32,
    pub(super) has_answered: AtomicBool,
    pub(super) is_ejected: AtomicBool,
    is_up: AtomicBool,
    is_refusing: AtomicBool,
    is_probed: AtomicBool,
    /// Seen to serve two connections at once. Until then, an idle one may be blocking the others.
    is_concurrent: AtomicBool,
    /// Each open connection that has had an answer holds a clone.
    answered: Arc<()>,
    pool: Mutex<ConnectionPool>,
    pub(super) http2: Http2Pool,
    has_spoken_http1: AtomicBool,
    speaks_only_http2: AtomicBool,
    balancer: Weak<LoadBalancer>,
}

struct ConnectionPool {
    /// The most recently used is last.
    #[expect(clippy::vec_box, reason = "each moves in and out with every request")]
    idle: Vec<Box<Http1>>,
    renewals: u32,
    connect_patience: Duration,
}

impl Backend {
    pub(super) fn new(address: SocketAddr, balancer: Weak<LoadBalancer>) -> Arc<Self> {
        let connect_patience =
            if address.ip().is_loopback() { MIN_CONNECT_PATIENCE } else { MAX_CONNECT_PATIENCE };
        Arc::new(Self {
            address,
            outstanding: 0.into(),
            occupancy: OccupancyClock::default(),
            refusals: RecentRefusals::default(),
            streams: 0.into(),
            flowing: 0.into(),
            requests: 0.into(),
            served: 0.into(),
            failed: 0.into(),
            unanswered: 0.into(),
            timed_out: 0.into(),
            has_answered: false.into(),
            is_ejected: false.into(),
            is_up: true.into(),
            is_refusing: false.into(),
            is_probed: false.into(),
            is_concurrent: false.into(),
            answered: Arc::default(),
            pool: Mutex::new(ConnectionPool { idle: Vec::new(), renewals: 0, connect_patience }),
            http2: Http2Pool::default(),
            has_spoken_http1: false.into(),
            speaks_only_http2: false.into(),
            balancer,
        })
    }

    pub(super) fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    /// Call it before `requests` is reset.
    pub(super) fn take_outcomes(&self) -> Outcomes {
        Outcomes {
            sent: self.requests.load(Relaxed),
            served: self.served.swap(0, Relaxed),
            failed: self.failed.swap(0, Relaxed),
            unanswered: self.unanswered.swap(0, Relaxed),
            timed_out: self.timed_out.swap(0, Relaxed),
            open: self.outstanding.load(Relaxed),
            has_answered: self.has_answered.swap(false, Relaxed),
        }
    }

    pub(super) fn is_refusing(&self) -> bool {
        self.is_refusing.load(Relaxed)
    }

    pub(super) fn open(&self) -> u32 {
        self.outstanding.load(Relaxed) + self.streams.load(Relaxed)
    }

    /// For an upload that goes on after its answer, so that the replica is not stopped under it.
    pub(super) fn keep_open(self: &Arc<Self>) -> impl Send + use<> {
        struct LateUpload(Arc<Backend>);
        impl Drop for LateUpload {
            fn drop(&mut self) {
                self.0.streams.fetch_sub(1, Relaxed);
            }
        }
        self.streams.fetch_add(1, Relaxed);
        LateUpload(self.clone())
    }

    pub(super) fn has_spoken_http1(&self) -> bool {
        self.has_spoken_http1.load(Relaxed)
    }

    pub(super) fn speaks_only_http2(&self) -> bool {
        self.speaks_only_http2.load(Relaxed) && !self.http2.is_not_spoken()
    }

    /// For a replica that has failed in HTTP/1 and never answered in it. Returns whether it speaks
    /// HTTP/2, which every request then uses.
    pub(super) async fn try_http2_instead(self: &Arc<Self>) -> bool {
        let is_spoken = matches!(self.open_http2(false).await, Ok(Some(_)));
        self.speaks_only_http2.store(is_spoken, Relaxed);
        is_spoken
    }

    /// An idle connection that is safe to use for such a request.
    pub(super) fn take_idle(&self, is_repeatable: bool) -> Option<Box<Http1>> {
        loop {
            let mut pool = self.pool.lock();
            let connection = pool.idle.pop()?;
            if !is_repeatable && pool.renewals < MAX_RENEWALS_PER_SECOND {
                pool.renewals += 1;
                return None;
            }
            drop(pool);
            if connection.is_usable() {
                return Some(connection);
            }
        }
    }

    pub(super) fn note_http1_answer(&self, connection: &mut Http1) {
        if connection.answered.is_none() {
            self.is_concurrent.fetch_or(Arc::strong_count(&self.answered) > 1, Relaxed);
            connection.answered = Some(self.answered.clone());
            self.has_spoken_http1.store(true, Relaxed);
            self.speaks_only_http2.store(false, Relaxed);
        }
        self.mark_up();
    }

    /// Takes back a connection whose response has ended, before its lease does.
    pub(super) fn put_idle(&self, mut connection: Box<Http1>, used: Instant) {
        if connection.is_closed() || ReplicaSocket::are_all_taken() {
            return;
        }
        if !self.is_concurrent.load(Relaxed) && self.open() > 1 {
            // Left open a moment, it shows whether the server answers the others meanwhile.
            tokio::spawn(async move {
                sleep(CONCURRENCY_TRIAL).await;
                drop(connection);
            });
            return;
        }
        connection.used = used;
        let mut pool = self.pool.lock();
        if pool.idle.len() < MAX_IDLE_CONNECTIONS {
            pool.idle.push(connection);
        }
    }

    pub(super) fn close_idle(&self) {
        self.pool.lock().idle.clear();
    }

    /// To be called each second.
    pub(super) fn close_stale(&self) {
        let mut pool = self.pool.lock();
        pool.renewals = 0;
        pool.idle.retain(|connection| connection.used.elapsed() < MAX_IDLE_TIME);
        self.http2.close_unused();
        if self.open() == 0 {
            self.http2.forget_protocol();
        }
    }

    /// `None` if the replica speaks only HTTP/1.
    pub(super) async fn open_http2(
        self: &Arc<Self>,
        asks_again: bool,
    ) -> io::Result<Option<Http2Stream>> {
        let connect = async {
            // Those that queued behind a failed attempt do not each make their own.
            if !self.is_up() {
                return Err(io::ErrorKind::NotConnected.into());
            }
            self.connect(true).await
        };
        self.http2.open(asks_again, connect).await
    }

    /// A backend that refuses, or is slow to accept, leaves rotation until it answers or accepts.
    pub(super) async fn connect(
        self: &Arc<Self>,
        has_large_body: bool,
    ) -> io::Result<ReplicaSocket> {
        ReplicaSocket::open(async {
            let patience = self.pool.lock().connect_patience;
            let stream = self.connect_within(patience).await.inspect_err(|error| {
                if !is_own_shortage(error) {
                    self.mark_down();
                }
            })?;
            stream.set_nodelay(true)?;
            // A sidecar reaches its service at the pod's own address.
            if !self.address.ip().is_loopback() && stream.local_addr()?.ip() != self.address.ip() {
                notice_dead_peer(&stream, has_large_body)?;
            }
            Ok(stream)
        })
        .await
    }

    async fn connect_within(&self, patience: Duration) -> io::Result<TcpStream> {
        let began = Instant::now();
        let connected = timeout(patience, TcpStream::connect(self.address)).await;
        let is_refused = matches!(&connected, Ok(Err(error))
            if error.kind() == io::ErrorKind::ConnectionRefused);
        self.is_refusing.store(is_refused, Relaxed);
        // What listens there next may speak another protocol.
        self.has_spoken_http1.fetch_and(!is_refused, Relaxed);
        let stream = connected??;
        if !self.address.ip().is_loopback() {
            self.pool.lock().connect_patience =
                (MIN_CONNECT_PATIENCE + began.elapsed() * 3).min(MAX_CONNECT_PATIENCE);
        }
        Ok(stream)
    }

    pub(super) fn mark_up(&self) {
        if !self.is_up() {
            self.is_up.store(true, Relaxed);
            self.balancer.upgrade().inspect(|balancer| balancer.release_held());
        }
    }

    pub(super) fn mark_down(self: &Arc<Self>) {
        self.is_up.store(false, Relaxed);
        self.close_idle();
        if !self.is_probed.swap(true, Relaxed) {
            tracing::debug!(replica = %self.address, "out of rotation until it accepts again");
            tokio::spawn(probe_until_up(Arc::downgrade(self)));
        }
    }
}

/// Running out of descriptors or memory says nothing of the replica.
fn is_own_shortage(error: &io::Error) -> bool {
    let code = error.raw_os_error().map(Errno::from_raw);
    matches!(code, Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOBUFS | Errno::ENOMEM))
}

async fn probe_until_up(backend: Weak<Backend>) {
    let mut pause = MIN_CONNECT_PATIENCE;
    loop {
        sleep(pause).await;
        pause = (pause * 2).min(MAX_PROBE_PAUSE);
        let Some(backend) = backend.upgrade() else { return };
        if backend.is_up() || backend.connect_within(MAX_CONNECT_PATIENCE).await.is_ok() {
            // In this order, a failure in between starts a new probe.
            backend.is_probed.store(false, Relaxed);
            return backend.mark_up();
        }
    }
}

/// A node that lost power resets nothing, so the kernel has to give up on it.
fn notice_dead_peer(stream: &TcpStream, has_large_body: bool) -> io::Result<()> {
    let (socket, second) = (SockRef::from(stream), Duration::from_secs(1));
    let probes = TcpKeepalive::new().with_time(second).with_interval(second);
    socket.set_tcp_keepalive(&probes.with_retries(DEAD_PEER_AFTER.as_secs() as u32))?;
    // This limit would also end an upload that a live but busy replica has not begun to read.
    if !has_large_body {
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(DEAD_PEER_AFTER))?;
    }
    Ok(())
}
