//! What collectors put around a program's lines, taken off before any format is tried.

use std::{borrow::Cow, collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use serde_json::{Map, Value};

/// A name, and the pattern of a prefix. `TIME` is an RFC 3339 timestamp.
///
/// The group `time` is when the line was written, `origin` is its program or container, and `keep` is not taken off.
const PREFIXES: [(&str, &str); 12] = [
    ("kubectl's prefix", r"\[pod/[^/ ]+/(?<origin>[^\] ]+)\] "),
    ("the container runtime's prefix", r"(?<time>TIME) std(?:out|err) (?:F|(?<partial>P))(?: |$)"),
    (
        "Docker Compose's prefix",
        r"(?<origin>[A-Za-z][\w.-]*?)(?:[-_][0-9]+|\.[0-9]+\.\w+@[\w.-]+)? +\| (?<keep>[^|]*$|[^|]*\x22|.*\[GIN\])",
    ),
    (
        "stern's prefix",
        r"(?:[a-z0-9-]+ )?[a-z0-9-]+-(?:[a-z0-9]{5}|[0-9]+) (?<origin>[a-z][a-z0-9-]*) (?<keep>[\[{0-9])",
    ),
    (
        "syslog's prefix",
        r"(?:[0-9]+ )?<[0-9]+>1 (?<time>\S+) \S+ (?<origin>\S+) \S+ \S+ (?:-|(?:\[[^\]]*\])+) \x{feff}?",
    ),
    (
        "syslog's prefix",
        r"(?:<[0-9]+>)?(?<yearless>[A-Z][a-z]{2} +[0-9]+ [0-9:.]{8,})(?: \S+)?? TAG",
    ),
    ("syslog's prefix", r"(?:<[0-9]+>)?(?<time>TIME)(?: [\w.-]+)?? TAG"),
    (
        "the journal's prefix",
        r"(?:[A-Z][a-z]{2} (?<time>[0-9-]{10} [0-9:]{8}) \S+|\[ *[0-9.]+\]) [\w.-]+ TAG",
    ),
    ("the journal's prefix", r"(?<time>[0-9]{10}\.[0-9]{6}) [\w.-]+ TAG"),
    ("a leading timestamp", r"(?<stamp>)(?<time>TIME)[ \t]"),
    ("Caddy's console prefix", r"(?<time>[0-9/]{10} [0-9:.]+)\t\S+\thttp\.log\.access[^{]*"),
    ("text before the JSON", r"[^\x22{]*[ \t:](?<keep>\{\x22.*\}$)"),
];
const TIME: &str = r"[0-9]{4}-[0-9-]{5}T[0-9:.]{8,}(?:Z|[+-][0-9:]{4,5})";
/// Syslog's name of a program. Names in capitals are levels, such as `INFO:`.
const TAG: &str = r"(?<origin>[A-Z]*[a-z0-9][\w./@-]*)(?:\[[\w.]+\])?: ";

/// A JSON object that holds a line, as text or parsed.
struct Envelope {
    name: &'static str,
    line: &'static str,
    /// Whether programs also use the key for a message beside their own fields.
    is_common_key: bool,
}

const ENVELOPES: [Envelope; 7] = [
    Envelope { name: "Docker's JSON", line: "log", is_common_key: false },
    Envelope { name: "the journal's JSON", line: "MESSAGE", is_common_key: false },
    Envelope { name: "a collector's JSON", line: "textPayload", is_common_key: false },
    Envelope { name: "a collector's JSON", line: "message", is_common_key: true },
    Envelope { name: "a collector's JSON", line: "line", is_common_key: true },
    Envelope { name: "a collector's JSON", line: "jsonPayload", is_common_key: true },
    Envelope { name: "a collector's JSON", line: "log_processed", is_common_key: true },
];
const ENVELOPE_TIMES: [&str; 4] = ["time", "timestamp", "@timestamp", "__REALTIME_TIMESTAMP"];
const ENVELOPE_ORIGINS: [&str; 4] =
    ["/CONTAINER_NAME", "/SYSLOG_IDENTIFIER", "/kubernetes/container_name", "/container_name"];
/// Docker splits longer lines, and ends only the last piece with a line break.
const DOCKER_PIECE_BYTES: usize = 16 << 10;
const MAX_JOINED_BYTES: usize = 1 << 20;
const MAX_LAYERS: usize = 6;

static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let compile = |(_, pattern): &(&str, &str)| {
        let pattern = pattern.replace("TIME", TIME).replace("TAG", TAG);
        super::pattern(&format!(
            "^(?:{})",
            pattern.replace(r"\w", "[0-9A-Za-z_]").replace(r"\S", "[^ ]")
        ))
    };
    PREFIXES.iter().map(compile).collect()
});
static COLOURS: LazyLock<Regex> = LazyLock::new(|| super::pattern(r"\x1b\[[0-9;]*m"));

/// A line as its program wrote it, with what the wrappers told.
#[derive(Default)]
pub(super) struct Line {
    whole: String,
    start: usize,
    /// Where a leading timestamp begins, which may be the format's own.
    stamp_start: Option<usize>,
    pub(super) written: Option<String>,
    pub(super) origin: String,
    wrappers: Vec<&'static str>,
}

