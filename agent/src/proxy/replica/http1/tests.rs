use std::{io::Write, time::Duration};

use http_body_util::BodyExt;
use hyper::{HeaderMap, Request, Version, ext::ReasonPhrase};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::yield_now,
    time::timeout,
};

use super::*;
use crate::proxy::{headers, peer_body::PeerBody, upload::Upload};

const PATIENCE: Duration = Duration::from_secs(10);

/// Its length is wrong on purpose where another field or the status overrules it.
const ANSWERS: &[&str] = &[
    "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nX-None:\r\n\r\nhello",
    "HTTP/1.1 200 Fine\r\nContent-Length: 2, 2\r\ncontent-length: 2\r\n\r\nhi",
    "HTTP/1.1 200\nContent-Length : 2\nX-Folded: a \r\n\t b\n\nhi",
    "HTTP/1.0 200 OK\r\nConnection: Keep-Alive, X-Hop\r\nX-Hop: 1\r\nContent-Length: 0\r\n\r\n",
    "HTTP/1.0 200 OK\r\nServer: old\r\n\r\nuntil the close",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\nContent-Length: 1\r\n\r\nuntil the close",
    "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: gzip, Chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0a;x=y\r\n0123456789\r\n1 \r\n!\r\n0\r\nX-Sum: 1\r\n\r\n",
    "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 404 Not Found\r\nContent-Length: 1\r\n\r\n?",
    "HTTP/1.1 204 No Content\r\nContent-Length: 9\r\n\r\n",
    "HTTP/1.1 304 Not Modified\r\nTransfer-Encoding: chunked\r\n\r\n",
];

const BAD_ANSWERS: &[&str] = &[
    "",
    "\0\0\0\x04\0\0\0\0\0",
    "HTTP/1.1 099 Low\r\n\r\n",
    "HTTP/1.1 200 OK\r\nNo colon\r\n\r\n",
    "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nhi",
    "HTTP/1.1 200 OK\r\nContent-Length: +2\r\n\r\nhi",
    "HTTP/1.1 200 OK\r\nContent-Length:\r\n\r\n",
    "HTTP/1.1 200 OK\r\nContent-Length: 99999999999999999999\r\n\r\n",
    "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nhi",
    "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nhi\r\n0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n10000000000000000\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;\n\r\nhi\r\n0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: 1\r\n\n",
];

#[derive(Debug, PartialEq)]
struct Seen {
    status: StatusCode,
    reason: Option<ReasonPhrase>,
    headers: HeaderMap,
    body: Bytes,
    trailers: Option<HeaderMap>,
}

/// What the proxy would pass on; `None` if the body breaks off.
async fn seen(response: Response<impl Body>) -> Option<Seen> {
    let (mut head, body) = response.into_parts();
    headers::prepare_response(&mut head.headers);
    let body = body.collect().await.ok()?;
    Some(Seen {
        status: head.status,
        reason: head.extensions.remove(),
        headers: head.headers,
        trailers: body.trailers().cloned(),
        body: body.to_bytes(),
    })
}

/// The proxy's end of a connection, and the replica's.
async fn sockets() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let replica = listener.accept().await.unwrap().0;
    replica.set_nodelay(true).unwrap();
    (proxy, replica)
}

async fn connection(stream: TcpStream) -> Box<Http1> {
    Http1::over(ReplicaSocket::open(async { Ok(stream) }).await.unwrap())
}

/// Returns the proxy's end of a connection whose replica answers in pieces, and then stops sending.
async fn answering(answer: &[u8], piece_bytes: usize) -> TcpStream {
    let ((proxy, mut replica), answer) = (sockets().await, answer.to_vec());
    tokio::spawn(async move {
        replica.read_u8().await?;
        for piece in answer.chunks(piece_bytes) {
            replica.write_all(piece).await?;
            yield_now().await;
        }
        replica.shutdown().await?;
        replica.read_to_end(&mut Vec::new()).await
    });
    proxy
}

