//! Reads traffic from whatever recorded it. `docs/logs.md` lists the formats.

mod args;
mod csv;
mod fields;
mod gaps;
mod history;
mod log;
mod prometheus;
mod rates;
mod reading;
mod requests;
mod selection;
mod series;
mod unqueued;
mod wording;

use std::path::Path;

use anyhow::{Context, bail, ensure};
use common::{service_time::ServiceTime, units::Seconds};
use sim::{Pattern, Traffic};

use crate::input::{InputFile, Layout};
pub use args::{LogArgs, TrafficArgs};
use reading::Reading;
use requests::{Entry, Requests};

pub const MAX_DURATION_S: f64 = 366.0 * 86_400.0;
pub const MAX_RPS: f64 = 1e6;
const MAX_REQUESTS: f64 = 1e10;
const MAX_FILES: usize = 100_000;
/// Plain seconds that begin this early are counted from 0, so that a timeline lines up with its file.
const LATEST_OWN_START_S: f64 = 300.0;

/// Traffic, and what else its source tells.
#[derive(Debug)]
pub struct Recording {
    pub traffic: Traffic,
    /// A model, and a sentence on where it comes from.
    pub service_time: Option<(ServiceTime, String)>,
    /// Set if paths are to be ignored, and the requests have paths.
    pub ignored: Option<sim::Ignored>,
    pub skipped_lines: u64,
    /// What was read: the format, the latency's field and unit, the span, and what was left out.
    pub statement: Vec<String>,
    /// What was assumed or looks wrong, for the user to check.
    pub notes: Vec<String>,
    /// Why numbers that may be latencies were not used, and the flag that settles it.
    pub doubt: Option<String>,
}

/// Reads a file, a folder, `-` for standard input, or a pattern: `NAME[:LOW_RPS:HIGH_RPS[:DURATION]]`.
///
/// What was read, and any skipped lines, are reported on standard error.
pub fn read_traffic(source: &str) -> anyhow::Result<Traffic> {
    let recording = Recording::read(source, None, 1)?;
    recording.tell_of(source);
    Ok(recording.traffic)
}

impl Recording {
    fn new(traffic: Traffic) -> Self {
        Self {
            traffic,
            service_time: None,
            ignored: None,
            skipped_lines: 0,
            statement: Vec::new(),
            notes: Vec::new(),
            doubt: None,
        }
    }

    /// `service` picks one of several; `seed` spreads whole-second timestamps.
    pub fn read(source: &str, service: Option<&str>, seed: u64) -> anyhow::Result<Self> {
        let log = LogArgs { service: service.map(str::to_owned), ..LogArgs::default() };
        Self::read_all(&[source.to_owned()], &TrafficArgs { log, ..TrafficArgs::default() }, seed)
    }

    /// Reads several files as one, in whatever order they come.
    pub fn read_all(sources: &[String], args: &TrafficArgs, seed: u64) -> anyhow::Result<Self> {
        let read = || {
            let recording = match sources {
                [only] if history::is_database(Path::new(only)) => {
                    history::read(Path::new(only), args.log.service.as_deref())?
                }
                [only] if only != "-" && !Path::new(only).exists() => {
                    let traffic = pattern(only)?;
                    ensure!(
                        args.log.service.is_none(),
                        "a pattern has no services, so --service does not apply"
                    );
                    Self::new(traffic)
                }
                _ => {
                    let mut reading = Reading::new(args);
                    match &files(sources)?[..] {
                        [only] => reading.add(only, InputFile::open(only)?)?,
                        several => reading.add_files(several)?,
                    }
                    reading.finish(seed)?
                }
            };
            ensure_within_limits(&recording.traffic)?;
            Ok(recording)
        };
        read().with_context(|| format!("cannot read traffic from {}", name_of(sources)))
    }

    /// Says what was read. The notes go to standard error, and so does the statement if standard output is for JSON.
    pub fn tell(&self, is_json: bool) -> anyhow::Result<()> {
        let statement = self.statement.join("\n");
        match (statement.is_empty(), is_json) {
            (true, _) => {}
            (false, true) => eprintln!("{statement}"),
            (false, false) => output::print(&statement)?,
        }
        self.notes.iter().for_each(|note| eprintln!("{note}"));
        if is_json || statement.is_empty() { Ok(()) } else { output::print("") }
    }

    /// The error for a command that needs a service time and finds none here.
    pub fn why_no_latencies(&self, source: &str) -> String {
        let remedy = "such as --service-time lognormal:200ms:0.3";
        match (&self.doubt, &self.traffic) {
            (Some(doubt), _) => format!("in {source}, {doubt}. Or give a service time, {remedy}"),
            (None, Traffic::Rates { .. }) => {
                format!("{source} has no latencies to fit a service time from: give one, {remedy}")
            }
            (None, _) => format!(
                "{source} has no latencies to fit a service time from: give one, {remedy}. \
                 If it does have them, give --latency-field FIELD:UNIT or the server's --log-format"
            ),
        }
    }

    /// Says what was read, on standard error, for commands that read several sources or print other things.
    pub fn tell_of(&self, source: &str) {
        for line in self.statement.iter().chain(&self.notes).flat_map(|text| text.lines()) {
            eprintln!("{source}: {line}");
        }
    }
}

/// One name for several sources.
pub fn name_of(sources: &[String]) -> String {
    match sources {
        [first, others @ ..] if !others.is_empty() => format!("{first} and {} more", others.len()),
        _ => sources.concat(),
    }
}

/// The sources, with each folder replaced by the files in it that are not hidden.
pub fn files(sources: &[String]) -> anyhow::Result<Vec<String>> {
    let mut files = Vec::new();
    for source in sources {
        if !Path::new(source).is_dir() {
            files.push(source.clone());
            continue;
        }
        let is_shown = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        for entry in
            walkdir::WalkDir::new(source).sort_by_file_name().into_iter().filter_entry(is_shown)
        {
            let path = entry?.into_path();
            files.extend(path.is_file().then(|| path.to_string_lossy().into_owned()));
            ensure!(files.len() <= MAX_FILES, "{source} has more than the limit of 100,000 files");
        }
    }
    ensure!(!files.is_empty(), "{} has no files", name_of(sources));
    Ok(files)
}

/// Whether this is a server's log or a load test's results, and not just a table with a column of timings.
pub(crate) fn is_log(head: &str, args: &LogArgs) -> bool {
    let layout = Layout::of(head);
    let found = log::Sample::new(head, args).detect(args, None);
    csv::is_load_test(&layout)
        || found.map_or(true, |log| {
            log.is_some_and(|log| {
                log.is_certain || !csv::has_times(&layout, args) && log.reader.is_ok()
            })
        })
}

/// The latencies of a log's served requests, in the file's order.
pub(crate) struct Latencies {
    pub(crate) times_s: Vec<f64>,
    pub(crate) skipped_lines: u64,
    /// The statement and the notes.
    pub(crate) account: Vec<String>,
}

pub(crate) fn latencies(input: InputFile, log: LogArgs) -> anyhow::Result<Latencies> {
    let args = TrafficArgs { log, ..TrafficArgs::default() };
    let mut reading = Reading::new(&args);
    reading.add("", input)?;
    let (requests, told) = reading.finish_requests()?;
    if let Some(doubt) = told.doubt {
        bail!(doubt);
    }
    let account = [told.opening, vec![requests.span(), told.left_out], told.notes].concat();
    Ok(Latencies {
        times_s: requests.served_latencies_s(),
        skipped_lines: told.skipped_lines,
        account,
    })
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
