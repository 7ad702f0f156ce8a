//! The body of a replica's answer in either protocol, with what it needs of its connection.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use hyper::body::{Body, SizeHint};

use super::{
    clients::ClientActivity,
    peer_body::{BrokenBody, PeerBody, PolledFrame},
    replica::{Http1, StreamPlace},
};

pub(super) enum AnswerBody {
    Http1(Box<Http1>),
    Http2 {
        body: PeerBody,
        _place: StreamPlace,
    },
    /// Its connection has been given back.
    Ended,
}

impl AnswerBody {
    /// Goes on with a request that is answered before its end. In HTTP/2, a task does that.
    pub(super) fn write_for(
        &mut self,
        client: &ClientActivity,
        context: &mut Context<'_>,
    ) -> Result<(), BrokenBody> {
        if let Self::Http1(connection) = self {
            connection.write_for(client, context)?;
        }
        Ok(())
    }
}

impl Body for AnswerBody {
    type Data = Bytes;
    type Error = BrokenBody;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> PolledFrame {
        match self.get_mut() {
            Self::Http1(body) => Pin::new(body).poll_frame(context),
            Self::Http2 { body, .. } => Pin::new(body).poll_frame(context),
            Self::Ended => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2 { body, .. } => body.is_end_stream(),
            Self::Ended => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(body) => body.size_hint(),
            Self::Http2 { body, .. } => body.size_hint(),
            Self::Ended => SizeHint::with_exact(0),
        }
    }
}
