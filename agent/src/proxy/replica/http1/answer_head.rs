//! Reads the head of an HTTP/1 answer, and what it says of its body and its connection.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use httparse::{Header, ParserConfig, Status};
use hyper::{
    HeaderMap, Method, Response, StatusCode,
    ext::ReasonPhrase,
    header::{CONNECTION, CONTENT_LENGTH, HeaderName, HeaderValue, TRANSFER_ENCODING},
};

use super::{Http1Failure, Http1Failure::Malformed, body_decoder::BodyDecoder};
use crate::proxy::limits::{MAX_HEAD_BYTES, MAX_HEADERS};

/// Room for this many is on the stack.
const USUAL_HEADERS: usize = 64;

pub(super) struct AnswerHead {
    pub(super) response: Response<()>,
    pub(super) body: BodyDecoder,
    pub(super) keeps_alive: bool,
}

impl AnswerHead {
    /// Takes it from the start of `unread`; `None` until it is whole.
    pub(super) fn take(unread: &mut Bytes, method: &Method) -> Result<Option<Self>, Http1Failure> {
        if unread.is_empty() {
            return Ok(None);
        }
        let mut usual = [MaybeUninit::uninit(); USUAL_HEADERS];
        let mut many;
        let mut parsed = parse(unread, &mut usual);
        if matches!(parsed, Err(httparse::Error::TooManyHeaders)) {
            many = vec![MaybeUninit::uninit(); MAX_HEADERS];
            parsed = parse(unread, &mut many);
        }
        let parsed = parsed.map_err(|error| match error {
            httparse::Error::TooManyHeaders => Malformed("too many fields"),
            _ => Malformed("no head of HTTP/1"),
        });
        let (Status::Complete(length), parsed) = parsed? else { return Ok(None) };
        if length > MAX_HEAD_BYTES as usize {
            return Err(Malformed("a head that is too long"));
        }
        let head = Self::of(&parsed, unread, method)?;
        unread.advance(length);
        Ok(Some(head))
    }

    fn of(
        parsed: &httparse::Response<'_, '_>,
        source: &Bytes,
        method: &Method,
    ) -> Result<Self, Http1Failure> {
        let status = parsed.code.and_then(|code| StatusCode::from_u16(code).ok());
        let status = status.ok_or(Malformed("a status below 100"))?;
        let mut response = Response::new(());
        *response.status_mut() = status;
        if let Some(reason) = parsed.reason.filter(|it| Some(*it) != status.canonical_reason())
            && let Ok(reason) = ReasonPhrase::try_from(reason.as_bytes())
        {
            response.extensions_mut().insert(reason);
        }
        let (mut framing, headers) = (FramingFields::default(), response.headers_mut());
        headers.reserve(parsed.headers.len());
        for field in parsed.headers.iter() {
            let name = name_of(field)?;
            if framing.note(&name, field.value) {
                headers.append(name, value_of(field, source)?);
            }
        }
        let is_http11 = parsed.version == Some(1);
        let is_bodiless = method == Method::HEAD || matches!(status.as_u16(), ..200 | 204 | 304);
        let body = if is_bodiless { BodyDecoder::Ended } else { framing.decoder(is_http11)? };
        let keeps_alive = (is_http11 || framing.says_keep_alive)
            && !framing.says_close
            && body != BodyDecoder::UntilClose;
        Ok(Self { response, body, keeps_alive })
    }
}

fn parse<'h, 'b>(
    bytes: &'b [u8],
    fields: &'h mut [MaybeUninit<Header<'b>>],
) -> Result<(Status<usize>, httparse::Response<'h, 'b>), httparse::Error> {
    let mut parsed = httparse::Response::new(&mut []);
    let status = ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut parsed, bytes, fields)?;
    Ok((status, parsed))
}

/// What a head's fields say of where the body ends (RFC 9112, 6.3), and of what comes after.
#[derive(Default)]
struct FramingFields {
    length_bytes: Option<u64>,
    has_bad_length: bool,
    /// If there are transfer codings, whether the last is chunked.
    is_chunked: Option<bool>,
    says_close: bool,
    says_keep_alive: bool,
}

impl FramingFields {
    /// Returns whether the field says more than how this connection goes on.
    fn note(&mut self, name: &HeaderName, value: &[u8]) -> bool {
        let tokens = value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
        match *name {
            CONTENT_LENGTH => {
                for length_bytes in tokens.map(decimal) {
                    self.has_bad_length |= length_bytes.is_none()
                        || self.length_bytes.is_some() && self.length_bytes != length_bytes;
                    self.length_bytes = length_bytes;
                }
            }
            TRANSFER_ENCODING => {
                let is_chunked = |coding: &[u8]| coding.eq_ignore_ascii_case(b"chunked");
                self.is_chunked = tokens.rev().map(is_chunked).next();
            }
            CONNECTION => {
                let mut names_field = false;
                for token in tokens {
                    if token.eq_ignore_ascii_case(b"keep-alive") {
                        self.says_keep_alive = true;
                    } else if token.eq_ignore_ascii_case(b"close") {
                        self.says_close = true;
                    } else {
                        names_field = true;
                    }
                }
                return names_field;
            }
            _ => {}
        }
        true
    }

    fn decoder(&self, is_http11: bool) -> Result<BodyDecoder, Http1Failure> {
        match (self.is_chunked, self.length_bytes) {
            (Some(_), _) if !is_http11 => Err(Malformed("a transfer coding in HTTP/1.0")),
            (Some(true), _) => Ok(BodyDecoder::ChunkSize),
            (None, _) if self.has_bad_length => Err(Malformed("no single, valid length")),
            (None, Some(0)) => Ok(BodyDecoder::Ended),
            (None, Some(left_bytes)) => Ok(BodyDecoder::Length { left_bytes }),
            (Some(false), _) | (None, None) => Ok(BodyDecoder::UntilClose),
        }
    }
}

/// Without a sign. Nothing longer than a signed 64-bit number is taken for a length.
fn decimal(digits: &[u8]) -> Option<u64> {
    let digits = str::from_utf8(digits).ok().filter(|text| !text.starts_with(['+', '-']))?;
    digits.parse().ok().map(i64::unsigned_abs)
}

/// `fields` have been parsed from `source`.
pub(super) fn header_map(fields: &[Header<'_>], source: &Bytes) -> Result<HeaderMap, Http1Failure> {
    fields.iter().map(|field| Ok((name_of(field)?, value_of(field, source)?))).collect()
}

fn name_of(field: &Header<'_>) -> Result<HeaderName, Http1Failure> {
    HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| Malformed("a bad field name"))
}

fn value_of(field: &Header<'_>, source: &Bytes) -> Result<HeaderValue, Http1Failure> {
    let unfolded = |_| {
        let lines = field.value.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        HeaderValue::from_bytes(&lines.collect::<Vec<_>>().join(&b' '))
    };
    let value = HeaderValue::from_maybe_shared(source.slice_ref(field.value)).or_else(unfolded);
    value.map_err(|_| Malformed("a bad field value"))
}
