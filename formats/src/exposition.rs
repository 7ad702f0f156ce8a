//! One histogram's series, read from the Prometheus text format. Other lines are skipped unparsed.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use common::{
    Buckets, route,
    series::{FAILURES, OPERATIONAL_PATHS, PATH_LABELS},
};

const MAX_SERIES: usize = 100_000;

pub type Labels = BTreeMap<String, String>;

pub struct Histogram(BTreeMap<Labels, HistogramSeries>);

#[derive(Clone, Default)]
pub struct HistogramSeries {
    /// Upper bounds in seconds, ascending, each with the count up to it.
    cumulative: Vec<(f64, f64)>,
    pub sum_s: Option<f64>,
    pub is_failure: bool,
    /// The label that names its route; empty if it has none.
    pub path: String,
}

impl Histogram {
    /// Reads the series of `metric` that have all the `wanted` labels, in the unit that its name tells.
    pub fn parse(page: &str, metric: &str, wanted: &Labels) -> anyhow::Result<Self> {
        let metric = metric.trim_end_matches("_bucket");
        let seconds_per_unit = Buckets::seconds_per_unit(metric);
        let mut all = BTreeMap::<Labels, HistogramSeries>::new();
        for line in page.lines() {
            let Some(rest) = line.trim_start().strip_prefix(metric) else { continue };
            let (suffix, rest) = rest.split_at(rest.find(['{', ' ', '\t']).unwrap_or(0));
            if suffix != "_bucket" && suffix != "_sum" {
                continue;
            }
            let unreadable = || format!("cannot read the line {line:.200?}");
            let (mut labels, value) = parse_sample(rest).with_context(unreadable)?;
            if !wanted.iter().all(|(name, value)| labels.get(name) == Some(value)) {
                continue;
            }
            let bound_s = labels
                .remove("le")
                .and_then(|bound| bound.parse().ok())
                .filter(|bound: &f64| *bound >= 0.0)
                .map(|bound| bound * seconds_per_unit);
            let series = all.entry(labels).or_insert_with_key(|labels| HistogramSeries {
                is_failure: is_failure(labels),
                path: path(labels).to_owned(),
                ..HistogramSeries::default()
            });
            match suffix {
                "_sum" => series.sum_s = Some(value * seconds_per_unit),
                _ => series.cumulative.push((bound_s.with_context(unreadable)?, value)),
            }
            ensure!(
                all.len() <= MAX_SERIES,
                "more than {MAX_SERIES} series; narrow them with labels"
            );
        }
        all.retain(|_, series| !series.cumulative.is_empty());
        all.values_mut().for_each(|series| series.cumulative.sort_by(|a, b| a.0.total_cmp(&b.0)));
        // A histogram with labels has no series until its first request.
        let is_declared = wanted.is_empty() && page.contains(&format!("# TYPE {metric} histogram"));
        ensure!(
            is_declared || !all.is_empty(),
            "the page has no {metric}_bucket with the given labels"
        );
        Ok(Self(all))
    }

    /// Without the requests of scrapers and probes, ours for the page at `own_path` among them.
    pub fn of_clients(mut self, own_path: &str) -> Self {
        self.0.retain(|labels, _| {
            let mut paths = PATH_LABELS.iter().filter_map(|name| labels.get(*name));
            !paths.any(|path| path == own_path || OPERATIONAL_PATHS.contains(&path.as_str()))
        });
        self
    }

    /// `None` if a counter ran backwards or the buckets changed. A new series began at zero.
    pub fn since(&self, before: &Self) -> Option<Self> {
        if !before.0.is_empty() && !before.0.keys().any(|labels| self.0.contains_key(labels)) {
            return None;
        }
        let growth = |(labels, series): (&Labels, &HistogramSeries)| {
            let series = before
                .0
                .get(labels)
                .map_or(Some(series.clone()), |earlier| series.since(earlier))?;
            Some((labels.clone(), series))
        };
        self.0.iter().map(growth).collect::<Option<_>>().map(Self)
    }

    pub fn series(&self) -> impl Iterator<Item = &HistogramSeries> {
        self.0.values()
    }
}

impl HistogramSeries {
    fn since(&self, before: &Self) -> Option<Self> {
        let pairs = self.cumulative.iter().zip(&before.cumulative);
        let growth = pairs.map(|(now, then)| {
            (now.0 == then.0 && now.1 >= then.1).then_some((now.0, now.1 - then.1))
        });
        (self.cumulative.len() == before.cumulative.len()).then_some(Self {
            cumulative: growth.collect::<Option<_>>()?,
            sum_s: self
                .sum_s
                .zip(before.sum_s)
                .map(|(now, then)| now - then)
                .filter(|sum_s| *sum_s >= 0.0),
            is_failure: self.is_failure,
            path: self.path.clone(),
        })
    }

    /// Each upper bound in seconds, ascending, with the count up to it.
    pub fn cumulative(&self) -> &[(f64, f64)] {
        &self.cumulative
    }

    /// Each bucket as `(from_s, to_s, count)`. The open one is taken to end at twice its start.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, f64, u32)> {
        self.cumulative.iter().scan(
            (0.0, 0.0),
            |(from_s, counted): &mut (f64, f64), &(bound_s, total)| {
                let to_s = if bound_s.is_finite() { bound_s } else { *from_s * 2.0 };
                let bucket = (*from_s, to_s, (total - *counted) as u32);
                (*from_s, *counted) = (to_s, total.max(*counted));
                Some(bucket)
            },
        )
    }
}

fn path(labels: &Labels) -> &str {
    let mut values = PATH_LABELS.iter().filter_map(|name| labels.get(*name).map(String::as_str));
    values.clone().find_map(route::path_in).or_else(|| values.next()).unwrap_or_default()
}

fn is_failure(labels: &Labels) -> bool {
    let is_like = |status: &str, pattern: &str| {
        status.len() == pattern.len() && status.starts_with(pattern.trim_end_matches('.'))
    };
    FAILURES.iter().any(|(names, patterns)| {
        let mut statuses = names.iter().filter_map(|name| labels.get(*name));
        statuses.any(|status| patterns.iter().any(|pattern| is_like(status, pattern)))
    })
}

/// Reads `{name="value",...} 12 ...`, the labels being optional.
fn parse_sample(text: &str) -> Option<(Labels, f64)> {
    let (mut labels, mut rest) = (Labels::new(), text.trim_start());
    if let Some(inside) = rest.strip_prefix('{') {
        rest = inside.trim_start();
        while !rest.starts_with('}') {
            let (name, quoted) = rest.split_once('=')?;
            let (mut value, mut chars) =
                (String::new(), quoted.trim_start().strip_prefix('"')?.chars());
            loop {
                match chars.next()? {
                    '"' => break,
                    '\\' => value.push(chars.next().map(|c| if c == 'n' { '\n' } else { c })?),
                    other => value.push(other),
                }
            }
            labels.insert(name.trim().to_owned(), value);
            rest = chars.as_str().trim_start_matches([',', ' ']);
        }
        rest = &rest[1..];
    }
    let value: f64 = rest.split_whitespace().next()?.parse().ok()?;
    (value.is_finite() && value >= 0.0).then_some((labels, value))
}
