//! A response body on its way to the client. Frames pass as they come; its end ends the timing.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use bytes::Bytes;
use hyper::{
    Response, Version,
    body::{Body, SizeHint},
};
use parking_lot::Mutex;

use super::{
    clients::OpenRequest,
    flow::Flow,
    headers::StatusClass,
    peer_body::{BrokenBody, PeerBody, PolledFrame},
    replica::{Http1, StreamPlace},
    timing::Outcome,
    upload::Upload,
};

/// What a response's body needs of the connection that it comes on.
pub(super) enum BodySource {
    Http1(Http1),
    Http2 { _place: StreamPlace },
}

pub(super) struct TimedBody {
    body: PeerBody,
    source: Option<BodySource>,
    upload: Upload,
    flow: Arc<Mutex<Flow>>,
    open: OpenRequest,
    status: StatusClass,
}

impl TimedBody {
    /// `flow` has been made of this response by [`Flow::of`].
    pub(super) fn wrap(
        mut response: Response<PeerBody>,
        source: BodySource,
        upload: Upload,
        flow: Flow,
        open: OpenRequest,
    ) -> Response<Self> {
        // A replica's HTTP/1.0 is no reason to close the client's connection.
        *response.version_mut() = Version::HTTP_11;
        let (status, flow) = (flow.status, Arc::new(Mutex::new(flow)));
        response.map(|body| {
            let mut timed = Self { body, source: Some(source), upload, flow, open, status };
            // An empty body is never polled.
            if timed.body.is_end_stream() {
                timed.end();
            }
            timed
        })
    }

    fn end(&mut self) {
        let mut flow = self.flow.lock();
        if let (Some(BodySource::Http1(connection)), Some(lease)) =
            (self.source.take(), &flow.timing.lease)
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
            flow.timing.blame_replica();
        }
        flow.end(match self.status {
            StatusClass::Success => Outcome::Served,
            StatusClass::TooManyRequests => Outcome::TooManyRequests,
            StatusClass::ServerError => Outcome::Failed,
        });
    }

    fn note(&self, progress: impl FnOnce(&mut Flow)) {
        let mut flow = self.flow.lock();
        progress(&mut flow);
        flow.watch_if_needed(&self.flow);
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
                } else if let Some(data) = frame.data_ref().filter(|data| !data.is_empty()) {
                    this.note(|flow| flow.note_chunk(data.len()));
                }
            }
            Poll::Ready(Some(Err(_))) => {
                let mut flow = this.flow.lock();
                if this.open.client.has_hung_up.load(Relaxed) || this.upload.progress().is_broken {
                    flow.end(Outcome::Dropped);
                } else {
                    flow.timing.blame_replica();
                    flow.end(Outcome::Failed);
                }
            }
            Poll::Ready(None) => this.end(),
            Poll::Pending => this.note(Flow::note_wait),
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
