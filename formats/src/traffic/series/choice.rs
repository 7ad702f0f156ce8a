//! Which series add up to one service's requests, each request counted once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};

use super::{RateSeries, SeriesName};
use crate::{
    input::field_name,
    traffic::{
        TrafficArgs,
        fields::SERVICES,
        selection::likeness,
        wording::{list, quoted},
    },
};

const TOTAL_WORDS: [&str; 6] = ["total", "totals", "all", "sum", "aggregated", "overall"];
const PLAIN_WORDS: [&str; 9] =
    ["request", "requests", "count", "http", "rps", "qps", "rate", "traffic", "hits"];
/// Words in the name of a share of the requests, even beside `total`.
const OUTCOMES: [&str; 8] =
    ["error", "errors", "failed", "failures", "success", "2xx", "4xx", "5xx"];
/// Words in the name of a line that is drawn for comparison.
const COMPARISONS: [&str; 13] = [
    "max",
    "maximum",
    "minimum",
    "peak",
    "limit",
    "threshold",
    "capacity",
    "forecast",
    "previous",
    "yesterday",
    "last_week",
    "offset",
    "ago",
];
/// Words in the name of something else than a number of requests.
const OTHER_MEASURES: [&str; 20] = [
    "latency",
    "duration",
    "p50",
    "p75",
    "p90",
    "p95",
    "p99",
    "cpu",
    "memory",
    "bytes",
    "replicas",
    "ms",
    "seconds",
    "percent",
    "ratio",
    "utilization",
    "connections",
    "flight",
    "response_time",
    "quantile",
];
/// Panels round their values to about three digits.
const ROUNDING: f64 = 0.015;
/// More series than this are not searched for one that is the sum of the others.
const MAX_COMPARED: usize = 200;

pub(super) struct Choice {
    pub(super) series: Vec<RateSeries>,
    pub(super) left_out: Vec<String>,
    pub(super) notes: Vec<String>,
}

pub(super) fn choose(series: Vec<RateSeries>, args: &TrafficArgs) -> anyhow::Result<Choice> {
    let mut choice = Choice { series, left_out: Vec::new(), notes: Vec::new() };
    choice.drop_other_measures(args.values.is_some())?;
    let is_comparison = |series: &RateSeries| {
        series.has_word(&COMPARISONS) || series.legend().eq_ignore_ascii_case("min")
    };
    if args.log.service.is_none() {
        choice.leave_out("lines for comparison", is_comparison);
    }
    choice.drop_buckets()?;
    let is_source = |series: &RateSeries| series.label("reporter") == Some("source");
    choice.leave_out("the callers' own reports of the same requests", is_source);
    let is_outbound = |series: &RateSeries| {
        series.name.labels.values().any(|value| value.starts_with("outbound"))
    };
    choice.leave_out("outbound calls", is_outbound);
    if let Some(wanted) = &args.log.service {
        choice.pick_service(wanted, args.log.service_field.as_deref())?;
    }
    choice.ensure_one_metric()?;
    choice.drop_total();
    if args.log.service.is_none() {
        choice.note_services(args.log.service_field.as_deref());
    }
    Ok(choice)
}

impl RateSeries {
    /// A histogram bucket's upper bound, from its label or from a legend that is just the bound.
    fn bound(&self) -> Option<f64> {
        self.label("le").unwrap_or(self.legend().trim_start_matches("le=")).parse().ok()
    }

    /// Such as `Total`, `all pods`, or plain `RequestCount` beside a count of errors.
    fn is_named_total(&self) -> bool {
        let name = field_name(self.legend());
        let is_phrase = !self.legend().contains(['(', '_', '/']);
        let says_total = name.starts_with("total_")
            || is_phrase
                && name.split('_').any(|word| TOTAL_WORDS.contains(&word) && word != "sum");
        let is_unqualified =
            name.split('_').all(|word| TOTAL_WORDS.contains(&word) || PLAIN_WORDS.contains(&word));
        !self.name.is_metric
            && (says_total || is_unqualified && self.name.labels.keys().all(|key| key == "series"))
            || self
                .name
                .labels
                .values()
                .any(|value| TOTAL_WORDS.contains(&field_name(value).as_str()))
    }

