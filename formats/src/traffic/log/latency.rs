//! Which field of an unknown format is the latency, and in what unit. What cannot be told is asked.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::{
    survey::{Column, Survey, called},
    words,
};
use crate::{
    input::Unit,
    traffic::{
        fields::{LATENCIES, STATUSES},
        wording::list,
    },
};

/// A log's typical request takes less, or the unit is another.
const MOST_TYPICAL_S: f64 = 60.0;
/// The same for a field that only its form suggests.
const MOST_ASSUMED_S: f64 = 10.0;
/// nginx's times are rounded apart, so a part can be a little longer than the whole.
const ROUNDING_S: f64 = 0.002;

pub(super) enum Finding<'a> {
    /// `unit` is `None` where each value states its own. `assumption` is for the user to check.
    Found {
        key: &'a str,
        unit: Option<Unit>,
        assumption: Option<String>,
    },
    Doubt(String),
    Nothing,
}

/// A length of time in its own unit, else in `unit`. nginx's list of tries is added up.
pub(super) fn seconds(value: &str, unit: Option<Unit>) -> Option<f64> {
    if value.contains(", ") || value.contains(" : ") {
        return value
            .split([',', ':'])
            .filter_map(|part| seconds(part.trim(), unit))
            .reduce(|a, b| a + b);
    }
    let (number, own_unit) = Unit::split_value(value);
    match number.parse::<f64>() {
        // Load balancers write -1 for a request that got no answer.
        Ok(number) => (number != -1.0).then_some(own_unit.or(unit)?.to_seconds(number)),
        Err(_) => Some(value.parse::<SignedDuration>().ok()?.as_secs_f64()),
    }
}

fn is_amount(value: &str) -> bool {
    seconds(value, Some(Unit::S)).is_some_and(f64::is_finite)
}

fn is_time_of_day_or_zone(value: &str) -> bool {
    value.starts_with('+') || value.contains(':') && !value.contains(' ')
}

fn has_own_unit(column: &Column<'_>) -> bool {
    column.mostly(|value| seconds(value, None).is_some())
}

fn numbers(column: &Column<'_>) -> Vec<f64> {
    column.values.iter().filter_map(|value| seconds(value, Some(Unit::S))).collect()
}

fn quantile(column: &Column<'_>, share: f64) -> f64 {
    let mut numbers = numbers(column);
    numbers.sort_by(f64::total_cmp);
    numbers.get((share * numbers.len() as f64) as usize).copied().unwrap_or(0.0)
}

fn median(column: &Column<'_>) -> f64 {
    quantile(column, 0.5)
}

/// Whether milliseconds are ruled out: half of all requests would take 10 s, or a tenth over a minute and none be quick.
fn is_microseconds(column: &Column<'_>) -> bool {
    median(column) >= 10_000.0 || quantile(column, 0.9) > 65_000.0 && quantile(column, 0.0) >= 50.0
}

fn has_decimals(column: &Column<'_>, counts: &[usize]) -> bool {
    let decimals = |value: &str| value.rsplit_once('.').map(|(_, fraction)| fraction.len());
    column.mostly(|value| {
        is_amount(value) && decimals(value).is_some_and(|count| counts.contains(&count))
    })
}

fn is_whole(column: &Column<'_>) -> bool {
    column.mostly(|value| value.parse::<u64>().is_ok())
}

/// A counter, a port or a process id, none of which scatter as times do.
fn is_label(column: &Column<'_>) -> bool {
    let numbers = numbers(column);
    let rises =
        numbers.windows(2).filter(|pair| (1.0..=100.0).contains(&(pair[1] - pair[0]))).count();
    let distinct: BTreeSet<_> = column.values.iter().collect();
    let is_coarse_clock = numbers.iter().all(|number| number % 1_000.0 == 0.0);
    numbers.len() >= 5 && 3 * rises > 2 * numbers.len()
        || 20 * distinct.len() <= numbers.len() && !is_coarse_clock
}

