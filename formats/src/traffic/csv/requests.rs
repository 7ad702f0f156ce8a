//! Tables with a row for each request.

use super::{TimeColumn, flagged, is_regular, title};
use crate::{
    input::{Clock, Fault, Layout, Table, Unit},
    traffic::{
        Entry, LogArgs,
        fields::{self, Field},
        reading::Account,
        selection::{Aside, Selection},
        wording,
    },
};

const K6_METRIC: &str = "http_req_duration";
/// How the message of a JMeter Transaction Controller's row begins.
const TRANSACTION: &str = "Number of samples in transaction";
const TOTALS: Aside = Aside { distance: 0, what: "totals of several requests" };
const NO_URL: Aside = Aside { distance: 1, what: "samples without a URL" };
const OUTBOUND: Aside = Aside { distance: 2, what: "outbound calls" };

fn k6_columns(layout: &Layout) -> Option<(usize, usize)> {
    layout.column(&["metric_name"]).zip(layout.column(&["metric_value"]))
}

fn jmeter_elapsed(layout: &Layout) -> Option<usize> {
    layout.column(&["elapsed"]).filter(|_| layout.column(&["time_stamp", "timestamp"]).is_some())
}

pub(in crate::traffic) fn is_load_test(layout: &Layout) -> bool {
    k6_columns(layout).is_some()
        || jmeter_elapsed(layout).is_some() && layout.column(&["label"]).is_some()
}

fn is_timed(layout: &Layout, field: Field) -> bool {
    field.unit.is_some()
        || layout.sample_of(field.index).any(|cell| Unit::split_value(cell).1.is_some())
}

/// The column of each request's own service time.
pub(super) fn service_times(layout: &Layout) -> Option<Field> {
    let named = fields::find(&layout.names, "service").filter(|field| is_timed(layout, *field));
    named.or_else(|| fields::find(&layout.names, "service_time"))
}

fn duration(layout: &Layout, args: &LogArgs) -> anyhow::Result<Option<Field>> {
    let (flag, given_unit) = args.latency();
    let in_ms = k6_columns(layout).map(|columns| columns.1).or(jmeter_elapsed(layout));
    let named = || {
        let (field, usual) = fields::latency(&layout.names)?;
        let has_fractions = layout
            .sample_of(field.index)
            .any(|cell| layout.number(cell).is_ok_and(|number| number.fract() != 0.0));
        Some(Field { unit: field.unit.or(usual.filter(|_| has_fractions)), ..field })
    };
    let field = match flag {
        Some(text) => {
            let field = flagged(layout, "--latency-field", text)?;
            Some(Field {
                unit: field.unit.or((in_ms == Some(field.index)).then_some(Unit::Ms)),
                ..field
            })
        }
        None => service_times(layout)
            .or(in_ms.map(|index| Field { index, unit: Some(Unit::Ms) }))
            .or_else(named),
    };
    Ok(field.map(|field| Field { unit: given_unit.or(field.unit), ..field }))
}

/// The columns that tell which rows are not requests.
struct Marks {
    message: Option<usize>,
    url: Option<usize>,
    direction: Option<usize>,
    /// JMeter's label and thread.
    sampler: Option<(usize, usize)>,
}

impl Marks {
    fn aside(&self, row: &[String]) -> Option<Aside> {
        let is = |column: Option<usize>, holds: fn(&str) -> bool| {
            column.is_some_and(|column| holds(&row[column]))
        };
        if is(self.message, |cell| cell.starts_with(TRANSACTION)) {
            Some(TOTALS)
        } else if is(self.url, |cell| cell == "null") {
            Some(NO_URL)
        } else {
            is(self.direction, |cell| cell.to_lowercase().starts_with("out")).then_some(OUTBOUND)
        }
    }
}

/// A row that waits for the next, since JMeter lists a page's parts right after their total, as `LABEL-0` and so on.
struct Held {
    entry: Entry,
    service: String,
    aside: Option<Aside>,
    first_part: (String, String),
}

impl Held {
    fn is_total_of(&self, next: &Entry, label: &str, thread: &str) -> bool {
        self.first_part.0 == label
            && self.first_part.1 == thread
            && next.stamp_s < self.entry.stamp_s + self.entry.latency_s.unwrap_or(0.0)
    }
}

