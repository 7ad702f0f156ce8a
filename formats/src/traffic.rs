//! Reads traffic from whatever recorded it. `docs/backtest.md` lists the formats.

mod access_log;
mod csv;
mod fields;
mod history;
mod json_log;
mod prometheus;
mod rates;
mod requests;
mod unqueued;

use std::path::Path;

use anyhow::{Context, bail, ensure};
use common::{service_time::ServiceTime, units::Seconds};
use sim::{Pattern, Traffic};

use crate::input::{Clock, Fault, Input};
use requests::{Entry, Requests};

pub const MAX_DURATION_S: f64 = 366.0 * 86_400.0;
pub const MAX_RPS: f64 = 1e6;
const MAX_REQUESTS: f64 = 1e10;
/// Plain seconds that begin this early are counted from 0, so that a timeline lines up with its file.
const LATEST_OWN_START_S: f64 = 300.0;
const LINES_TO_TELL_FORMAT: usize = 100;

/// Traffic, and what else its source tells.
#[derive(Debug)]
pub struct Recording {
    pub traffic: Traffic,
    /// A model, and a sentence on where it comes from.
    pub service_time: Option<(ServiceTime, String)>,
    pub skipped_lines: u64,
    /// How the source was understood, for the user to check.
    pub notes: Vec<String>,
}

/// Reads a file, `-` for standard input, or a pattern: `NAME[:LOW_RPS:HIGH_RPS[:DURATION]]`.
///
/// Skipped lines are reported on standard error.
pub fn read_traffic(source: &str) -> anyhow::Result<Traffic> {
    let recording = Recording::read(source, None, 1)?;
    recording.notes.iter().for_each(|note| eprintln!("{source}: {note}"));
    Ok(recording.traffic)
}

impl Recording {
    fn new(traffic: Traffic) -> Self {
        Self { traffic, service_time: None, skipped_lines: 0, notes: Vec::new() }
    }

    /// `service` picks one in a coordinator's history; `seed` spreads whole-second timestamps.
    pub fn read(source: &str, service: Option<&str>, seed: u64) -> anyhow::Result<Self> {
        let read = || {
            let path = Path::new(source);
            let is_history = history::is_database(path);
            ensure!(
                is_history || service.is_none(),
                "--service is only for a coordinator's history, which this is not"
            );
            let recording = if is_history {
                history::read(path, service)?
            } else if source == "-" || path.exists() {
                Self::parse(Input::open(source)?, seed)?
            } else {
                Self::new(pattern(source)?)
            };
            ensure_within_limits(&recording.traffic)?;
            Ok(recording)
        };
        read().with_context(|| format!("cannot read traffic from {source}"))
    }

    fn parse(input: Input, seed: u64) -> anyhow::Result<Self> {
        if prometheus::is_answer(&input.head) {
            return prometheus::read(input);
        }
        let is_read_by = |parse: fn(&str, &mut Clock) -> Result<Option<Entry>, Fault>| {
            let mut lines = input.head.split(['\n', '\r']).take(LINES_TO_TELL_FORMAT);
            lines.any(|line| parse(line.trim(), &mut Clock::default()).is_ok())
        };
        let parse = if is_read_by(json_log::parse) {
            json_log::parse
        } else if is_read_by(access_log::parse) {
            access_log::parse
        } else {
            return csv::read(input, seed);
        };
        let (mut requests, mut clock) = (Requests::default(), Clock::default());
        let skipped = input.each_line(|line| {
            parse(line, &mut clock)?.map_or(Ok(()), |entry| requests.add(entry))
        })?;
        Ok(requests.finish(seed)?.with_skipped(&skipped))
    }

    fn with_skipped(mut self, skipped: &crate::input::Skipped) -> Self {
        self.skipped_lines = skipped.count;
        self.notes.extend(skipped.message());
        self
    }
}

/// The moment that becomes second 0.
fn origin_s(first_s: f64) -> f64 {
    if (0.0..=LATEST_OWN_START_S).contains(&first_s) { 0.0 } else { first_s.floor() }
}

fn pattern(text: &str) -> anyhow::Result<Traffic> {
    let parts: Vec<&str> = text.split(':').collect();
    let pattern: Pattern =
        parts[0].parse().map_err(|cause| anyhow::anyhow!("there is no such file, and {cause}"))?;
    let (low, high, duration) = match parts[1..] {
        [] => ("10", "100", "10m"),
        [low, high] => (low, high, "10m"),
        [low, high, duration] => (low, high, duration),
        _ => bail!(
            "write a pattern as NAME:LOW_RPS:HIGH_RPS:DURATION, such as {}:10:100:10m",
            parts[0]
        ),
    };
    let rps = |text: &str| {
        text.parse()
            .ok()
            .filter(|rps| *rps >= 0.0)
            .with_context(|| format!("{text:?} is not a rate"))
    };
    Ok(pattern.traffic(
        rps(low)?,
        rps(high)?,
        duration.parse::<Seconds>().map_err(anyhow::Error::msg)?.0,
    ))
}

pub fn ensure_within_limits(traffic: &Traffic) -> anyhow::Result<()> {
    let is_rate = |rps: f64| (0.0..=MAX_RPS).contains(&rps);
    let rates_fit = match traffic {
        Traffic::Rates { steps, .. } => steps.iter().all(|step| is_rate(step.1)),
        Traffic::Counts { per_second } => per_second.iter().all(|count| is_rate(f64::from(*count))),
        Traffic::Requests { times_s, .. } => times_s
            .chunk_by(|a, b| a.floor() == b.floor())
            .all(|second| is_rate(second.len() as f64)),
    };
    ensure!(rates_fit, "a rate is negative or above the limit of 1,000,000 requests/s");
    ensure!(traffic.duration_s() <= MAX_DURATION_S, "it spans more than the limit of 366 days");
    ensure!(
        traffic.expected_requests() <= MAX_REQUESTS,
        "it has more than the limit of 10 billion requests"
    );
    ensure!(traffic.expected_requests() > 0.0, "it has no requests");
    Ok(())
}

#[cfg(test)]
mod tests;
