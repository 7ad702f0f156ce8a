//! The JSON that queries are answered with.

use std::collections::BTreeMap;

use serde::Deserialize;

/// Warnings that say nothing of missing data: on the query itself, and Thanos' on a time that no store covers.
const REMARKS: [&str; 2] = ["PromQL ", "No StoreAPIs matched"];

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub series: Vec<Series>,
    /// The server's reason why some of the data may be missing. Sums are then too low.
    pub partial: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    pub labels: Labels,
    /// `(unix_s, value)`, ascending. Values that are not finite are left out.
    pub points: Vec<(f64, f64)>,
}

impl Series {
    /// Empty for a label that it lacks, as in PromQL.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    pub fn last_value(&self) -> Option<f64> {
        self.points.last().map(|point| point.1)
    }
}

impl Answer {
    /// Joins the answer for a later range to this one.
    pub(crate) fn followed_by(self, later: Self) -> Self {
        let mut joined = BTreeMap::<Labels, Vec<(f64, f64)>>::new();
        for series in self.series.into_iter().chain(later.series) {
            let points = joined.entry(series.labels).or_default();
            // A server that aligns ranges to the step may repeat the point at their border.
            let last_s = points.last().map_or(f64::MIN, |point| point.0);
            points.extend(series.points.into_iter().filter(|point| point.0 > last_s));
        }
        Self {
            series: joined.into_iter().map(|(labels, points)| Series { labels, points }).collect(),
            partial: self.partial.or(later.partial),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Envelope<'a> {
    #[serde(borrow)]
    data: Option<Data<'a>>,
    pub(crate) error: Option<String>,
    /// Thanos and remote reads put the stores that failed here.
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics' mark.
    #[serde(default)]
    is_partial: bool,
}

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(borrow)]
    result: Option<Vec<RawSeries<'a>>>,
}

#[derive(Deserialize)]
struct RawSeries<'a> {
    #[serde(default)]
    metric: Labels,
    #[serde(borrow)]
    value: Option<(f64, &'a str)>,
    #[serde(borrow)]
    values: Option<Vec<(f64, &'a str)>>,
}

impl Envelope<'_> {
    pub(crate) fn into_answer(self) -> Option<Answer> {
        let read = |raw: RawSeries<'_>| {
            let points = raw.value.into_iter().chain(raw.values.into_iter().flatten());
            let points = points.filter_map(|(unix_s, text)| {
                Some((unix_s, text.parse().ok().filter(|value: &f64| value.is_finite())?))
            });
            Series { labels: raw.metric, points: points.collect() }
        };
        let is_of_missing_data =
            |text: &String| !REMARKS.iter().any(|start| text.starts_with(start));
        let warning = self.warnings.into_iter().flatten().find(is_of_missing_data);
        Some(Answer {
            series: self.data?.result.into_iter().flatten().map(read).collect(),
            partial: warning
                .map(|text| one_line(&text))
                .or(self.is_partial.then(|| "a storage node did not answer".to_owned())),
        })
    }
}

/// The start of a server's text, fit for a terminal or a log.
pub(crate) fn one_line(text: &str) -> String {
    text.trim().chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
