//! What a proxy changes in, and reads from, the head of a message.

use std::{net::SocketAddr, time::Duration};

use hyper::{
    HeaderMap, Request, StatusCode, Uri, Version,
    body::Body,
    header::{
        CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST, HeaderName, HeaderValue, TE,
        TRANSFER_ENCODING, UPGRADE,
    },
    http::request::Parts,
};

use super::raw_target::RawTarget;

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// RFC 9110, 7.6.1. Transfer-Encoding is dealt with apart, since it frames the body.
fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(name.as_str(), "connection" | "keep-alive" | "proxy-connection" | "te" | "upgrade")
}

pub(super) fn tokens(value: &HeaderValue) -> impl Iterator<Item = &str> {
    value.to_str().unwrap_or_default().split(',').map(str::trim)
}

fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    headers.get_all(name).iter().flat_map(tokens).any(|other| other.eq_ignore_ascii_case(token))
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let is_usual = |token: &&str| {
        token.eq_ignore_ascii_case("keep-alive") || token.eq_ignore_ascii_case("close")
    };
    let listed =
        headers.get_all(CONNECTION).iter().flat_map(tokens).filter(|token| !is_usual(token));
    let listed: Vec<HeaderName> = listed.filter_map(|token| token.parse().ok()).collect();
    for name in listed.iter().filter(|name| **name != HOST && **name != TRANSFER_ENCODING) {
        headers.remove(name);
    }
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        headers.remove(name);
    }
}

/// The values of all fields of that name, as one.
pub(super) fn joined(headers: &HeaderMap, name: &HeaderName, separator: &[u8]) -> Vec<u8> {
    headers.get_all(name).iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(separator)
}

/// Returns whether the request asks for an upgrade that we pass on.
pub(super) fn prepare_request(headers: &mut HeaderMap, client_ip: &HeaderValue) -> bool {
    let (mut upgrade, mut takes_trailers) = (None, false);
    if headers.keys().any(is_hop_by_hop) {
        // An upgrade to HTTP/2 is not passed on, since requests in the tunnel could not be timed.
        if has_token(headers, CONNECTION, "upgrade") && !has_token(headers, UPGRADE, "h2c") {
            upgrade = headers.get(UPGRADE).cloned();
        }
        takes_trailers = has_token(headers, TE, "trailers");
        remove_hop_by_hop(headers);
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if headers.append(&X_FORWARDED_FOR, client_ip.clone())
        && let Ok(clients) = HeaderValue::try_from(joined(headers, &X_FORWARDED_FOR, b", "))
    {
        headers.insert(&X_FORWARDED_FOR, clients);
    }
    let Some(protocol) = upgrade else { return false };
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocol);
    true
}

/// Gives a request the form of HTTP/2: a whole URI, and no Transfer-Encoding.
pub(super) fn to_http2(head: &mut Parts, replica: SocketAddr) {
    if head.version != Version::HTTP_2 {
        head.version = Version::HTTP_2;
        head.headers.remove(TRANSFER_ENCODING);
    }
    if head.uri.authority().is_some() {
        return;
    }
    let host = head.headers.remove(HOST);
    let host = host.as_ref().and_then(|host| host.to_str().ok()).map(str::to_owned);
    let target = head.extensions.get::<RawTarget>().map(RawTarget::percent_encoded);
    let uri = Uri::builder()
        .scheme("http")
        .authority(host.unwrap_or_else(|| replica.to_string()))
        .path_and_query(target.unwrap_or_else(|| head.uri.to_string()));
    if let Ok(uri) = uri.build() {
        head.uri = uri;
    }
}

/// gRPC-Web is not meant: it is plain HTTP, in any version.
pub(super) fn is_grpc<B>(request: &Request<B>) -> bool {
    let is_native =
        |kind: &HeaderValue| kind.as_bytes().get("application/grpc".len()) != Some(&b'-');
    request.version() == Version::HTTP_2
        && content(request.headers()) == Content::Grpc
        && request.headers().get(CONTENT_TYPE).is_some_and(is_native)
}

/// The deadline that a gRPC client has set: up to eight digits, and a unit.
pub(super) fn grpc_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok().filter(|text| text.len() <= 9)?;
    let (count, unit) = text.split_at(text.len().checked_sub(1)?);
    let unit = match unit {
        "H" => Duration::from_secs(3_600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * count.parse().ok()?)
}

pub(super) fn expects_continue(request: &Request<impl Body>) -> bool {
    let is_continue = |value: &HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"100-continue");
    !request.body().is_end_stream() && request.headers().get(EXPECT).is_some_and(is_continue)
}

pub(super) fn prepare_response(headers: &mut HeaderMap) {
    if !headers.keys().any(|name| is_hop_by_hop(name) || name == TRANSFER_ENCODING) {
        return;
    }
    remove_hop_by_hop(headers);
    if headers.remove(TRANSFER_ENCODING).is_some() {
        headers.remove(CONTENT_LENGTH);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Plain,
    Stream,
    /// A gRPC call, whose headers do not say whether it streams.
    Grpc,
}

pub(super) fn content(headers: &HeaderMap) -> Content {
    let value = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let is = |kind: &str| {
        value.get(..kind.len()).is_some_and(|start| start.eq_ignore_ascii_case(kind.as_bytes()))
    };
    if is("text/event-stream") || is("multipart/x-mixed-replace") {
        Content::Stream
    } else if is("application/grpc") {
        Content::Grpc
    } else {
        Content::Plain
    }
}

/// Both of the latter fail a request, but only the last speaks against its replica.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StatusClass {
    /// Any answer that is not a failure, 404 and NOT_FOUND too.
    Success,
    TooManyRequests,
    ServerError,
}

impl StatusClass {
    pub(super) fn of_http(status: StatusCode) -> Self {
        match status.as_u16() {
            429 => Self::TooManyRequests,
            500..600 => Self::ServerError,
            _ => Self::Success,
        }
    }

    /// By the HTTP status that each code maps to.
    pub(super) fn of_grpc(headers: &HeaderMap) -> Self {
        match headers.get(&GRPC_STATUS).map(HeaderValue::as_bytes) {
            Some(b"8") => Self::TooManyRequests,
            Some(b"2" | b"4" | b"12" | b"13" | b"14" | b"15") => Self::ServerError,
            _ => Self::Success,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn hop_by_hop_headers_stop_here_and_the_client_is_named() {
        let mut sent = headers(&[
            ("connection", "Upgrade, X-Hop, X-Forwarded-Proto"),
            ("upgrade", "h2c"),
            ("x-hop", "1"),
            ("te", "gzip, trailers"),
            ("x-forwarded-for", "192.0.2.1"),
            ("accept", "*/*"),
        ]);
        assert!(!prepare_request(&mut sent, &HeaderValue::from_static("192.0.2.2")));
        let kept =
            [("te", "trailers"), ("x-forwarded-for", "192.0.2.1, 192.0.2.2"), ("accept", "*/*")];
        assert_eq!(sent, headers(&kept));
    }

    #[test]
    fn a_grpc_deadline_is_read_and_a_malformed_one_is_none() {
        let read = |text| grpc_timeout(&headers(&[("grpc-timeout", text)]));
        assert_eq!([read("5M"), read("300000m")], [Some(Duration::from_secs(300)); 2]);
        assert!(read("99999999H").is_some());
        assert_eq!(["", "S", "5", "-1S", "123456789S"].map(read), [None; 5]);
    }
}
