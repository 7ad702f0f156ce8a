//! A response body on its way to the client. Frames pass as they come; its end ends the timing.

use std::{
    mem,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use bytes::Bytes;
use hyper::{
    Response,
    body::{Body, SizeHint},
};
use parking_lot::Mutex;

use super::{
    answer_body::AnswerBody,
    clients::OpenRequest,
    flow::Flow,
    headers::StatusClass,
    peer_body::{BrokenBody, PolledFrame},
    timing::Outcome,
    upload::Upload,
};

pub(super) struct TimedBody {
    body: AnswerBody,
    upload: Upload,
    flow: Arc<Mutex<Flow>>,
    open: OpenRequest,
    status: StatusClass,
}

impl TimedBody {
    /// `flow` has been made of this response by [`Flow::of`].
    pub(super) fn wrap(
        response: Response<AnswerBody>,
        upload: Upload,
        flow: Flow,
        open: OpenRequest,
    ) -> Response<Self> {
        let (status, flow) = (flow.status, Arc::new(Mutex::new(flow)));
        response.map(|body| {
            let mut timed = Self { body, upload, flow, open, status };
            // An empty body is never polled.
            if timed.body.is_end_stream() {
                timed.end();
            }
            timed
        })
    }

    fn end(&mut self) {
        let mut flow = self.flow.lock();
        if let (AnswerBody::Http1(mut connection), Some(lease)) =
            (mem::replace(&mut self.body, AnswerBody::Ended), &flow.timing.lease)
        {
            if connection.has_sent_all() {
                lease.backend.put_idle(connection, lease.dispatched);
            } else {
                let open = lease.backend.keep_open();
                tokio::spawn(async move {
                    connection.finish_upload().await;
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
        let polled = match this.body.write_for(&this.open.client, context) {
            Ok(()) => Pin::new(&mut this.body).poll_frame(context),
            Err(broken) => Poll::Ready(Some(Err(broken))),
        };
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
