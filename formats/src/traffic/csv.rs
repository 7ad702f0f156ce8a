//! Tables of rates or of requests: our own shapes, Grafana, JMeter and k6.

mod rates;
mod requests;

use anyhow::Context;

use super::{
    LogArgs, TrafficArgs,
    fields::{self, Field},
    rates::SPREADSHEET_DAYS,
    reading::Account,
    selection::Selection,
    series::SeriesSet,
    wording::{list, quoted},
};
use crate::input::{Clock, Fault, Layout, Table, Unit, field_name};
pub(super) use requests::is_load_test;

/// The column of timestamps, or the two of dates and times of day.
#[derive(Clone, Copy)]
struct TimeColumn {
    field: Field,
    date: Option<usize>,
    is_start: bool,
}

pub(super) fn has_times(layout: &Layout, args: &LogArgs) -> bool {
    let is_bare_list = layout.names.is_empty() && layout.width() == 1;
    let is_flagged = args.time_field.as_ref().is_some_and(|text| flagged(layout, "", text).is_ok());
    is_bare_list || is_flagged || fields::time(&layout.names).is_some()
}

/// Whether each row is a date and then numbers, which needs no name for its times.
pub(super) fn has_dated_numbers(layout: &Layout) -> bool {
    let is_date = |cell: &str| {
        cell.len() >= 10 && cell.contains(['-', '/']) && Clock::default().read(cell).is_ok()
    };
    let is_row = |row: &Vec<String>| {
        row.len() > 1
            && is_date(&row[0])
            && row[1..].iter().all(|cell| rates::is_amount_or_missing(layout, cell))
    };
    2 * layout.sample.iter().filter(|row| is_row(row)).count() > layout.sample.len()
}

pub(super) fn read(
    table: Table,
    args: &TrafficArgs,
    selection: &mut Selection,
    series: &mut SeriesSet,
) -> anyhow::Result<Account> {
    let time = TimeColumn::find(&table.layout, &args.log)?;
    match rates::columns(&table.layout, time, args)? {
        Some(columns) => rates::read(table, time, &columns, args, series),
        None => requests::read(table, time, &args.log, selection),
    }
}

/// The column that a flag names, or numbers from 1.
fn flagged(layout: &Layout, flag: &str, text: &str) -> anyhow::Result<Field> {
    let by_number =
        text.parse::<usize>().ok().filter(|number| (1..=layout.width()).contains(number));
    let index = layout
        .column(&[&field_name(text)])
        .or(by_number.map(|number| number - 1))
        .with_context(|| {
            format!(
                "it has no column {}: give {flag} with one of {}",
                quoted(text),
                list(layout.titles.iter().map(|title| quoted(title)))
            )
        })?;
    Ok(Field { index, unit: layout.names.get(index).and_then(|name| Unit::split_name(name).1) })
}

fn title(layout: &Layout, column: usize) -> String {
    layout
        .titles
        .get(column)
        .map_or_else(|| format!("column {}", column + 1), |title| quoted(title))
}

/// Whether most times are one and the same step apart, as samples are and requests are not.
fn is_regular(times_ms: &[i64]) -> bool {
    let mut steps_ms: Vec<u64> =
        times_ms.windows(2).map(|pair| pair[1].abs_diff(pair[0])).collect();
    steps_ms.sort_unstable();
    steps_ms.chunk_by(u64::eq).any(|same| same[0] >= 1_000 && 2 * same.len() > steps_ms.len())
}

impl TimeColumn {
    fn find(layout: &Layout, args: &LogArgs) -> anyhow::Result<Self> {
        let (field, is_start) = match &args.time_field {
            Some(text) => (flagged(layout, "--time-field", text)?, false),
            None => fields::time(&layout.names).unwrap_or((Field { index: 0, unit: None }, true)),
        };
        let is_time_of_day =
            |cell: &str| cell.contains(':') && !cell.contains(['-', '/']) && cell.len() <= 15;
        let date =
            layout.column(&["date"]).filter(|_| layout.sample_of(field.index).all(is_time_of_day));
        Ok(Self { field, date, is_start })
    }

    fn has(self, column: usize) -> bool {
        column == self.field.index || Some(column) == self.date
    }

    fn read(self, layout: &Layout, clock: &mut Clock, row: &[String]) -> Result<f64, Fault> {
        let cell = |index: usize| row.get(index).map_or("", String::as_str);
        if let Some(date) = self.date {
            return clock.read(&format!("{} {}", cell(date), cell(self.field.index)));
        }
        let cell = cell(self.field.index);
        let (number, own_unit) = Unit::split_value(cell);
        let is_date =
            cell.contains([':', '/']) || cell.matches('.').count() == 2 && !cell.contains(',');
        match (
            if is_date { Err(Fault::Skip("")) } else { layout.number(number) },
            own_unit.or(self.field.unit),
        ) {
            (Ok(number), None | Some(Unit::S)) => Ok(Clock::from_number(number)),
            (Ok(number), Some(unit)) => Ok(unit.to_seconds(number)),
            (Err(Fault::Skip(_)), _) => clock.read(cell),
            (Err(stop), _) => Err(stop),
        }
    }

    /// The times of the first rows, in milliseconds.
    fn sample_ms(self, layout: &Layout) -> Vec<i64> {
        let mut clock = Clock::default();
        let times_s =
            layout.sample.iter().filter_map(|row| self.read(layout, &mut clock, row).ok());
        // Day numbers are refused later, with their remedy, but only if they are seen to be a series.
        let in_seconds = |time: f64| {
            if SPREADSHEET_DAYS.contains(&time) && self.field.unit.is_none() {
                (time * 86_400.0).round()
            } else {
                time
            }
        };
        times_s.map(|time_s| (in_seconds(time_s) * 1e3).round() as i64).collect()
    }
}
