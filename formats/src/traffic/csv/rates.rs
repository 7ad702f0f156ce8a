//! Tables of rates: a column for each series, or a column that names each row's series.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};

use super::{TimeColumn, flagged, is_regular, requests, title};
use crate::{
    input::{Clock, Fault, Layout, Table},
    traffic::{
        TrafficArgs,
        args::Quantity,
        fields,
        reading::Account,
        series::{SeriesName, SeriesSet, quantity},
    },
};

const RATES: [&str; 11] = [
    "rps",
    "qps",
    "rate",
    "rate_rps",
    "req_s",
    "requests_s",
    "requests_per_s",
    "requests_per_second",
    "request_rate",
    "throughput",
    "value",
];
const COUNTS: [&str; 3] = ["count", "requests", "request_count"];
/// Columns that tell series apart even where they hold numbers.
const LABELS: [&str; 14] = [
    "query",
    "series",
    "metric",
    "instance",
    "name",
    "pod",
    "le",
    "quantile",
    "code",
    "status",
    "status_code",
    "response_code",
    "reporter",
    "job",
];
const NO_SAMPLE: [&str; 6] = ["", "-", "null", "nan", "undefined", "n/a"];

/// The number, and the seconds that it is per if the cell says so, as in Grafana's `1.2K req/m`.
fn amount(layout: &Layout, cell: &str) -> Result<(f64, Option<f64>), Fault> {
    let end = cell.rfind(|c: char| c.is_ascii_digit()).map_or(0, |last| last + 1);
    let (number, suffix) = (&cell[..end], cell[end..].trim());
    let scales = [("K", 1e3), ("k", 1e3), ("Mil", 1e6), ("M", 1e6), ("Bil", 1e9), ("", 1.0)];
    let read = |(prefix, scale): &(&str, f64)| match suffix.strip_prefix(prefix)?.trim() {
        "" => Some((*scale, None)),
        unit => Some((*scale, Some(quantity::period_of_unit_s(unit)?))),
    };
    let (scale, period_s) = scales.iter().find_map(read).ok_or(Fault::Skip("has no rate"))?;
    Ok((layout.number(number)? * scale, period_s))
}

fn cell_period_s(layout: &Layout, column: usize) -> Option<f64> {
    layout.sample_of(column).find_map(|cell| amount(layout, cell).ok()?.1)
}

pub(super) fn is_amount_or_missing(layout: &Layout, cell: &str) -> bool {
    is_missing(cell) || amount(layout, cell).is_ok()
}

/// Refuses a panel's export that has no rates, whose rows would else be taken for requests.
fn ensure_no_other_panel(layout: &Layout, time: TimeColumn) -> anyhow::Result<()> {
    let others: Vec<usize> = (0..layout.width()).filter(|column| !time.has(*column)).collect();
    let is_measure = |column: &usize| {
        layout.sample_of(*column).all(|cell| {
            cell.starts_with(|c: char| c.is_ascii_digit())
                && !cell.ends_with(|c: char| c.is_ascii_digit())
        })
    };
    let is_panel = layout.sample.len() > 2
        && others.iter().all(is_measure)
        && fields::latency(&layout.names).is_none()
        && requests::service_times(layout).is_none();
    match others.first().filter(|_| is_panel && is_regular(&time.sample_ms(layout))) {
        Some(column) => bail!(
            "its rows are samples at a fixed step, but {} holds no rate of requests: export a panel in req/s",
            title(layout, *column)
        ),
        None => Ok(()),
    }
}

/// The columns of rates, or `None` for a table of requests.
pub(super) fn columns(
    layout: &Layout,
    time: TimeColumn,
    args: &TrafficArgs,
) -> anyhow::Result<Option<Vec<usize>>> {
    if args.log.asks_for_requests()
        && args.values.is_none()
        && layout.column(&RATES[..10]).is_none()
        || requests::is_load_test(layout)
    {
        return Ok(None);
    }
    let is_amount = |column: &usize| {
        let mut cells = layout.sample_of(*column).peekable();
        // A series may begin after the first rows, as a new pod's does.
        let is_late = cells.peek().is_none()
            && layout.titles.get(*column).is_some_and(|title| !title.is_empty());
        !time.has(*column)
            && (is_late || cells.any(|cell| !matches!(amount(layout, cell), Err(Fault::Skip(_)))))
    };
    let is_label = |column: usize| {
        layout.names.get(column).is_some_and(|name| LABELS.contains(&name.as_str()))
    };
    let amounts: Vec<usize> =
        (0..layout.width()).filter(is_amount).filter(|column| !is_label(*column)).collect();
    if let Some(column) = layout.column(&RATES).or(layout.column(&COUNTS)) {
        // Grafana calls every series that has no name `Value`.
        return Ok(Some(
            (0..layout.width())
                .filter(|other| layout.names[*other] == layout.names[column])
                .collect(),
        ));
    }
    let filled = |column: &&usize| layout.sample_of(**column).next().is_some();
    let Some(first) = amounts.iter().find(filled) else {
        return ensure_no_other_panel(layout, time).map(|()| None);
    };
    let states_period = |column: &usize| {
        cell_period_s(layout, *column).is_some()
            || layout
                .titles
                .get(*column)
                .is_some_and(|title| quantity::period_in_name_s(title).is_some())
    };
    if args.values.is_some() || amounts.iter().any(states_period) {
        return Ok(Some(amounts));
    }
    let is_counted = |column: &usize| {
        layout.titles.get(*column).is_some_and(|title| quantity::names_a_count(title))
    };
    let mut times_ms = time.sample_ms(layout);
    let has_requests =
        fields::latency(&layout.names).is_some() || requests::service_times(layout).is_some();
    if amounts.iter().any(is_counted) {
        if !has_requests {
            times_ms.dedup();
        }
        if is_regular(&times_ms) {
            return Ok(Some(amounts));
        }
    } else if !has_requests && layout.column(&fields::STATUSES).is_none() && is_regular(&times_ms) {
        ensure!(
            layout.names.get(time.field.index).is_some_and(|name| name == "time"),
            "it is unclear what the column {} holds: name it rps, count or service_s, or give --values",
            title(layout, *first)
        );
        return Ok(Some(amounts));
    }
    Ok(None)
}

