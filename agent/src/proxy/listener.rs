//! Accepts clients, and serves each in HTTP/1 or HTTP/2 until it leaves or is asked to.

use std::{
    convert::Infallible,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Context;
use futures_util::FutureExt;
use hyper::{
    header::HeaderValue,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Proxy,
    connection::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES},
};

const BACKLOG: u32 = 4_096;
const MAX_CLIENTS: usize = 30_000;
/// Also ends idle connections, later than the 60 s after which most load balancers end theirs.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
/// At shutdown, a client that has just connected gets this long to send its request.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(1);
const DRAIN_CHECK: Duration = Duration::from_secs(1);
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
    loop {
        let has_room = proxy.clients.len() < MAX_CLIENTS;
        // Connections that the kernel has completed are served before the port closes.
        tokio::select! {
            biased;
            accepted = listener.accept(), if has_room => match accepted {
                Ok((stream, client)) => {
                    // A token of its own, so that connections share no lock.
                    proxy.clients.spawn(serve(stream, client, proxy.clone(), closing.child_token()));
                }
                Err(_) if closing.is_cancelled() => return,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
            () = closing.cancelled() => return,
            () = sleep(ACCEPT_PAUSE), if !has_room => {}
        }
    }
}

async fn serve(
    stream: TcpStream,
    client: SocketAddr,
    proxy: Arc<Proxy>,
    closing: CancellationToken,
) {
    let mut start = [0; 3];
    let peeked = tokio::select! {
        peeked = timeout(HEADER_TIMEOUT, stream.peek(&mut start)) => peeked,
        () = closing.cancelled().then(|()| sleep(FIRST_REQUEST_GRACE)) => return,
    };
    let client_ip = HeaderValue::try_from(client.ip().to_canonical().to_string());
    let (Ok(Ok(1..)), Ok(client_ip), Ok(())) = (peeked, client_ip, stream.set_nodelay(true)) else {
        return;
    };
    let stream = TokioIo::new(stream);
    let service = service_fn(|request| proxy.forward(request, &client_ip).map(Ok::<_, Infallible>));
    // An HTTP/2 client begins with PRI, which is no method of HTTP/1.
    if &start == b"PRI" {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(HEADER_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        let connection = Box::pin(builder.serve_connection(stream, service));
        let leave = async {
            while proxy.drain_calls.load(Relaxed) == 0
                && timeout(DRAIN_CHECK, closing.cancelled()).await.is_err()
            {}
        };
        serve_until(connection, leave, |connection| connection.graceful_shutdown()).await;
    } else {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).writev(false);
        let connection = Box::pin(builder.serve_connection(stream, service).with_upgrades());
        serve_until(connection, closing.cancelled(), |connection| connection.graceful_shutdown())
            .await;
    }
}

async fn serve_until<C: Future>(
    mut connection: Pin<Box<C>>,
    leave: impl Future<Output = ()>,
    close_when_idle: impl FnOnce(Pin<&mut C>),
) {
    // A connection's errors are its client's, or have been counted with the request.
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = leave => close_when_idle(connection.as_mut()),
    }
    connection.await;
}
