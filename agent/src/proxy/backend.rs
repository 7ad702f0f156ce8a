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

use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{
    balancer::LoadBalancer,
    connection::{Http1, Http2, Http2Slot},
    outstanding::Outstanding,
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
    pub(super) outstanding: Outstanding,
    pub(super) streams: AtomicU32,
    /// Sent since the last report.
    pub(super) requests: AtomicU32,
    is_up: AtomicBool,
    is_refusing: AtomicBool,
    is_probed: AtomicBool,
    /// Seen to serve two connections at once. Until then, an idle one may be blocking the others.
    is_concurrent: AtomicBool,
    /// Each open connection that has had an answer holds a clone.
    answered: Arc<()>,
    pool: Mutex<ConnectionPool>,
    http2: tokio::sync::Mutex<Http2Slot>,
    balancer: Weak<LoadBalancer>,
}

struct ConnectionPool {
    /// The most recently used is last.
    idle: Vec<Http1>,
    renewals: u32,
    connect_patience: Duration,
}

impl Backend {
    pub(super) fn new(address: SocketAddr, balancer: Weak<LoadBalancer>) -> Arc<Self> {
        let connect_patience =
            if address.ip().is_loopback() { MIN_CONNECT_PATIENCE } else { MAX_CONNECT_PATIENCE };
        Arc::new(Self {
            address,
            outstanding: Outstanding::new(Instant::now()),
            streams: 0.into(),
            requests: 0.into(),
            is_up: true.into(),
            is_refusing: false.into(),
            is_probed: false.into(),
            is_concurrent: false.into(),
            answered: Arc::default(),
            pool: Mutex::new(ConnectionPool { idle: Vec::new(), renewals: 0, connect_patience }),
            http2: tokio::sync::Mutex::default(),
            balancer,
        })
    }

    pub(super) fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    pub(super) fn is_refusing(&self) -> bool {
        self.is_refusing.load(Relaxed)
    }

    pub(super) fn open(&self) -> u32 {
        self.outstanding.count() + self.streams.load(Relaxed)
    }

    /// An idle connection that is safe to use for such a request.
    pub(super) fn take_idle(&self, is_repeatable: bool) -> Option<Http1> {
        loop {
            let mut pool = self.pool.lock();
            let mut connection = pool.idle.pop()?;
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

    pub(super) fn note_answer(&self, connection: &mut Http1) {
        if connection.answered.is_none() {
            self.is_concurrent.fetch_or(Arc::strong_count(&self.answered) > 1, Relaxed);
            connection.answered = Some(self.answered.clone());
        }
        self.mark_up();
    }

    /// Takes back a connection whose response has ended, before its lease does.
    pub(super) fn put_idle(&self, mut connection: Http1, used: Instant) {
        if connection.is_closed() {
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
        if let (Ok(mut slot), 0) = (self.http2.try_lock(), self.open()) {
            slot.close_if_unused_for(MAX_IDLE_TIME);
        }
    }

    /// The shared HTTP/2 connection; `None` if the replica speaks only HTTP/1.
    pub(super) async fn http2(self: &Arc<Self>, is_required: bool) -> io::Result<Option<Http2>> {
        let mut slot = self.http2.lock().await;
        if !self.is_up() {
            return Err(io::ErrorKind::NotConnected.into());
        }
        slot.get(is_required, || self.connect(true)).await
    }

    /// A backend that refuses, or is slow to accept, leaves rotation until it answers or accepts.
    pub(super) async fn connect(self: &Arc<Self>, has_large_body: bool) -> io::Result<TcpStream> {
        let patience = self.pool.lock().connect_patience;
        let stream = self.connect_within(patience).await.inspect_err(|_| self.mark_down())?;
        stream.set_nodelay(true)?;
        if !self.address.ip().is_loopback() {
            notice_dead_peer(&stream, has_large_body)?;
        }
        Ok(stream)
    }

    async fn connect_within(&self, patience: Duration) -> io::Result<TcpStream> {
        let began = Instant::now();
        let connected = timeout(patience, TcpStream::connect(self.address)).await;
        let is_refused = matches!(&connected, Ok(Err(error))
            if error.kind() == io::ErrorKind::ConnectionRefused);
        self.is_refusing.store(is_refused, Relaxed);
        let stream = connected??;
        if !self.address.ip().is_loopback() {
            self.pool.lock().connect_patience =
                (MIN_CONNECT_PATIENCE + began.elapsed() * 3).min(MAX_CONNECT_PATIENCE);
        }
        Ok(stream)
    }

    fn mark_up(&self) {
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
