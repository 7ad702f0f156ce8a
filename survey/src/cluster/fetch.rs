//! One service's history, step by step.
//!
//! Counters are differenced with `offset`. `rate` and `increase` would smear each burst over their
//! window, lose a new pod's first requests, and give other results on VictoriaMetrics.

use std::sync::Arc;

use anyhow::{Context, ensure};
use prometheus::{Convention, Requests, Selector, Series};

use super::{
    ClusterReader, Discovered,
    discovery::{ChosenHistogram, Sighting},
    inventory::ListedWorkload,
    reader::{Column, Grid},
    unseen::unseen_share,
};
use crate::{
    estimate::quantile,
    histogram::Histogram,
    history::{Interval, PodFacts, ServiceHistory},
};

const LEAST_STEP_S: f64 = 60.0;
/// Two weeks of minutes. A longer history gets a longer step.
const MAX_POINTS: f64 = 20_160.0;
/// A series that ends without a mark keeps its last value for this long, which reads as no requests.
const LOOKBACK_S: f64 = 300.0;
const SCRAPE_WINDOW_S: f64 = 1_800.0;
const SCRAPE_INTERVALS_S: [f64; 10] =
    [10.0, 15.0, 20.0, 30.0, 45.0, 60.0, 90.0, 120.0, 180.0, 300.0];
/// A pod that is ready later than this has been unready in between.
const MAX_STARTUP_S: f64 = 1_800.0;
const GIB: f64 = (1u64 << 30) as f64;

/// What counters gained in each step.
#[derive(Clone, Default)]
struct Gains {
    continuing: Column,
    /// The values of those that are new, were reset, or are back after a failed scrape.
    fresh: Column,
}

fn gain_queries(counters: &Selector, step_s: f64) -> [String; 2] {
    let earlier = format!("{counters} offset {step_s}s");
    [format!("{counters} - {earlier} >= 0"), format!("{counters} unless {counters} >= {earlier}")]
}

fn cell(column: &Column, point: usize) -> Option<f64> {
    *column.get(point)?
}

impl Gains {
    /// Of the largest gains of single series. A new counter holds at most about what the busiest
    /// gains in a step. One that is back holds its whole life's.
    fn is_fresh_new(&self, point: usize) -> bool {
        let near = [point, point + 1].into_iter().filter_map(|at| cell(&self.continuing, at));
        let fresh = cell(&self.fresh, point).unwrap_or(0.0);
        near.reduce(f64::max).is_some_and(|busiest| fresh <= 3.0 * busiest + 10.0)
    }

    fn at(&self, point: usize, with_fresh: bool) -> Option<f64> {
        let parts =
            [cell(&self.continuing, point), cell(&self.fresh, point).filter(|_| with_fresh)];
        parts.into_iter().flatten().reduce(|sum, part| sum + part)
    }
}

impl ClusterReader {
    fn histogram(
        &self,
        convention: &Convention,
        workload: &ListedWorkload,
        suffix: &str,
        requests: Requests,
    ) -> Selector {
        self.in_cluster(convention.selector(suffix, &workload.names, requests))
    }

    /// Steps of a whole number of scrapes, since any other would hold more scrapes in one step than the next.
    fn grid(&self, sighting: &Sighting<'_>, counts: &Selector) -> anyhow::Result<Grid> {
        let margin_s = self.sampling_step_s();
        let start_s = (sighting.first_s - margin_s - 2.0 * LOOKBACK_S).max(self.start_s);
        // To the very end, since a histogram may have stopped because its service did.
        let end_s = self.end_s;
        let scrapes =
            self.sampled(&format!("max(count_over_time({counts}[{SCRAPE_WINDOW_S}s]))"))?;
        let scrapes = scrapes.iter().flat_map(|series| &series.points).map(|point| point.1);
        let measured_s = SCRAPE_WINDOW_S / scrapes.fold(1.0, f64::max);
        let distance = |interval_s: &f64| (interval_s / measured_s).ln().abs();
        let nearest =
            SCRAPE_INTERVALS_S.into_iter().min_by(|a, b| distance(a).total_cmp(&distance(b)));
        let scrape_s = nearest.unwrap_or(LEAST_STEP_S);
        let least_s = LEAST_STEP_S.max((end_s - start_s) / MAX_POINTS);
        Ok(Grid::within(start_s, end_s, (least_s / scrape_s).ceil() * scrape_s))
    }