    fn has_word(&self, words: &[&str]) -> bool {
        let name = format!("_{}_", field_name(self.legend()));
        words.iter().any(|word| name.contains(&format!("_{word}_")))
    }

    fn is_other_measure(&self) -> bool {
        let is_raw_part = self.name.is_metric
            && (self.name.title.ends_with("_sum") || self.name.title.ends_with("_created"));
        let counts_requests = self.has_word(&["count", "bucket"]) && !self.has_word(&["quantile"]);
        self.stated.is_none()
            && (self.label("quantile").is_some()
                || is_raw_part
                || self.has_word(&OTHER_MEASURES) && !counts_requests)
    }
}

impl Choice {
    /// Does nothing if it would leave no series.
    fn leave_out(&mut self, what: &str, is_out: impl Fn(&RateSeries) -> bool) {
        if self.series.iter().all(&is_out) || !self.series.iter().any(&is_out) {
            return;
        }
        let out: Vec<_> = self
            .series
            .extract_if(.., |series| is_out(series))
            .map(|series| series.name.shown())
            .collect();
        let names = if out.len() <= 4 { list(out) } else { format!("{} series", out.len()) };
        self.left_out.push(format!("{what} ({names})"));
    }

    /// `is_vouched_for` if the user has said what the values are.
    fn drop_other_measures(&mut self, is_vouched_for: bool) -> anyhow::Result<()> {
        ensure!(
            is_vouched_for || !self.series.iter().all(RateSeries::is_other_measure),
            "{} is not a number of requests: export a rate, such as sum(rate(NAME_count[1m])), or if it is, give --values",
            self.series[0].name.shown()
        );
        self.leave_out("other measures", RateSeries::is_other_measure);
        Ok(())
    }

    /// Each bucket of a histogram holds those below it, so the last holds every request.
    fn drop_buckets(&mut self) -> anyhow::Result<()> {
        let is_last = |series: &RateSeries| series.bound() == Some(f64::INFINITY);
        let is_labelled = |series: &RateSeries| series.label("le").is_some();
        if !self.series.iter().all(is_labelled) {
            self.leave_out("histogram buckets", is_labelled);
        }
        let Some(last) = self.series.iter().find(|series| is_last(series)) else {
            ensure!(
                !self.series.iter().any(is_labelled),
                "it has histogram buckets but not le=\"+Inf\", which counts every request: query that one, or the histogram's _count"
            );
            return Ok(());
        };
        // A heat map's export has taken the buckets apart already.
        let is_cumulative = is_labelled(last)
            || self.series.iter().all(|series| {
                series.bound().is_none() || series.mean() <= last.mean() * (1.0 + ROUNDING)
            });
        if is_cumulative {
            self.leave_out("histogram buckets that +Inf includes", |series| {
                series.bound().is_some() && !is_last(series)
            });
        }
        Ok(())
    }

    fn ensure_one_metric(&self) -> anyhow::Result<()> {
        let metrics: BTreeSet<_> = self
            .series
            .iter()
            .filter(|series| series.name.is_metric)
            .map(|series| quoted(&series.name.title))
            .collect();
        ensure!(
            metrics.len() <= 1,
            "it holds several metrics, which may count the same requests: give --service with one of {}",
            list(metrics)
        );
        Ok(())
    }