/// As nginx's `$bytes_sent` and Apache's `%O` are.
fn is_size_with_headers(column: &Column<'_>, survey: &Survey<'_>) -> bool {
    let sizes = survey.by_key(words::SIZE);
    sizes.is_some_and(|sizes| {
        [0.25, 0.5, 0.75].iter().all(|share| {
            (0.0..2_000.0).contains(&(quantile(column, *share) - quantile(sizes, *share)))
        })
    })
}

fn found<'a>(column: &Column<'a>, unit: Option<Unit>, assumption: Option<&str>) -> Finding<'a> {
    let assumption = assumption.map(|reason| {
        format!("The latency is assumed, {reason}. If that is wrong, give --log-format, or --latency-field FIELD:UNIT.")
    });
    Finding::Found { key: column.key, unit, assumption }
}

fn unit_doubt<'a>(column: &Column<'_>) -> Finding<'a> {
    let typical = median(column);
    let writers = if column.is_word() || column.key == "%D" {
        " Tomcat 9's %D and gunicorn's %(M)s are milliseconds; Apache's and Tomcat 10's %D are microseconds."
    } else {
        ""
    };
    Finding::Doubt(format!(
        "the unit of the latency is unclear: {} is typically {typical}, which could be seconds, milliseconds, microseconds or nanoseconds.{writers} \
         Give --latency-unit s, ms, us or ns; if the latency is another field, give --latency-field FIELD:UNIT or --log-format",
        called(column.key)
    ))
}

/// The unit of a column that is known to be the latency. `usual` is what its format or its name suggests.
pub(super) fn of_column<'a>(column: &Column<'a>, usual: Option<Unit>) -> Finding<'a> {
    if let Some(unit) = Unit::split_name(&column.name).1.filter(|_| {
        column.key.contains(|c: char| c.is_alphabetic()) && !column.key.starts_with('%')
    }) {
        return found(column, Some(unit), None);
    }
    match usual {
        _ if has_own_unit(column) => found(column, None, None),
        Some(unit) if unit.to_seconds(median(column)) <= MOST_TYPICAL_S => {
            found(column, Some(unit), None)
        }
        None if column.key == "%D" && is_microseconds(column) => {
            found(column, Some(Unit::Us), None)
        }
        None if Unit::Us.to_seconds(median(column)) > MOST_TYPICAL_S => {
            found(column, Some(Unit::Ns), Some("as only nanoseconds give numbers of this size"))
        }
        _ => unit_doubt(column),
    }
}

/// nginx's names are seconds only if the values look like nginx's: others use the names for whole milliseconds.
pub(super) fn usual_unit(column: &Column<'_>) -> Option<Unit> {
    let is_like_nginx = column.values.iter().all(|value| *value == "0") || !is_whole(column);
    LATENCIES.iter().find(|row| row.0 == column.stem() && is_like_nginx)?.1
}