/// The columns whose cells tell one series' rows from another's.
fn label_columns(
    layout: &Layout,
    time: TimeColumn,
    values: &[usize],
    args: &TrafficArgs,
) -> anyhow::Result<Vec<usize>> {
    let mut times_ms = time.sample_ms(layout);
    times_ms.sort_unstable();
    let repeats_times = times_ms.windows(2).any(|pair| pair[0] == pair[1]);
    let flagged = args
        .log
        .service_field
        .as_ref()
        .map(|text| flagged(layout, "--service-field", text))
        .transpose()?;
    let is_label = |column: &usize| {
        let name = layout.names[*column].as_str();
        let is_text = || {
            layout
                .sample_of(*column)
                .any(|cell| !cell.starts_with(|c: char| c.is_ascii_digit()) && !is_missing(cell))
        };
        !time.has(*column)
            && !values.contains(column)
            && (LABELS.contains(&name)
                || fields::SERVICES.contains(&name)
                || flagged.is_some_and(|field| field.index == *column)
                || repeats_times && is_text())
    };
    Ok((0..layout.names.len()).filter(is_label).collect())
}

fn is_missing(cell: &str) -> bool {
    NO_SAMPLE.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub(super) fn read(
    table: Table,
    time: TimeColumn,
    columns: &[usize],
    args: &TrafficArgs,
    set: &mut SeriesSet,
) -> anyhow::Result<Account> {
    let layout = &table.layout;
    let labels = label_columns(layout, time, columns, args)?;
    let is_own = layout.column(&["time_s"]).is_some() && layout.column(&["rps"]).is_some();
    set.holds_rates |= is_own;
    let name = |column: usize| layout.names.get(column).map_or("", String::as_str);
    let stated = |column: &usize| {
        let by_name = match name(*column) {
            name if COUNTS.contains(&name) => Some(Quantity::Count),
            "value" => None,
            name => RATES.contains(&name).then_some(Quantity::Per(1.0)),
        };
        cell_period_s(layout, *column).map(Quantity::Per).or(by_name)
    };
    let quantities: Vec<_> = columns.iter().map(stated).collect();
    let is_unread = |column: &usize| {
        !time.has(*column)
            && !columns.contains(column)
            && !labels.contains(column)
            && !name(*column).is_empty()
    };
    let unread = (0..layout.width()).filter(is_unread).map(|column| title(layout, column));
    set.unread_columns.extend(unread);
    let title_of = |column: &usize| {
        let title = layout.titles.get(*column).cloned().unwrap_or_default();
        let is_repeated =
            columns.iter().any(|other| other < column && layout.titles.get(*other) == Some(&title));
        if is_repeated { format!("{title} {}", column + 1) } else { title }
    };
    let titles: Vec<String> = columns.iter().map(title_of).collect();

    let (mut clock, mut indices, mut empty_rows) = (Clock::default(), BTreeMap::new(), 0);
    let skipped = table.each_row(|layout, row| {
        let time_s = time.read(layout, &mut clock, row)?;
        let cells: Vec<String> = labels.iter().map(|column| row[*column].clone()).collect();
        // One of several series may have no sample at this time.
        let mut result = if is_own { Err(Fault::Skip("has no rate")) } else { Ok(()) };
        let mut has_sample = false;
        for (place, column) in
            columns.iter().enumerate().filter(|(_, column)| !is_missing(&row[**column]))
        {
            let added = amount(layout, &row[*column]).and_then(|(value, period_s)| {
                let index = match indices.get(&(place, cells.clone())) {
                    Some(index) => *index,
                    None => {
                        let pairs = labels
                            .iter()
                            .map(|label| layout.names[*label].clone())
                            .zip(cells.iter().cloned());
                        let index = set.series(
                            SeriesName::of_column(&titles[place], pairs),
                            quantities[place],
                        )?;
                        *indices.entry((place, cells.clone())).or_insert(index)
                    }
                };
                set.add(index, time_s, value, period_s)
            });
            match added {
                Ok(()) => has_sample = true,
                Err(Fault::Stop(cause)) => return Err(Fault::Stop(cause)),
                skip => result = skip,
            }
        }
        empty_rows += u64::from(!has_sample && result.is_ok());
        if has_sample { Ok(()) } else { result }
    })?;
    ensure!(!set.is_empty(), "it has no rates");
    Ok(Account {
        format: "a table of rates.".to_owned(),
        left_out: vec![("rows without a value", empty_rows)],
        skipped,
        ..Account::default()
    })
}
