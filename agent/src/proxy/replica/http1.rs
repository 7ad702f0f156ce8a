//! An HTTP/1 connection to a replica.

use std::{
    future::poll_fn,
    io, mem,
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, Waker, ready},
    time::Instant,
};

use bytes::{Buf, Bytes};
use hyper::{
    Request, Response,
    body::Incoming,
    client::conn::{TrySendError, http1},
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    task::unconstrained,
};

use super::ReplicaSocket;
use crate::proxy::{
    clients::ClientActivity,
    limits::MAX_HEADERS,
    raw_target::RawTarget,
    upload::{Upload, UploadAttempt},
};

/// Of those that come in one read.
const MAX_INTERIM_RESPONSES: usize = 16;

/// Driven by the task of the request that uses it, which saves waking a second task twice.
pub(in crate::proxy) struct Http1 {
    sender: http1::SendRequest<UploadAttempt>,
    driver: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
    notes: Arc<Mutex<SocketNotes>>,
    is_half_closed: bool,
    pub(in crate::proxy) answered: Option<Arc<()>>,
    pub(in crate::proxy) used: Instant,
}

/// What passes between a request and the socket, around hyper.
#[derive(Default)]
struct SocketNotes {
    /// Written in place of as many of hyper's next bytes.
    line_start: Bytes,
    is_writing: bool,
    closes_after_flush: bool,
    interim: Vec<Response<()>>,
}

impl Http1 {
    pub(in crate::proxy) async fn over(socket: ReplicaSocket) -> io::Result<Self> {
        let notes = Arc::<Mutex<SocketNotes>>::default();
        let handshake = http1::Builder::new()
            .writev(false)
            .max_headers(MAX_HEADERS)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .handshake(TokioIo::new(NotedSocket { socket, notes: notes.clone() }));
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        Ok(Self {
            sender,
            driver: Some(Box::pin(driver.with_upgrades())),
            notes,
            is_half_closed: false,
            answered: None,
            used: Instant::now(),
        })
    }

    /// Does what reading and writing is possible. Errors reach the response or its body.
    fn drive(&mut self, context: &mut Context<'_>) {
        if self.driver.as_mut().is_some_and(|driver| driver.as_mut().poll(context).is_ready()) {
            self.driver = None;
        }
    }

    /// Also passes on a client's half-close, after its body. The replica then decides, as it would
    /// without a proxy, whether that client has gone or is to be answered.
    pub(in crate::proxy) fn drive_for(
        &mut self,
        client: &ClientActivity,
        upload: &Upload,
        context: &mut Context<'_>,
    ) {
        self.drive(context);
        if client.has_hung_up.load(Relaxed)
            && !upload.progress().is_under_way
            && !mem::replace(&mut self.is_half_closed, true)
        {
            self.notes.lock().closes_after_flush = true;
            self.drive(context);
        }
    }

    pub(in crate::proxy) fn is_closed(&self) -> bool {
        self.driver.is_none() || self.is_half_closed
    }

    /// Whether an idle connection is still open, as far as has been heard.
    pub(in crate::proxy) fn is_usable(&mut self) -> bool {
        let check = poll_fn(|context| {
            self.drive(context);
            Poll::Ready(!self.is_closed() && self.sender.is_ready())
        });
        pin!(unconstrained(check)).poll(&mut Context::from_waker(Waker::noop()))
            == Poll::Ready(true)
    }

    /// Not an `async fn`, whose future would hold the request twice over.
    pub(in crate::proxy) fn send(
        &mut self,
        mut request: Request<UploadAttempt>,
        client: &ClientActivity,
        upload: &Upload,
        send_interim: &(impl Fn(Response<()>) + Sync),
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<UploadAttempt>>>>
    {
        if let Some(RawTarget(target)) = request.extensions().get() {
            self.notes.lock().line_start =
                [request.method().as_str().as_bytes(), b" ", target].concat().into();
        }
        let notes = self.notes.clone();
        hyper::ext::on_informational(&mut request, move |response| {
            let mut head = Response::new(());
            (*head.status_mut(), *head.headers_mut()) =
                (response.status(), response.headers().clone());
            let interim = &mut notes.lock().interim;
            if interim.len() < MAX_INTERIM_RESPONSES {
                interim.push(head);
            }
        });
        let response = self.sender.try_send_request(request);
        async move {
            let mut response = pin!(response);
            poll_fn(|context| {
                self.drive_for(client, upload, context);
                while let Some(head) = self.next_interim() {
                    send_interim(head);
                }
                response.as_mut().poll(context)
            })
            .await
        }
    }

    fn next_interim(&self) -> Option<Response<()>> {
        let interim = &mut self.notes.lock().interim;
        (!interim.is_empty()).then(|| interim.remove(0))
    }

    pub(in crate::proxy) fn has_sent_all(&self, upload: &Upload) -> bool {
        !upload.progress().is_under_way && !self.notes.lock().is_writing
    }

    /// Goes on with a body that the replica answered before its end, and then closes.
    pub(in crate::proxy) async fn finish_upload(mut self, upload: &Upload) {
        poll_fn(|context| {
            self.drive(context);
            if self.driver.is_none() || self.has_sent_all(upload) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }
}

struct NotedSocket {
    socket: ReplicaSocket,
    notes: Arc<Mutex<SocketNotes>>,
}

impl AsyncRead for NotedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for NotedSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let SocketNotes { line_start, is_writing, .. } = &mut *this.notes.lock();
        let socket = Pin::new(&mut this.socket);
        *is_writing = true;
        if line_start.is_empty() {
            return socket.poll_write(context, bytes);
        }
        let length = line_start.len().min(bytes.len());
        let written = ready!(socket.poll_write(context, &line_start[..length]))?;
        line_start.advance(written);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let mut notes = this.notes.lock();
        notes.is_writing = false;
        if mem::take(&mut notes.closes_after_flush) {
            // It fails if the replica has closed already, which the reader finds.
            let _ = Pin::new(&mut this.socket).poll_shutdown(context);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