/// `unit` is the one that the user gave, if any.
pub(super) fn find<'a>(survey: &Survey<'a>, is_text: bool, unit: Option<Unit>) -> Finding<'a> {
    let settled = |column: &Column<'a>| match unit {
        Some(_) => found(column, unit, None),
        None => of_column(column, usual_unit(column)),
    };
    let is_latency = |column: &&Column<'_>| column.mostly(is_amount) && !is_clock_reading(column);
    let named: Vec<_> = survey.by_stems(LATENCIES.map(|row| row.0)).filter(is_latency).collect();
    if let Some(best) = named.first() {
        let is_sure = |finding: &Finding<'_>| matches!(finding, Finding::Found { .. });
        return named
            .iter()
            .map(|column| settled(column))
            .find(is_sure)
            .unwrap_or_else(|| settled(best));
    }

    let unnamed = candidates(survey);
    let timed: Vec<_> = unnamed
        .iter()
        .copied()
        .filter(|column| has_own_unit(column) || Unit::split_name(&column.name).1.is_some())
        .collect();
    let decimal: Vec<_> = unnamed
        .iter()
        .copied()
        .filter(|column| is_text && has_decimals(column, &[3, 4, 6]))
        .collect();
    let longest = decimal.iter().map(|column| median(column)).fold(0.0, f64::max);
    let whole_request = decimal.iter().find(|column| median(column) >= longest - ROUNDING_S);
    match (&timed[..], whole_request, &unnamed[..]) {
        ([only], ..)
            if is_text || only.key.matches('.').count() == 0 && only.name.contains("time") =>
        {
            found(
                only,
                Unit::split_name(&only.name).1,
                Some("as no other field has a unit of time"),
            )
        }
        ([], Some(column), _) if unit.is_some() => settled(column),
        ([], Some(column), _) if longest > MOST_ASSUMED_S => unit_doubt(column),
        ([], Some(column), _) if has_decimals(column, &[3]) => {
            found(column, Some(Unit::S), Some("as nginx writes $request_time with three decimals"))
        }
        ([], Some(column), _) => found(
            column,
            Some(Unit::S),
            Some("as gunicorn's %(L)s has six decimals and Rack's time four"),
        ),
        (.., [only]) if only.is_word() && unit.is_some() => settled(only),
        (.., [only])
            if only.is_word()
                && is_whole(only)
                && is_microseconds(only)
                && !is_label(only)
                && !is_size_with_headers(only, survey) =>
        {
            found(only, Some(Unit::Us), Some("as Apache's %D is a whole number of this size"))
        }
        (.., [only]) if only.is_word() => unit_doubt(only),
        (.., []) => Finding::Nothing,
        _ => Finding::Doubt(format!(
            "it is unclear which field is the latency, if any: give --latency-field FIELD:UNIT with one of {}{}",
            list(unnamed.iter().map(|column| column.example())),
            if is_text { "; or give the server's --log-format" } else { "" }
        )),
    }
}

/// Unix time, in seconds or a finer unit, as opposed to a long latency in nanoseconds.
fn is_clock_reading(column: &Column<'_>) -> bool {
    let numbers = numbers(column);
    let typical = median(column);
    typical >= 1e9
        && numbers.iter().all(|number| (number / typical - 1.0).abs() < 0.05)
        && numbers.windows(2).any(|pair| pair[0] != pair[1])
        || typical >= 1e12
}

/// The columns of amounts that most requests have and that are not known to be something else.
fn candidates<'s, 'a>(survey: &'s Survey<'a>) -> Vec<&'s Column<'a>> {
    const OTHER_WORDS: [&str; 11] = [
        "size", "bytes", "length", "port", "pid", "id", "level", "status", "code", "version",
        "msec",
    ];
    let is_candidate = |column: &&Column<'_>| {
        // A format may have gained its latency part of the way through.
        let most_rows_per_value = if has_decimals(column, &[3, 6]) { 10 } else { 2 };
        most_rows_per_value * column.values.len() >= survey.rows
            && column.mostly(|value| is_amount(value) && !is_time_of_day_or_zone(value))
            && !is_clock_reading(column)
            && !STATUSES.contains(&column.stem())
            && !column.name.split('_').any(|word| OTHER_WORDS.contains(&word))
    };
    let mut columns: Vec<_> = survey.columns.iter().filter(is_candidate).collect();
    // The last word is also a numbered one, unless its place varies.
    if let Some(last) = columns.iter().find(|column| column.key == words::LAST).copied() {
        let is_same = |column: &Column<'_>| {
            let shared = column
                .values
                .iter()
                .filter(|value| last.values.iter().any(|other| std::ptr::eq(**value, *other)));
            column.key != last.key && 2 * shared.count() > column.values.len()
        };
        let has_fixed_place = columns
            .iter()
            .any(|column| is_same(column) && column.values.len() >= last.values.len());
        columns.retain(
            |column| if has_fixed_place { column.key != last.key } else { !is_same(column) },
        );
    }
    columns
}
