//! The backtest as one HTML page that needs nothing else.

use std::collections::BTreeSet;

use common::{
    spec::{Objective, Policy},
    units::{Seconds, Share},
};
use html_escape::encode_text;
use sim::compare::title;

use super::{Row, bad_pct, timeline::ChartBucket};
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

/// In the order of [`FAMILIES`].
const FAMILY_TITLES: [&str; FAMILIES.len()] =
    ["Fixed count", "Latency threshold", "Kubernetes HPA", "Knative"];

impl Page<'_> {
    pub(super) fn to_html(&self) -> String {
        let Objective { latency_s, percentile, .. } = self.objective;
        let trials: Vec<&Trial> = self.rows.iter().map(|row| &row.trial).collect();
        let ours = trials.iter().copied().filter(|trial| trial.policy == Policy::Auto);
        let best = FAMILIES.iter().filter_map(|family| cheapest_within(self.of_family(family)));
        let percentile_ms = |bucket: &ChartBucket| {
            Some(1e3 * (bucket.latency.quantile_s(percentile / 100.0)? + bucket.network_s))
        };
        let rps = |bucket: &ChartBucket| Some(bucket.requests / bucket.seconds);
        let replicas = |bucket: &ChartBucket| Some(bucket.replica_s / bucket.seconds);
        format!(
            include_str!("report.html"),
            style = page::STYLE,
            source = encode_text(self.source),
            date = jiff::Timestamp::now().strftime("%Y-%m-%d"),
            verdict = tagged("p", self.verdict),
            objective = self.objective_text(),
            table = self.table(&trials),
            notes = tagged("p", self.notes),
            bucket = output::span(self.rows[0].course.bucket_s),
            load = self.over_time("Requests a second", Some("Load"), None, rps),
            latency = self.over_time(
                &format!("p{percentile} in ms"),
                None,
                Some(1e3 * latency_s),
                percentile_ms
            ),
            replicas = self.over_time("Replicas", None, None, replicas),
            frontier = self.frontier(),
            best = self.table(&ours.chain(best).collect::<Vec<_>>()),
        )
    }

    fn objective_text(&self) -> String {
        let Objective { latency_s, percentile, budget } = self.objective;
        let promise =
            format!("that {percentile}% of the requests succeed within {}", Seconds(latency_s));
        if self.counts_requests {
            promise
        } else {
            format!("{promise}, in all but {} of the seconds", Share(budget))
        }
    }

    fn misses_heading(&self) -> &'static str {
        if self.counts_requests { "Slow requests" } else { "Slow seconds" }
    }

    fn table(&self, trials: &[&Trial]) -> String {
        let winner = cheapest_within(trials.iter().copied()).filter(|_| trials.len() > 1);
        let winner = trials
            .iter()
            .position(|trial| winner.is_some_and(|winner| winner.policy == trial.policy));
        let cells = |(index, trial): (usize, &&Trial)| {
            let measures = &trial.measures;
            let outcome = match measures.keeps_objective() {
                true if winner == Some(index) => "Kept: winner",
                true => "Kept",
                false => "Missed",
            };
            vec![
                title(trial.policy),
                outcome.to_owned(),
                format!("{:.2}", measures.mean_replicas),
                format!(
                    "{:.*}%",
                    2 + usize::from(self.counts_requests),
                    bad_pct(measures, self.counts_requests)
                ),
                measures.starts.to_string(),
                format!("{:.0}", measures.p95_ms),
                measures.failed.to_string(),
            ]
        };
        let header = [
            "Policy",
            "Objective",
            "Mean replicas",
            self.misses_heading(),
            "Replicas started",
            "p95 in ms",
            "Failed requests",
        ];
        page::table_with_winner(&header, trials.iter().enumerate().map(cells), winner)
    }

    /// The rows with `auto` first, each with a colour that it keeps in every chart.
    fn coloured_rows(&self) -> Vec<(usize, &Row)> {
        let (mut used, mut spare) = (BTreeSet::new(), FAMILIES.len() + 1..);
        let mut rows = Vec::new();
        for row in self.rows {
            let of_family = FAMILIES
                .iter()
                .position(|family| row.trial.family() == Some(family))
                .map(|at| at + 1);
            let own = if row.trial.policy == Policy::Auto { Some(0) } else { of_family };
            let colour = own.filter(|colour| used.insert(*colour)).or_else(|| spare.next());
            rows.push((colour.unwrap_or_default(), row));
        }
        rows.sort_by_key(|(colour, _)| *colour > 0);
        rows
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
    ) -> String {
        let end_s = self.rows[0].course.buckets.last().map_or(0.0, |last| last.start_s);
        let units = [("days", 86_400.0), ("hours", 3_600.0), ("minutes", 60.0)];
        let (x_label, unit_s) =
            units.into_iter().find(|unit| end_s >= 3.0 * unit.1).unwrap_or(("seconds", 1.0));
        let line = |(colour, row): (usize, &Row)| {
            let points = row
                .course
                .buckets
                .iter()
                .map(|bucket| (bucket.start_s / unit_s, figure(bucket).unwrap_or(f64::NAN)));
            match shared {
                Some(name) => {
                    ChartSeries { colour: Some(1), ..ChartSeries::new(name, Mark::Line, points) }
                }
                None => ChartSeries {
                    colour: Some(colour),
                    ..ChartSeries::new(title(row.trial.policy), Mark::Line, points)
                },
            }
        };
        let rows =
            self.coloured_rows().into_iter().take(if shared.is_some() { 1 } else { usize::MAX });
        let mut series: Vec<ChartSeries> = rows.map(line).collect();
        series.extend(limit.map(|limit| {
            ChartSeries::new("Objective", Mark::Limit, [(0.0, limit), (end_s / unit_s, limit)])
        }));
        let x_label = &format!("{x_label} from the start");
        Chart { x_label, y_label, y_ceiling: limit.map_or(f64::MAX, |limit| 4.0 * limit), series }
            .to_html()
    }

    fn frontier(&self) -> String {
        let point = |trial: &Trial| {
            (bad_pct(&trial.measures, self.counts_requests), trial.measures.mean_replicas)
        };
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

        let unswept =
            self.coloured_rows().into_iter().filter(|(_, row)| row.trial.family().is_none());
        let mut series: Vec<ChartSeries> = unswept
            .map(|(colour, row)| ChartSeries {
                colour: Some(colour),
                ..ChartSeries::new(title(row.trial.policy), Mark::Highlight, [point(&row.trial)])
            })
            .collect();
        for (index, (family, name)) in FAMILIES.into_iter().zip(FAMILY_TITLES).enumerate() {
            let points = self
                .of_family(family)
                .map(point)
                .filter(|point| point.0 <= most_pct && point.1 <= most_replicas);
            series.push(ChartSeries {
                colour: Some(index + 1),
                ..ChartSeries::new(name, Mark::Dots, points)
            });
        }
        series.push(ChartSeries::new(
            "What the objective allows",
            Mark::Limit,
            [(budget_pct, 0.0), (budget_pct, most_replicas)],
        ));
        let x_label = &format!("{}, %", self.misses_heading());
        Chart { x_label, y_label: "Mean replicas", y_ceiling: f64::MAX, series }.to_html()
    }
}
