//! Finds a service's latency histogram in Prometheus, and reads it with one query.

use anyhow::{Context, ensure};
use common::{Buckets, config::PrometheusSource};
use control::{HistogramReading, MAX_SCRAPE_INTERVAL_S};
use prometheus::{
    Answer, Client, Convention, HistogramVolume, NO_BUCKETS, Requests, Selector, Workload,
    choose_histogram, is_name,
};

/// A rate is that between a series' last two samples, which are looked for in this many intervals.
const LOOK_BACK_INTERVALS: f64 = 2.5;
/// A target that is down counts as ours for this long after its last sample.
const REMEMBER_TARGETS: &str = "15m";
/// Histograms are compared by the requests that they have seen in this time.
const COVERAGE_WINDOW: &str = "1h";
/// cAdvisor takes its figures only every 10 to 15 s.
const LEAST_CPU_WINDOW_S: f64 = 60.0;
/// The label that tells the parts of the one query apart.
const PART: &str = "simuscale_part";

pub(super) struct ServiceSeries {
    query: String,
    seconds_per_unit: f64,
    interval_s: f64,
}

/// One convention's series of one service.
struct Candidate<'a> {
    convention: Convention,
    workload: Option<&'a Workload>,
    source: &'a PrometheusSource,
}

impl Candidate<'_> {
    fn own(&self, series_of: impl Fn(&Workload) -> Selector) -> Selector {
        let series = series_of(self.workload.unwrap_or(&Workload::new("", "")));
        self.source.labels.iter().fold(series, |series, (label, value)| series.equal(label, value))
    }

    fn selector(&self, suffix: &str, requests: Requests) -> Selector {
        self.own(|workload| self.convention.selector(suffix, workload, requests))
    }

    /// Its mean rate of requests. The coverage is not used here, so without buckets that is left at 0.
    fn volume(&self, client: &Client) -> anyhow::Result<HistogramVolume> {
        let counts = self.selector("_count", Requests::All);
        let buckets = self.own(|workload| self.convention.finite_buckets(workload));
        let query = format!(
            "(sum(rate({counts}[{COVERAGE_WINDOW}])) or vector(0)) and on () count({buckets})"
        );
        let rps =
            client.instant(&query, None)?.series.first().and_then(prometheus::Series::last_value);
        Ok(HistogramVolume { requests: rps.unwrap_or(0.0), has_finite_buckets: rps.is_some() })
    }

    /// `None` if it has no series now.
    fn scrape_interval_s(&self, client: &Client) -> anyhow::Result<Option<f64>> {
        let counts = self.selector("_count", Requests::All);
        let Some(oldest) = client.instant(&format!("topk(1, {counts})"), None)?.series.pop() else {
            return Ok(None);
        };
        let labels = oldest.labels.iter().filter(|(name, _)| is_name(name) && *name != "__name__");
        let one = labels.fold(counts, |series, (label, value)| series.equal(label, value));
        let samples = client.instant(&format!("{one}[{REMEMBER_TARGETS}]"), None)?;
        let points = samples.series.first().map_or(&[][..], |series| &series.points);
        let mut gaps_s: Vec<f64> =
            points.windows(2).rev().take(9).map(|pair| pair[1].0 - pair[0].0).collect();
        gaps_s.sort_by(f64::total_cmp);
        let median_s = gaps_s.get(gaps_s.len().saturating_sub(1) / 2);
        let interval_s =
            median_s.context("the histogram has been scraped only once so far")?.round();
        ensure!(
            interval_s <= MAX_SCRAPE_INTERVAL_S,
            "the histogram is scraped every {interval_s} s: scrape it at least every minute"
        );
        Ok(Some(interval_s.max(1.0)))
    }

    fn query(&self, interval_s: f64) -> String {
        let look_back_s = (LOOK_BACK_INTERVALS * interval_s).ceil();
        // A range still holds a pod that has gone, whose requests the others now have.
        let rate = |series: &Selector| format!("(irate({series}[{look_back_s}s]) and {series})");
        let counts = self.selector("_count", Requests::All);
        let targets = |series: String| format!("count by (job, instance) ({series})");
        let heard = targets(rate(&counts));
        let down =
            format!("up == 0 and on (job, instance) count_over_time({counts}[{REMEMBER_TARGETS}])");
        let known = format!("{} or {}", targets(counts.to_string()), targets(down));
        let mut parts = vec![
            (
                "succeeded",
                format!("sum by (le) {}", rate(&self.selector("_bucket", Requests::Succeeded))),
            ),
            ("ended", format!("sum{}", rate(&counts))),
            ("open", format!("sum{}", rate(&self.selector("_sum", Requests::All)))),
            ("age", format!("avg((time() - timestamp({counts})) and {})", rate(&counts))),
            ("heard", format!("count({heard})")),
            ("known", format!("count({known})")),
        ];
        parts.extend(self.workload.map(|workload| ("cpu", cpu_share(workload, look_back_s))));
        let named = parts
            .iter()
            .map(|(name, query)| format!(r#"label_replace({query}, "{PART}", "{name}", "", "")"#));
        named.collect::<Vec<_>>().join(" or ")
    }
}

/// The mean share of its CPU limit that the pods' busiest container uses.
fn cpu_share(workload: &Workload, look_back_s: f64) -> String {
    let of_pods = |metric| {
        Selector::new(metric)
            .equal("namespace", &workload.namespace)
            .matching("pod", &workload.pod_pattern())
    };
    let used = of_pods("container_cpu_usage_seconds_total");
    let limits = of_pods("kube_pod_container_resource_limits").equal("resource", "cpu");
    let window_s = look_back_s.max(LEAST_CPU_WINDOW_S);
    format!(
        "max(avg by (container) (max by (pod, container) (rate({used}[{window_s}s])) \
         / max by (pod, container) ({limits} > 0)))"
    )
}

impl ServiceSeries {
    pub(super) fn find(
        client: &Client,
        table: &[Convention],
        source: &PrometheusSource,
    ) -> anyhow::Result<Self> {
        let workload = source.workload().map(|(namespace, name)| Workload::new(namespace, name));
        let is_named =
            |row: &&Convention| source.metric.as_ref().is_none_or(|name| row.is_of(name));
        let mut rows: Vec<_> = table.iter().filter(is_named).cloned().collect();
        if !source.labels.is_empty() && source.metric.is_some() || workload.is_none() {
            rows = rows.into_iter().map(Convention::for_any_workload).collect();
        }
        if rows.is_empty() {
            rows.extend(source.metric.as_deref().map(Convention::guessed));
        }
        let (mut histograms, mut volumes) = (Vec::new(), Vec::new());
        for convention in rows {
            let candidate = Candidate { convention, workload: workload.as_ref(), source };
            let Some(interval_s) = candidate.scrape_interval_s(client).transpose() else {
                continue;
            };
            volumes.push(candidate.volume(client)?);
            // A fault of one that is not chosen is of no account.
            histograms.push((candidate, interval_s));
        }
        if let Some(choice) = choose_histogram(&volumes) {
            let (candidate, interval_s) = histograms.swap_remove(choice.index);
            let (interval_s, seconds_per_unit) =
                (interval_s?, candidate.convention.seconds_per_unit());
            return Ok(Self { query: candidate.query(interval_s), seconds_per_unit, interval_s });
        }
        ensure!(histograms.is_empty(), NO_BUCKETS);
        anyhow::bail!(match &source.metric {
            Some(metric) => format!(
                "no series of {metric} with the given labels is being scraped: check the target, and `metric` and `labels`"
            ),
            None => "no known latency histogram of this workload is being scraped: give `metric` and `labels`".to_owned(),
        })
    }

    pub(super) fn read(&self, client: &Client) -> anyhow::Result<HistogramReading> {
        self.reading_of(&client.instant(&self.query, None)?)
    }

    fn reading_of(&self, answer: &Answer) -> anyhow::Result<HistogramReading> {
        let part = |name| answer.series.iter().filter(move |series| series.label(PART) == name);
        let value = |name| part(name).find_map(prometheus::Series::last_value);
        let ended_rps =
            value("ended").context("the histogram's series are stale: check their targets")?;
        let succeeded = Buckets::new(part("succeeded").filter_map(|series| {
            Some((
                series.label("le").parse::<f64>().ok()? * self.seconds_per_unit,
                series.last_value()?,
            ))
        }));
        let open = value("open").context("the histogram has no _sum: keep that series too")?;
        let [heard, known] = ["heard", "known"].map(|name| value(name).unwrap_or(0.0) as u32);
        Ok(HistogramReading {
            interval_s: self.interval_s,
            age_s: value("age").unwrap_or(0.0).max(0.0),
            // Sums of the same rates in another order differ in their last digits.
            failed_rps: Some(ended_rps - succeeded.total())
                .filter(|rps| *rps > 1e-6)
                .unwrap_or(0.0),
            succeeded,
            concurrency: open * self.seconds_per_unit,
            cpu_share: value("cpu"),
            targets: heard,
            silent_targets: known.saturating_sub(heard),
            is_partial: answer.partial.is_some(),
        })
    }
}
