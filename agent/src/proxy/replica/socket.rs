//! A socket to a replica, within the descriptors that are set aside for those.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::LazyLock,
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::{Semaphore, SemaphorePermit},
};

use crate::proxy::limits::MAX_CONNECTIONS;

static PLACES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*MAX_CONNECTIONS));

pub(in crate::proxy) struct ReplicaSocket {
    stream: TcpStream,
    /// A write has taken the news of a reset, so the reader finds what looks like a clean end.
    pub(super) was_reset: bool,
    _place: SemaphorePermit<'static>,
}

impl ReplicaSocket {
    /// Begins to `connect` once there is a descriptor for it.
    pub(in crate::proxy) async fn open(
        connect: impl Future<Output = io::Result<TcpStream>>,
    ) -> io::Result<Self> {
        let place = PLACES.acquire().await.map_err(io::Error::other)?;
        Ok(Self { stream: connect.await?, was_reset: false, _place: place })
    }

    pub(super) fn peer_address(&self) -> io::Result<SocketAddr> {
        self.stream.peer_addr()
    }

    /// Whether no byte, end or error has been heard of. A byte that has come is lost.
    pub(super) fn is_silent(&self) -> bool {
        self.stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    pub(in crate::proxy) fn are_all_taken() -> bool {
        PLACES.available_permits() == 0
    }
}

impl AsyncRead for ReplicaSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for ReplicaSocket {
    /// A replica that closes while we write may have said why first, with a 413 or a GOAWAY. So the
    /// end is left for the reader to find, after what came before it.
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        match Pin::new(&mut self.stream).poll_write(context, bytes) {
            Poll::Ready(Err(error)) if matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                self.was_reset |= error.kind() == ConnectionReset;
                Poll::Ready(Ok(bytes.len()))
            }
            written => written,
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
