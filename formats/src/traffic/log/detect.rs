//! Tells a log's format from its first lines.

use anyhow::bail;

use super::{
    LogReader, Shape,
    catalog::FORMATS,
    dialects,
    meaning::{Basis, Meaning, status_column},
    record::{Notation, Record, Splitter},
    survey::Survey,
    template::Template,
    wrappers::{Line, Unwrapper},
};
use crate::{
    input::Clock,
    traffic::{LogArgs, fields::LATENCIES, selection::likeness, wording::quoted},
};

/// The sample ends when it has this many lines that may be requests.
const SAMPLE_REQUESTS: usize = 1_000;
const MAX_SAMPLE_LINES: usize = 10_000;
const METHODS: [&str; 7] =
    ["method", "request_method", "http_method", "cs_method", "verb", "request", "request_line"];
const PATHS: [&str; 5] = ["path", "uri", "url", "request_uri", "route"];
/// Keys of lines that are something else than requests, where none has a request's keys.
const MESSAGES: [&str; 11] = [
    "level", "severity", "msg", "message", "metric", "log", "rps", "rate", "count", "requests",
    "value",
];

/// The first lines, each with the splitter as it was there.
pub(in crate::traffic) struct Sample(Vec<(Line, Splitter)>);

type Split<'a> = (Notation, Option<Record<'a>>);

impl Sample {
    pub(in crate::traffic) fn new(head: &str, args: &LogArgs) -> Self {
        let (mut unwrapper, mut splitter) = (Unwrapper::default(), Splitter::default());
        let (mut lines, mut requests) = (Vec::new(), 0);
        for text in head
            .split(['\n', '\r'])
            .map(str::trim)
            .filter(|text| !text.is_empty())
            .take(MAX_SAMPLE_LINES)
        {
            let Some(line) =
                unwrapper.unwrap(text).filter(|line| !splitter.takes_comment(line.text()))
            else {
                continue;
            };
            let is_row =
                line.text().len() < 40 && line.text().starts_with(|c: char| c.is_ascii_digit());
            requests +=
                usize::from(is_row || line.text().contains("GET") || line.text().contains("POST"));
            lines.push((line, splitter.clone()));
            if requests >= SAMPLE_REQUESTS {
                break;
            }
        }
        // Containers that share a file each have their own format.
        let is_wanted = |line: &Line| {
            args.service.as_ref().is_some_and(|wanted| likeness(&line.origin, wanted).is_some())
        };
        if lines.iter().any(|(line, _)| is_wanted(line)) {
            lines.retain(|(line, _)| is_wanted(line));
        }
        Self(lines)
    }

