//! Logs with a line for each request.
//!
//! A line loses its `wrappers`, and is split into a `record` by a `template` or by its own notation.
//! Its `meaning` comes from the `catalog`, from a format string in one of the `dialects`, or from a `survey` of the first lines.

mod catalog;
mod detect;
mod dialects;
mod latency;
mod meaning;
mod record;
mod survey;
mod template;
mod words;
mod wrappers;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, PoisonError},
};

use regex::Regex;

use super::{
    LogArgs,
    reading::Account,
    selection::{Aside, Selection},
    wording::{list, quoted},
};
use crate::input::{Clock, Fault, InputFile};
pub(super) use detect::Sample;
use meaning::Meaning;
use record::{Notation, Record, Splitter};
use template::Template;
use wrappers::{Line, Unwrapper};

const MAX_OTHER_ORIGINS: usize = 100;
const HEALTH_CHECKS: Aside = Aside { distance: 0, what: "health checks" };

pub(super) struct LogReader {
    name: String,
    shape: Shape,
    meaning: Meaning,
    /// The containers or programs that were seen to write this format.
    origins: BTreeSet<String>,
}

/// Which lines are requests.
enum Shape {
    Known {
        layouts: Vec<Template>,
        keys: &'static [&'static [&'static str]],
    },
    /// Those with at least so many of the keys.
    Unknown {
        notation: Notation,
        marks: Vec<String>,
        least: usize,
    },
}

/// Compiles one of our own patterns, never a user's.
fn pattern(text: &str) -> Regex {
    // A folder of thousands of files would else compile each as often.
    static COMPILED: Mutex<BTreeMap<String, Regex>> = Mutex::new(BTreeMap::new());
    let compile =
        || Regex::new(text).expect("the patterns are fixed, and the tests compile them all");
    COMPILED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .entry(text.to_owned())
        .or_insert_with(compile)
        .clone()
}

fn has_keys(sets: &[&[&str]], record: &Record<'_>) -> bool {
    let has = |key: &&str| match key.split_once('=') {
        Some((key, value)) => record.get(key) == Some(value),
        None => record.get(key).is_some(),
    };
    sets.iter().any(|keys| keys.iter().all(has))
}

impl Shape {
    /// The record, and the length of the text that gave it.
    fn by_layout<'a>(&'a self, line: &'a Line) -> Option<(Record<'a>, usize)> {
        let Self::Known { layouts, .. } = self else { return None };
        line.readings().find_map(|text| {
            Some((layouts.iter().find_map(|layout| layout.split(text))?, text.len()))
        })
    }

    fn is_marked(&self, written_in: Notation, record: &Record<'_>) -> bool {
        match self {
            Self::Known { keys, .. } => has_keys(keys, record),
            Self::Unknown { notation, marks, least } => {
                *notation == written_in
                    && marks.iter().filter(|key| record.get(key).is_some()).count() >= *least
            }
        }
    }
}

impl LogReader {
    pub(super) fn read(
        &self,
        input: InputFile,
        args: &LogArgs,
        selection: &mut Selection,
    ) -> anyhow::Result<Account> {
        let (mut unwrapper, mut splitter, mut clock) =
            (Unwrapper::default(), Splitter::default(), Clock::default());
        let (mut wrappers, mut other_origins, mut messages) = (BTreeSet::new(), BTreeSet::new(), 0);
        let (prober, mut health_checks) = (pattern(catalog::PROBERS), 0);
        let skipped = input.each_line(|text| {
            let Some(line) = unwrapper.unwrap(text) else { return Ok(()) };
            let text = line.text();
            if splitter.takes_comment(text) {
                return Ok(());
            }
            let notation = splitter.notation(text);
            let (record, length) = match self.shape.by_layout(&line) {
                Some(found) => found,
                None => match splitter.split(text) {
                    Some(record) if self.shape.is_marked(notation, &record) => (record, text.len()),
                    None if notation == Notation::Json => {
                        return Err(Fault::Skip("is not a JSON object"));
                    }
                    None => return Err(Fault::Skip("has other fields than #Fields names")),
                    Some(record) => {
                        let is_request =
                            notation == Notation::Words && record.get("request").is_some();
                        if !line.origin.is_empty() && !self.origins.contains(&line.origin) {
                            if other_origins.len() < MAX_OTHER_ORIGINS {
                                other_origins.insert(line.origin.clone());
                            }
                        } else if is_request {
                            return Err(Fault::Skip("is a request in another format"));
                        } else if notation != Notation::Json {
                            return Err(Fault::Foreign("is not a request"));
                        }
                        messages += 1;
                        return Ok(());
                    }
                },
            };
            let mut entry = self.meaning.entry(&record, line.written.as_deref(), &mut clock)?;
            entry.is_ignored = args.ignores(record.0.iter().map(|it| (&*it.0, &*it.1)));
            wrappers.extend(line.wrappers(length));
            // A container that `--service` names is wanted whole, whatever hosts it answers for.
            let named =
                self.meaning.service(&record).filter(|_| !selection.names_exactly(&line.origin));
            let (service, mut aside) = (named.unwrap_or(&line.origin), self.meaning.aside(&record));
            if aside.is_none() && prober.is_match(text) {
                aside = args.no_health_checks.then_some(HEALTH_CHECKS);
                health_checks += u64::from(aside.is_none() && selection.may_want(service));
            }
            selection.add(entry, service, aside)
        })?;

        let within = if wrappers.is_empty() {
            String::new()
        } else {
            format!(", after taking off {}", wrappers.into_iter().collect::<Vec<_>>().join(" and "))
        };
        let others = (!other_origins.is_empty()).then(|| {
            format!(
                "The lines of {} are in another format, and are left out. If they are the service's, name it with --service.",
                list(other_origins.iter().map(|origin| quoted(origin)))
            )
        });
        Ok(Account {
            format: format!("{}{within}. {}", self.name, self.meaning.describe()),
            left_out: vec![("lines that are not requests", messages)],
            notes: others.into_iter().collect(),
            doubt: self.meaning.doubt.clone(),
            skipped,
            health_checks,
            has_service_times: false,
        })
    }
}
