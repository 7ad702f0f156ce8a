//! Whether a series is a rate, a count in each row or a counter.

use anyhow::ensure;
use common::units::Seconds;

use super::RateSeries;
use crate::{input::field_name, traffic::args::Quantity};

/// What Grafana's units of throughput count. Bytes and bits are not among them.
const COUNTED: [&str; 15] = [
    "", "r", "req", "reqs", "request", "requests", "op", "ops", "c", "count", "evt", "evts", "msg",
    "msgs", "q",
];
const COUNT_WORDS: [&str; 8] =
    ["count", "counts", "sum", "hits", "requests", "invocations", "calls", "cnt"];
const COUNTER_ENDINGS: [&str; 3] = ["_total", "_count", "_bucket"];
/// A rate that rises all the time is believed up to here.
const LEAST_SUSPECT_COUNTER: f64 = 1_000.0;

fn period_of_word_s(word: &str) -> Option<f64> {
    match word {
        "s" | "sec" | "second" => Some(1.0),
        "m" | "min" | "minute" => Some(60.0),
        "h" | "hr" | "hour" => Some(3_600.0),
        _ => None,
    }
}

/// The seconds that a unit such as `req/m` or `rps` is per.
pub(in crate::traffic) fn period_of_unit_s(unit: &str) -> Option<f64> {
    match unit.to_lowercase().as_str() {
        "rps" | "reqps" | "qps" | "tps" | "cps" | "ops" => Some(1.0),
        "rpm" | "reqpm" | "qpm" | "tpm" | "cpm" | "opm" => Some(60.0),
        unit => {
            let (counted, period) = unit.split_once('/')?;
            period_of_word_s(period.trim()).filter(|_| COUNTED.contains(&counted.trim()))
        }
    }
}

/// The seconds that a title says its values are per, in words or as a PromQL query.
pub(in crate::traffic) fn period_in_name_s(title: &str) -> Option<f64> {
    let query: String = title.to_lowercase().split_whitespace().collect();
    if query.contains("rate(")
        || query.contains(":rate")
        || query.contains(":irate")
        || query.contains(":sum_rate")
    {
        let factor = |factor: &f64| {
            query.ends_with(&format!("*{factor}")) || query.starts_with(&format!("{factor}*"))
        };
        return [60.0, 3_600.0].into_iter().find(factor).or(Some(1.0));
    } else if query.contains("increase(") {
        let window = query.split_once('[')?.1.split_once(']')?.0.parse::<Seconds>().ok()?.0;
        return Some(if query.ends_with(&format!("/{window}")) { 1.0 } else { window })
            .filter(|seconds| *seconds > 0.0);
    }
    let name = field_name(title);
    let words: Vec<&str> = name.split('_').collect();
    let is_per = |word: &str| {
        word == "per" || title.contains('/') && COUNTED.contains(&word) || word.starts_with("req")
    };
    let spelled =
        words.windows(2).find_map(|pair| period_of_word_s(pair[1]).filter(|_| is_per(pair[0])));
    let over = || {
        name.rsplit_once("per_")?
            .1
            .replace('_', "")
            .parse::<Seconds>()
            .ok()
            .map(|period| period.0)
            .filter(|seconds| *seconds > 0.0)
    };
    spelled
        .or_else(|| {
            words.iter().filter(|word| **word != "ops").find_map(|word| period_of_unit_s(word))
        })
        .or_else(over)
}

pub(in crate::traffic) fn names_a_count(title: &str) -> bool {
    let name = field_name(title);
    let has = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
    let is_other =
        title.contains("sum(") || title.contains("sum by") || has(&["rate", "throughput"]);
    title.contains("increase(") || !is_other && has(&COUNT_WORDS)
}

fn is_whole(series: &RateSeries) -> bool {
    series.samples.values().all(|value| value.fract() == 0.0)
}

/// The share of steps that rise, if the others stay level or are rare falls to far less, as at a restart.
fn rising_share(series: &RateSeries) -> Option<f64> {
    let steps = || series.samples.values().zip(series.samples.values().skip(1));
    let (count, falls) =
        (steps().count(), steps().filter(|(before, after)| after < before).count());
    let only_restarts = steps().all(|(before, after)| after >= before || *after < *before / 2.0);
    (count >= 3 && only_restarts && 8 * falls <= count && is_whole(series))
        .then(|| steps().filter(|(before, after)| after > before).count() as f64 / count as f64)
}

/// What each series is, with a note for the user where that is assumed. `given` is the flag's word.
pub(super) fn of_each(
    all: &[RateSeries],
    given: Option<Quantity>,
) -> anyhow::Result<Vec<(Quantity, Option<String>)>> {
    if let Some(quantity) = given {
        return Ok(vec![(quantity, None); all.len()]);
    }
    let are_whole = all.iter().all(is_whole);
    let do_rise = all.iter().all(|series| rising_share(series).is_some())
        && all.iter().any(|series| rising_share(series) > Some(0.5));
    // A panel's unit is every series' unit, though a legend may state it only once.
    let shared_s = all.iter().find_map(|series| period_in_name_s(&series.name.title));
    let one = |series: &RateSeries| {
        let legend = series.legend();
        let assumed = |quantity: Quantity, others: &str| {
            Ok((
                quantity,
                Some(format!(
                    "The values have no unit, and are taken as {quantity}. If that is wrong, give --values {others}."
                )),
            ))
        };
        let has_counters_name =
            COUNTER_ENDINGS.iter().any(|ending| legend.trim_end_matches(')').ends_with(ending));
        let is_large = series.samples.values().any(|value| *value >= LEAST_SUSPECT_COUNTER);
        match series.stated {
            Some(Quantity::Count) if do_rise && is_large => {
                return assumed(Quantity::Count, "counter, since they never fall");
            }
            Some(quantity) => return Ok((quantity, None)),
            None => {}
        }
        if let Some(period_s) =
            period_in_name_s(legend).filter(|_| !(series.name.is_metric && has_counters_name))
        {
            return Ok((Quantity::Per(period_s), None));
        } else if has_counters_name && (series.name.is_metric || do_rise)
            || series.name.is_metric && do_rise
        {
            return Ok((Quantity::Counter, None));
        }
        ensure!(
            !(do_rise
                && is_large
                && series.samples.len() >= 5
                && rising_share(series) >= Some(0.8)),
            "the values of {} keep rising, as a counter's do: give --values counter, or else per-second, per-minute or count",
            series.name.shown()
        );
        match shared_s {
            _ if legend.contains("increase(") || are_whole && names_a_count(legend) => {
                assumed(Quantity::Count, "per-second or per-minute")
            }
            Some(period_s) => Ok((Quantity::Per(period_s), None)),
            None => {
                assumed(Quantity::Per(1.0), "per-minute, or count for the requests in each row")
            }
        }
    };
    all.iter().map(one).collect()
}
