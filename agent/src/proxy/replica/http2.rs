//! HTTP/2 connections to one replica: as many as its limit on streams makes necessary.

use std::{
    future::poll_fn,
    io, mem,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use h2::{
    Reason, RecvStream,
    client::{Builder, SendRequest},
};
use hyper::{Request, Response, body::Body};
use parking_lot::Mutex;

use super::ReplicaSocket;
use crate::proxy::{
    limits::{CONNECTION_WINDOW_BYTES, MAX_HEAD_BYTES, STREAM_WINDOW_BYTES, STREAMS_PER_WINDOW},
    peer_body::send_on_stream,
    upload::UploadAttempt,
};

#[derive(Default)]
pub(in crate::proxy) struct Http2Pool {
    connections: Mutex<Vec<PooledConnection>>,
    /// Held while a connection is opened, so that a burst of requests shares it.
    opening: tokio::sync::Mutex<()>,
    is_not_spoken: AtomicBool,
}

struct PooledConnection {
    sender: SendRequest<Bytes>,
    /// Each open stream holds a clone.
    streams: Arc<()>,
    /// Since the last tidying.
    was_used: bool,
}

/// One of the streams that a connection may have open.
pub(in crate::proxy) struct StreamPlace {
    _count: Arc<()>,
}

pub(in crate::proxy) struct Http2Stream {
    sender: SendRequest<Bytes>,
    place: StreamPlace,
}

#[derive(Debug)]
pub(in crate::proxy) struct Http2Failure {
    pub(in crate::proxy) error: h2::Error,
    /// The replica did nothing with the request (RFC 9113, 8.7).
    pub(in crate::proxy) is_unprocessed: bool,
}

impl PooledConnection {
    fn open_streams(&self) -> usize {
        Arc::strong_count(&self.streams) - 1
    }

    fn stream(&mut self) -> Http2Stream {
        self.was_used = true;
        let place = StreamPlace { _count: self.streams.clone() };
        Http2Stream { sender: self.sender.clone(), place }
    }
}

impl Http2Pool {
    /// A stream on a connection that is open already.
    pub(in crate::proxy) fn take(&self) -> Option<Http2Stream> {
        let (mut connections, mut index) = (self.connections.lock(), 0);
        while let Some(connection) = connections.get_mut(index) {
            let readiness = connection.sender.poll_ready(&mut Context::from_waker(Waker::noop()));
            let max_streams = connection.sender.current_max_send_streams().min(STREAMS_PER_WINDOW);
            match readiness {
                // It is closed, or going away; the streams that it has go on.
                Poll::Ready(Err(_)) => drop(connections.remove(index)),
                _ if connection.open_streams() < max_streams => return Some(connection.stream()),
                _ => index += 1,
            }
        }
        None
    }

    pub(in crate::proxy) fn is_not_spoken(&self) -> bool {
        self.is_not_spoken.load(Relaxed)
    }

    /// `None` if the replica does not speak HTTP/2. With `asks_again`, an earlier no is not trusted.
    pub(in crate::proxy) async fn open(
        &self,
        asks_again: bool,
        connect: impl Future<Output = io::Result<ReplicaSocket>>,
    ) -> io::Result<Option<Http2Stream>> {
        let _opening = self.opening.lock().await;
        let stream = self.take();
        if stream.is_some() || self.is_not_spoken() && !asks_again {
            return Ok(stream);
        }
        let sender = handshake(connect.await?).await;
        self.is_not_spoken.store(sender.is_none(), Relaxed);
        Ok(sender.map(|sender| {
            let mut connection =
                PooledConnection { sender, streams: Arc::default(), was_used: true };
            let stream = connection.stream();
            self.connections.lock().push(connection);
            stream
        }))
    }

    /// Closes the connections that have had no stream since the last call.
    pub(in crate::proxy) fn close_unused(&self) {
        self.connections.lock().retain_mut(|connection| {
            mem::take(&mut connection.was_used) || connection.open_streams() > 0
        });
    }

    /// What listens there may have been replaced since it was asked.
    pub(in crate::proxy) fn forget_protocol(&self) {
        self.is_not_spoken.store(false, Relaxed);
    }
}

/// Waits for the replica's settings, which say that it speaks HTTP/2 and how many streams it allows.
async fn handshake(socket: ReplicaSocket) -> Option<SendRequest<Bytes>> {
    let handshake = Builder::new()
        .initial_max_send_streams(0)
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_header_list_size(MAX_HEAD_BYTES)
        .enable_push(false)
        .handshake(socket);
    let (sender, mut connection) = handshake.await.ok()?;
    let has_settings = || sender.current_max_send_streams() > 0;
    let is_open = poll_fn(|context| match Pin::new(&mut connection).poll(context) {
        Poll::Ready(_) => Poll::Ready(false),
        Poll::Pending if has_settings() => Poll::Ready(true),
        Poll::Pending => Poll::Pending,
    });
    if is_open.await {
        tokio::spawn(connection);
    }
    has_settings().then_some(sender)
}

impl Http2Stream {
    /// A body that is not all sent when the answer comes goes on in a task, which holds `keep_open()`.
    pub(in crate::proxy) async fn send<K: Send + 'static>(
        mut self,
        request: Request<UploadAttempt>,
        send_interim: &(impl Fn(Response<()>) + Sync),
        keep_open: impl FnOnce() -> K,
    ) -> Result<(Response<RecvStream>, StreamPlace), Http2Failure> {
        let (head, body) = request.into_parts();
        let is_empty = body.is_end_stream();
        let (mut response, stream) = self
            .sender
            .send_request(Request::from_parts(head, ()), is_empty)
            .map_err(|error| Http2Failure { error, is_unprocessed: true })?;
        let mut upload = (!is_empty).then(|| Box::pin(send_on_stream(body, stream, None)));
        let response = poll_fn(|context| {
            upload.take_if(|upload| upload.as_mut().poll(context).is_ready());
            loop {
                match response.poll_informational(context) {
                    Poll::Ready(Some(Ok(head))) => send_interim(head),
                    Poll::Ready(_) => return Pin::new(&mut response).poll(context),
                    Poll::Pending => return Poll::Pending,
                }
            }
        });
        let response = response.await.map_err(|error| {
            let is_passed_over = error.is_go_away() && error.reason() == Some(Reason::NO_ERROR);
            let is_refused = error.reason() == Some(Reason::REFUSED_STREAM);
            Http2Failure {
                is_unprocessed: error.is_remote() && (is_passed_over || is_refused),
                error,
            }
        })?;
        if let Some(upload) = upload {
            let held = (self.place._count.clone(), keep_open());
            tokio::spawn(async move {
                upload.await;
                drop(held);
            });
        }
        Ok((response, self.place))
    }
}
