//! A client's socket, which gives up on a client that takes nothing more.

use std::{
    io,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};

use crate::proxy::clients::{Admission, ClientActivity};

pub(super) struct ClientSocket {
    stream: TcpStream,
    admission: Admission,
    stall_timeout: Duration,
    /// Runs while a write is blocked or the client has hung up. Each byte written starts it anew.
    stall: Option<Pin<Box<Sleep>>>,
}

impl ClientSocket {
    pub(super) fn new(stream: TcpStream, admission: Admission, stall_timeout: Duration) -> Self {
        Self { stream, admission, stall_timeout, stall: None }
    }

    pub(super) fn client(&self) -> &Arc<ClientActivity> {
        &self.admission.client
    }

    fn poll_stalled(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let timeout = self.stall_timeout;
        self.stall.get_or_insert_with(|| Box::pin(sleep(timeout))).as_mut().poll(context)
    }

    /// Notices a client that closes while it waits for an answer. A full close looks like a half
    /// one until something is written, so the client is taken for gone only after `stall_timeout`.
    pub(super) fn watch_for_hang_up(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        if !self.client().has_hung_up.load(Relaxed) {
            if self.stream.poll_peek(context, &mut ReadBuf::new(&mut [0]))? != Poll::Ready(0) {
                return Ok(());
            }
            self.client().has_hung_up.store(true, Relaxed);
            // The request runs in this task, and passes the news on to its replica.
            context.waker().wake_by_ref();
        }
        match self.poll_stalled(context) {
            Poll::Ready(()) => Err(io::ErrorKind::TimedOut.into()),
            Poll::Pending => Ok(()),
        }
    }

    /// The kernel calls a socket writable only once a third of its buffer is free, which takes a
    /// slow reader minutes. So a write is tried before the client is taken for stalled.
    fn write_or_give_up(&self, bytes: &[u8]) -> io::Result<usize> {
        let socket = SockRef::from(&self.stream);
        socket.send(bytes).or_else(|_| {
            // A reset frees the kernel's buffers, and tells the client that its answer is not whole.
            socket.set_linger(Some(Duration::ZERO))?;
            Err(io::ErrorKind::TimedOut.into())
        })
    }
}

impl AsyncRead for ClientSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for ClientSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.client().is_writing.store(true, Relaxed);
        let written = match Pin::new(&mut self.stream).poll_write(context, bytes) {
            Poll::Ready(written) => written,
            Poll::Pending => {
                ready!(self.poll_stalled(context));
                self.write_or_give_up(bytes)
            }
        };
        self.stall = None;
        Poll::Ready(written)
    }

    /// Both protocols call this once their own buffers are empty.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.client().is_writing.store(false, Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