impl Line {
    pub(super) fn text(&self) -> &str {
        self.whole[self.start..].trim()
    }

    /// The text, and then the same with more of what only looked like a wrapper.
    pub(super) fn readings(&self) -> impl Iterator<Item = &str> {
        let wider = self
            .stamp_start
            .filter(|start| *start > 0)
            .into_iter()
            .chain((self.start > 0).then_some(0));
        [self.text()].into_iter().chain(wider.map(|start| self.whole[start..].trim()))
    }

    /// The names of the wrappers around the first `length` bytes of a reading.
    pub(super) fn wrappers(&self, length: usize) -> BTreeSet<&'static str> {
        let own = usize::from(length > self.text().len());
        self.wrappers[..self.wrappers.len().saturating_sub(own)].iter().copied().collect()
    }

    /// Takes off one prefix, and says whether the line goes on in the next.
    fn strip_prefix(&mut self) -> Option<bool> {
        let text = &self.whole[self.start..];
        let index = PATTERNS.iter().position(|pattern| pattern.is_match(text))?;
        let found = PATTERNS[index].captures(text)?;
        if let Some(time) = found.name("time") {
            self.written = Some(time.as_str().to_owned());
        } else if let Some(time) = found.name("yearless") {
            self.written = with_year(time.as_str());
        }
        if let Some(origin) = found.name("origin").filter(|_| self.origin.is_empty()) {
            self.origin = origin.as_str().to_owned();
        }
        if found.name("stamp").is_some() {
            self.stamp_start = Some(self.start);
        }
        self.wrappers.push(PREFIXES[index].0);
        self.start += found.name("keep").map_or(found[0].len(), |keep| keep.start());
        Some(found.name("partial").is_some())
    }

    /// Opens one envelope, and says whether the line goes on in the next.
    fn open_envelope(&mut self) -> Option<bool> {
        let text = self.text().trim_end_matches(',');
        let may_hold = |envelope: &Envelope| {
            text.match_indices(envelope.line).any(|(start, key)| {
                text[..start].ends_with('"') && text[start + key.len()..].starts_with('"')
            })
        };
        if !text.starts_with('{') || !ENVELOPES.iter().any(may_hold) {
            return None;
        }
        let object: Map<String, Value> = serde_json::from_str(text).ok()?;
        let has_own_fields = has_status(&object) || object.contains_key("httpRequest");
        let (envelope, inner) =
            ENVELOPES.iter().find_map(|envelope| match object.get(envelope.line)? {
                Value::String(inner) => {
                    let is_line = inner.trim_end().ends_with('}') || inner.contains(" HTTP/");
                    (!envelope.is_common_key || is_line && !has_own_fields)
                        .then(|| (envelope, inner.clone()))
                }
                parsed @ Value::Object(inner) if has_status(inner) && !has_own_fields => {
                    Some((envelope, parsed.to_string()))
                }
                _ => None,
            })?;
        if let Some(time) = ENVELOPE_TIMES.iter().find_map(|key| object.get(*key)) {
            self.written = Some(time.as_str().map_or_else(|| time.to_string(), str::to_owned));
        }
        let object = Value::Object(object);
        if let Some(origin) =
            ENVELOPE_ORIGINS.iter().find_map(|path| object.pointer(path)?.as_str())
        {
            self.origin = origin.to_owned();
        }
        let is_partial = inner.len() == DOCKER_PIECE_BYTES && !inner.ends_with('\n');
        self.wrappers.push(envelope.name);
        (self.whole, self.start, self.stamp_start) = (uncoloured(&inner).into_owned(), 0, None);
        Some(is_partial)
    }
}

fn has_status(object: &Map<String, Value>) -> bool {
    object.keys().any(|key| key.to_lowercase().contains("status") || key == "response_code")
}

fn uncoloured(text: &str) -> Cow<'_, str> {
    if text.contains('\x1b') { COLOURS.replace_all(text, "") } else { text.into() }
}

/// Classic syslog writes no year, and its readers take the present one.
fn with_year(time: &str) -> Option<String> {
    let [month, day, time] = time.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    Some(format!("{day} {month} {} {time}", jiff::Timestamp::now().strftime("%Y")))
}

/// Unwraps one file's lines, in order.
#[derive(Default)]
pub(super) struct Unwrapper {
    /// The first pieces of a line that the runtime split.
    pieces: String,
}

impl Unwrapper {
    /// `None` until the line is whole.
    pub(super) fn unwrap(&mut self, text: &str) -> Option<Line> {
        let mut line = Line { whole: uncoloured(text).into_owned(), ..Line::default() };
        for _ in 0..MAX_LAYERS {
            match line.open_envelope().or_else(|| line.strip_prefix()) {
                None => break,
                Some(true) => {
                    if self.pieces.len() < MAX_JOINED_BYTES {
                        self.pieces += &line.whole[line.start..];
                    }
                    return None;
                }
                Some(false) => line.whole.insert_str(line.start, &std::mem::take(&mut self.pieces)),
            }
        }
        Some(line)
    }
}
