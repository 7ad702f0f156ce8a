//! The kinds of query that a survey asks, over one span of time and one cluster.

use std::{collections::BTreeMap, sync::Mutex};

use prometheus::{Answer, Client, Labels, Selector, Series};

use crate::SurveyArgs;

/// What is there is sampled at the first of these steps that gives at most `MAX_SAMPLINGS` points.
const SAMPLING_STEPS_S: [f64; 5] = [300.0, 900.0, 3_600.0, 10_800.0, 43_200.0];
const MAX_SAMPLINGS: f64 = 200.0;
/// One query covers about this many series × points. Prometheus' own limit is 50 million samples.
const SAMPLES_PER_QUERY: f64 = 2e6;
const LEAST_POINTS_PER_QUERY: f64 = 30.0;

pub(crate) struct ClusterReader {
    client: Client,
    labels: Vec<(String, String)>,
    pub(super) namespaces: Vec<String>,
    pub(super) start_s: f64,
    pub(super) end_s: f64,
    partial: Mutex<Option<String>>,
}

/// Times that are multiples of a step.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) first_s: f64,
    pub(super) step_s: f64,
    pub(super) points: usize,
}

/// A value for each point of a grid.
pub(super) type Column = Vec<Option<f64>>;

impl Grid {
    pub(super) fn within(start_s: f64, end_s: f64, step_s: f64) -> Self {
        let (first, last) = ((start_s / step_s).ceil(), (end_s / step_s).floor());
        Self { first_s: first * step_s, step_s, points: (last - first + 1.0).max(0.0) as usize }
    }

    pub(super) fn time_s(&self, point: usize) -> f64 {
        self.first_s + self.step_s * point as f64
    }
}

impl ClusterReader {
    pub(crate) fn new(args: &SurveyArgs) -> anyhow::Result<Self> {
        let client = Client::new(&args.server())?;
        // The server's clock, since ours may differ.
        let now = client.instant("vector(time())", None)?;
        let now_s = now.series.first().and_then(Series::last_value);
        let end_s = now_s.ok_or_else(|| anyhow::anyhow!("{} tells no time", client.address()))?;
        Ok(Self {
            client,
            labels: args.labels.clone(),
            namespaces: args.namespaces.iter().map(|name| name.trim().to_lowercase()).collect(),
            start_s: end_s.floor() - args.since.0,
            end_s: end_s.floor(),
            partial: Mutex::default(),
        })
    }

    pub(crate) fn address(&self) -> String {
        self.client.address()
    }

    /// Whether `NAMESPACE/NAME` is in a namespace that was asked for.
    pub(crate) fn covers(&self, service: &str) -> bool {
        let is_in = |namespace: &String| service.split(['/', '_']).any(|part| part == namespace);
        self.namespaces.is_empty() || self.namespaces.iter().any(is_in)
    }

    /// The server's reason, if an answer since the last call may have lacked data.
    pub(crate) fn take_partial(&self) -> Option<String> {
        self.partial.lock().ok()?.take()
    }

    pub(super) fn in_cluster(&self, selector: Selector) -> Selector {
        self.labels.iter().fold(selector, |all, (label, value)| all.equal(label, value))
    }

    fn noted(&self, answer: Answer) -> Vec<Series> {
        if let (Some(reason), Ok(mut partial)) = (answer.partial, self.partial.lock()) {
            *partial = Some(reason);
        }
        answer.series
    }

    pub(super) fn at(&self, query: &str, unix_s: f64) -> anyhow::Result<Vec<Series>> {
        Ok(self.noted(self.client.instant(query, Some(unix_s))?))
    }

    pub(super) fn sampling_step_s(&self) -> f64 {
        let is_enough = |step_s: &f64| (self.end_s - self.start_s) / step_s <= MAX_SAMPLINGS;
        SAMPLING_STEPS_S.into_iter().find(is_enough).unwrap_or(86_400.0)
    }

    /// `query` at a few moments of the whole span, and at its end. The series seen last come last.
    pub(super) fn sampled(&self, query: &str) -> anyhow::Result<Vec<Series>> {
        let grid = Grid::within(self.start_s, self.end_s, self.sampling_step_s());
        let earlier = self.client.range(query, grid.first_s, self.end_s, grid.step_s)?;
        let mut all = BTreeMap::<Labels, Vec<(f64, f64)>>::new();
        for series in self.noted(earlier).into_iter().chain(self.at(query, self.end_s)?) {
            all.entry(series.labels).or_default().extend(series.points);
        }
        let mut all: Vec<_> =
            all.into_iter().map(|(labels, points)| Series { labels, points }).collect();
        all.retain(|series| !series.points.is_empty());
        all.sort_by_key(|series| series.points.last().map(|point| point.0 as i64));
        Ok(all)
    }

    /// `query`, which reads about `series` series, at each point. Its results are told apart by `label`.
    pub(super) fn columns(
        &self,
        query: &str,
        label: &str,
        grid: Grid,
        series: f64,
    ) -> anyhow::Result<BTreeMap<String, Column>> {
        let at_once = (SAMPLES_PER_QUERY / series.max(1.0)).max(LEAST_POINTS_PER_QUERY) as usize;
        let mut columns = BTreeMap::<String, Column>::new();
        for first in (0..grid.points).step_by(at_once) {
            let last = (first + at_once).min(grid.points) - 1;
            let (from_s, to_s) = (grid.time_s(first), grid.time_s(last));
            for series in self.noted(self.client.range(query, from_s, to_s, grid.step_s)?) {
                let column = columns.entry(series.label(label).to_owned());
                let column = column.or_insert_with(|| vec![None; grid.points]);
                for (unix_s, value) in series.points {
                    let point = ((unix_s - grid.first_s) / grid.step_s).round() as usize;
                    if let Some(cell) = column.get_mut(point) {
                        *cell = Some(value).filter(|value| (0.0..1e18).contains(value));
                    }
                }
            }
        }
        Ok(columns)
    }

    /// As [`Self::columns`], for a query with one result.
    pub(super) fn column(&self, query: &str, grid: Grid, series: f64) -> anyhow::Result<Column> {
        let only = self.columns(query, "", grid, series)?.into_values().next();
        Ok(only.unwrap_or_else(|| vec![None; grid.points]))
    }
}
