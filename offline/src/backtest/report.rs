//! The backtest as one HTML page that needs nothing else.

use common::spec::Objective;
use html_escape::encode_text;

use super::{
    Row, bad_pct,
    timeline::{ChartBucket, ChartedRun},
};
use crate::{
    chart::{Chart, ChartSeries, Mark},
    page::{self, tagged},
    peers::{FAMILIES, Trial, cheapest_within},
};

pub(super) struct Page<'a> {
    pub(super) source: &'a str,
    pub(super) notes: &'a [String],
    pub(super) verdict: &'a [String],
    pub(super) rows: &'a [Row],
    pub(super) swept: &'a [Trial],
    pub(super) objective: Objective,
    pub(super) counts_requests: bool,
}

fn table(rows: &[Row], counts_requests: bool) -> String {
    page::table(&Row::headings(counts_requests), rows.iter().map(|row| row.cells(counts_requests)))
}

impl Page<'_> {
    pub(super) fn to_html(&self) -> anyhow::Result<String> {
        let Objective { latency_s, percentile, .. } = self.objective;
        let best = FAMILIES.iter().filter_map(|family| cheapest_within(self.of_family(family)));
        let best: Vec<Row> = best
            .map(|trial| Row {
                name: trial.policy.to_string(),
                trial: *trial,
                course: ChartedRun::new(0.0),
            })
            .collect();
        let percentile_ms = |bucket: &ChartBucket| {
            Some(1e3 * (bucket.latency.quantile_s(percentile / 100.0)? + bucket.network_s))
        };
        Ok(format!(
            include_str!("report.html"),
            style = page::STYLE,
            source = encode_text(self.source),
            verdict = tagged("p", self.verdict),
            table = table(self.rows, self.counts_requests),
            notes = tagged("p", self.notes),
            bucket = output::span(self.rows[0].course.bucket_s),
            load = self.over_time("requests/s", Some("load"), None, |bucket| Some(
                bucket.requests / bucket.seconds
            ))?,
            latency = self.over_time(
                &format!("p{percentile}, ms"),
                None,
                Some(1e3 * latency_s),
                percentile_ms
            )?,
            replicas = self.over_time("replicas", None, None, |bucket| Some(
                bucket.replica_s / bucket.seconds
            ))?,
            frontier = self.frontier()?,
            best = table(&best, self.counts_requests),
            misses = Row::headings(self.counts_requests)[1],
        ))
    }

    fn of_family(&self, family: &str) -> impl Iterator<Item = &Trial> {
        self.swept.iter().filter(move |trial| trial.family() == Some(family))
    }

    /// A line for each policy or, for a figure that they all share, one line named `shared`.
    fn over_time(
        &self,
        y_label: &str,
        shared: Option<&str>,
        limit: Option<f64>,
        figure: impl Fn(&ChartBucket) -> Option<f64>,
    ) -> anyhow::Result<String> {
        let end_s = self.rows[0].course.buckets.last().map_or(0.0, |last| last.start_s);
        let units = [("days", 86_400.0), ("hours", 3_600.0), ("minutes", 60.0)];
        let (x_label, unit_s) =
            units.into_iter().find(|unit| end_s >= 3.0 * unit.1).unwrap_or(("seconds", 1.0));
        let line = |row: &Row| {
            let points = row
                .course
                .buckets
                .iter()
                .filter_map(|bucket| Some((bucket.start_s / unit_s, figure(bucket)?)));
            ChartSeries::new(shared.unwrap_or(&row.name), Mark::Line, points)
        };
        let mut series: Vec<ChartSeries> = self
            .rows
            .iter()
            .take(if shared.is_some() { 1 } else { usize::MAX })
            .map(line)
            .collect();
        series.extend(limit.map(|limit| {
            ChartSeries::new("objective", Mark::Limit, [(0.0, limit), (end_s / unit_s, limit)])
        }));
        Chart { x_label, y_label, y_ceiling: limit.map_or(f64::MAX, |limit| 4.0 * limit), series }
            .to_svg()
    }

    fn frontier(&self) -> anyhow::Result<String> {
        let point = |trial: &Trial| {
            (bad_pct(&trial.measures, self.counts_requests), trial.measures.mean_replicas)
        };
        let ours = || self.rows.iter().filter(|row| row.trial.family().is_none());
        let budget_pct = 100.0 * self.objective.budget;
        let first = point(&self.rows[0].trial);
        let best_replicas =
            cheapest_within(self.swept).map_or(0.0, |best| best.measures.mean_replicas);
        let (most_pct, most_replicas) = (
            (4.0 * budget_pct).max(2.0 * first.0).max(if self.counts_requests {
                0.0
            } else {
                10.0
            }),
            2.5 * first.1.max(best_replicas),
        );

        let mut series: Vec<ChartSeries> = ours()
            .map(|row| ChartSeries::new(&row.name, Mark::Highlight, [point(&row.trial)]))
            .collect();
        series.extend(FAMILIES.map(|family| {
            ChartSeries::new(
                family,
                Mark::Dots,
                self.of_family(family)
                    .map(point)
                    .filter(|point| point.0 <= most_pct && point.1 <= most_replicas),
            )
        }));
        series.push(ChartSeries::new(
            "budget",
            Mark::Limit,
            [(budget_pct, 0.0), (budget_pct, most_replicas)],
        ));
        Chart {
            x_label: if self.counts_requests {
                "slow requests, %"
            } else {
                "violations, % of seconds"
            },
            y_label: "mean replicas",
            y_ceiling: f64::MAX,
            series,
        }
        .to_svg()
    }
}
