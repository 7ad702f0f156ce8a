//! Tables of rates or of requests: our own shapes, Grafana, JMeter and k6.

use anyhow::{bail, ensure};

use super::{
    Entry, Recording, Requests,
    fields::{self, Field},
    json_log::K6_METRIC,
    rates::Rates,
};
use crate::input::{Clock, Fault, Input, Layout, Table, Unit};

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
const SERIES: [&str; 3] = ["series", "metric", "instance"];
/// Grafana's formatted values, such as `1.2K req/s`.
const RATE_UNITS: [(&str, f64); 6] = [
    ("req/s", 1.0),
    ("reqps", 1.0),
    ("rps", 1.0),
    ("ops/s", 1.0),
    ("req/min", 1.0 / 60.0),
    ("K", 1e3),
];

pub(super) fn read(input: Input, seed: u64) -> anyhow::Result<Recording> {
    let table = Table::new(input);
    let layout = &table.layout;
    let bare_times =
        (layout.names.is_empty() && layout.width() == 1).then_some(Field { index: 0, unit: None });
    let Some(time) = fields::time(&layout.names).map(|found| found.0).or(bare_times) else {
        bail!(
            "it is not an nginx, Apache, Envoy, JMeter, k6, Prometheus or Grafana file, and has no header such as time_s,rps or time_s or time_s,service_s"
        );
    };
    let grafana_series = || {
        let is_rate = |column: &usize| {
            *column != time.index
                && layout.sample_of(*column).any(|cell| rate(layout, cell).is_ok())
        };
        let has_requests = fields::latency(&layout.names).is_some()
            || fields::find(&layout.names, "service").is_some()
            || fields::find(&layout.names, "service_time").is_some()
            || layout.column(&fields::STATUSES).is_some();
        (0..layout.width())
            .filter(is_rate)
            .filter(|_| !has_requests && is_regular(layout, time))
            .collect::<Vec<_>>()
    };
    if let Some(column) = layout.column(&RATES) {
        read_rates(table, time, &[column], false)
    } else if let Some(column) = layout.column(&COUNTS) {
        read_rates(table, time, &[column], true)
    } else if let series @ [first, ..] = &grafana_series()[..] {
        let name = &layout.names[*first];
        ensure!(
            layout.names[time.index] == "time",
            "it is unclear what the column {name:?} holds: name it rps, count or service_s, or remove it"
        );
        let note = format!(
            "Read {} as requests per second.",
            if series.len() == 1 {
                format!("the column {name:?}")
            } else {
                format!("the sum of {} columns", series.len())
            }
        );
        let mut recording = read_rates(table, time, series, false)?;
        recording.notes.push(note);
        Ok(recording)
    } else {
        read_requests(table, time, seed)
    }
}

fn time_s(
    layout: &Layout,
    clock: &mut Clock,
    cell: &str,
    unit: Option<Unit>,
) -> Result<f64, Fault> {
    let (number, own_unit) = Unit::split_value(cell);
    let is_date =
        cell.contains([':', '/']) || cell.matches('.').count() == 2 && !cell.contains(',');
    match (if is_date { Err(Fault::Skip("")) } else { layout.number(number) }, own_unit.or(unit)) {
        (Ok(number), None | Some(Unit::S)) => Ok(Clock::from_number(number)),
        (Ok(number), Some(unit)) => Ok(unit.to_seconds(number)),
        (Err(Fault::Skip(_)), _) => clock.read(cell),
        (Err(stop), _) => Err(stop),
    }
}

/// Whether most rows are one and the same step apart, as samples are and requests are not.
fn is_regular(layout: &Layout, time: Field) -> bool {
    let mut clock = Clock::default();
    let times_s: Vec<f64> = layout
        .sample_of(time.index)
        .filter_map(|cell| time_s(layout, &mut clock, cell, time.unit).ok())
        .collect();
    let mut steps_ms: Vec<i64> =
        times_s.windows(2).map(|pair| ((pair[1] - pair[0]).abs() * 1e3).round() as i64).collect();
    steps_ms.sort_unstable();
    steps_ms.chunk_by(i64::eq).any(|same| same[0] >= 1_000 && 2 * same.len() > steps_ms.len())
}

fn rate(layout: &Layout, cell: &str) -> Result<f64, Fault> {
    let (number, factor) = RATE_UNITS.iter().fold((cell, 1.0), |(text, factor), (unit, scale)| {
        text.strip_suffix(unit).map_or((text, factor), |rest| (rest.trim_end(), factor * scale))
    });
    Ok(layout.number(number)? * factor)
}

fn read_rates(
    table: Table,
    time: Field,
    columns: &[usize],
    are_counts: bool,
) -> anyhow::Result<Recording> {
    let (mut rates, mut clock) = (Rates::default(), Clock::default());
    let has_series = table.layout.column(&SERIES).is_some();
    let skipped = table.each_row(|layout, row| {
        let time_s = time_s(layout, &mut clock, &row[time.index], time.unit)?;
        // One of several series may have no sample at this time.
        let mut sum = Err(Fault::Skip("has no rate"));
        for column in columns {
            match rate(layout, &row[*column]) {
                Ok(value) => sum = Ok(sum.unwrap_or(0.0) + value),
                Err(Fault::Skip(_)) => {}
                Err(stop) => return Err(stop),
            }
        }
        rates.add(time_s, sum?, has_series)
    })?;
    Ok(Recording::new(rates.finish(are_counts)?).with_skipped(&skipped))
}

fn read_requests(table: Table, time: Field, seed: u64) -> anyhow::Result<Recording> {
    let (layout, names) = (&table.layout, &table.layout.names);
    let k6 = layout.column(&["metric_name"]).zip(layout.column(&["metric_value"]));
    let is_timed = |field: &Field| {
        field.unit.is_some()
            || layout.sample_of(field.index).any(|cell| Unit::split_value(cell).1.is_some())
    };
    let own = fields::find(names, "service")
        .filter(is_timed)
        .or_else(|| fields::find(names, "service_time"));
    let jmeter = layout
        .column(&["elapsed"])
        .filter(|_| layout.column(&["time_stamp", "timestamp"]).is_some());
    let in_ms =
        k6.map(|columns| columns.1).or(jmeter).map(|index| Field { index, unit: Some(Unit::Ms) });
    let duration = own.or(in_ms).or_else(|| fields::latency(names));
    if let Some(field) = duration.filter(|field| !is_timed(field)) {
        bail!(
            "the unit of the column {0:?} is unclear: name it {0}_ms or {0}_s",
            names[field.index]
        );
    }
    let (status, success) = (layout.column(&fields::STATUSES), layout.column(&["success"]));

    let (mut requests, mut clock) = (Requests::default(), Clock::default());
    requests.has_service_times = own.is_some();
    let skipped = table.each_row(|layout, row| {
        if k6.is_some_and(|(metric, _)| row[metric] != K6_METRIC) {
            return Ok(());
        }
        let stamp_s = time_s(layout, &mut clock, &row[time.index], time.unit)?;
        let latency_s = match duration.map(|field| layout.seconds(&row[field.index], field.unit)) {
            Some(Err(Fault::Skip(_))) if own.is_none() => None,
            read => read.transpose()?,
        };
        let is_served = status.is_none_or(|column| fields::was_served(&row[column]))
            && success.is_none_or(|column| !row[column].eq_ignore_ascii_case("false"));
        requests.add(Entry { stamp_s, marks_end: k6.is_some(), latency_s, is_served })
    })?;
    Ok(requests.finish(seed)?.with_skipped(&skipped))
}
