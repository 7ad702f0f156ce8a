//! Takes one request to a replica, trying others for as long as that is safe.

use std::{
    error::Error,
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use bytes::Bytes;
use common::message::Source;
use http_body_util::{Either, Empty, Full};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Body, Incoming},
    header::{CONNECTION, CONTENT_TYPE, HeaderValue},
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use tokio::time::{sleep, timeout_at};

use super::{
    Proxy,
    backend::Backend,
    balancer::Lease,
    body::TimedBody,
    connection::{Http1, Http2, Outbound},
    headers,
    meter::Timing,
};

/// A request that breaks new connections may be what kills the replicas, so it gets few tries.
const MAX_BROKEN_NEW_CONNECTIONS: u32 = 2;
const MAX_SENDS: u32 = 8;
/// A sidecar has no other replica to wait for, so it only rides out a quick restart.
const SIDECAR_PATIENCE: Duration = Duration::from_secs(1);
/// A body of this size fits in the receiver's socket buffer even if it is never read.
const SMALL_BODY_BYTES: u64 = 32 << 10;

pub(super) type ProxyResponse = Response<Either<TimedBody, Full<Bytes>>>;

#[derive(Clone, Copy, Debug, thiserror::Error)]
enum ForwardFailure {
    #[error("too many requests are waiting for a replica")]
    QueueFull,
    #[error("no replica became ready in time")]
    NoReplica,
    #[error("the replica did not answer in time")]
    TimedOut,
    #[error("the service refuses connections")]
    Refused,
    #[error("the replica broke off before it answered")]
    Broken,
    #[error("CONNECT is not proxied")]
    Connect,
}

impl ForwardFailure {
    fn reply(self, is_grpc: bool) -> ProxyResponse {
        let mut reply = Response::new(Either::Right(Full::default()));
        if is_grpc {
            // DEADLINE_EXCEEDED or UNAVAILABLE, in a response of headers alone.
            let code = if matches!(self, Self::TimedOut) { 4 } else { 14 };
            reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            reply.headers_mut().insert("grpc-status", code.into());
            return reply;
        }
        *reply.body_mut() = Either::Right(format!("simuscale: {self}\n").into());
        reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        *reply.status_mut() = match self {
            Self::QueueFull | Self::NoReplica => StatusCode::SERVICE_UNAVAILABLE,
            Self::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            Self::Refused | Self::Broken => StatusCode::BAD_GATEWAY,
            Self::Connect => StatusCode::METHOD_NOT_ALLOWED,
        };
        reply
    }
}

enum ReplicaConnection {
    Http1(Http1),
    Http2(Http2),
}

impl Proxy {
    /// Not an `async fn`, whose future would hold the request twice over.
    pub(super) fn forward(
        self: &Arc<Self>,
        mut request: Request<Incoming>,
        client_ip: &HeaderValue,
    ) -> impl Future<Output = ProxyResponse> + use<> {
        let is_grpc = headers::is_grpc(&request);
        let is_connect = request.method() == Method::CONNECT;
        let is_upgrade = headers::prepare_request(request.headers_mut(), client_ip);
        let client_upgrade = is_upgrade.then(|| hyper::upgrade::on(&mut request));
        let mut request = Some(request.map(Either::Left));
        let proxy = self.clone();
        async move {
            if is_connect {
                return ForwardFailure::Connect.reply(false);
            }
            let mut timing = Timing::begin(proxy.clone());
            let deadline = timing.arrived + proxy.settings.lock().timeout;
            let answer =
                timeout_at(deadline.into(), proxy.exchange(&mut request, &mut timing)).await;
            let mut reply = match answer {
                Ok(Ok((response, _))) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
                    return proxy.tunnel(response, client_upgrade, timing);
                }
                Ok(Ok((response, connection))) => {
                    TimedBody::wrap(response, connection, timing).map(Either::Left)
                }
                Ok(Err(failure)) => failure.reply(is_grpc),
                Err(_) if timing.lease.is_none() => ForwardFailure::NoReplica.reply(is_grpc),
                Err(_) => ForwardFailure::TimedOut.reply(is_grpc),
            };
            if proxy.drain_calls.load(Relaxed) > 0 {
                reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            reply
        }
    }

