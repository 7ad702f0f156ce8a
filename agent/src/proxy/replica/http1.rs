//! An HTTP/1 connection to a replica, which the task of the request that uses it drives.
//!
//! httparse reads the syntax. hyper's client is not used, since the channels between its request,
//! its connection and its body cost a tenth of the proxy's CPU.

mod answer_head;
mod body_decoder;
mod request;
#[cfg(test)]
mod tests;

use std::{
    future::poll_fn,
    io, mem,
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Instant,
};

use bytes::{Bytes, BytesMut};
use hyper::{
    Method, Response, StatusCode,
    body::{Body, SizeHint},
    http::request::Parts,
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use self::{answer_head::AnswerHead, body_decoder::BodyDecoder, request::RequestWriter};
use super::ReplicaSocket;
use crate::proxy::{
    clients::ClientActivity,
    limits::MAX_HEAD_BYTES,
    peer_body::{BrokenBody, PolledFrame},
    upload::UploadAttempt,
};

/// Of those that come at once.
const MAX_INTERIM_RESPONSES: usize = 16;
/// The room for a read doubles when one fills it, and halves when one leaves most of it empty.
const MIN_READ_BYTES: usize = 8 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub(in crate::proxy) enum Http1Failure {
    #[error("the connection was closed before the request was sent")]
    Unsent,
    #[error("the connection was closed before the answer's end")]
    Closed,
    #[error("the answer has {0}")]
    Malformed(&'static str),
    #[error("the request's body broke off")]
    Upload,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// As a [`Body`], it is that of the latest answer.
pub(in crate::proxy) struct Http1 {
    socket: ReplicaSocket,
    request: RequestWriter,
    /// What has been read and not decoded. It moves back to `buffer` while the rest is awaited.
    unread: Bytes,
    buffer: BytesMut,
    read_bytes: usize,
    body: BodyDecoder,
    keeps_alive: bool,
    /// The latest answer is no success.
    is_refusal: bool,
    is_half_closed: bool,
    pub(in crate::proxy) answered: Option<Arc<()>>,
    pub(in crate::proxy) used: Instant,
}

impl Http1 {
    pub(in crate::proxy) fn over(socket: ReplicaSocket) -> Box<Self> {
        Box::new(Self {
            socket,
            request: RequestWriter::default(),
            unread: Bytes::new(),
            buffer: BytesMut::new(),
            read_bytes: MIN_READ_BYTES,
            body: BodyDecoder::Ended,
            keeps_alive: true,
            is_refusal: false,
            is_half_closed: false,
            answered: None,
            used: Instant::now(),
        })
    }

    /// Whether it cannot carry another request once this one is over.
    pub(in crate::proxy) fn is_closed(&self) -> bool {
        !self.keeps_alive || self.is_half_closed || !self.unread.is_empty()
    }

    /// Whether an idle connection is still open, as far as has been heard.
    pub(in crate::proxy) fn is_usable(&self) -> bool {
        self.socket.is_silent()
    }

    pub(in crate::proxy) fn has_sent_all(&self) -> bool {
        self.request.is_sent()
    }

    /// Returns with the answer's head, which may come before all of `body` has been sent.
    pub(in crate::proxy) async fn send(
        &mut self,
        head: &Parts,
        body: UploadAttempt,
        client: &ClientActivity,
        send_interim: &(impl Fn(Response<()>) + Sync),
    ) -> Result<Response<()>, Http1Failure> {
        if self.answered.is_none() && !self.is_usable() {
            return Err(Http1Failure::Unsent);
        }
        self.request.begin(head, body, || self.socket.peer_address())?;
        poll_fn(|context| {
            self.write_for(client, context)?;
            self.poll_head(&head.method, send_interim, context)
        })
        .await
    }

    /// Writes what it can, and passes on a client's half-close after its body. The replica then
    /// decides, as it would without a proxy, whether that client has gone or is to be answered.
    pub(in crate::proxy) fn write_for(
        &mut self,
        client: &ClientActivity,
        context: &mut Context<'_>,
    ) -> Result<(), Http1Failure> {
        if self.request.poll_send(&mut self.socket, context)?.is_ready()
            && client.has_hung_up.load(Relaxed)
            && !mem::replace(&mut self.is_half_closed, true)
        {
            // It fails if the replica has closed already, which the reader finds.
            let _ = Pin::new(&mut self.socket).poll_shutdown(context);
        }
        Ok(())
    }

    fn poll_head(
        &mut self,
        method: &Method,
        send_interim: &impl Fn(Response<()>),
        context: &mut Context<'_>,
    ) -> Poll<Result<Response<()>, Http1Failure>> {
        let mut interim_responses = 0;
        loop {
            let Some(head) = AnswerHead::take(&mut self.unread, method)? else {
                if ready!(self.poll_read(context))? == 0 {
                    return Poll::Ready(Err(Http1Failure::Closed));
                }
                continue;
            };
            let status = head.response.status();
            if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
                (self.body, self.keeps_alive) = (head.body, head.keeps_alive);
                self.is_refusal = !status.is_success();
                return Poll::Ready(Ok(head.response));
            }
            interim_responses += 1;
            if interim_responses <= MAX_INTERIM_RESPONSES {
                send_interim(head.response);
            }
        }
    }

    /// Adds to `unread`. Returns how many bytes came, which is 0 at the end.
    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Result<usize, Http1Failure>> {
        self.buffer.extend_from_slice(&mem::take(&mut self.unread));
        if self.buffer.len() > MAX_HEAD_BYTES as usize {
            return Poll::Ready(Err(Http1Failure::Malformed("a head or line that is too long")));
        }
        // While frames of it are on their way, the rest of the buffer is used before another is made.
        if !self.buffer.try_reclaim(self.read_bytes)
            && self.buffer.capacity() - self.buffer.len() < self.read_bytes / 2
        {
            self.buffer.reserve(self.read_bytes);
        }
        let count = ready!(pin!(self.socket.read_buf(&mut self.buffer)).poll(context))?;
        self.unread = self.buffer.split().freeze();
        if count >= self.read_bytes {
            self.read_bytes = (self.read_bytes * 2).min(MAX_READ_BYTES);
        } else if count < self.read_bytes / 4 && self.read_bytes > MIN_READ_BYTES {
            (self.read_bytes, self.buffer) = (self.read_bytes / 2, BytesMut::new());
        }
        Poll::Ready(Ok(count))
    }

    /// Goes on with a body that the replica answered before its end, unless it closes.
    pub(in crate::proxy) async fn finish_upload(&mut self) {
        poll_fn(|context| {
            if self.request.poll_send(&mut self.socket, context).is_pending() {
                while ready!(self.poll_read(context)).is_ok_and(|count| count > 0) {
                    self.unread.clear();
                }
            }
            Poll::Ready(())
        })
        .await;
    }

    /// After a switch of protocols, copies both ways until they have ended.
    pub(in crate::proxy) async fn tunnel(
        mut self: Box<Self>,
        client: OnUpgrade,
    ) -> Result<(), Http1Failure> {
        // hyper gives up the client's socket only once the request's body has been read.
        poll_fn(|context| self.request.poll_send(&mut self.socket, context)).await?;
        let mut client = TokioIo::new(client.await.map_err(io::Error::other)?);
        client.write_all(&self.unread).await?;
        tokio::io::copy_bidirectional(&mut client, &mut self.into_socket()).await?;
        Ok(())
    }

    /// Frees the buffers, which a tunnel would hold for long.
    fn into_socket(self) -> ReplicaSocket {
        self.socket
    }
}

impl Body for Http1 {
    type Data = Bytes;
    type Error = BrokenBody;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> PolledFrame {
        let this = self.get_mut();
        loop {
            if let Some(frame) = this.body.take(&mut this.unread)? {
                return Poll::Ready(Some(Ok(frame)));
            }
            if this.is_end_stream() {
                return Poll::Ready(None);
            }
            if ready!(this.poll_read(context))? == 0 {
                // A refusal of a body that is still coming ends in a reset too, and has to get through.
                if this.socket.was_reset && !this.is_refusal {
                    Err(Http1Failure::Closed)?;
                }
                this.body.note_close()?;
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body == BodyDecoder::Ended
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl From<Http1Failure> for BrokenBody {
    fn from(error: Http1Failure) -> Self {
        tracing::debug!(%error, "an answer broke off");
        Self::OF_HTTP1
    }
}
