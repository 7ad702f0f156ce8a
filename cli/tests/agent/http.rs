//! Plain clients and servers for the two sides of the proxy.

use std::{convert::Infallible, net::SocketAddr};

use futures_util::{FutureExt, Stream, StreamExt};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Request, Response,
    body::{Bytes, Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
};

pub type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub fn reply(
    status: u16,
    content_type: &str,
    frames: impl Stream<Item = Frame<Bytes>> + Send + 'static,
) -> Reply {
    let body = StreamBody::new(frames.map(Ok)).boxed_unsync();
    Response::builder().status(status).header("content-type", content_type).body(body).unwrap()
}

pub fn text(status: u16, text: impl Into<Bytes>) -> Reply {
    Response::builder().status(status).body(Full::new(text.into()).boxed_unsync()).unwrap()
}

/// Hands each connection to a task of its own.
pub async fn serve_tcp<F: Future<Output: Send> + Send + 'static>(
    handle: impl Fn(TcpStream) -> F + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(handle(stream));
        }
    });
    address
}

/// Speaks HTTP/1 and HTTP/2.
pub async fn serve<F: Future<Output = Reply> + Send + 'static>(
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) -> SocketAddr {
    serve_tcp(move |stream| {
        let answer = answer.clone();
        let service = service_fn(move |request| answer(request).map(Ok::<_, Infallible>));
        async move {
            let _ = auto::Builder::new(TokioExecutor::new())
                .serve_connection_with_upgrades(TokioIo::new(stream), service)
                .await;
        }
    })
    .await
}

pub async fn send(request: Request<Full<Bytes>>) -> Response<Incoming> {
    let is_http2 = request.version() == hyper::Version::HTTP_2;
    Client::builder(TokioExecutor::new())
        .http2_only(is_http2)
        .build_http()
        .request(request)
        .await
        .unwrap()
}

pub async fn connect_http2(address: SocketAddr) -> h2::client::SendRequest<Bytes> {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    // By default, h2 takes 128 tiny frames that come at once for a flood.
    let handshake = h2::client::Builder::new().data_frame_budget(1 << 20).handshake(stream);
    let (sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    sender
}

pub async fn status_and_text(request: Request<Full<Bytes>>) -> (u16, String) {
    let (head, body) = send(request).await.into_parts();
    (
        head.status.as_u16(),
        String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap(),
    )
}

pub async fn get(address: SocketAddr, path: &str) -> (u16, String) {
    status_and_text(Request::get(format!("http://{address}{path}")).body(Full::default()).unwrap())
        .await
}

/// Reads up to the blank line; `None` if the connection ends first.
pub async fn read_head(stream: &mut TcpStream) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.ok()?.into());
    }
    Some(head)
}