async fn send(
    connection: &mut Http1,
    request: Request<PeerBody>,
) -> Result<Response<()>, Http1Failure> {
    let ((head, body), client) = (request.into_parts(), Arc::default());
    let body = Upload::new(body, &client).attempt().unwrap();
    timeout(PATIENCE, connection.send(&head, body, &client, &drop)).await.unwrap()
}

fn get() -> Request<PeerBody> {
    Request::new(PeerBody::Text(None))
}

async fn seen_by_us(answer: &[u8], piece_bytes: usize) -> Option<Seen> {
    let mut connection = connection(answering(answer, piece_bytes).await).await;
    let head = send(&mut connection, get()).await.ok()?;
    seen(head.map(|()| connection)).await
}

async fn seen_by_hyper(answer: &[u8]) -> Option<Seen> {
    let (mut sender, driver) = hyper::client::conn::http1::Builder::new()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .handshake(TokioIo::new(answering(answer, usize::MAX).await))
        .await
        .unwrap();
    tokio::spawn(driver);
    seen(sender.send_request(get()).await.ok()?).await
}

#[tokio::test]
async fn an_answer_is_read_as_hyper_reads_it_in_pieces_of_any_size() {
    for (answers, is_good) in [(ANSWERS, true), (BAD_ANSWERS, false)] {
        for answer in answers {
            let expected = seen_by_hyper(answer.as_bytes()).await;
            assert_eq!(expected.is_some(), is_good, "{answer:?}");
            for piece_bytes in [1, 2, 3, 7, 50, usize::MAX] {
                let ours = seen_by_us(answer.as_bytes(), piece_bytes).await;
                assert_eq!(ours, expected, "{answer:?} in pieces of {piece_bytes}");
            }
        }
    }
}

#[tokio::test]
async fn a_damaged_answer_is_read_or_refused_as_hyper_does() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..std::env::var("SEEDS").map_or(500, |count| count.parse().unwrap()) {
        let mut answer = random.choice(ANSWERS).unwrap().as_bytes().to_vec();
        let (at, byte) = (random.usize(..answer.len()), *random.choice(b"\r\n ,:;01fx\0").unwrap());
        match random.u8(..4) {
            0 => answer.truncate(at),
            1 => answer.insert(at, byte),
            2 => answer[at] = byte,
            _ => drop(answer.remove(at)),
        }
        let ours = seen_by_us(&answer, random.usize(1..200)).await;
        assert_eq!(ours, seen_by_hyper(&answer).await, "{}", answer.escape_ascii());
    }
}

#[tokio::test]
async fn a_head_is_limited_in_fields_and_in_size() {
    let head = |fields: usize, value_bytes: usize| {
        let field = format!("x: {}\r\n", "v".repeat(value_bytes));
        format!("HTTP/1.1 204 No Content\r\n{}\r\n", field.repeat(fields)).into_bytes()
    };
    assert_eq!(seen_by_us(&head(1_000, 400), 9_000).await.unwrap().headers.len(), 1_000);
    assert_eq!(seen_by_us(&head(1_001, 1), 9_000).await, None);
    assert_eq!(seen_by_us(&head(1, 401 << 10), 9_000).await, None);
}

