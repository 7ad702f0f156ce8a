//! Text in no known layout: words, which are numbered from 1 unless they are `key=value`.
//!
//! Words that can only be one thing also get its name: `request`, `method`, `status`, `time`, `msec` and `vhost`.

use super::record::Record;
use crate::input::Unit;

/// The last word again, which stays in place when an unquoted user agent shifts the others.
pub(super) const LAST: &str = "last";
/// The size that follows the status in the common log format.
pub(super) const SIZE: &str = "size";
const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "DELETE", "HEAD", "PATCH", "OPTIONS", "CONNECT", "TRACE"];
const MAX_WORDS: usize = 500;

/// The length of the first word, which ends at a space that is in neither quotes nor brackets.
pub(super) fn first_length(text: &str) -> usize {
    let (mut closer, mut is_escaped) = (None, false);
    for (index, byte) in text.bytes().enumerate() {
        match (closer, byte) {
            _ if is_escaped => {}
            (None, b' ' | b'\t') => return index,
            (None, b'"') => closer = Some(b'"'),
            (None, b'[') if index == 0 || text.as_bytes()[index - 1] == b'=' => closer = Some(b']'),
            _ if closer == Some(byte) => closer = None,
            _ => {}
        }
        is_escaped = !is_escaped && byte == b'\\' && closer.is_some();
    }
    text.len()
}

pub(super) fn split(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        let word;
        (word, text) = text.split_at(first_length(text));
        (!word.is_empty()).then_some(word)
    })
}

pub(super) fn bare(word: &str) -> &str {
    word.trim_matches(['"', '[', ']', '(', ')', ',', ';'])
}

fn is_key(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// Whether two words are one value: a date and a time, a number and its unit, a key and its value, or nginx's list of tries.
fn belong_together(word: &str, next: &str) -> bool {
    let value = word.rsplit('=').next().unwrap_or(word).trim_start_matches('(');
    let is_digit = |c: char| c.is_ascii_digit();
    if let Some(key) = word.strip_suffix(':') {
        return is_key(key) && key.starts_with(char::is_lowercase) && next.starts_with(is_digit);
    }
    value.starts_with(is_digit)
        && (value.len() == 10
            && value.matches(['-', '/']).count() == 2
            && next.matches(':').count() == 2
            || value.ends_with(',')
                && value.contains('.')
                && next.starts_with(is_digit)
                && next.contains('.')
            || Unit::from_word(bare(next)).is_some() && value.parse::<f64>().is_ok())
}

fn joined_words(text: &str) -> Vec<&str> {
    let is_ltsv = text.contains('\t') && text.split('\t').all(|cell| keyed(cell).is_some());
    if is_ltsv {
        return text.split('\t').take(MAX_WORDS).collect();
    }
    let (mut words, mut start, mut rest) = (Vec::<&str>::new(), 0, text.trim_start());
    while !rest.is_empty() && words.len() < MAX_WORDS {
        let (offset, length) = (text.len() - rest.len(), first_length(rest));
        match words.last_mut() {
            Some(last) if last.len() < 100 && belong_together(last, &rest[..length]) => {
                *last = &text[start..offset + length];
            }
            _ => {
                start = offset;
                words.push(&rest[..length]);
            }
        }
        rest = rest[length..].trim_start();
    }
    words
}

fn keyed(word: &str) -> Option<(&str, &str)> {
    let (key, value) = word.split_once(['=', ':'])?;
    let is_address =
        word[key.len()..].starts_with(':') && (key.contains('.') || value.starts_with("//"));
    (is_key(key) && !is_address).then_some((key, bare(value.trim_start())))
}

pub(super) fn is_status(value: &str) -> bool {
    matches!(value.parse::<u16>(), Ok(0 | 100..1_000)) && matches!(value.len(), 1 | 3)
}

fn is_time(value: &str) -> bool {
    let has = |least: usize, class: fn(char) -> bool| value.matches(class).count() >= least;
    (17..40).contains(&value.len())
        && !value.contains(['"', '='])
        && has(2, |c| c == ':')
        && has(2, |c| matches!(c, '/' | '-' | ' '))
        && has(10, |c| c.is_ascii_digit())
}

fn is_unix_time(value: &str) -> bool {
    value.split_once('.').is_some_and(|(whole, _)| whole.len() == 10)
        && value.parse::<f64>().is_ok()
}

/// The request line, or the quoted nonsense that a client sent in its place.
fn find_request(words: &[&str]) -> Option<usize> {
    let is_quoted = |word: &str| word.starts_with('"') || word.contains("=\"");
    words.iter().position(|word| is_quoted(word) && word.contains(" HTTP/")).or_else(|| {
        let time = words.iter().position(|word| word.starts_with('[') && is_time(bare(word)))?;
        let is_request = |pair: &[&str]| pair[0].starts_with('"') && is_status(bare(pair[1]));
        Some(time + words[time..].windows(2).position(is_request)?)
    })
}

pub(super) fn record(text: &str) -> Record<'_> {
    let mut record = Record::default();
    // nginx's error log quotes the request too.
    if text.contains(", client: ") {
        return record;
    }
    let words = joined_words(text);
    let request = find_request(&words);
    let method = request.or_else(|| words.iter().position(|word| METHODS.contains(&bare(word))));
    let has_status_key = words.iter().any(|word| word.starts_with("status"));
    let status = method.filter(|_| !has_status_key).and_then(|method| {
        (method + 1..words.len()).chain((0..method).rev()).find(|index| {
            is_status(bare(words[*index]))
                && words[*index] != "0"
                && words.get(index + 1) != Some(&"bytes")
        })
    });
    let status = request
        .map(|index| index + 1)
        .filter(|next| words.get(*next).is_some_and(|word| is_status(bare(word))))
        .or(status);
    let follows_request =
        status.filter(|status| request.is_some_and(|request| request + 1 == *status));

    let mut names = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let (key, value) =
            keyed(bare(word)).map_or((None, bare(word)), |(key, value)| (Some(key), value));
        let is_size = follows_request.is_some_and(|status| status + 1 == index)
            && value.parse::<u64>().is_ok();
        match key {
            Some(key) => record.push(key, value),
            None if status == Some(index) => record.push("status", value),
            None if is_size => record.push(SIZE, value),
            None => {
                record.push((index + 1).to_string(), value);
                names.extend((index + 1 == words.len()).then_some((LAST, value)));
            }
        }
        let is_vhost =
            index == 0 && words.get(1).is_some_and(|next| next.parse::<std::net::IpAddr>().is_ok());
        let name = match () {
            () if request == Some(index) => "request",
            () if method == Some(index) => "method",
            () if is_time(value) => "time",
            () if is_unix_time(value) => "msec",
            () if is_vhost && key.is_none() && word.contains('.') => "vhost",
            () => continue,
        };
        names.push((name, value));
    }
    for (name, value) in names {
        record.push(name, value);
    }
    record
}
