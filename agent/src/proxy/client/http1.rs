//! Serves an HTTP/1 client. hyper frames the messages, and the socket below it adds what hyper
//! cannot do: interim responses, raw request targets, and noticing a half-close.

use std::{
    convert::Infallible,
    io,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use futures_util::FutureExt;
use hyper::{
    Request, Response, Version,
    body::Incoming,
    header::{CONNECTION, HeaderValue},
    server::conn::http1::{Builder, UpgradeableConnection},
    service::Service,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{
    listener::{ServedConnection, serve_until},
    socket::ClientSocket,
};
use crate::proxy::{
    Proxy,
    clients::{self, ClientActivity},
    forward::ProxyResponse,
    headers,
    limits::{MAX_HEAD_BYTES, MAX_HEADERS},
    peer_body::PeerBody,
    raw_target::{RawTarget, TargetMasker},
};

/// hyper sends this by itself when a body is first read, but only the replica may promise it.
const HYPERS_CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

/// What passes between a request and the socket, around hyper.
#[derive(Default)]
struct Bypass {
    raw_target: Option<RawTarget>,
    /// Interim responses, which go out before whatever hyper writes next.
    interim: Vec<u8>,
    drops_hypers_continue: bool,
}

pub(super) async fn serve(socket: ClientSocket, client_ip: HeaderValue, proxy: Arc<Proxy>) {
    let (client, bypass) = (socket.client().clone(), Arc::<Mutex<Bypass>>::default());
    let service = hyper::service::service_fn(|request| {
        answer(request, &client_ip, &client, &bypass, &proxy).map(Ok::<_, Infallible>)
    });
    let socket =
        Http1Socket { socket, bypass: bypass.clone(), masker: TargetMasker::default(), begun: 0 };
    let connection = Builder::new()
        .half_close(true)
        .max_headers(MAX_HEADERS)
        .auto_date_header(false)
        .header_read_timeout(None)
        .writev(false)
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades();
    serve_until(connection, client.leave.cancelled(), &client).await;
}

/// Not an `async fn`, whose future would hold the request twice over.
fn answer<'a>(
    mut request: Request<Incoming>,
    client_ip: &HeaderValue,
    client: &Arc<ClientActivity>,
    bypass: &'a Mutex<Bypass>,
    proxy: &'a Arc<Proxy>,
) -> impl Future<Output = ProxyResponse> + use<'a> {
    // Behind a pipelined request, an interim response could land in the middle of the last answer.
    let takes_interim = request.version() == Version::HTTP_11 && !client.is_writing.load(Relaxed);
    let raw_target = {
        let mut bypass = bypass.lock();
        bypass.drops_hypers_continue = takes_interim && headers::expects_continue(&request);
        bypass.raw_target.take()
    };
    if let Some(raw) = raw_target.filter(|raw| raw.is_masked_as(&request.uri().to_string())) {
        request.extensions_mut().insert(raw);
    }
    let send_interim = move |head: Response<()>| {
        let queued = &mut bypass.lock().interim;
        if takes_interim && queued.len() < MAX_HEAD_BYTES as usize {
            encode_interim(&head, queued);
        }
    };
    let request = request.map(PeerBody::Http1);
    proxy.forward(request, client_ip, client.begin_request(), send_interim).map(|mut response| {
        if (proxy.is_draining() || clients::is_crowded()) && !response.status().is_informational() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    })
}

fn encode_interim(head: &Response<()>, output: &mut Vec<u8>) {
    let (code, reason) = (head.status().as_u16(), head.status().canonical_reason());
    output.extend(format!("HTTP/1.1 {code} {}\r\n", reason.unwrap_or_default()).bytes());
    for (name, value) in head.headers() {
        output.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    output.extend(b"\r\n");
}

impl<S> ServedConnection for UpgradeableConnection<TokioIo<Http1Socket>, S>
where
    S: Service<Request<Incoming>, Response = ProxyResponse, Error = Infallible> + Unpin,
{
    fn poll_closed(&mut self, context: &mut Context<'_>) -> Poll<()> {
        Pin::new(self).poll(context).map(drop)
    }

    fn close_when_idle(&mut self) {
        Pin::new(self).graceful_shutdown();
    }
}

struct Http1Socket {
    socket: ClientSocket,
    bypass: Arc<Mutex<Bypass>>,
    masker: TargetMasker,
    /// The client's count of requests when the masker last began a line.
    begun: u32,
}

impl Bypass {
    fn poll_write_interim(
        &mut self,
        socket: &mut ClientSocket,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while !self.interim.is_empty() {
            let written = ready!(Pin::new(&mut *socket).poll_write(context, &self.interim))?;
            self.interim.drain(..written);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Http1Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), buffer.filled().len());
        ready!(Pin::new(&mut this.socket).poll_read(context, buffer))?;
        let client = this.socket.client();
        if !client.has_open_request() {
            if std::mem::replace(&mut this.begun, client.begun()) != this.begun {
                this.masker.expect_request_line();
            }
            if let Some(raw) = this.masker.mask(&mut buffer.filled_mut()[before..]) {
                this.bypass.lock().raw_target = Some(raw);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Http1Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let mut bypass = this.bypass.lock();
        if std::mem::take(&mut bypass.drops_hypers_continue) && bytes.starts_with(HYPERS_CONTINUE) {
            return Poll::Ready(Ok(HYPERS_CONTINUE.len()));
        }
        ready!(bypass.poll_write_interim(&mut this.socket, context))?;
        Pin::new(&mut this.socket).poll_write(context, bytes)
    }

    /// hyper calls this on each of its turns.
    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.bypass.lock().poll_write_interim(&mut this.socket, context))?;
        if this.socket.client().has_open_request() {
            this.socket.watch_for_hang_up(context)?;
        }
        Pin::new(&mut this.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
