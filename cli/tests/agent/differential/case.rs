//! One exchange, drawn from a seed, in terms that both protocols share.

use std::fmt;

use fastrand::Rng;

pub type Fields = Vec<(String, Vec<u8>)>;

/// What a proxy may change: fields of one hop, the framing, and the client's address.
const NOT_COMPARED: [&str; 5] =
    ["connection", "transfer-encoding", "content-length", "te", "x-forwarded-for"];

#[derive(Clone, Default, PartialEq)]
pub struct Message {
    /// A method and a target, or a status.
    pub start: Vec<u8>,
    pub headers: Fields,
    pub body: Vec<u8>,
    pub trailers: Fields,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    None,
    Length,
    Chunks,
    /// An HTTP/1 response that ends with its connection.
    Close,
}

pub struct Case {
    pub seed: u64,
    pub request: (Message, Framing),
    /// Interim ones, and then the final one.
    pub responses: Vec<(Message, Framing)>,
    /// Writes and chunks are of at most this size.
    pub piece_bytes: usize,
    pub half_closes: bool,
}

impl Message {
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(other, _)| other == name)?;
        str::from_utf8(value).ok()
    }

    pub fn seed(&self) -> Option<u64> {
        self.header("x-seed")?.parse().ok()
    }

    /// The order of fields matters only among those of one name.
    pub fn comparable(mut self) -> Self {
        self.headers.retain(|(name, _)| !NOT_COMPARED.contains(&name.as_str()));
        self.headers.sort_by(|a, b| a.0.cmp(&b.0));
        self
    }
}

impl fmt::Display for Message {
    fn fmt(&self, output: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            output,
            "{:.200}, {} bytes",
            self.start.escape_ascii().to_string(),
            self.body.len()
        )?;
        for (name, value) in self.headers.iter().take(30).chain(&self.trailers) {
            write!(output, "\n  {name}: {:.60}", value.escape_ascii().to_string())?;
        }
        Ok(())
    }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn text(random: &mut Rng, alphabet: &[u8], length: usize) -> Vec<u8> {
    (0..length).map(|_| pick(random, alphabet)).collect()
}

fn field(name: &str, value: impl Into<Vec<u8>>) -> (String, Vec<u8>) {
    (name.to_owned(), value.into())
}

fn fields(random: &mut Rng, large_name: &str) -> Fields {
    let mut fields: Fields = (0..pick(random, &[0, 3, 10, 120, 400]))
        .map(|_| {
            let length = pick(random, &[0, 1, 20, 60]);
            let value = text(random, b"abc019,;=\"<>/\xe9", length);
            (format!("x-{}", random.u32(..200)), value)
        })
        .collect();
    let length = pick(random, &[5, 5, 17_000, 40_000]);
    fields.push((large_name.to_owned(), text(random, b"abc=", length)));
    fields
}

fn with_body(random: &mut Rng, mut message: Message, framing: Framing) -> (Message, Framing) {
    if framing != Framing::None {
        message.body = vec![0; pick(random, &[0, 1, 900, 16_384, 70_000, 300_000])];
        random.fill(&mut message.body);
    }
    if framing == Framing::Chunks && random.bool() {
        message.headers.push(field("trailer", "x-sum"));
        message.trailers.push(field("x-sum", message.body.len().to_string()));
    }
    (message, framing)
}

impl Case {
    /// With `is_http1_only`, it may use what HTTP/2 has no form for.
    pub fn draw(seed: u64, is_http1_only: bool) -> Self {
        use Framing::*;
        let random = &mut Rng::with_seed(seed);
        let methods =
            ["GET", "GET", "HEAD", "POST", "POST", "PUT", "DELETE", "OPTIONS", "M-SEARCH"];
        let method = pick(random, &methods);
        let path = pick(random, &["/", "//a/../b", "/%2F%zz;v=1", "/a:b@c/*"]);
        let alphabet: &[u8] = if is_http1_only { b"a=&%\"<>`{}|\\^[]\xe9" } else { b"a=&%+?/" };
        let length = pick(random, &[0, 10, 10, 9_000]);
        let start =
            [format!("{method} {path}?").into_bytes(), text(random, alphabet, length)].concat();
        let mut headers = fields(random, "cookie");
        headers.extend([field("host", "shop.test"), field("x-seed", seed.to_string())]);
        headers.push(field("te", "trailers"));
        let kinds = ["text/plain", "application/grpc-web+proto", "text/event-stream"];
        headers.push(field("content-type", pick(random, &kinds)));
        let framing = match method {
            "HEAD" => None,
            "GET" => pick(random, &[None, None, None, Length, Chunks]),
            _ => pick(random, &[None, Length, Chunks]),
        };
        let request = with_body(random, Message { start, headers, ..Message::default() }, framing);

        let hints = Message {
            start: "103".into(),
            headers: vec![field("link", "</a.css>; rel=preload")],
            ..Message::default()
        };
        let mut responses = vec![(hints, None); pick(random, &[0, 0, 1, 2])];
        let status = pick(random, &["200", "200", "204", "206", "304", "404", "429", "500", "599"]);
        let mut headers = fields(random, "set-cookie");
        headers.push(field("content-type", pick(random, &kinds)));
        let framing = match (method, status) {
            ("HEAD", _) | (_, "204" | "304") => None,
            _ => pick(random, &[Length, Chunks, Close]),
        };
        let last = Message { start: status.into(), headers, ..Message::default() };
        responses.push(with_body(random, last, framing));
        let piece_bytes = pick(random, &[700, 5_000, 1 << 20]);
        Self { seed, request, responses, piece_bytes, half_closes: random.u8(..4) == 0 }
    }
}