pub(super) fn read(
    table: Table,
    time: TimeColumn,
    args: &LogArgs,
    selection: &mut Selection,
) -> anyhow::Result<Account> {
    let layout = &table.layout;
    let (k6, is_jmeter) = (k6_columns(layout), jmeter_elapsed(layout).is_some());
    let mut duration = duration(layout, args)?;
    let own =
        service_times(layout).filter(|own| duration.is_some_and(|field| field.index == own.index));
    let doubt = duration.take_if(|field| !is_timed(layout, *field)).map(|field| {
        let name = title(layout, field.index);
        format!("the unit of the column {name} is unclear: give --latency-unit s, ms, us or ns, or end its name with _ms or _s")
    });
    let has_service_times = own.is_some() && duration.is_some();
    let service = match &args.service_field {
        Some(text) => Some(flagged(layout, "--service-field", text)?.index),
        None => layout
            .column(&fields::SERVICES)
            .filter(|column| own.is_none_or(|own| own.index != *column)),
    };
    let (status, success) = (layout.column(&fields::STATUSES), layout.column(&["success"]));
    let marks = Marks {
        message: layout.column(&["response_message"]),
        url: layout.column(&["url"]).filter(|_| is_jmeter),
        direction: layout.column(&["direction", "upstream_cluster"]),
        sampler: layout.column(&["label"]).zip(layout.column(&["thread_name"])),
    };
    let is_named_end = layout
        .names
        .get(time.field.index)
        .is_some_and(|name| name.starts_with("end_") || name.starts_with("finish"));
    let marks_end = args.marks_end().unwrap_or(!time.is_start && (k6.is_some() || is_named_end));
    let latency =
        duration.map_or(if doubt.is_some() { "unclear" } else { "none" }.to_owned(), |field| {
            format!(
                "{}, in {}",
                title(layout, field.index),
                field.unit.map_or("the unit that each value states", Unit::name)
            )
        });
    let format = format!(
        "{}. {}: {latency}. {}",
        if k6.is_some() {
            "k6's CSV results"
        } else if is_load_test(layout) {
            "JMeter's CSV results"
        } else {
            "a table of requests"
        },
        if has_service_times { "Service time" } else { "Latency" },
        wording::times(&title(layout, time.field.index), marks_end)
    );

    let looks_sampled =
        k6.is_none() && layout.sample.len() > 2 && is_regular(&time.sample_ms(layout));
    let notes = looks_sampled.then(|| {
        "Its rows are a fixed step apart, as samples are, but each is read as one request. If it holds rates, name their column rps.".to_owned()
    });

    let (mut clock, mut other_metrics, mut held) = (Clock::default(), 0, None::<Held>);
    let skipped = table.each_row(|layout, row| {
        if k6.is_some_and(|(metric, _)| row[metric] != K6_METRIC) {
            other_metrics += 1;
            return Ok(());
        }
        let stamp_s = time.read(layout, &mut clock, row)?;
        let latency_s = match duration.map(|field| layout.seconds(&row[field.index], field.unit)) {
            Some(Err(Fault::Skip(_))) if !has_service_times => None,
            read => read.transpose()?,
        };
        let is_served = status.is_none_or(|column| fields::was_served(&row[column]))
            && success.is_none_or(|column| !row[column].eq_ignore_ascii_case("false"));
        let cells = layout.names.iter().zip(row.iter()).map(|it| (it.0.as_str(), it.1.as_str()));
        let entry =
            Entry { stamp_s, marks_end, latency_s, is_served, is_ignored: args.ignores(cells) };
        let (service, aside) = (service.map_or("", |column| &row[column]), marks.aside(row));
        let Some((label, thread)) =
            marks.sampler.map(|(label, thread)| (&row[label], &row[thread]))
        else {
            return selection.add(entry, service, aside);
        };
        entry.check()?;
        let first_part = (format!("{label}-0"), thread.clone());
        held.replace(Held { entry, service: service.to_owned(), aside, first_part }).map_or(
            Ok(()),
            |before| {
                let total = before.is_total_of(&entry, label, thread).then_some(TOTALS);
                selection.add(before.entry, &before.service, total.or(before.aside))
            },
        )
    })?;
    if let Some(Err(Fault::Stop(cause))) =
        held.map(|last| selection.add(last.entry, &last.service, last.aside))
    {
        anyhow::bail!("the last line: {cause}");
    }
    let left_out = vec![("samples of other metrics", other_metrics)];
    Ok(Account {
        format,
        left_out,
        notes: notes.into_iter().collect(),
        health_checks: 0,
        doubt,
        skipped,
        has_service_times,
    })
}
