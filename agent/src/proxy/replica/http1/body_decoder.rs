//! Reads the body of an HTTP/1 answer out of its framing.

use bytes::{Buf, Bytes};
use httparse::Status;
use hyper::body::{Frame, SizeHint};

use super::{Http1Failure, Http1Failure::Malformed, answer_head::header_map};
use crate::proxy::limits::MAX_HEADERS;

/// What comes next on the connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum BodyDecoder {
    Length { left_bytes: u64 },
    UntilClose,
    ChunkSize,
    Chunk { left_bytes: u64 },
    ChunkEnd,
    Trailers,
    Ended,
}

impl BodyDecoder {
    /// Takes a frame from the start of `unread`; `None` if more has to be read, or it has ended.
    pub(super) fn take(
        &mut self,
        unread: &mut Bytes,
    ) -> Result<Option<Frame<Bytes>>, Http1Failure> {
        while let Some(first) = unread.first() {
            match self {
                Self::Length { left_bytes } | Self::Chunk { left_bytes } => {
                    let count = (*left_bytes).min(unread.len() as u64);
                    *left_bytes -= count;
                    *self = match *self {
                        Self::Length { left_bytes: 0 } => Self::Ended,
                        Self::Chunk { left_bytes: 0 } => Self::ChunkEnd,
                        unfinished => unfinished,
                    };
                    return Ok(Some(Frame::data(unread.split_to(count as usize))));
                }
                Self::UntilClose => return Ok(Some(Frame::data(std::mem::take(unread)))),
                Self::ChunkSize => {
                    // httparse would take an empty line for the last chunk.
                    let parsed = httparse::parse_chunk_size(unread).ok();
                    let parsed = parsed.filter(|_| first.is_ascii_hexdigit());
                    let Status::Complete((length, left_bytes)) =
                        parsed.ok_or(Malformed("a bad chunk size"))?
                    else {
                        break;
                    };
                    skip_lines(unread, length)?;
                    *self =
                        if left_bytes == 0 { Self::Trailers } else { Self::Chunk { left_bytes } };
                }
                Self::ChunkEnd | Self::Trailers if unread.starts_with(b"\r\n") => {
                    unread.advance(2);
                    *self = if *self == Self::ChunkEnd { Self::ChunkSize } else { Self::Ended };
                }
                Self::ChunkEnd if **unread == *b"\r" => break,
                Self::ChunkEnd => return Err(Malformed("a chunk that is longer than its size")),
                Self::Trailers => return self.take_trailers(unread),
                Self::Ended => break,
            }
        }
        Ok(None)
    }

    #[cold]
    fn take_trailers(&mut self, unread: &mut Bytes) -> Result<Option<Frame<Bytes>>, Http1Failure> {
        let mut fields = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
        let parsed = httparse::parse_headers(unread, &mut fields);
        let Status::Complete((length, fields)) = parsed.map_err(|_| Malformed("bad trailers"))?
        else {
            return Ok(None);
        };
        let trailers = header_map(fields, unread)?;
        skip_lines(unread, length)?;
        *self = Self::Ended;
        Ok(Some(Frame::trailers(trailers)))
    }

    pub(super) fn note_close(&mut self) -> Result<(), Http1Failure> {
        if *self != Self::UntilClose {
            return Err(Http1Failure::Closed);
        }
        *self = Self::Ended;
        Ok(())
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        match *self {
            Self::Length { left_bytes } => SizeHint::with_exact(left_bytes),
            Self::Ended => SizeHint::with_exact(0),
            _ => SizeHint::default(),
        }
    }
}

/// httparse lets a bare LF pass, which leaves it in doubt where a chunked body ends (RFC 9112, 7.1).
fn skip_lines(unread: &mut Bytes, length: usize) -> Result<(), Http1Failure> {
    let mut lines = unread[..length].split_inclusive(|byte| *byte == b'\n');
    if !lines.all(|line| line.ends_with(b"\r\n")) {
        return Err(Malformed("a bare LF among its chunks"));
    }
    unread.advance(length);
    Ok(())
}