    fn pick_service(&mut self, wanted: &str, field: Option<&str>) -> anyhow::Result<()> {
        let key = self.service_label(field);
        let fit = |series: &RateSeries| match key.as_deref().and_then(|key| series.label(key)) {
            Some(name) => likeness(name, wanted)
                .or(likeness(&series.name.title, wanted).filter(|_| series.name.title == wanted)),
            None => series
                .name
                .labels
                .values()
                .chain([&series.name.title])
                .filter_map(|name| likeness(name, wanted))
                .min(),
        };
        let Some(best) = self.series.iter().filter_map(fit).min() else {
            let name = |series: &RateSeries| {
                key.as_deref().and_then(|key| series.label(key)).map_or(series.name.shown(), quoted)
            };
            bail!(
                "it has no service {}: give --service with one of {}",
                quoted(wanted),
                list(self.series.iter().map(name).collect::<BTreeSet<_>>())
            );
        };
        self.leave_out("other services", |series| fit(series) != Some(best));
        Ok(())
    }

    /// The label that tells services apart, if one does.
    fn service_label(&self, field: Option<&str>) -> Option<String> {
        let varies = |key: &&str| {
            self.series.iter().filter_map(|series| series.label(key)).collect::<BTreeSet<_>>().len()
                > 1
        };
        field
            .map(field_name)
            .or_else(|| SERVICES.into_iter().chain(["job"]).find(varies).map(str::to_owned))
    }

    fn note_services(&mut self, field: Option<&str>) {
        let Some(key) = self.service_label(field) else { return };
        let mut means: BTreeMap<&str, f64> = BTreeMap::new();
        for series in &self.series {
            *means.entry(series.label(&key).unwrap_or_default()).or_default() += series.mean();
        }
        let (count, services) = (
            means.len(),
            list(means.iter().map(|(name, mean)| format!("{} {mean:.1}", quoted(name)))),
        );
        self.notes.push(format!("It holds {count} services, which are read as one. Pick one with --service; their mean values are {services}."));
    }

    fn drop_total(&mut self) {
        let largest = self.series.iter().max_by(|a, b| {
            a.mean().total_cmp(&b.mean()).then(a.is_named_total().cmp(&b.is_named_total()))
        });
        if let Some(total) =
            largest.filter(|largest| self.is_sum_of_others(largest)).map(|total| total.name.clone())
        {
            self.leave_out("the total of the others", |series| series.name == total);
        } else if let Some(total) = largest.filter(|largest| largest.is_named_total()) {
            // Another file's series, at other times, is no part of it.
            let times_us: BTreeSet<i64> = total.samples.keys().copied().collect();
            let is_part = |series: &RateSeries| {
                (!series.is_named_total() || series.has_word(&OUTCOMES))
                    && series.samples.keys().any(|time_us| times_us.contains(time_us))
            };
            self.leave_out("parts of the total", is_part);
        }
    }

    /// Steady series add up to another by chance, so a total must also vary or be named unlike its parts.
    fn is_sum_of_others(&self, total: &RateSeries) -> bool {
        let parts: Vec<_> = self.series.iter().filter(|series| series.name != total.name).collect();
        if parts.is_empty() || parts.len() > MAX_COMPARED {
            return false;
        }
        let adds_up = total.samples.iter().all(|(time_us, value)| {
            let sum: f64 = parts.iter().filter_map(|part| part.samples.get(time_us)).sum();
            (sum - value).abs() <= ROUNDING * value
        });
        let pattern = |name: &SeriesName| {
            (
                name.title.replace(|c: char| c.is_ascii_digit(), ""),
                name.labels.keys().cloned().collect::<Vec<_>>(),
            )
        };
        let is_sibling = parts.iter().any(|part| pattern(&part.name) == pattern(&total.name));
        let is_wider = parts.iter().all(|part| {
            part.name.labels.len() > total.name.labels.len()
                || part.name.title != total.name.title
                    && part.name.title.starts_with(&total.name.title)
        });
        let varies =
            total.samples.values().any(|value| Some(value) != total.samples.values().next());
        adds_up && (total.is_named_total() || is_wider || !is_sibling && varies && parts.len() > 1)
    }
}
