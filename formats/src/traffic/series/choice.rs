//! Which series add up to one service's requests, each request counted once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};

use super::{Series, SeriesName};
use crate::{
    input::field_name,
    traffic::{
        LogArgs,
        fields::SERVICES,
        selection::likeness,
        wording::{list, quoted},
    },
};

const TOTAL_WORDS: [&str; 6] = ["total", "totals", "all", "sum", "aggregated", "overall"];
/// Words in the name of something else than a number of requests.
const OTHER_MEASURES: [&str; 19] = [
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
    "time",
];
/// Panels round their values to about three digits.
const ROUNDING: f64 = 0.015;
/// More series than this are not searched for one that is the sum of the others.
const MAX_COMPARED: usize = 200;

pub(super) struct Choice {
    pub(super) series: Vec<Series>,
    pub(super) left_out: Vec<String>,
    pub(super) notes: Vec<String>,
}

pub(super) fn choose(series: Vec<Series>, args: &LogArgs) -> anyhow::Result<Choice> {
    let mut choice = Choice { series, left_out: Vec::new(), notes: Vec::new() };
    choice.drop_other_measures()?;
    choice.drop_buckets()?;
    let is_source = |series: &Series| series.label("reporter") == Some("source");
    choice.leave_out("the callers' own reports of the same requests", is_source);
    let is_outbound =
        |series: &Series| series.name.labels.values().any(|value| value.starts_with("outbound"));
    choice.leave_out("outbound calls", is_outbound);
    if let Some(wanted) = &args.service {
        choice.pick_service(wanted, args.service_field.as_deref())?;
    }
    choice.ensure_one_metric()?;
    choice.drop_total();
    if args.service.is_none() {
        choice.note_services(args.service_field.as_deref());
    }
    Ok(choice)
}

impl Series {
    fn label(&self, key: &str) -> Option<&str> {
        self.name.labels.get(key).map(String::as_str)
    }

    fn mean(&self) -> f64 {
        self.samples.values().sum::<f64>() / self.samples.len() as f64
    }

    /// A histogram bucket's upper bound, from its label or from a legend that is just the bound.
    fn bound(&self) -> Option<f64> {
        let legend = self.label("series").or(self.label("metric")).unwrap_or(&self.name.title);
        self.label("le").unwrap_or(legend.trim_start_matches("le=")).parse().ok()
    }

    fn is_named_total(&self) -> bool {
        let is_total = |text: &str| {
            let name = field_name(text);
            let mut words = name.split('_');
            TOTAL_WORDS.contains(&name.as_str())
                || !text.contains(['(', '_'])
                    && words.any(|word| ["total", "all", "overall"].contains(&word))
                || name.starts_with("total_")
        };
        !self.name.is_metric && is_total(&self.name.title)
            || self
                .name
                .labels
                .values()
                .any(|value| TOTAL_WORDS.contains(&field_name(value).as_str()))
    }
}

fn is_other_measure(name: &SeriesName) -> bool {
    let title = field_name(&name.title);
    let is_counted = title.contains("_count") || title.contains("_bucket");
    let names_other = title.split('_').any(|word| OTHER_MEASURES.contains(&word))
        && super::quantity::period_in_name_s(&name.title).is_none_or(|_| {
            title.contains("bytes") || title.contains("cpu") || title.contains("quantile")
        });
    name.labels.contains_key("quantile")
        || name.is_metric && (title.ends_with("_sum") || title.ends_with("_created"))
        || names_other && !is_counted
        || title.contains("histogram_quantile")
}

impl Choice {
    /// Does nothing if it would leave no series.
    fn leave_out(&mut self, what: &str, is_out: impl Fn(&Series) -> bool) {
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

    fn drop_other_measures(&mut self) -> anyhow::Result<()> {
        let is_other = |series: &Series| series.stated.is_none() && is_other_measure(&series.name);
        ensure!(
            !self.series.iter().all(is_other),
            "{} is not a number of requests: export a rate, such as sum(rate(NAME_count[1m])), or name the column rps",
            self.series[0].name.shown()
        );
        self.leave_out("other measures", is_other);
        Ok(())
    }

    /// Each bucket of a histogram holds those below it, so the last holds every request.
    fn drop_buckets(&mut self) -> anyhow::Result<()> {
        let is_last = |series: &Series| series.bound() == Some(f64::INFINITY);
        let is_labelled = |series: &Series| series.label("le").is_some();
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
        let fit = |series: &Series| match key.as_deref().and_then(|key| series.label(key)) {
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
            let name = |series: &Series| {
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
        } else if self.series.iter().any(Series::is_named_total) {
            self.leave_out("parts of the total", |series| !series.is_named_total());
        }
    }

    /// Steady series add up to another by chance, so a total must also vary or be named unlike its parts.
    fn is_sum_of_others(&self, total: &Series) -> bool {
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
