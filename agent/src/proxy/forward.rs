//! One request from its arrival to its answer's head, within its deadline.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Poll, ready},
    time::{Duration, Instant},
};

use http_body_util::Either;
use hyper::{
    Method, Request, Response, StatusCode, Version,
    body::Body,
    header::{CONNECTION, CONTENT_LENGTH, HeaderValue},
    upgrade::OnUpgrade,
};
use tokio::time::sleep_until;

use super::{
    Proxy, answer_body::AnswerBody, body::TimedBody, clients::OpenRequest, exchange::Exchange,
    failure::ForwardFailure, flow::Flow, headers, peer_body::PeerBody, timing::Timing,
    upload::Upload,
};

pub(super) type ProxyResponse = Response<Either<TimedBody, PeerBody>>;

/// How long a request may wait for its answer's head.
#[derive(Clone, Copy)]
struct Patience {
    /// From its arrival, and anew from each part of its body that the replica takes.
    for_replica: Duration,
    /// Instead, while it is the client that holds up the body.
    for_client: Duration,
    /// Until such a client sends something, it is waiting for the replica.
    expects_continue: bool,
}

impl Patience {
    /// When it runs out if the upload stays as it is, and whose fault that is.
    fn deadline(self, arrived: Instant, upload: &Upload) -> (Instant, ForwardFailure) {
        let progress = upload.progress();
        let since = progress.moved.unwrap_or(arrived);
        if progress.waits_for_client && (progress.moved.is_some() || !self.expects_continue) {
            (since + self.for_client, ForwardFailure::UploadStalled)
        } else {
            (since + self.for_replica, ForwardFailure::TimedOut)
        }
    }
}

impl Proxy {
    /// Not an `async fn`, whose future would hold the request twice over.
    pub(super) fn forward<'a, F: Fn(Response<()>) + Send + Sync + 'a>(
        self: &'a Arc<Self>,
        mut request: Request<PeerBody>,
        client_ip: &HeaderValue,
        open: OpenRequest,
        send_interim: F,
    ) -> impl Future<Output = ProxyResponse> + use<'a, F> {
        let (is_grpc, is_http2) =
            (headers::is_grpc(&request), request.version() == Version::HTTP_2);
        let is_connect = request.method() == Method::CONNECT;
        let is_post = request.method() == Method::POST;
        let is_upgrade = headers::prepare_request(request.headers_mut(), client_ip);
        let client_upgrade = is_upgrade.then(|| hyper::upgrade::on(&mut request));
        let (settings, expects_continue) = (self.settings(), headers::expects_continue(&request));
        let patience = settings.timeout.map(|timeout| {
            let asked = is_grpc.then(|| headers::grpc_timeout(request.headers())).flatten();
            let for_replica = asked.map_or(timeout, |asked| asked.max(timeout));
            Patience {
                for_replica,
                for_client: for_replica.max(settings.idle_timeout),
                expects_continue,
            }
        });
        let (head, body) = request.into_parts();
        let upload = Upload::new(body, &open.client);
        async move {
            if is_connect {
                return ForwardFailure::Connect.reply(false).map(Either::Right);
            }
            let mut timing = Timing::begin(self.clone(), head.uri.path());
            let arrived = timing.arrived;
            let send_interim = |mut head: Response<()>| {
                headers::prepare_response(head.headers_mut());
                send_interim(head);
            };
            let answer = {
                let exchange = Exchange {
                    proxy: self,
                    head: &head,
                    upload: &upload,
                    client: &open.client,
                    timing: &mut timing,
                    send_interim: &send_interim,
                    is_grpc,
                };
                let mut exchange = pin!(exchange.run());
                let mut timer =
                    pin!(patience.map(|it| sleep_until((arrived + it.for_replica).into())));
                poll_fn(|context| {
                    if let Poll::Ready(answer) = exchange.as_mut().poll(context) {
                        return Poll::Ready(answer);
                    }
                    let (Some(patience), Some(mut timer)) = (patience, timer.as_mut().as_pin_mut())
                    else {
                        return Poll::Pending;
                    };
                    loop {
                        ready!(timer.as_mut().poll(context));
                        let (now, (deadline, failure)) =
                            (Instant::now(), patience.deadline(arrived, &upload));
                        if deadline <= now {
                            return Poll::Ready(Err(failure));
                        }
                        timer.as_mut().reset(deadline.min(now + patience.for_replica).into());
                    }
                })
                .await
            };
            let mut response = match answer {
                Ok(answer) => answer,
                Err(ForwardFailure::TimedOut) if timing.lease.is_none() => {
                    return ForwardFailure::NoReplica.reply(is_grpc).map(Either::Right);
                }
                Err(failure) => {
                    let progress = upload.progress();
                    if progress.waits_for_client || progress.is_broken {
                        timing.excuse_replica();
                    } else if let (ForwardFailure::TimedOut, Some(lease)) = (failure, &timing.lease)
                    {
                        lease.backend.timed_out.fetch_add(1, Relaxed);
                    }
                    return failure.reply(is_grpc).map(Either::Right);
                }
            };
            upload.forget_start();
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                return self.tunnel(response, client_upgrade, timing, open).map(Either::Right);
            }
            headers::prepare_response(response.headers_mut());
            let flow = Flow::of(&response, timing, is_post);
            if !is_http2 {
                if expects_continue && upload.progress().moved.is_none() {
                    // Whether the body that was not asked for will still come is anyone's guess.
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                if matches!(response.body(), AnswerBody::Http2 { .. })
                    && !response.body().is_end_stream()
                {
                    // With a length, hyper would stop before the trailers and the stream's end.
                    response.headers_mut().remove(CONTENT_LENGTH);
                }
            }
            TimedBody::wrap(response, upload, flow, open).map(Either::Left)
        }
    }

    fn tunnel(
        &self,
        response: Response<AnswerBody>,
        client: Option<OnUpgrade>,
        mut timing: Timing,
        open: OpenRequest,
    ) -> Response<PeerBody> {
        let (Some(client), (head, AnswerBody::Http1(replica))) = (client, response.into_parts())
        else {
            return ForwardFailure::Broken.reply(false);
        };
        timing.become_idle(Instant::now());
        self.clients.spawn(async move {
            // Either side may end a tunnel as it likes.
            let _ = replica.tunnel(client).await;
            drop((timing, open));
        });
        Response::from_parts(head, PeerBody::Text(None))
    }
}