    fn gains(
        &self,
        counters: &Selector,
        sum: impl Fn(&str) -> String,
        grid: Grid,
        series: f64,
    ) -> anyhow::Result<Gains> {
        let [continuing, fresh] = gain_queries(counters, grid.step_s);
        Ok(Gains {
            continuing: self.column(&sum(&continuing), grid, series)?,
            fresh: self.column(&sum(&fresh), grid, series)?,
        })
    }

    /// By edge, ascending. `1` and `1.0` are one edge, which Prometheus 2 and 3 spell differently.
    fn bucket_gains(
        &self,
        buckets: &Selector,
        grid: Grid,
        series: f64,
    ) -> anyhow::Result<Vec<(f64, Vec<Gains>)>> {
        let by_edge = |query| self.columns(&format!("sum by (le) ({query})"), "le", grid, series);
        let [continuing, fresh] = gain_queries(buckets, grid.step_s);
        let (continuing, mut fresh) = (by_edge(continuing)?, by_edge(fresh)?);
        let mut edges: Vec<(f64, Vec<Gains>)> = Vec::new();
        for (text, continuing) in continuing {
            let Some(edge) = text.parse().ok().filter(|edge| *edge > 0.0) else { continue };
            let gains = Gains { continuing, fresh: fresh.remove(&text).unwrap_or_default() };
            match edges.binary_search_by(|known| known.0.total_cmp(&edge)) {
                Ok(index) => edges[index].1.push(gains),
                Err(index) => edges.insert(index, (edge, vec![gains])),
            }
        }
        Ok(edges)
    }

    pub(crate) fn history(&self, found: &Discovered<'_>) -> anyhow::Result<ServiceHistory> {
        let workload = &found.workload;
        let ChosenHistogram { sighting, coverage, series } = found.choose(self)?;
        let convention = sighting.convention;
        let histogram = |suffix, requests| self.histogram(convention, workload, suffix, requests);
        let grid = self.grid(sighting, &histogram("_count", Requests::All))?;
        let sum = |query: &str| format!("sum({query})");
        let counts = self.gains(&histogram("_count", Requests::All), sum, grid, series)?;
        let max = |query: &str| format!("max({query})");
        let largest_counts = self.gains(&histogram("_count", Requests::All), max, grid, series)?;
        let sums = self.gains(&histogram("_sum", Requests::Succeeded), sum, grid, series)?;
        let mut buckets =
            self.bucket_gains(&histogram("_bucket", Requests::Succeeded), grid, series)?;
        let successes = buckets
            .pop_if(|last| last.0.is_infinite())
            .context("It has no request that succeeded.")?
            .1;
        // An edge that a deploy brought or took away would lack some of the requests.
        let steps_with = |spellings: &[Gains]| {
            spellings.iter().flat_map(|gains| &gains.continuing).flatten().count() as f64
        };
        buckets.retain(|edge| steps_with(&edge.1) >= 0.99 * steps_with(&successes));
        ensure!(!buckets.is_empty(), "Its buckets changed altogether. Give a shorter --since.");
        let edges_s: Arc<[f64]> =
            buckets.iter().map(|edge| edge.0 * convention.seconds_per_unit()).collect();

        let (replicas, ready) = self.replicas(workload, grid)?;
        // cAdvisor is often scraped by two jobs.
        let of_pods = |query: &str| format!("sum(max by (pod, container) ({query}))");
        let cpu = self.of_pods("container_cpu_usage_seconds_total", workload);
        let cpu = cpu.not_matching("container", "|POD");
        let containers = 4.0 * workload.most_replicas;
        let largest_cpu = self.gains(&cpu, max, grid, containers)?;
        let cpu = self.gains(&cpu, of_pods, grid, containers)?;

        let interval = |point: usize| {
            let with_fresh = largest_counts.is_fresh_new(point);
            let requests = counts.at(point, with_fresh)?;
            let count = |spellings: &[Gains]| -> f64 {
                spellings.iter().filter_map(|gains| gains.at(point, with_fresh)).sum()
            };
            let succeeded = count(&successes).min(requests);
            let within = buckets.iter().scan(0.0, |below: &mut f64, edge| {
                *below = below.max(count(&edge.1)).min(succeeded);
                Some(*below)
            });
            let latencies = Histogram {
                edges_s: edges_s.clone(),
                within: within.collect(),
                succeeded,
                failed: requests - succeeded,
                total_s: sums.at(point, with_fresh).unwrap_or(0.0) * convention.seconds_per_unit(),
            };
            let replicas = cell(&replicas, point)?;
            let ready_at_end = cell(&ready, point).unwrap_or(replicas);
            Some(Interval {
                latencies,
                replicas,
                ready: [cell(&ready, point.wrapping_sub(1)).unwrap_or(ready_at_end), ready_at_end],
                cpu_cores: cpu
                    .at(point, largest_cpu.is_fresh_new(point))
                    .map(|cpu_s| cpu_s / grid.step_s),
            })
        };
        let steps: Vec<_> = (0..grid.points).map(interval).collect();
        let unseen_share = unseen_share(&steps, &replicas);
        let intervals = without_lookback(steps, grid.step_s);
        ensure!(
            intervals.iter().any(|interval| interval.latencies.succeeded >= 1.0),
            "It served no request in that time."
        );
        let pod = self.pod_facts(workload)?;
        Ok(ServiceHistory {
            convention: output::printable(&convention.name),
            named_series: sighting.named_series.clone(),
            coverage,
            shows_failures: convention.shows_failures(),
            is_partial: false,
            step_s: grid.step_s,
            intervals,
            unseen_share,
            hpa: workload.hpa,
            pod,
        })
    }

