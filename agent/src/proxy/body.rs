//! A response body on its way to the client. Frames pass as they come; its end ends the timing.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::Bytes;
use hyper::{
    Response, Version,
    body::{Body, Frame, Incoming, SizeHint},
};
use tokio::time::{Sleep, sleep};

use super::{
    connection::Http1,
    headers::{self, Content},
    meter::Timing,
};

/// A gRPC call that is still open this long after its headers is taken for a stream.
const GRPC_STREAM_AFTER: Duration = Duration::from_secs(1);

pub(super) struct TimedBody {
    body: Incoming,
    connection: Option<Http1>,
    timing: Timing,
    is_success: bool,
    /// When a gRPC call's headers came, and the timer that makes it a stream.
    grpc: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl TimedBody {
    pub(super) fn wrap(
        mut response: Response<Incoming>,
        connection: Option<Http1>,
        mut timing: Timing,
    ) -> Response<Self> {
        headers::prepare_response(response.headers_mut());
        // A replica's HTTP/1.0 is no reason to close the client's connection.
        *response.version_mut() = Version::HTTP_11;
        let content = headers::content(response.headers());
        let is_grpc = content == Content::Grpc;
        let has_failed = headers::is_failing_status(response.status())
            || is_grpc && headers::has_failing_grpc_status(response.headers());
        if !has_failed && content == Content::Stream {
            timing.become_stream(Instant::now());
        }
        let grpc =
            (is_grpc && !has_failed).then(|| (Instant::now(), Box::pin(sleep(GRPC_STREAM_AFTER))));
        response.map(|body| {
            let mut timed = Self { body, connection, timing, is_success: !has_failed, grpc };
            // An empty body is never polled.
            if timed.body.is_end_stream() {
                timed.end();
            }
            timed
        })
    }

    fn end(&mut self) {
        if let (Some(connection), Some(lease)) = (self.connection.take(), &self.timing.lease) {
            lease.backend.put_idle(connection, lease.dispatched);
        }
        self.timing.end(self.is_success);
    }
}

impl Body for TimedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        let mut polled = Pin::new(&mut this.body).poll_frame(context);
        if let (Poll::Pending, Some(connection)) = (&polled, &mut this.connection) {
            connection.drive(context);
            polled = Pin::new(&mut this.body).poll_frame(context);
        }
        if let Some((headers_at, _)) =
            this.grpc.take_if(|(_, timer)| timer.as_mut().poll(context).is_ready())
        {
            this.timing.become_stream(headers_at);
        }
        match &polled {
            Poll::Ready(Some(Ok(frame))) => {
                this.is_success &=
                    !frame.trailers_ref().is_some_and(headers::has_failing_grpc_status);
                if frame.is_trailers() || this.body.is_end_stream() {
                    this.end();
                }
            }
            Poll::Ready(Some(Err(_))) => this.timing.end(false),
            Poll::Ready(None) => this.end(),
            Poll::Pending => {}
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
