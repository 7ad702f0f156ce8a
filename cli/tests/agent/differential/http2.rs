//! The same exchanges in HTTP/2.

use std::{future::poll_fn, net::SocketAddr};

use h2::{RecvStream, SendStream, server::SendResponse};
use hyper::{HeaderMap, Request, Response, StatusCode, body::Bytes, header::HeaderValue};
use tokio::net::TcpStream;

use super::{
    Received,
    case::{Case, Fields, Framing, Message},
};

fn to_map(fields: &Fields) -> HeaderMap {
    let entry = |(name, value): &(String, Vec<u8>)| {
        (name.parse().unwrap(), HeaderValue::from_bytes(value).unwrap())
    };
    fields.iter().filter(|(name, _)| name != "host").map(entry).collect()
}

fn to_fields(map: &HeaderMap) -> Fields {
    map.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect()
}

fn headers_of((message, framing): &(Message, Framing)) -> HeaderMap {
    let mut headers = to_map(&message.headers);
    if *framing == Framing::Length {
        headers.insert("content-length", message.body.len().into());
    }
    headers
}

fn write_body(mut stream: SendStream<Bytes>, message: &Message, piece_bytes: usize) -> Option<()> {
    for piece in message.body.chunks(piece_bytes) {
        stream.send_data(Bytes::copy_from_slice(piece), false).ok()?;
    }
    if message.trailers.is_empty() {
        stream.send_data(Bytes::new(), true).ok()
    } else {
        stream.send_trailers(to_map(&message.trailers)).ok()
    }
}

async fn read_body(mut message: Message, mut stream: RecvStream) -> Option<Message> {
    while let Some(data) = stream.data().await {
        let data = data.ok()?;
        stream.flow_control().release_capacity(data.len()).ok()?;
        message.body.extend(data);
    }
    message.trailers = to_fields(&stream.trailers().await.ok()?.unwrap_or_default());
    Some(message.comparable())
}

fn head_of<B>(response: &Response<B>) -> Message {
    let (start, headers) = (response.status().as_str().into(), to_fields(response.headers()));
    Message { start, headers, ..Message::default() }
}

pub async fn ask(address: SocketAddr, case: &Case) -> Option<Vec<Message>> {
    let mut sender = crate::http::connect_http2(address).await;
    let (method, target) = str::from_utf8(&case.request.0.start).ok()?.split_once(' ')?;
    let request = Request::builder().method(method).uri(format!("http://shop.test{target}"));
    let mut request = request.body(()).ok()?;
    *request.headers_mut() = headers_of(&case.request);
    let is_bodiless = case.request.1 == Framing::None;
    let (mut response, stream) = sender.send_request(request, is_bodiless).ok()?;
    if !is_bodiless {
        write_body(stream, &case.request.0, case.piece_bytes)?;
    }
    let mut responses = Vec::new();
    while let Some(interim) = poll_fn(|context| response.poll_informational(context)).await {
        responses.push(head_of(&interim.ok()?).comparable());
    }
    let response = response.await.ok()?;
    responses.push(read_body(head_of(&response), response.into_body()).await?);
    Some(responses)
}

pub async fn serve(stream: TcpStream, received: Received) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut connection = h2::server::handshake(stream).await.ok()?;
    loop {
        let (request, respond) = connection.accept().await?.ok()?;
        tokio::spawn(answer(request, respond, received.clone()));
    }
}

async fn answer(
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    received: Received,
) -> Option<()> {
    let (head, body) = request.into_parts();
    let start = format!("{} {}", head.method, head.uri.path_and_query()?).into_bytes();
    let mut headers = to_fields(&head.headers);
    headers.push(("host".into(), head.uri.authority()?.as_str().into()));
    let request = read_body(Message { start, headers, ..Message::default() }, body).await?;
    let case = Case::draw(request.seed()?, false);
    received.lock().unwrap().insert(case.seed, request);
    for response in &case.responses {
        let mut head = Response::new(());
        *head.status_mut() = StatusCode::from_bytes(&response.0.start).ok()?;
        *head.headers_mut() = headers_of(response);
        if head.status().is_informational() {
            respond.send_informational(head).ok()?;
        } else if response.1 == Framing::None {
            respond.send_response(head, true).ok()?;
        } else {
            write_body(respond.send_response(head, false).ok()?, &response.0, case.piece_bytes)?;
        }
    }
    Some(())
}
