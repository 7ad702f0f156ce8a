//! A response body on its way to the client. Frames pass as they come; its end ends the timing.

use std::{
    pin::Pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::Bytes;
use hyper::{
    Response, Version,
    body::{Body, SizeHint},
};
use tokio::time::{Sleep, sleep};

use super::{
    clients::OpenRequest,
    headers::{self, Content, StatusClass},
    meter::Timing,
    peer_body::{BrokenBody, PeerBody, PolledFrame},
    replica::{Http1, StreamPlace},
    upload::Upload,
};

/// A gRPC call that is still open this long after its headers is taken for a stream.
const GRPC_STREAM_AFTER: Duration = Duration::from_secs(1);

/// What a response's body needs of the connection that it comes on.
pub(super) enum BodySource {
    Http1(Http1),
    Http2 { _place: StreamPlace },
}

pub(super) struct TimedBody {
    body: PeerBody,
    source: Option<BodySource>,
    upload: Upload,
    timing: Timing,
    open: OpenRequest,
    status: StatusClass,
    /// When a gRPC call's headers came, and the timer that makes it a stream.
    grpc: Option<(Instant, Option<Pin<Box<Sleep>>>)>,
}

impl TimedBody {
    pub(super) fn wrap(
        mut response: Response<PeerBody>,
        source: BodySource,
        upload: Upload,
        mut timing: Timing,
        open: OpenRequest,
    ) -> Response<Self> {
        // A replica's HTTP/1.0 is no reason to close the client's connection.
        *response.version_mut() = Version::HTTP_11;
        let content = headers::content(response.headers());
        let mut status = StatusClass::of_http(response.status());
        if content == Content::Grpc {
            status = status.max(StatusClass::of_grpc(response.headers()));
        }
        let is_success = status == StatusClass::Success;
        if is_success && content == Content::Stream {
            timing.become_stream(Instant::now());
        }
        let grpc = (is_success && content == Content::Grpc).then(|| (Instant::now(), None));
        response.map(|body| {
            let mut timed = Self { body, source: Some(source), upload, timing, open, status, grpc };
            // An empty body is never polled.
            if timed.body.is_end_stream() {
                timed.end();
            }
            timed
        })
    }

    fn end(&mut self) {
        if let (Some(BodySource::Http1(connection)), Some(lease)) =
            (self.source.take(), &self.timing.lease)
        {
            if self.upload.is_empty() || connection.has_sent_all(&self.upload) {
                lease.backend.put_idle(connection, lease.dispatched);
            } else {
                let (upload, open) = (self.upload.clone(), lease.backend.keep_open());
                tokio::spawn(async move {
                    connection.finish_upload(&upload).await;
                    drop(open);
                });
            }
        }
        if self.status == StatusClass::ServerError {
            self.timing.blame_replica();
        }
        self.timing.end(self.status == StatusClass::Success);
    }

    fn notice_grpc_stream(&mut self, context: &mut Context<'_>) {
        let Some((headers_at, timer)) = &mut self.grpc else { return };
        let timer = timer.get_or_insert_with(|| Box::pin(sleep(GRPC_STREAM_AFTER)));
        if timer.as_mut().poll(context).is_ready() {
            self.timing.become_stream(*headers_at);
            self.grpc = None;
        }
    }
}

impl Body for TimedBody {
    type Data = Bytes;
    type Error = BrokenBody;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> PolledFrame {
        let this = self.get_mut();
        let mut polled = Pin::new(&mut this.body).poll_frame(context);
        if let (Poll::Pending, Some(BodySource::Http1(connection))) = (&polled, &mut this.source) {
            connection.drive_for(&this.open.client, &this.upload, context);
            polled = Pin::new(&mut this.body).poll_frame(context);
        }
        match &polled {
            Poll::Ready(Some(Ok(frame))) => {
                if let (Some(trailers), StatusClass::Success) = (frame.trailers_ref(), this.status)
                {
                    this.status = StatusClass::of_grpc(trailers);
                }
                if frame.is_trailers() || this.body.is_end_stream() {
                    this.end();
                }
            }
            Poll::Ready(Some(Err(_))) => {
                if !this.open.client.has_hung_up.load(Relaxed) && !this.upload.progress().is_broken
                {
                    this.timing.blame_replica();
                }
                this.timing.end(false);
            }
            Poll::Ready(None) => this.end(),
            Poll::Pending => this.notice_grpc_stream(context),
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
