//! Serves an HTTP/2 client, one task for each stream. It uses h2 itself, since hyper's layer over
//! it can neither send interim responses nor give up on a stream that is not read.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use h2::{
    RecvStream,
    server::{Builder, Connection, SendResponse},
};
use http_body_util::Either;
use hyper::{Request, Response, body::Body, header::HeaderValue};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    listener::{ServedConnection, serve_until},
    socket::ClientSocket,
};
use crate::proxy::{
    Proxy,
    clients::{self, ClientActivity, OpenRequest},
    limits::{CONNECTION_WINDOW_BYTES, MAX_HEAD_BYTES, STREAM_WINDOW_BYTES},
    peer_body::{PeerBody, send_on_stream},
};

const MAX_STREAMS: u32 = 10_000;
const DRAIN_CHECK: Duration = Duration::from_secs(1);

struct Http2Server {
    connection: Connection<ClientSocket, Bytes>,
    client: Arc<ClientActivity>,
    client_ip: HeaderValue,
    proxy: Arc<Proxy>,
}

pub(super) async fn serve(socket: ClientSocket, client_ip: HeaderValue, proxy: Arc<Proxy>) {
    let client = socket.client().clone();
    let handshake = Builder::new()
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_header_list_size(MAX_HEAD_BYTES)
        .max_concurrent_streams(MAX_STREAMS)
        .handshake(socket);
    let leave = async || {
        while timeout(DRAIN_CHECK, client.leave.cancelled()).await.is_err()
            && !proxy.is_draining()
            && !clients::is_crowded()
        {}
    };
    let connection = tokio::select! {
        biased;
        connection = handshake => connection,
        () = leave() => return,
    };
    let Ok(connection) = connection else { return };
    let server =
        Http2Server { connection, client: client.clone(), client_ip, proxy: proxy.clone() };
    serve_until(server, leave(), &client).await;
}

impl ServedConnection for Http2Server {
    fn poll_closed(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while let Some(Ok((request, respond))) = ready!(self.connection.poll_accept(context)) {
            let (open, client_ip) = (self.client.begin_request(), self.client_ip.clone());
            tokio::spawn(answer(request, respond, open, client_ip, self.proxy.clone()));
        }
        Poll::Ready(())
    }

    fn close_when_idle(&mut self) {
        self.connection.graceful_shutdown();
    }
}

async fn answer(
    request: Request<RecvStream>,
    respond: SendResponse<Bytes>,
    open: OpenRequest,
    client_ip: HeaderValue,
    proxy: Arc<Proxy>,
) {
    // The request ends with the last frame of its answer, which may then still wait for the client.
    let (_sending, respond) = (open.client.stay_busy(), Mutex::new(respond));
    let send_interim = |head| drop(respond.lock().send_informational(head));
    let response = tokio::select! {
        biased;
        response = proxy.forward(request.map(PeerBody::Http2), &client_ip, open, send_interim) => response,
        _ = poll_fn(|context| respond.lock().poll_reset(context)) => return,
    };
    let (head, body) = response.into_parts();
    let is_empty = body.is_end_stream();
    let stream = respond.into_inner().send_response(Response::from_parts(head, ()), is_empty);
    if let (Ok(stream), false) = (stream, is_empty) {
        let stall_timeout = Some(proxy.settings().stall_timeout);
        match body {
            Either::Left(timed) => send_on_stream(timed, stream, stall_timeout).await,
            Either::Right(own) => Box::pin(send_on_stream(own, stream, stall_timeout)).await,
        };
    }
}
