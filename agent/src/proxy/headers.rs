//! What a proxy changes in, and reads from, the head of a message.

use std::net::SocketAddr;

use hyper::{
    HeaderMap, Request, StatusCode, Uri, Version,
    header::{
        CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HOST, HeaderName, HeaderValue, TE,
        TRANSFER_ENCODING, UPGRADE,
    },
};

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// RFC 9110, 7.6.1. Transfer-Encoding is dealt with apart, since it frames the body.
fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "upgrade"
    )
}

fn tokens(value: &HeaderValue) -> impl Iterator<Item = &str> {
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

fn join(headers: &mut HeaderMap, name: &HeaderName, separator: &[u8]) {
    if headers.get_all(name).iter().nth(1).is_some() {
        let values: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::from_bytes(&values.join(separator)) {
            headers.insert(name, joined);
        }
    }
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
    if headers.append(&X_FORWARDED_FOR, client_ip.clone()) {
        join(headers, &X_FORWARDED_FOR, b", ");
    }
    let Some(protocol) = upgrade else { return false };
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocol);
    true
}

/// Gives a request the form of HTTP/1.1: a path, a Host header and one line of cookies.
pub(super) fn to_http1<B>(request: &mut Request<B>, replica: SocketAddr) {
    if request.version() == Version::HTTP_2 {
        join(request.headers_mut(), &COOKIE, b"; ");
    }
    *request.version_mut() = Version::HTTP_11;
    let host = match request.uri().authority() {
        Some(authority) => authority.to_string(),
        None if request.headers().contains_key(HOST) => return,
        None => replica.to_string(),
    };
    if let Ok(host) = HeaderValue::try_from(host) {
        request.headers_mut().insert(HOST, host);
    }
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
}

/// A request that was made HTTP/1.1 for one replica stays so for the next.
pub(super) fn is_http2<B>(request: &Request<B>) -> bool {
    request.version() == Version::HTTP_2
}

pub(super) fn is_grpc<B>(request: &Request<B>) -> bool {
    is_http2(request) && content(request.headers()) == Content::Grpc
}

pub(super) fn prepare_response(headers: &mut HeaderMap) {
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

pub(super) fn is_failing_status(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

/// The codes that map to 5xx or 429. The others, such as NOT_FOUND, are answers.
pub(super) fn has_failing_grpc_status(headers: &HeaderMap) -> bool {
    let code = headers.get(&GRPC_STATUS).map(HeaderValue::as_bytes);
    matches!(code, Some(b"2" | b"4" | b"8" | b"12" | b"13" | b"14" | b"15"))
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
    fn an_http2_request_takes_the_form_of_http1() {
        let request = Request::get("http://shop/a?b").version(Version::HTTP_2);
        let mut request = request.header(COOKIE, "a=1").header(COOKIE, "b=2").body(()).unwrap();
        to_http1(&mut request, ([127, 0, 0, 1], 1).into());
        assert_eq!(request.uri(), "/a?b");
        assert_eq!(*request.headers(), headers(&[("host", "shop"), ("cookie", "a=1; b=2")]));
    }
}
