//! CSV and its relatives, with the separator, the header and the decimal mark found from the first rows.

use std::io::Read;

use anyhow::ensure;

use super::{Clock, Fault, InputFile, MAX_LINE_BYTES, Skipped, Unit, field_name, number};

/// In order of preference: a comma may also be a decimal mark, and a space part of a date.
const SEPARATORS: [u8; 5] = [b'\t', b';', b'|', b',', b' '];
const SAMPLE_ROWS: usize = 400;
const MAX_TITLE_ROWS: usize = 20;
/// A row with one of these names is the header, even with a row of units or a bad value below it.
const HEADER_NAMES: [&str; 7] =
    ["time", "timestamp", "time_stamp", "latency", "duration", "service", "ttr"];

pub struct Table {
    pub layout: Layout,
    input: InputFile,
}

pub struct Layout {
    /// As [`field_name`] spells them; empty if there is no header.
    pub names: Vec<String>,
    /// The names as the file has them.
    pub(crate) titles: Vec<String>,
    /// The first rows of data.
    pub sample: Vec<Vec<String>>,
    decimal_mark: Option<char>,
    separator: u8,
    rows_before_data: usize,
}

fn reader<R: Read>(text: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

/// `None` for an empty row or a comment.
fn cells(record: &csv::ByteRecord, separator: u8) -> Option<Vec<String>> {
    let clean =
        |cell| String::from_utf8_lossy(cell).trim().trim_matches(['"', '\'']).trim().to_owned();
    let mut cells: Vec<String> = record.iter().map(clean).collect();
    if separator == b' ' {
        cells.retain(|cell| !cell.is_empty());
    }
    let first = cells.iter().find(|cell| !cell.is_empty())?;
    let is_comment = first.starts_with('#') && first.len() > 1 || first.starts_with("sep=");
    (!is_comment).then_some(cells)
}

fn first_rows(head: &str, separator: u8) -> Vec<Vec<String>> {
    let records = reader(head.as_bytes(), separator).into_byte_records().map_while(Result::ok);
    records.filter_map(|record| cells(&record, separator)).take(SAMPLE_ROWS).collect()
}

fn is_value(cell: &str) -> bool {
    number::parse(Unit::split_value(cell).0, Some('.')).is_ok()
        || Clock::default().read(cell).is_ok()
}

/// The last row of text before the values begin. A title may hold a date, but not values alone.
fn find_header(rows: &[Vec<String>]) -> Option<usize> {
    // Grafana names series after labels, which may be numbers.
    let is_text = |row: &[String]| {
        row[0].eq_ignore_ascii_case("time") || !row.iter().any(|cell| is_value(cell))
    };
    let filled = |row: &[String]| row.iter().filter(|cell| !cell.is_empty()).count();
    let top =
        rows.iter().take(MAX_TITLE_ROWS).take_while(|row| !row.iter().all(|cell| is_value(cell)));
    let is_named = |row: &[String]| {
        row.iter().any(|cell| HEADER_NAMES.contains(&Unit::split_name(&field_name(cell)).0))
    };
    let is_above_values = |index: usize| rows.get(index + 1).is_none_or(|next| !is_text(next));
    let possible = top
        .enumerate()
        .filter(|(index, row)| is_text(row) && (is_named(row) || is_above_values(*index)));
    possible
        .min_by_key(|(_, row)| std::cmp::Reverse((filled(row), is_named(row))))
        .map(|found| found.0)
}

/// Whether `separator` splits the header and most rows into the same several columns.
fn splits_evenly(head: &str, separator: u8) -> bool {
    let rows = first_rows(head, separator);
    let rows = &rows[find_header(&rows).unwrap_or(0)..];
    let width = rows.first().map_or(0, Vec::len);
    let is_even = |row: &&Vec<String>| row.len() == width || separator != b' ' && row.len() > 1;
    width > 1 && 2 * rows.iter().filter(is_even).count() > rows.len()
}

impl Table {
    pub fn new(input: InputFile) -> Self {
        Self { layout: Layout::of(&input.head), input }
    }

    /// Calls `read` with each row of data, padded to the header's width.
    pub fn each_row(
        self,
        mut read: impl FnMut(&Layout, &[String]) -> Result<(), Fault>,
    ) -> anyhow::Result<Skipped> {
        let Self { layout, input } = self;
        let Layout { separator, mut rows_before_data, .. } = layout;
        let mut reader = reader(input.reader.take(MAX_LINE_BYTES), separator);
        let (mut record, mut skipped) = (csv::ByteRecord::new(), Skipped::default());
        while reader.read_byte_record(&mut record)? {
            let line = record.position().map_or(0, csv::Position::line);
            ensure!(
                reader.get_ref().limit() > 0,
                "line {line} is longer than the limit of 1 MiB; is a quote left open?"
            );
            reader.get_mut().set_limit(MAX_LINE_BYTES);
            let Some(mut row) = cells(&record, separator) else { continue };
            if rows_before_data > 0 {
                rows_before_data -= 1;
                continue;
            }
            let width = layout.width();
            let result = if row.iter().any(|cell| {
                cell.matches('\n').count() > 1
                    && cell.contains(char::from(separator))
                    && reader.is_done()
            }) {
                Err(Fault::Stop("a quote is left open".to_owned()))
            } else if row.iter().skip(width).any(|cell| !cell.is_empty()) {
                Err(Fault::Skip("has more cells than there are columns"))
            } else {
                row.resize(width, String::new());
                read(&layout, &row)
            };
            skipped.note(line, result, || row.join(&char::from(separator).to_string()))?;
        }
        skipped.checked()
    }
}

impl Layout {
    pub(crate) fn of(head: &str) -> Self {
        let one_column = first_rows(head, b';');
        let may_split = |separator: &u8| {
            *separator != b' ' || !one_column.last().is_some_and(|row| is_value(&row[0]))
        };
        let found = SEPARATORS
            .into_iter()
            .filter(may_split)
            .find(|separator| splits_evenly(head, *separator));
        let separator = found.unwrap_or(b';');
        let mut rows = first_rows(head, separator);
        let rows_before_data = find_header(&rows).map_or(0, |header| header + 1);
        let sample = rows.split_off(rows_before_data);
        let titles = rows.pop().unwrap_or_default();
        let names = titles.iter().map(|title| field_name(title)).collect();
        let decimal_mark = sample.iter().flatten().find_map(|cell| number::decimal_mark(cell));
        Self { names, titles, sample, decimal_mark, separator, rows_before_data }
    }

    pub fn width(&self) -> usize {
        if self.names.is_empty() {
            self.sample.first().map_or(0, Vec::len)
        } else {
            self.names.len()
        }
    }

    pub fn column(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|wanted| self.names.iter().position(|name| name == wanted))
    }

    /// The sample's cells in one column, empty ones left out.
    pub fn sample_of(&self, column: usize) -> impl Iterator<Item = &str> {
        self.sample
            .iter()
            .filter_map(move |row| row.get(column))
            .map(String::as_str)
            .filter(|cell| !cell.is_empty())
    }

    pub fn number(&self, cell: &str) -> Result<f64, Fault> {
        number::parse(cell, self.decimal_mark)
    }

    /// A length of time in the unit that the cell states, else in `unit`.
    pub fn seconds(&self, cell: &str, unit: Option<Unit>) -> Result<f64, Fault> {
        let (number, own_unit) = Unit::split_value(cell);
        let number = self.number(number)?;
        let unit = own_unit.or(unit).ok_or(Fault::Skip("has a time without a unit"))?;
        (number >= 0.0).then(|| unit.to_seconds(number)).ok_or(Fault::Skip("has a negative time"))
    }
}
