//! Gathers one or several files into one recording, with an account of what was read.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, bail, ensure};

use super::{
    Recording, Requests, TrafficArgs, csv,
    log::{LogReader, Sample},
    prometheus,
    selection::{Selected, Selection},
    series::SeriesSet,
    wording::{counted, list},
};
use crate::input::{InputFile, Layout, NoContent, Skipped, Table};

const SHOWN_FILES_WITH_SKIPS: usize = 3;

/// What a reader has to say of one file.
#[derive(Default)]
pub(super) struct Account {
    /// Follows "Read".
    pub(super) format: String,
    pub(super) left_out: Vec<(&'static str, u64)>,
    /// Those that are counted as requests.
    pub(super) health_checks: u64,
    pub(super) notes: Vec<String>,
    /// Why the latencies were not used, and the remedy.
    pub(super) doubt: Option<String>,
    pub(super) skipped: Skipped,
    pub(super) has_service_times: bool,
}

pub(super) struct Reading<'a> {
    args: &'a TrafficArgs,
    selection: Selection,
    series: SeriesSet,
    last_log: Option<LogReader>,
    /// By the file's name.
    accounts: Vec<(String, Account)>,
    notes: Vec<String>,
}

impl<'a> Reading<'a> {
    pub(super) fn new(args: &'a TrafficArgs) -> Self {
        let selection = Selection::new(args.log.service.clone());
        Self {
            args,
            selection,
            series: SeriesSet::default(),
            last_log: None,
            accounts: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Reads several files, of which some may have no requests or be copies of others.
    pub(super) fn add_files(&mut self, files: &[String]) -> anyhow::Result<()> {
        let (mut beginnings, mut empty, mut copies) = (HashSet::new(), Vec::new(), Vec::new());
        for file in files {
            let added = InputFile::open(file).and_then(|input| {
                let mut hasher = DefaultHasher::new();
                input.head.hash(&mut hasher);
                if beginnings.insert(hasher.finish()) {
                    return self.add(file, input);
                }
                copies.push(output::printable(file));
                Ok(())
            });
            match added {
                Err(error) if error.is::<NoContent>() => empty.push(output::printable(file)),
                result => result.with_context(|| format!("in {file}"))?,
            }
        }
        for (files, why) in [
            (empty, "for having no requests in a known form"),
            (copies, "as copies of other files"),
        ] {
            self.notes
                .extend((!files.is_empty()).then(|| format!("Not read, {why}: {}.", list(files))));
        }
        Ok(())
    }

    pub(super) fn add(&mut self, name: &str, input: InputFile) -> anyhow::Result<()> {
        let account = self.read(input)?;
        ensure!(
            self.selection.is_empty() || self.series.is_empty(),
            "some files hold requests and others rates: give only one kind"
        );
        self.accounts.push((name.to_owned(), account));
        Ok(())
    }

    fn read(&mut self, input: InputFile) -> anyhow::Result<Account> {
        if prometheus::is_answer(&input.head) {
            return prometheus::read(input, &mut self.series);
        }
        let input = input.with_json_as_lines()?;
        let sample = Sample::new(&input.head, &self.args.log);
        let is_table = || csv::has_times(&Layout::of(&input.head), &self.args.log);
        match sample.detect(&self.args.log, self.last_log.as_ref())? {
            Some(log) if log.is_certain || !is_table() => {
                self.last_log.insert(log.reader?).read(input, &self.args.log, &mut self.selection)
            }
            _ if is_table() || csv::has_dated_numbers(&Layout::of(&input.head)) => {
                csv::read(Table::new(input), self.args, &mut self.selection, &mut self.series)
            }
            _ if sample.is_empty() => bail!(NoContent("it has no requests")),
            _ => {
                ensure!(
                    !input.head.starts_with("<?xml"),
                    "it is XML: have the program write CSV or JSON lines"
                );
                bail!(NoContent(
                    "none of its first lines is a request in a known format, and it has no header such as time_s,rps or time_s or time_s,service_s. \
                     For a log in a format of its own, give the server's --log-format, or --time-field and --latency-field"
                ))
            }
        }
    }

    pub(super) fn finish(mut self, seed: u64) -> anyhow::Result<Recording> {
        if self.series.is_empty() {
            let (requests, told) = self.finish_requests()?;
            return Ok(told.around(requests.finish(seed)?));
        }
        ensure!(
            !self.args.log.asks_for_requests(),
            "it holds rates, so --log-format, --latency-field, --latency-unit and --times do not apply"
        );
        let (recording, left_out) = std::mem::take(&mut self.series).finish(self.args)?;
        Ok(self.tell(left_out).around(recording))
    }

    pub(super) fn finish_requests(mut self) -> anyhow::Result<(Requests, Telling)> {
        let Selected { mut requests, service, left_out, notes } =
            std::mem::take(&mut self.selection).finish()?;
        ensure!(self.args.values.is_none(), "it holds single requests, so --values does not apply");
        let own = self.accounts.iter().filter(|file| file.1.has_service_times).count();
        ensure!(
            own == 0 || own == self.accounts.len(),
            "only some files give service times: give only one kind"
        );
        (requests.has_service_times, requests.gaps) = (own > 0, self.args.gaps);
        self.notes.extend(notes);
        let mut told = self.tell(left_out);
        told.opening.extend(service.map(|name| format!("Service: {name}.")));
        Ok((requests, told))
    }

    fn tell(self, mut left_out: Vec<String>) -> Telling {
        let mut told = Telling::default();
        let (mut formats, mut counts) =
            (BTreeMap::<&str, u64>::new(), BTreeMap::<&str, u64>::new());
        let (is_alone, mut files_with_skips) = (self.accounts.len() == 1, 0);
        for (name, account) in &self.accounts {
            *formats.entry(&account.format).or_default() += 1;
            for (what, count) in account.left_out.iter().filter(|row| row.1 > 0) {
                *counts.entry(what).or_default() += count;
            }
            told.skipped_lines += account.skipped.count;
            told.doubt = told.doubt.or(account.doubt.clone());
            files_with_skips += usize::from(account.skipped.count > 0);
            let skips =
                account.skipped.message().filter(|_| files_with_skips <= SHOWN_FILES_WITH_SKIPS);
            let skips =
                skips.map(|message| if is_alone { message } else { format!("{name}: {message}") });
            for note in account.notes.iter().cloned().chain(skips) {
                if !told.notes.contains(&note) {
                    told.notes.push(note);
                }
            }
        }
        told.opening.extend(formats.into_iter().map(|(format, files)| {
            if is_alone {
                format!("Read {format}")
            } else {
                format!("Read {} as {format}", counted(files, "file"))
            }
        }));
        left_out.extend(counts.into_iter().map(|(what, count)| format!("{what} ({count})")));
        left_out.extend(
            (told.skipped_lines > 0).then(|| format!("skipped lines ({})", told.skipped_lines)),
        );
        told.left_out = format!(
            "Left out: {}.",
            if left_out.is_empty() { "nothing".to_owned() } else { left_out.join("; ") }
        );
        let health_checks: u64 = self.accounts.iter().map(|file| file.1.health_checks).sum();
        told.notes.extend((health_checks > 0).then(|| {
            format!("Health checks are counted as requests ({health_checks}), which lowers the service time. --no-health-checks leaves them out.")
        }));
        told.notes.extend(self.notes);
        told
    }
}

/// The account of all files.
#[derive(Default)]
pub(super) struct Telling {
    pub(super) opening: Vec<String>,
    pub(super) left_out: String,
    pub(super) notes: Vec<String>,
    pub(super) doubt: Option<String>,
    pub(super) skipped_lines: u64,
}

impl Telling {
    fn around(self, recording: Recording) -> Recording {
        Recording {
            statement: [self.opening, recording.statement, vec![self.left_out]].concat(),
            notes: [self.notes, recording.notes].concat(),
            skipped_lines: self.skipped_lines + recording.skipped_lines,
            doubt: self.doubt,
            ..recording
        }
    }
}
