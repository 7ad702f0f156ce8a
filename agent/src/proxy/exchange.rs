//! Takes one request to a replica, trying again for as long as that is safe.

use std::{
    error::Error,
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use common::message::Source;
use hyper::{Request, Response, Version, header::UPGRADE, http::request::Parts};
use tokio::time::sleep;

use super::{
    Proxy,
    answer_body::AnswerBody,
    backend::Backend,
    balancer::Lease,
    clients::ClientActivity,
    failure::ForwardFailure,
    headers,
    peer_body::PeerBody,
    replica::{Http1, Http1Failure, Http2Stream},
    timing::Timing,
    upload::Upload,
};

/// A request that breaks new connections may be what kills the replicas, so it gets few tries.
const MAX_BROKEN_NEW_CONNECTIONS: u32 = 2;
const MAX_SENDS: u32 = 8;
/// A sidecar has no other replica to wait for, so it only rides out a quick restart.
const SIDECAR_PATIENCE: Duration = Duration::from_secs(1);
/// A body of this size fits in the receiver's socket buffer even if it is never read.
const SMALL_BODY_BYTES: u64 = 32 << 10;
/// When the proxy itself is short of something, such as descriptors.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);

type Answered = Response<AnswerBody>;

pub(super) struct Exchange<'a, F> {
    pub(super) proxy: &'a Proxy,
    pub(super) head: &'a Parts,
    pub(super) upload: &'a Upload,
    pub(super) client: &'a ClientActivity,
    pub(super) timing: &'a mut Timing,
    pub(super) send_interim: &'a F,
    pub(super) is_grpc: bool,
}

enum ReplicaConnection {
    Http1(Box<Http1>),
    Http2(Http2Stream),
}

/// Why a request that was handed to a connection got no answer.
#[derive(Clone, Copy, PartialEq)]
enum Miss {
    /// The replica certainly did nothing with it.
    Unprocessed,
    UsedConnectionBroke,
    NewConnectionBroke,
}

