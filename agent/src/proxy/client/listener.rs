//! Accepts clients, and tells HTTP/1 from HTTP/2.

use std::{
    future::poll_fn,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::Context as _;
use futures_util::{StreamExt, stream::FuturesUnordered};
use hyper::header::HeaderValue;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{http1, http2, socket::ClientSocket};
use crate::proxy::{
    Proxy,
    clients::{self, Admission, ClientActivity},
};

const BACKLOG: u32 = 4_096;
/// The kernel then probes a silent client, so that one that lost power does not hold a stream open.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(75);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
/// A client that is asked to leave gets this long to send a request that is already on its way.
const LAST_REQUEST_GRACE: Duration = Duration::from_secs(1);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Dropping it closes the port, and each of its connections once that has no request open.
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    _closer: DropGuard,
}

impl Listener {
    pub(crate) fn open(address: SocketAddr, proxy: &Arc<Proxy>) -> anyhow::Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Accepted sockets inherit this.
            let probes = TcpKeepalive::new().with_time(KEEPALIVE_AFTER);
            SockRef::from(&socket).set_tcp_keepalive(&probes.with_interval(KEEPALIVE_INTERVAL))?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let listener = bind().with_context(|| format!("cannot listen on {address}"))?;
        let closing = CancellationToken::new();
        proxy.clients.spawn(accept(listener, proxy.clone(), closing.clone()));
        Ok(Self { address, _closer: closing.drop_guard() })
    }
}

async fn accept(listener: TcpListener, proxy: Arc<Proxy>, closing: CancellationToken) {
    let mut is_failing = false;
    loop {
        let next = async {
            let (stream, peer) = listener.accept().await?;
            let admission = clients::admit(closing.child_token(), proxy.settings().idle_timeout);
            std::io::Result::Ok((stream, peer, admission.await))
        };
        // Connections that the kernel has completed are served before the port closes.
        let accepted = tokio::select! {
            biased;
            accepted = next => accepted,
            () = closing.cancelled() => return,
        };
        let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
        match accepted {
            Ok((stream, peer, admission)) => {
                proxy.clients.spawn(serve(stream, peer, admission, proxy.clone()));
            }
            Err(_) if closing.is_cancelled() => return,
            Err(error) => {
                if !was_failing {
                    tracing::warn!(%error, "cannot accept connections; trying again");
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve(stream: TcpStream, peer: SocketAddr, admission: Admission, proxy: Arc<Proxy>) {
    let (mut start, accepted) = ([0; 3], Instant::now());
    let dismissed = async {
        admission.client.leave.cancelled().await;
        sleep_until(accepted + LAST_REQUEST_GRACE).await;
    };
    let peeked = tokio::select! {
        biased;
        peeked = stream.peek(&mut start) => peeked,
        () = dismissed => return,
    };
    let client_ip = HeaderValue::try_from(peer.ip().to_canonical().to_string());
    let (Ok(1..), Ok(client_ip), Ok(())) = (peeked, client_ip, stream.set_nodelay(true)) else {
        return;
    };
    let socket = ClientSocket::new(stream, admission, proxy.settings().stall_timeout);
    // An HTTP/2 client begins with PRI, which is no method of HTTP/1.
    if &start == b"PRI" {
        Box::pin(http2::serve(socket, client_ip, proxy)).await;
    } else {
        Box::pin(http1::serve(socket, client_ip, proxy)).await;
    }
}

/// A connection in either protocol. Its errors are its client's, or have been counted with a request.
pub(super) trait ServedConnection {
    fn poll_closed(&mut self, context: &mut Context<'_>) -> Poll<()>;

    fn close_when_idle(&mut self);
}

/// After `leave`, a client that neither has a request open nor goes is cut off.
pub(super) async fn serve_until(
    mut connection: impl ServedConnection,
    leave: impl Future<Output = ()>,
    client: &ClientActivity,
) {
    // The set polls it only when it has been woken itself, and not for each read of the connection.
    let mut leave = FuturesUnordered::from_iter([leave]);
    tokio::select! {
        biased;
        () = poll_fn(|context| connection.poll_closed(context)) => return,
        _ = leave.next() => connection.close_when_idle(),
    }
    let stays_idle = async {
        loop {
            let was_busy = client.is_busy();
            sleep(LAST_REQUEST_GRACE).await;
            if !was_busy && !client.is_busy() {
                return;
            }
        }
    };
    tokio::select! {
        biased;
        () = poll_fn(|context| connection.poll_closed(context)) => {}
        () = stays_idle => {}
    }
}