#[tokio::test]
async fn a_connection_is_used_again_only_after_a_clean_end() {
    for (method, answer, is_reusable) in [
        ("GET", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi", true),
        ("GET", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: 1\r\n\r\n", true),
        ("GET", "HTTP/1.0 204 No Content\r\nConnection: keep-alive\r\n\r\n", true),
        ("HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n", true),
        ("HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi", false),
        ("GET", "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nhi", false),
        ("GET", "HTTP/1.1 204 No Content\r\nConnection: x, Close\r\n\r\n", false),
        ("GET", "HTTP/1.0 204 No Content\r\n\r\n", false),
        ("GET", "HTTP/1.1 200 OK\r\n\r\nhi", false),
    ] {
        let mut connection = connection(answering(answer.as_bytes(), usize::MAX).await).await;
        let request = Request::builder().method(method).body(PeerBody::Text(None)).unwrap();
        send(&mut connection, request).await.unwrap();
        (&mut connection).collect().await.unwrap();
        assert_eq!(!connection.is_closed(), is_reusable, "{method} {answer:?}");
    }
}

#[tokio::test]
async fn nothing_is_sent_on_a_connection_that_has_closed_or_spoken() {
    for words in ["", "HTTP/1.1 408 Request Timeout\r\n\r\n"] {
        let (proxy, replica) = sockets().await;
        let mut replica = replica.into_std().unwrap();
        replica.write_all(words.as_bytes()).unwrap();
        let _open = (!words.is_empty()).then_some(replica);
        proxy.readable().await.unwrap();
        let outcome = send(&mut *connection(proxy).await, get()).await;
        assert!(matches!(outcome, Err(Http1Failure::Unsent)), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_reset_that_a_write_has_found_ends_a_refusal_and_breaks_a_success() {
    for (status, is_whole) in [(413, true), (200, false)] {
        let (proxy, mut replica) = sockets().await;
        let mut connection = connection(proxy).await;
        let answer = async move {
            replica.read_u8().await.unwrap();
            replica.write_all(format!("HTTP/1.0 {status} X\r\n\r\nsome").as_bytes()).await.unwrap();
            // Dropped with the request unread, it resets the connection.
        };
        let (head, ()) = tokio::join!(send(&mut connection, get()), answer);
        assert_eq!(head.unwrap().status(), status);
        connection.socket.write_all(b"more").await.unwrap();
        assert_eq!(connection.collect().await.is_ok(), is_whole, "{status}");
    }
}

/// With `REPLICA` for the replica's address.
async fn written(request: hyper::http::request::Builder, body: Option<&'static str>) -> String {
    let (proxy, mut replica) = sockets().await;
    let request = request.body(PeerBody::Text(body.map(Bytes::from))).unwrap();
    let ((head, body), mut connection) = (request.into_parts(), connection(proxy).await);
    let body = Upload::new(body, &Arc::default()).attempt().unwrap();
    connection.request.begin(&head, body, || connection.socket.peer_address()).unwrap();
    poll_fn(|context| connection.request.poll_send(&mut connection.socket, context)).await.unwrap();
    drop(connection);
    let mut text = String::new();
    replica.read_to_string(&mut text).await.unwrap();
    text.replace(&replica.local_addr().unwrap().to_string(), "REPLICA")
}

#[tokio::test]
async fn a_request_of_any_version_takes_the_form_of_http11() {
    let http2 = Request::get("http://shop?b").version(Version::HTTP_2).header("host", "other");
    assert_eq!(
        written(http2.header("cookie", "a=1").header("cookie", "b=2"), None).await,
        "GET /?b HTTP/1.1\r\nhost: shop\r\ncookie: a=1; b=2\r\n\r\n"
    );
    assert_eq!(
        written(Request::options("*").version(Version::HTTP_10), None).await,
        "OPTIONS * HTTP/1.1\r\nhost: REPLICA\r\n\r\n"
    );
}

#[tokio::test]
async fn a_requests_framing_is_that_of_the_body_that_follows() {
    let post = || Request::post("/").header("host", "a").header("content-length", "9");
    let start = "POST / HTTP/1.1\r\nhost: a\r\n";
    assert_eq!(written(post(), None).await, format!("{start}content-length: 0\r\n\r\n"));
    assert_eq!(written(post(), Some("hi")).await, format!("{start}content-length: 2\r\n\r\nhi"));
    assert_eq!(
        written(post().header("transfer-encoding", "gzip, chunked"), Some("hi")).await,
        format!("{start}transfer-encoding: gzip, chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n")
    );
}