    pub(in crate::traffic) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn splits(&self) -> Vec<Split<'_>> {
        self.0
            .iter()
            .map(|(line, splitter)| (splitter.notation(line.text()), splitter.split(line.text())))
            .collect()
    }

    /// The lines that have this shape. `splits` spares splitting each line once for each format.
    fn matches<'a>(
        &'a self,
        shape: &'a Shape,
        splits: &[Split<'a>],
    ) -> Vec<(&'a Line, Record<'a>)> {
        let record = |line: &'a Line, (notation, record): &Split<'a>| match shape {
            Shape::Known { keys, .. } => {
                let keyed = record.as_ref().filter(|record| super::has_keys(keys, record)).cloned();
                keyed.or_else(|| Some(shape.by_layout(line)?.0))
            }
            Shape::Unknown { .. } => {
                record.as_ref().filter(|record| shape.is_marked(*notation, record)).cloned()
            }
        };
        self.0
            .iter()
            .zip(splits)
            .filter_map(|((line, _), split)| Some((line, record(line, split)?)))
            .collect()
    }

    /// `None` if no line is a request. `before` is the reader of the file before, which rotated logs share.
    pub(in crate::traffic) fn detect(
        &self,
        args: &LogArgs,
        before: Option<&LogReader>,
    ) -> anyhow::Result<Option<Detected>> {
        let splits = self.splits();
        let candidate = match &args.log_format {
            Some(text) => {
                let (dialect, template, meaning) = dialects::parse(text)?;
                let shape = Shape::Known { layouts: vec![template], keys: &[] };
                Some(Candidate {
                    name: format!("a log in the given {dialect} format"),
                    shape,
                    meaning,
                })
            }
            None => self.best_candidate(&splits, args),
        };
        let Some(Candidate { name, shape, mut meaning }) = candidate else { return Ok(None) };
        let matches = self.matches(&shape, &splits);
        if matches.is_empty() {
            let is_request = |text: &&str| text.contains("GET") || text.contains("POST");
            let Some(first) = self
                .0
                .iter()
                .map(|(line, _)| line.text())
                .find(is_request)
                .or(self.0.first().map(|line| line.0.text()))
            else {
                return Ok(None);
            };
            bail!("no line fits --log-format; one begins {}", quoted(first));
        }

        let survey = Survey::new(matches.iter().map(|found| &found.1));
        let basis = match &shape {
            Shape::Known { .. } if shape.by_layout(matches[0].0).is_some() => Basis::Layout,
            Shape::Known { .. } => Basis::Keys,
            Shape::Unknown { notation: Notation::Json, .. } => Basis::UnknownKeys,
            Shape::Unknown { .. } => Basis::UnknownText,
        };
        let is_certain = match &shape {
            Shape::Unknown { notation: Notation::Words, marks, .. } => marks == &["request"],
            _ => true,
        };
        let has_written = matches.iter().all(|found| found.0.written.is_some());
        let completed = meaning.complete(&survey, basis, has_written, args);
        meaning.settle_by_order(matches.iter().map(|found| &found.1));
        // A small rotated file may leave in doubt what the one before has shown.
        let earlier = before.filter(|before| {
            before.name == name && meaning.doubt.is_some() && before.meaning.doubt.is_none()
        });
        let has_its_latency = |before: &&LogReader| {
            !before.meaning.latency.is_empty()
                && before.meaning.latency.iter().all(|key| survey.by_key(key).is_some())
        };
        if let Some(before) = earlier.filter(has_its_latency) {
            meaning = before.meaning.clone();
        }
        let origins = matches.iter().map(|found| found.0.origin.clone()).collect();
        drop(matches);
        Ok(Some(Detected {
            is_certain,
            reader: completed.map(|()| LogReader { name, shape, meaning, origins }),
        }))
    }

    fn best_candidate(&self, splits: &[Split<'_>], args: &LogArgs) -> Option<Candidate> {
        let known = FORMATS.iter().map(|format| {
            let layouts =
                format.layouts.iter().map(|layout| Template::from_catalog(layout)).collect();
            Candidate {
                name: format.name.to_owned(),
                shape: Shape::Known { layouts, keys: format.keys },
                meaning: format.into(),
            }
        });
        let unknown = [
            (Notation::Json, "a JSON log"),
            (Notation::W3c, "a W3C log"),
            (Notation::Words, "a text access log"),
        ];
        let unknown = unknown.into_iter().filter_map(|(notation, name)| {
            let records = splits
                .iter()
                .filter(|split| split.0 == notation)
                .filter_map(|split| split.1.as_ref());
            let shape = unknown_shape(notation, &records.collect::<Vec<_>>(), args)?;
            Some(Candidate { name: name.to_owned(), shape, meaning: Meaning::default() })
        });
        let score = |candidate: &Candidate| {
            let matches = self.matches(&candidate.shape, splits);
            match (&candidate.shape, &candidate.meaning.time[..]) {
                // A known format also fits as an unknown one, and should win even among other output.
                (Shape::Known { .. }, [time]) => {
                    let has_time = |record: &Record<'_>| {
                        record.get(time).is_none_or(|time| Clock::default().read(time).is_ok())
                    };
                    3 * matches.iter().filter(|found| has_time(&found.1)).count()
                }
                (Shape::Known { .. }, _) => 3 * matches.len(),
                _ => matches.len(),
            }
        };
        let scored = known.chain(unknown).map(|candidate| (score(&candidate), candidate));
        scored.filter(|row| row.0 > 0).min_by_key(|row| std::cmp::Reverse(row.0)).map(|row| row.1)
    }
}

struct Candidate {
    name: String,
    shape: Shape,
    meaning: Meaning,
}

pub(in crate::traffic) struct Detected {
    /// If not, the file may as well be a table.
    pub(in crate::traffic) is_certain: bool,
    pub(in crate::traffic) reader: anyhow::Result<LogReader>,
}

/// Finds the keys that mark a request: its method, its status and its latency.
///
/// A line needs two of them, since one alone may be the start of a request or the time of a query.
fn unknown_shape(notation: Notation, records: &[&Record<'_>], args: &LogArgs) -> Option<Shape> {
    let survey = Survey::new(records.iter().copied());
    let shape = |marks: Vec<String>, least: usize| Some(Shape::Unknown { notation, marks, least });
    if notation == Notation::Words
        && survey.by_key("request").is_some_and(|column| {
            column.values.iter().any(|value| value.contains(" HTTP/") || value.contains(" /"))
        })
    {
        return shape(vec!["request".to_owned()], 1);
    }
    let method = survey.by_stems(METHODS.into_iter().chain(PATHS)).next();
    let mut marks: Vec<String> = method
        .into_iter()
        .chain(status_column(&survey))
        .map(|column| column.key.to_owned())
        .collect();
    let marked =
        Survey::new(records.iter().copied().filter(|record| {
            marks.is_empty() || marks.iter().any(|key| record.get(key).is_some())
        }));
    let flagged = args.latency().0.and_then(|field| survey.find(field));
    let named = marked.by_stems(LATENCIES.map(|row| row.0)).next();
    marks.extend(flagged.or(named).map(|column| column.key.to_owned()));
    if marks.is_empty() {
        let has_time = args.time_field.is_some()
            || survey.by_stems(crate::traffic::fields::TIMES.map(|row| row.0)).next().is_some();
        let is_bare =
            notation != Notation::Words && has_time && survey.by_stems(MESSAGES).next().is_none();
        return shape(marks, 0).filter(|_| is_bare);
    }
    let most = records
        .iter()
        .map(|record| marks.iter().filter(|key| record.get(key).is_some()).count())
        .max()?;
    shape(marks, most.min(2))
}
