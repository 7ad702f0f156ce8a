//! Bodies as they come from a client or a replica in either protocol, and go out on an HTTP/2 stream.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::timeout;

pub(super) enum PeerBody {
    Http1(Incoming),
    Http2(RecvStream),
    /// The proxy's own words, until they have been sent.
    Text(Option<Bytes>),
}

/// The reason is passed on, if the body goes to an HTTP/2 peer.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the body broke off: {0}")]
pub(super) struct BrokenBody(Reason);

pub(super) type PolledFrame = Poll<Option<Result<Frame<Bytes>, BrokenBody>>>;

impl BrokenBody {
    /// HTTP/1 gives no reason.
    pub(super) const OF_HTTP1: Self = Self(Reason::INTERNAL_ERROR);
}

impl From<h2::Error> for BrokenBody {
    fn from(error: h2::Error) -> Self {
        let reason = error.reason().filter(|_| error.is_reset() && error.is_remote());
        Self(reason.unwrap_or(Reason::INTERNAL_ERROR))
    }
}

impl Body for PeerBody {
    type Data = Bytes;
    type Error = BrokenBody;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> PolledFrame {
        match self.get_mut() {
            Self::Http1(body) => {
                Pin::new(body).poll_frame(context).map_err(|_| BrokenBody::OF_HTTP1)
            }
            Self::Http2(stream) => Poll::Ready(match ready!(stream.poll_data(context)?) {
                Some(data) => {
                    // It fails only for a stream that has gone, which the next poll reports.
                    let _ = stream.flow_control().release_capacity(data.len());
                    Some(Ok(Frame::data(data)))
                }
                None => ready!(stream.poll_trailers(context)?).map(Frame::trailers).map(Ok),
            }),
            Self::Text(text) => Poll::Ready(text.take().map(Frame::data).map(Ok)),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(stream) => stream.is_end_stream(),
            Self::Text(text) => text.is_none(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(body) => body.size_hint(),
            Self::Http2(_) => SizeHint::default(),
            Self::Text(text) => SizeHint::with_exact(text.as_ref().map_or(0, Bytes::len) as u64),
        }
    }
}

/// Returns when the body is sent or the stream is reset, as it is once the peer has taken nothing
/// for `stall_timeout`.
pub(super) async fn send_on_stream(
    mut body: impl Body<Data = Bytes, Error = BrokenBody> + Unpin,
    mut stream: SendStream<Bytes>,
    stall_timeout: Option<Duration>,
) -> Option<()> {
    loop {
        let frame_unless_reset = poll_fn(|context| match Pin::new(&mut body).poll_frame(context) {
            Poll::Ready(frame) => Poll::Ready(Some(frame)),
            Poll::Pending => stream.poll_reset(context).map(|_| None),
        });
        let mut data = match frame_unless_reset.await?.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => data,
            Some(Ok(Err(frame))) => return stream.send_trailers(frame.into_trailers().ok()?).ok(),
            Some(Err(BrokenBody(reason))) => {
                stream.send_reset(reason);
                return None;
            }
            None => return stream.send_data(Bytes::new(), true).ok(),
        };
        let is_last = body.is_end_stream();
        loop {
            // Only what the peer's window takes is handed over, so nothing waits where no timer runs.
            stream.reserve_capacity(data.len());
            if stream.capacity() == 0 && !data.is_empty() {
                Box::pin(wait_for_window(&mut stream, stall_timeout)).await?;
            }
            let part = data.split_to(stream.capacity().min(data.len()));
            stream.send_data(part, is_last && data.is_empty()).ok()?;
            if data.is_empty() {
                break;
            }
        }
        if is_last {
            return Some(());
        }
    }
}

async fn wait_for_window(stream: &mut SendStream<Bytes>, limit: Option<Duration>) -> Option<usize> {
    let opened = poll_fn(|context| stream.poll_capacity(context));
    let Ok(opened) = timeout(limit.unwrap_or(Duration::MAX), opened).await else {
        stream.send_reset(Reason::CANCEL);
        return None;
    };
    opened?.ok()
}
