//! Text access logs: nginx, Apache and Envoy.

use super::{Entry, fields::was_served};
use crate::input::{Clock, Fault};

const NOT_A_REQUEST: Fault = Fault::Skip("is not a request");
const LATENCY_KEYS: [&str; 4] = ["rt", "request_time", "reqtime", "req_time"];
/// After Envoy's request come the status, flags, and bytes received and sent.
const ENVOY_DURATION: usize = 4;
/// Istio puts details, the termination and a failure reason after the flags.
const ISTIO_DURATION: usize = 7;

/// Splits at spaces, but not within quotes or brackets, which stay on their word.
fn words(line: &str) -> Vec<&str> {
    let (mut words, mut start, mut closer, mut is_escaped) = (Vec::new(), 0, None, false);
    for (index, byte) in line.bytes().enumerate() {
        match (closer, byte) {
            _ if is_escaped => {}
            (None, b' ' | b'\t') => {
                words.push(&line[std::mem::replace(&mut start, index + 1)..index])
            }
            (None, b'"') => closer = Some(b'"'),
            (None, b'[') => closer = Some(b']'),
            _ if closer == Some(byte) => closer = None,
            _ => {}
        }
        is_escaped = !is_escaped && byte == b'\\' && closer.is_some();
    }
    words.push(&line[start..]);
    words.retain(|word| !word.is_empty());
    words
}

fn bare(word: &str) -> &str {
    word.trim_matches(['"', '[', ']', ','])
}

/// nginx writes both `$msec` and `$request_time` with exactly three decimals.
fn nginx_seconds(word: &str) -> Option<f64> {
    let (whole, fraction) = bare(word).split_once('.')?;
    (fraction.len() == 3 && whole.parse::<u64>().is_ok()).then(|| bare(word).parse().ok())?
}

pub(super) fn parse(line: &str, clock: &mut Clock) -> Result<Option<Entry>, Fault> {
    let words = words(line);
    let is_status = |word: &str| word == "0" || word.len() == 3 && word.parse::<u16>().is_ok();
    let request =
        words.windows(2).position(|pair| pair[0].starts_with('"') && is_status(bare(pair[1])));
    let request = request
        .or_else(|| words.iter().position(|word| word.contains(" HTTP/") && word.starts_with('"')));
    let (before, after) = words.split_at(request.ok_or(NOT_A_REQUEST)?);
    let after = &after[1..];
    let is_served = was_served(bare(after.first().ok_or(NOT_A_REQUEST)?));

    let msec = words
        .iter()
        .filter_map(|word| nginx_seconds(word.rsplit('=').next()?))
        .find(|number| *number > 1e9);
    let could_be_time = |word: &&&str| word.len() >= 19 && word.contains(':');
    let written = before.iter().filter(could_be_time).find_map(|word| clock.read(bare(word)).ok());
    let stamp_s = msec.or(written).ok_or(Fault::Skip("has no readable time"))?;

    let whole = |index: usize| after.get(index)?.parse::<u64>().ok().map(|number| number as f64);
    let is_envoy = before.len() == 1 && before[0].ends_with("Z]");
    let (latency_s, marks_end) = if is_envoy {
        (
            whole(if whole(2).is_some() { ENVOY_DURATION } else { ISTIO_DURATION })
                .map(|ms| ms / 1e3),
            false,
        )
    } else if let Some(seconds) = request_time(&words) {
        (Some(seconds), true)
    } else {
        (apache_microseconds(after).map(|us| us / 1e6), false)
    };
    Ok(Some(Entry { stamp_s, marks_end, latency_s, is_served }))
}

fn request_time(words: &[&str]) -> Option<f64> {
    let keyed = words.iter().find_map(|word| {
        let (key, value) = bare(word).split_once(['=', ':'])?;
        LATENCY_KEYS.contains(&key).then(|| nginx_seconds(value))?
    });
    keyed.or_else(|| {
        words.iter().filter_map(|word| nginx_seconds(word)).find(|seconds| *seconds < 1e9)
    })
}

/// `%D`: the only whole number after the status and the size. Two would be `%I %O`.
fn apache_microseconds(after_request: &[&str]) -> Option<f64> {
    let mut numbers = after_request.iter().skip(2).filter_map(|word| word.parse::<u64>().ok());
    numbers.next().filter(|_| numbers.next().is_none()).map(|number| number as f64)
}