    /// `unsent` holds the request for as long as it may still be sent.
    async fn exchange(
        &self,
        unsent: &mut Option<Outbound>,
        timing: &mut Timing,
    ) -> Result<(Response<Incoming>, Option<Http1>), ForwardFailure> {
        let (mut now, mut sends, mut broken_new_connections) = (timing.arrived, 0, 0);
        while let Some(request) = unsent.as_mut() {
            let lease = match self.balancer.try_lease(now) {
                Some(lease) => lease,
                // Boxed, like the other rare paths, to keep the usual request's future small.
                None => Box::pin(self.hold(timing.arrived)).await?,
            };
            let Lease { backend, was_held, .. } = timing.lease.insert(lease);
            let is_repeatable = request.method().is_idempotent() && request.body().is_end_stream();
            let idle =
                if headers::is_http2(request) { None } else { backend.take_idle(is_repeatable) };
            let link = match idle {
                Some(connection) => Ok(ReplicaConnection::Http1(connection)),
                None => Box::pin(open_link(backend, request, is_repeatable)).await,
            };
            if *was_held {
                self.balancer.release_held();
            }
            if let Ok(link) = link
                && let Some(mut request) = unsent.take()
            {
                backend.requests.fetch_add(1, Relaxed);
                if matches!(link, ReplicaConnection::Http1(_)) {
                    headers::to_http1(&mut request, backend.address);
                }
                *unsent = is_repeatable.then(|| copy_without_body(&request));
                let mut error = match link {
                    ReplicaConnection::Http1(mut connection) => {
                        match connection.send(request).await {
                            Ok(response) => {
                                backend.note_answer(&mut connection);
                                return Ok((response, Some(connection)));
                            }
                            Err(error) => {
                                broken_new_connections += u32::from(connection.answered.is_none());
                                error
                            }
                        }
                    }
                    ReplicaConnection::Http2(mut sender) => {
                        match Box::pin(sender.try_send_request(request)).await {
                            Ok(response) => return Ok((response, None)),
                            Err(error) => error,
                        }
                    }
                };
                *unsent = error.take_message().or(unsent.take());
                note_failure(backend, error.error());
                sends += 1;
                if sends == MAX_SENDS || broken_new_connections > MAX_BROKEN_NEW_CONNECTIONS {
                    break;
                }
            }
            timing.lease = None;
            now = Instant::now();
        }
        Err(ForwardFailure::Broken)
    }

    async fn hold(&self, arrived: Instant) -> Result<Lease, ForwardFailure> {
        let sidecar_is_refused = async {
            sleep(SIDECAR_PATIENCE).await;
            while self.settings.lock().source != Source::Sidecar
                || !self.balancer.is_refused_by_all()
            {
                sleep(SIDECAR_PATIENCE).await;
            }
        };
        tokio::select! {
            lease = self.balancer.hold(arrived) => lease.ok_or(ForwardFailure::QueueFull),
            () = sidecar_is_refused => Err(ForwardFailure::Refused),
        }
    }

    fn tunnel(
        &self,
        mut response: Response<Incoming>,
        client: Option<OnUpgrade>,
        mut timing: Timing,
    ) -> ProxyResponse {
        let Some(client) = client else { return ForwardFailure::Broken.reply(false) };
        let replica = hyper::upgrade::on(&mut response);
        timing.become_stream(Instant::now());
        self.clients.spawn(async move {
            if let Ok((client, replica)) = tokio::try_join!(client, replica) {
                // Either side may end a tunnel as it likes.
                let _ = tokio::io::copy_bidirectional(
                    &mut TokioIo::new(client),
                    &mut TokioIo::new(replica),
                )
                .await;
            }
            drop(timing);
        });
        response.map(|_| Either::Right(Full::default()))
    }
}

async fn open_link(
    backend: &Arc<Backend>,
    request: &mut Outbound,
    is_repeatable: bool,
) -> io::Result<ReplicaConnection> {
    if headers::is_http2(request) {
        if let Some(sender) = backend.http2(headers::is_grpc(request)).await? {
            return Ok(ReplicaConnection::Http2(sender));
        }
        if let Some(connection) = backend.take_idle(is_repeatable) {
            return Ok(ReplicaConnection::Http1(connection));
        }
    }
    let has_large_body =
        request.body().size_hint().upper().is_none_or(|bytes| bytes > SMALL_BODY_BYTES);
    Ok(ReplicaConnection::Http1(Http1::over(backend.connect(has_large_body).await?).await?))
}

fn copy_without_body(request: &Outbound) -> Outbound {
    let mut copy = Request::new(Either::Right(Empty::new()));
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    copy
}

fn note_failure(backend: &Arc<Backend>, error: &hyper::Error) {
    tracing::debug!(replica = %backend.address, %error, "a request got no answer");
    // What closed this connection has probably closed the idle ones too.
    backend.close_idle();
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    if cause.is_some_and(|cause| {
        matches!(cause.kind(), io::ErrorKind::TimedOut | io::ErrorKind::HostUnreachable)
    }) {
        backend.mark_down();
    }
}