    fn replicas(&self, workload: &ListedWorkload, grid: Grid) -> anyhow::Result<(Column, Column)> {
        let (names, kind) = (&workload.names, workload.kind);
        let gauge = |metric: &&str| {
            let gauge =
                self.in_cluster(Selector::new(*metric)).equal("namespace", &names.namespace);
            format!("max({})", gauge.equal(kind.label, &names.name))
        };
        let ready = kind.ready_metrics.iter().map(gauge).collect::<Vec<_>>().join(" or ");
        Ok((
            self.column(&gauge(&kind.replicas_metric), grid, 1.0)?,
            self.column(&ready, grid, 1.0)?,
        ))
    }

    fn of_pods(&self, metric: &str, workload: &ListedWorkload) -> Selector {
        self.in_cluster(Selector::new(metric))
            .equal("namespace", &workload.names.namespace)
            .matching("pod", &workload.names.pod_pattern())
    }

    fn pod_facts(&self, workload: &ListedWorkload) -> anyhow::Result<PodFacts> {
        // An HPA counts native sidecars, which are listed as init containers.
        let sidecars = self.of_pods("kube_pod_init_container_info", workload);
        let sidecars = sidecars.equal("restart_policy", "Always");
        let [requests, limits] = ["requests", "limits"].map(|amounts| {
            let [main, init] = ["container", "init_container"]
                .map(|kind| self.of_pods(&format!("kube_pod_{kind}_resource_{amounts}"), workload));
            format!(
                "max by (pod, container, resource) ({main} or ({init} and on (pod, container) {sidecars}))"
            )
        });
        // One container without a limit leaves its pod without one.
        let limits = format!("{limits} unless on (pod, resource) ({requests} unless {limits})");
        let of_a_pod =
            |each| self.sampled(&format!("max by (resource) (sum by (pod, resource) ({each}))"));
        let (requests, limits) = (of_a_pod(requests)?, of_a_pod(limits)?);
        let latest = |all: &[Series], resource| {
            let series = all.iter().find(|series| series.label("resource") == resource)?;
            series.last_value().filter(|amount| *amount > 0.0)
        };
        let time = |metric| format!("max by (pod) ({})", self.of_pods(metric, workload));
        let (ready, created) = (time("kube_pod_status_ready_time"), time("kube_pod_created"));
        let startups = self.sampled(&format!("{ready} - {created}"))?;
        let startups_s: Vec<f64> = startups
            .iter()
            .filter_map(|pod| Some(pod.points.first()?.1))
            .filter(|startup_s| (0.0..=MAX_STARTUP_S).contains(startup_s))
            .collect();
        Ok(PodFacts {
            cpu_request_cores: latest(&requests, "cpu"),
            cpu_limit_cores: latest(&limits, "cpu"),
            memory_request_gib: latest(&requests, "memory").map(|bytes| bytes / GIB),
            startup_s: (!startups_s.is_empty()).then(|| quantile(startups_s, 0.5)),
        })
    }
}

/// Drops the steps without data, and the empty ones just before them.
fn without_lookback(steps: Vec<Option<Interval>>, step_s: f64) -> Vec<Interval> {
    let (mut kept, mut until_gap_s) = (Vec::new(), 0.0);
    for step in steps.into_iter().rev() {
        match step {
            None => until_gap_s = 0.0,
            Some(interval) if interval.latencies.requests() == 0.0 && until_gap_s < LOOKBACK_S => {
                until_gap_s += step_s;
            }
            Some(interval) => {
                until_gap_s = LOOKBACK_S;
                kept.push(interval);
            }
        }
    }
    kept.reverse();
    kept
}
