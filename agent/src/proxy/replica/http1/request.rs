//! Writes a request of either protocol as HTTP/1.1.

use std::{
    io::{self, Write},
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::{
    HeaderMap, Version,
    body::{Body, Frame},
    header::{self, CONTENT_LENGTH, COOKIE, HOST, HeaderName, TRAILER, TRANSFER_ENCODING},
    http::request::Parts,
};
use tokio::io::AsyncWrite;

use super::Http1Failure;
use crate::proxy::{headers, raw_target::RawTarget, upload::UploadAttempt};

/// No more of a body is taken from its client while this much waits for the replica.
const MAX_QUEUED_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct RequestWriter {
    queued: Vec<u8>,
    /// Of `queued`.
    written: usize,
    /// Until all of it is queued.
    body: Option<(UploadAttempt, Framing)>,
}

enum Framing {
    Length { left_bytes: u64 },
    Chunked { announced_trailers: Vec<HeaderName> },
}

impl RequestWriter {
    /// `replica` is the host of a request that names none.
    pub(super) fn begin(
        &mut self,
        head: &Parts,
        body: UploadAttempt,
        replica: impl FnOnce() -> io::Result<SocketAddr>,
    ) -> io::Result<()> {
        let output = &mut self.queued;
        write_request_line(head, output);
        let authority = head.uri.authority();
        let (mut has_host, mut has_length) = (false, false);
        let mut has_cookies_to_join = false;
        for (name, value) in &head.headers {
            match *name {
                // These are written below, to agree with the body that really follows.
                CONTENT_LENGTH => has_length = true,
                TRANSFER_ENCODING => {}
                HOST if authority.is_some() => {}
                COOKIE if head.version == Version::HTTP_2 => has_cookies_to_join = true,
                _ => {
                    has_host |= name == HOST;
                    write_field(name, value.as_bytes(), output);
                }
            }
        }
        match authority {
            Some(authority) => write_field(&HOST, authority.as_str().as_bytes(), output),
            None if has_host => {}
            None => write_field(&HOST, replica()?.to_string().as_bytes(), output),
        }
        if has_cookies_to_join {
            write_field(&COOKIE, &headers::joined(&head.headers, &COOKIE, b"; "), output);
        }
        if !body.is_end_stream() {
            let framing = Framing::announce(&head.headers, body.size_hint().exact(), output)?;
            self.body = (!framing.is_full()).then_some((body, framing));
        } else if has_length {
            write_field(&CONTENT_LENGTH, b"0", output);
        }
        output.extend_from_slice(b"\r\n");
        Ok(())
    }

    pub(super) fn is_sent(&self) -> bool {
        self.body.is_none() && self.queued.is_empty()
    }

    pub(super) fn poll_send(
        &mut self,
        socket: &mut (impl AsyncWrite + Unpin),
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Http1Failure>> {
        while !self.is_sent() {
            self.queue_body(context)?;
            if self.queued.is_empty() && self.body.is_some() {
                return Poll::Pending;
            }
            while self.written < self.queued.len() {
                let rest = &self.queued[self.written..];
                self.written += ready!(Pin::new(&mut *socket).poll_write(context, rest))?;
            }
            self.queued.clear();
            self.written = 0;
        }
        Poll::Ready(Ok(()))
    }

    fn queue_body(&mut self, context: &mut Context<'_>) -> Result<(), Http1Failure> {
        while let Some((body, framing)) = &mut self.body
            && self.queued.len() < MAX_QUEUED_BYTES
            && let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(context)
        {
            let frame = frame.transpose().map_err(|_| Http1Failure::Upload)?;
            let trailers = match frame.map(Frame::into_data) {
                Some(Ok(data)) => {
                    framing.write_data(&data, &mut self.queued)?;
                    if !body.is_end_stream() && !framing.is_full() {
                        continue;
                    }
                    None
                }
                Some(Err(frame)) => frame.into_trailers().ok(),
                None => None,
            };
            framing.write_end(&trailers.unwrap_or_default(), &mut self.queued)?;
            self.body = None;
        }
        Ok(())
    }
}

impl Framing {
    /// Chooses it, and writes the field that says so.
    fn announce(fields: &HeaderMap, bytes: Option<u64>, output: &mut Vec<u8>) -> io::Result<Self> {
        let stated_bytes = || fields.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        if fields.contains_key(TRANSFER_ENCODING) {
            // The client's side has checked that the last coding is chunked.
            let codings = headers::joined(fields, &TRANSFER_ENCODING, b", ");
            write_field(&TRANSFER_ENCODING, &codings, output);
        } else if let Some(left_bytes) = bytes.or_else(stated_bytes) {
            write!(output, "content-length: {left_bytes}\r\n")?;
            return Ok(Self::Length { left_bytes });
        } else {
            write_field(&TRANSFER_ENCODING, b"chunked", output);
        }
        let announced = fields.get_all(TRAILER).iter().flat_map(headers::tokens);
        let announced = announced.filter_map(|name| name.parse().ok());
        Ok(Self::Chunked { announced_trailers: announced.filter(may_be_trailer).collect() })
    }

    /// An HTTP/2 client may end its stream later, which the replica does not wait for.
    fn is_full(&self) -> bool {
        matches!(self, Self::Length { left_bytes: 0 })
    }

    fn write_data(&mut self, data: &Bytes, output: &mut Vec<u8>) -> Result<(), Http1Failure> {
        match self {
            Self::Length { left_bytes } => {
                let left = left_bytes.checked_sub(data.len() as u64);
                *left_bytes = left.ok_or(Http1Failure::Upload)?;
                output.extend_from_slice(data);
            }
            // An empty chunk would end the body.
            Self::Chunked { .. } if data.is_empty() => {}
            Self::Chunked { .. } => {
                write!(output, "{:X}\r\n", data.len())?;
                output.extend_from_slice(data);
                output.extend_from_slice(b"\r\n");
            }
        }
        Ok(())
    }

    fn write_end(&self, trailers: &HeaderMap, output: &mut Vec<u8>) -> Result<(), Http1Failure> {
        match self {
            Self::Length { left_bytes: 0 } => {}
            Self::Length { .. } => return Err(Http1Failure::Upload),
            Self::Chunked { announced_trailers } => {
                output.extend_from_slice(b"0\r\n");
                for (name, value) in trailers {
                    if announced_trailers.contains(name) {
                        write_field(name, value.as_bytes(), output);
                    }
                }
                output.extend_from_slice(b"\r\n");
            }
        }
        Ok(())
    }
}

/// RFC 9110, 6.5.1: not what frames, routes or authorises a message, or says how to read it.
fn may_be_trailer(name: &HeaderName) -> bool {
    !matches!(
        *name,
        CONTENT_LENGTH
            | TRANSFER_ENCODING
            | TRAILER
            | HOST
            | header::TE
            | header::MAX_FORWARDS
            | header::CACHE_CONTROL
            | header::AUTHORIZATION
            | header::SET_COOKIE
            | header::CONTENT_TYPE
            | header::CONTENT_ENCODING
            | header::CONTENT_RANGE
    )
}

fn write_request_line(head: &Parts, output: &mut Vec<u8>) {
    output.extend_from_slice(head.method.as_str().as_bytes());
    output.push(b' ');
    if let Some(RawTarget(target)) = head.extensions.get() {
        output.extend_from_slice(target);
    } else {
        let path = head.uri.path();
        output.extend_from_slice(if path.is_empty() { "/" } else { path }.as_bytes());
        if let Some(query) = head.uri.query() {
            output.push(b'?');
            output.extend_from_slice(query.as_bytes());
        }
    }
    output.extend_from_slice(b" HTTP/1.1\r\n");
}

fn write_field(name: &HeaderName, value: &[u8], output: &mut Vec<u8>) {
    output.extend_from_slice(name.as_str().as_bytes());
    output.extend_from_slice(b": ");
    output.extend_from_slice(value);
    output.extend_from_slice(b"\r\n");
}
