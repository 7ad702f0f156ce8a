//! Request targets that servers accept and `http::Uri` does not, such as a query with a raw `"`.
//!
//! Those bytes are masked before hyper reads the request line, and restored when it is written.

use bytes::Bytes;

const MASK: u8 = b'_';

fn is_refused(byte: u8) -> bool {
    matches!(byte, b'"' | b'<' | b'>' | b'`' | b'#' | 0x80..)
}

/// A request's target as its client sent it. The request's `Uri` has the same length.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RawTarget(pub(super) Bytes);

impl RawTarget {
    pub(super) fn is_masked_as(&self, target: &str) -> bool {
        self.0.iter().map(|byte| if is_refused(*byte) { MASK } else { *byte }).eq(target.bytes())
    }

    /// For HTTP/2, where the target has to be a `Uri`.
    pub(super) fn percent_encoded(&self) -> String {
        let encode = |byte: &u8| match *byte {
            byte if is_refused(byte) => format!("%{byte:02X}"),
            byte => char::from(byte).to_string(),
        };
        self.0.iter().map(encode).collect()
    }
}

/// Follows one request line, which may come in any pieces.
#[derive(Default)]
pub(super) struct TargetMasker {
    part: LinePart,
    target: Vec<u8>,
    has_masked: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum LinePart {
    #[default]
    Method,
    Target,
    Rest,
}

impl TargetMasker {
    pub(super) fn expect_request_line(&mut self) {
        (self.part, self.has_masked) = (LinePart::Method, false);
        self.target.clear();
    }

    /// Returns the target once it is whole, if any of it was masked.
    pub(super) fn mask(&mut self, mut bytes: &mut [u8]) -> Option<RawTarget> {
        if self.part == LinePart::Method {
            let end = bytes.iter().position(|byte| !matches!(byte, b'A'..=b'Z' | b'-' | b'_'))?;
            self.part = if bytes[end] == b' ' { LinePart::Target } else { LinePart::Rest };
            bytes = &mut bytes[end + 1..];
        }
        if self.part == LinePart::Target && *self.target.first().or(bytes.first())? != b'/' {
            self.part = LinePart::Rest;
        }
        if self.part == LinePart::Rest {
            return None;
        }
        let (mut length, mut has_refused) = (0, false);
        for byte in bytes.iter().take_while(|byte| **byte > b' ') {
            (length, has_refused) = (length + 1, has_refused | is_refused(*byte));
        }
        self.target.extend_from_slice(&bytes[..length]);
        if has_refused {
            self.has_masked = true;
            for byte in bytes[..length].iter_mut().filter(|byte| is_refused(**byte)) {
                *byte = MASK;
            }
        }
        if length == bytes.len() {
            return None;
        }
        self.part = LinePart::Rest;
        self.has_masked.then(|| RawTarget(Bytes::copy_from_slice(&self.target)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_target_is_masked_wherever_the_line_is_cut() {
        let sent = b"GET /a?q=\"<\xe9>\" HTTP/1.1\r\nIf-Match: \"1\"\r\n\r\n";
        for cut in 0..sent.len() {
            let (mut masker, mut bytes) = (TargetMasker::default(), *sent);
            let (first, second) = bytes.split_at_mut(cut);
            let target = masker.mask(first).xor(masker.mask(second)).unwrap();
            assert_eq!(&bytes, b"GET /a?q=_____ HTTP/1.1\r\nIf-Match: \"1\"\r\n\r\n");
            assert!(target.is_masked_as("/a?q=_____"));
            assert_eq!(target.percent_encoded(), "/a?q=%22%3C%E9%3E%22");
        }
    }

    #[test]
    fn a_line_that_is_no_request_line_is_left_alone() {
        for sent in ["If-Match: \"1\"\r\n", "TAG \"1\"\r\n", "GET /plain HTTP/1.1\r\n"] {
            let mut bytes = sent.as_bytes().to_vec();
            assert_eq!(TargetMasker::default().mask(&mut bytes), None);
            assert_eq!(bytes, sent.as_bytes());
        }
    }
}