impl<F: Fn(Response<()>) + Sync> Exchange<'_, F> {
    pub(super) async fn run(mut self) -> Result<Answered, ForwardFailure> {
        let (head, mut sends, mut broken_new_connections) = (self.head, 0, 0);
        loop {
            let lease = match &self.timing.lease {
                Some(lease) => lease,
                // Boxed, like the other rare paths, to keep the usual request's future small.
                None => {
                    self.timing.dispatch(Box::pin(hold(self.proxy, self.timing.arrived)).await?)
                }
            };
            let (backend, was_held) = (lease.backend.clone(), lease.was_held);
            let is_repeatable = head.method.is_idempotent() && self.upload.is_empty();
            let prefers_http2 = head.version == Version::HTTP_2
                || backend.speaks_only_http2() && !head.headers.contains_key(UPGRADE);
            let pooled = if prefers_http2 && (self.is_grpc || !backend.http2.is_not_spoken()) {
                backend.http2.take().map(ReplicaConnection::Http2)
            } else {
                backend.take_idle(is_repeatable).map(ReplicaConnection::Http1)
            };
            let connection = match pooled {
                Some(connection) => Ok(connection),
                None => Box::pin(connect(&backend, prefers_http2, self.is_grpc, self.upload)).await,
            };
            if was_held {
                self.proxy.balancer.release_held();
            }
            let sent = match connection {
                Ok(ReplicaConnection::Http1(connection)) => {
                    self.send_http1(&backend, connection).await
                }
                Ok(ReplicaConnection::Http2(stream)) => {
                    Box::pin(self.send_http2(&backend, stream)).await
                }
                Err(_) => {
                    self.timing.release();
                    if backend.is_up() {
                        Box::pin(sleep(SHORTAGE_PAUSE)).await;
                    }
                    continue;
                }
            };
            let miss = match sent {
                Ok(answered) => return Ok(answered),
                Err(_)
                    if self.upload.progress().is_broken
                        || self.client.has_hung_up.load(Relaxed) =>
                {
                    return Err(ForwardFailure::ClientLeft);
                }
                Err(miss) => miss,
            };
            if miss != Miss::Unprocessed && (miss == Miss::NewConnectionBroke || !is_repeatable) {
                self.timing.blame_replica();
            }
            sends += 1;
            broken_new_connections += u32::from(miss == Miss::NewConnectionBroke);
            if sends == MAX_SENDS
                || broken_new_connections > MAX_BROKEN_NEW_CONNECTIONS
                || miss != Miss::Unprocessed && !is_repeatable
            {
                return Err(ForwardFailure::Broken);
            }
            self.timing.release();
        }
    }

    async fn send_http1(
        &mut self,
        backend: &Arc<Backend>,
        mut connection: Box<Http1>,
    ) -> Result<Answered, Miss> {
        let is_protocol_in_doubt = !backend.has_spoken_http1();
        let body = self.upload.attempt().ok_or(Miss::UsedConnectionBroke)?;
        backend.requests.fetch_add(1, Relaxed);
        let failure = match connection.send(self.head, body, self.client, self.send_interim).await {
            Ok(response) => {
                backend.note_http1_answer(&mut connection);
                return Ok(response.map(|()| AnswerBody::Http1(connection)));
            }
            Err(failure) => failure,
        };
        let cause = if let Http1Failure::Io(cause) = &failure { Some(cause) } else { None };
        note_break(backend, &failure, cause);
        let is_unsent = matches!(failure, Http1Failure::Unsent);
        let is_other_protocol = matches!(failure, Http1Failure::Malformed(_));
        let was_new = connection.answered.is_none();
        drop(connection);
        // A server of HTTP/2 alone answers with a frame, or just closes.
        let speaks_only_http2 = is_protocol_in_doubt && Box::pin(backend.try_http2_instead()).await;
        Err(match (is_unsent || speaks_only_http2 && is_other_protocol, was_new) {
            (true, _) => Miss::Unprocessed,
            (false, true) => Miss::NewConnectionBroke,
            (false, false) => Miss::UsedConnectionBroke,
        })
    }

    async fn send_http2(
        &mut self,
        backend: &Arc<Backend>,
        stream: Http2Stream,
    ) -> Result<Answered, Miss> {
        let body = self.upload.attempt().ok_or(Miss::UsedConnectionBroke)?;
        let mut head = self.head.clone();
        headers::to_http2(&mut head, backend.address);
        backend.requests.fetch_add(1, Relaxed);
        let request = Request::from_parts(head, body);
        match stream.send(request, self.send_interim, || backend.keep_open()).await {
            Ok((mut response, place)) => {
                // Only for this version does hyper tell an HTTP/1.0 client whether it may stay.
                *response.version_mut() = Version::HTTP_11;
                backend.mark_up();
                Ok(response
                    .map(|it| AnswerBody::Http2 { body: PeerBody::Http2(it), _place: place }))
            }
            Err(failure) if failure.is_unprocessed => Err(Miss::Unprocessed),
            Err(failure) => {
                note_break(backend, &failure.error, failure.error.get_io());
                Err(Miss::UsedConnectionBroke)
            }
        }
    }
}

async fn hold(proxy: &Proxy, arrived: Instant) -> Result<Lease, ForwardFailure> {
    if let Some(lease) = proxy.balancer.try_lease(Instant::now()) {
        return Ok(lease);
    }
    let sidecar_is_refused = async {
        sleep(SIDECAR_PATIENCE).await;
        while proxy.settings().source != Source::Sidecar || !proxy.balancer.is_refused_by_all() {
            sleep(SIDECAR_PATIENCE).await;
        }
    };
    tokio::select! {
        lease = proxy.balancer.hold(arrived) => lease.ok_or(ForwardFailure::QueueFull),
        () = sidecar_is_refused => Err(ForwardFailure::Refused),
    }
}

async fn connect(
    backend: &Arc<Backend>,
    prefers_http2: bool,
    is_grpc: bool,
    upload: &Upload,
) -> io::Result<ReplicaConnection> {
    if prefers_http2 && let Some(stream) = backend.open_http2(is_grpc).await? {
        return Ok(ReplicaConnection::Http2(stream));
    }
    let has_large_body = upload.size().upper().is_none_or(|bytes| bytes > SMALL_BODY_BYTES);
    Ok(ReplicaConnection::Http1(Http1::over(backend.connect(has_large_body).await?)))
}

fn note_break(backend: &Arc<Backend>, error: &dyn Error, cause: Option<&io::Error>) {
    tracing::debug!(replica = %backend.address, %error, "a request got no answer");
    // What closed this connection has probably closed the idle ones too.
    backend.close_idle();
    if cause.is_some_and(|cause| {
        matches!(cause.kind(), io::ErrorKind::TimedOut | io::ErrorKind::HostUnreachable)
    }) {
        backend.mark_down();
    }
}
