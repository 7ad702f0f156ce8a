//! Connections to a replica.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body_util::{Either, Empty};
use hyper::{
    Request, Response,
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::unconstrained,
};

/// The client's preface and an empty SETTINGS frame (RFC 9113, 3.4).
const HTTP2_GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const SETTINGS_FRAME: u8 = 4;
/// Streams share a connection, whose window is wide so that stalled ones do not stop the rest.
pub(super) const STREAM_WINDOW_BYTES: u32 = 256 << 10;
pub(super) const CONNECTION_WINDOW_BYTES: u32 = 256 * STREAM_WINDOW_BYTES;

pub(super) type Outbound = Request<Either<Incoming, Empty<Bytes>>>;
pub(super) type Http2 = http2::SendRequest<Either<Incoming, Empty<Bytes>>>;
pub(super) type SendResult = Result<Response<Incoming>, TrySendError<Outbound>>;

/// Driven by the task of the request that uses it, which saves waking a second task twice.
pub(super) struct Http1 {
    sender: http1::SendRequest<Either<Incoming, Empty<Bytes>>>,
    driver: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
    pub(super) answered: Option<Arc<()>>,
    pub(super) used: Instant,
}

impl Http1 {
    pub(super) async fn over(stream: TcpStream) -> io::Result<Self> {
        let handshake = http1::Builder::new().writev(false).handshake(TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        let driver = Box::pin(driver.with_upgrades());
        Ok(Self { sender, driver: Some(driver), answered: None, used: Instant::now() })
    }

    /// Does what reading and writing is possible. Errors reach the response or its body.
    pub(super) fn drive(&mut self, context: &mut Context<'_>) {
        if self.driver.as_mut().is_some_and(|driver| driver.as_mut().poll(context).is_ready()) {
            self.driver = None;
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.driver.is_none()
    }

    /// Whether an idle connection is still open, as far as has been heard.
    pub(super) fn is_usable(&mut self) -> bool {
        let check = poll_fn(|context| {
            self.drive(context);
            Poll::Ready(!self.is_closed() && self.sender.is_ready())
        });
        pin!(unconstrained(check)).poll(&mut Context::from_waker(Waker::noop()))
            == Poll::Ready(true)
    }

    pub(super) async fn send(&mut self, request: Outbound) -> SendResult {
        let mut response = pin!(self.sender.try_send_request(request));
        poll_fn(|context| {
            self.drive(context);
            response.as_mut().poll(context)
        })
        .await
    }
}

#[derive(Default)]
pub(super) struct Http2Slot {
    is_spoken: Option<bool>,
    open: Option<(Http2, Instant)>,
}

impl Http2Slot {
    pub(super) async fn get<F: Future<Output = io::Result<TcpStream>>>(
        &mut self,
        is_required: bool,
        connect: impl Fn() -> F,
    ) -> io::Result<Option<Http2>> {
        if !is_required && self.is_spoken.is_none() {
            self.is_spoken = Some(speaks_http2(connect().await?).await?);
        }
        if !is_required && self.is_spoken == Some(false) {
            return Ok(None);
        }
        let sender = match self.open.take().filter(|(sender, _)| !sender.is_closed()) {
            Some((sender, _)) => sender,
            None => {
                let handshake = http2::Builder::new(TokioExecutor::new())
                    .initial_stream_window_size(STREAM_WINDOW_BYTES)
                    .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                    .handshake(TokioIo::new(connect().await?));
                let (sender, driver) = handshake.await.map_err(io::Error::other)?;
                tokio::spawn(driver);
                sender
            }
        };
        self.open = Some((sender.clone(), Instant::now()));
        Ok(Some(sender))
    }

    pub(super) fn close_if_unused_for(&mut self, time: Duration) {
        self.open.take_if(|(_, used)| used.elapsed() >= time);
        // What listens there may have been replaced since it was asked.
        self.is_spoken.take_if(|is_spoken| !*is_spoken);
    }
}

/// Asked on a connection of its own, since a request sent in the wrong protocol would be lost.
async fn speaks_http2(mut stream: TcpStream) -> io::Result<bool> {
    stream.write_all(HTTP2_GREETING).await?;
    let mut frame_start = [0; 4];
    Ok(stream.read_exact(&mut frame_start).await.is_ok() && frame_start[3] == SETTINGS_FRAME)
}
