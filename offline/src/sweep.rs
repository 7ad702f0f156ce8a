//! `simuscale sweep`: a scenario's latency across steady rates and fixed replica counts.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use common::{
    Name,
    spec::{DEFAULT_REQUEST_WINDOW_S, MAX_REPLICAS, Objective, Policy},
    units::{Seconds, Share},
};
use rayon::prelude::*;
use serde::Serialize;
use sim::{Measures, Traffic, scenario::Scenario};

use crate::{
    chart::{self, Chart, ChartSeries, Mark},
    run_args::RunArgs,
    scenario, traffic,
};

const MAX_VALUES: usize = 100;

#[derive(clap::Args)]
pub struct SweepArgs {
    /// A scenario file, as for `simulate`
    scenario: String,
    /// Requests a second: a list such as 5,10,20, or FROM..TO[:STEP]
    #[arg(long, value_parser = values)]
    rate: Values,
    /// Replicas of each varied service in each cluster, written as --rate is
    #[arg(long, value_parser = values, default_value = "1..8")]
    replicas: Values,
    /// The service whose clients are measured [default: the first with traffic]
    #[arg(long)]
    service: Option<Name>,
    /// Vary only this service's replicas; repeat it for several [default: all]
    #[arg(long, value_name = "SERVICE")]
    vary: Vec<Name>,
    /// The latency objective [default: the measured service's]
    #[arg(long)]
    slo: Option<Seconds>,
    /// The share of all requests that must succeed within it [default: as the measured service's objective says]
    #[arg(long)]
    target: Option<Share>,
    /// Draw mean and p99 against the rate
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    run: RunArgs,
}

/// Ascending and above zero.
#[derive(Clone)]
struct Values(Vec<f64>);

#[derive(Serialize)]
struct Point {
    rps: f64,
    replicas: u32,
    meets_objective: bool,
    #[serde(flatten)]
    measures: Measures,
}

fn values(text: &str) -> Result<Values, String> {
    let number = |text: &str| {
        text.trim()
            .parse::<f64>()
            .ok()
            .filter(|number| *number > 0.0 && number.is_finite())
            .ok_or(format!("{text:?} is not a number above 0"))
    };
    let mut values: Vec<f64> = match text.split_once("..") {
        None => text.split(',').map(number).collect::<Result<_, _>>()?,
        Some((from, rest)) => {
            let (to, step) = rest.split_once(':').unwrap_or((rest, "1"));
            let (from, to, step) = (number(from)?, number(to)?, number(step)?);
            let all =
                (0..=MAX_VALUES).map(|index| ((from + step * index as f64) * 1e6).round() / 1e6);
            all.take_while(|value| *value <= to).collect()
        }
    };
    values.sort_by(f64::total_cmp);
    values.dedup();
    (1..=MAX_VALUES)
        .contains(&values.len())
        .then_some(Values(values))
        .ok_or(format!("give 1 to {MAX_VALUES} values"))
}

pub(crate) fn run(args: &SweepArgs) -> anyhow::Result<()> {
    output::ensure_distinct(Path::new(&args.scenario), args.plot.as_deref())?;
    let is_count = |count: &f64| count.fract() == 0.0 && *count <= f64::from(MAX_REPLICAS);
    ensure!(
        args.replicas.0.iter().all(is_count),
        "--replicas: give whole numbers up to {MAX_REPLICAS}"
    );
    let mut scenario = scenario::read(&args.scenario, args.run.seed)?;
    for name in &args.vary {
        ensure!(
            scenario.services.iter().any(|service| service.name == *name),
            "--vary: there is no service named {name}"
        );
    }
    let is_entry = |service: &sim::scenario::ScenarioService| {
        !service.traffic.is_empty()
            && args.service.as_ref().is_none_or(|name| service.name == *name)
    };
    let entry = scenario
        .services
        .iter()
        .position(is_entry)
        .context("--service: name a service that has traffic")?;
    let spec = &mut scenario.services[entry].spec;
    spec.objective.latency_s = args.slo.map_or(spec.objective.latency_s, |slo| slo.0);
    if let Some(target) = args.target {
        spec.objective = Objective::on_requests(spec.objective.latency_s, target.0);
        spec.request_window_s.get_or_insert(DEFAULT_REQUEST_WINDOW_S);
    }
    spec.validate().map_err(anyhow::Error::msg)?;
    let (latency_s, objective) = (spec.objective.latency_s, spec.objective_text());

    let grid: Vec<(f64, u32)> = args
        .rate
        .0
        .iter()
        .flat_map(|rps| args.replicas.0.iter().map(|count| (*rps, *count as u32)))
        .collect();
    let progress = output::progress("Simulating", grid.len() as u64);
    let points = grid
        .into_par_iter()
        .map(|(rps, replicas)| run_point(scenario.clone(), entry, rps, replicas, args));
    let points: Vec<Point> = points.inspect(|_| progress.inc(1)).collect::<anyhow::Result<_>>()?;
    progress.finish_and_clear();
    args.plot.iter().try_for_each(|path| {
        output::write_file(path, &plot(&points, &args.replicas.0, latency_s)?)
    })?;

    let by_rate = || points.chunks(args.replicas.0.len());
    let fewest =
        |row: &[Point]| row.iter().find(|point| point.meets_objective).map(|point| point.replicas);
    let cells = |row: &[Point]| {
        let figures = row.iter().map(|point| {
            format!(
                "{:.0} / {:.0}{}",
                point.measures.mean_ms,
                point.measures.p99_ms,
                if point.meets_objective { "" } else { "*" }
            )
        });
        [row[0].rps.to_string()]
            .into_iter()
            .chain(figures)
            .chain([fewest(row).map_or("none".to_owned(), |count| count.to_string())])
            .collect()
    };
    let counts: Vec<String> = args.replicas.0.iter().map(f64::to_string).collect();
    let header: Vec<&str> = ["requests/s"]
        .into_iter()
        .chain(counts.iter().map(String::as_str))
        .chain(["fewest"])
        .collect();
    let text = format!(
        "Mean / p99 of {} in ms, end to end, by replicas. * misses {objective}.\n\n{}",
        scenario.services[entry].name,
        output::table(&header, 0, by_rate().map(cells))
    );
    let fewest: Vec<_> = by_rate()
        .map(|row| serde_json::json!({ "rps": row[0].rps, "replicas": fewest(row) }))
        .collect();
    output::print_result(
        args.run.json,
        &serde_json::json!({ "points": points, "fewest": fewest }),
        &text,
    )
}

fn run_point(
    mut scenario: Scenario,
    entry: usize,
    rps: f64,
    replicas: u32,
    args: &SweepArgs,
) -> anyhow::Result<Point> {
    for service in scenario
        .services
        .iter_mut()
        .filter(|service| args.vary.is_empty() || args.vary.contains(&service.name))
    {
        service.spec.policy = Policy::Fixed(replicas);
        service.placement.clear();
    }
    let service = &mut scenario.services[entry];
    let total: f64 = service.traffic.iter().map(|source| source.1.expected_requests()).sum();
    for (_, source) in &mut service.traffic {
        *source = Traffic::steady(rps * source.expected_requests() / total, scenario.duration_s);
        traffic::ensure_within_limits(source).context("--rate")?;
    }
    let name = service.name.clone();
    let outcome = scenario.run(args.run.seed, &mut || {}).map_err(anyhow::Error::msg)?;
    let measures = outcome
        .end_to_end
        .iter()
        .find(|found| found.service == name)
        .map(|found| found.measures)
        .unwrap_or_default();
    Ok(Point { rps, replicas, meets_objective: measures.keeps_objective(), measures })
}

fn plot(points: &[Point], counts: &[f64], objective_s: f64) -> anyhow::Result<String> {
    let chart = |y_label, figure: fn(&Measures) -> f64| {
        let line = |count: &f64| {
            let points = points.iter().filter(|point| f64::from(point.replicas) == *count);
            ChartSeries::new(
                format!("replicas: {count}"),
                Mark::Line,
                points.map(|point| (point.rps, figure(&point.measures))),
            )
        };
        Chart {
            x_label: "requests/s",
            y_label,
            y_ceiling: 4e3 * objective_s,
            series: counts.iter().map(line).collect(),
        }
    };
    chart::stacked(&[
        &chart("mean, ms", |measures| measures.mean_ms),
        &chart("p99, ms", |measures| measures.p99_ms),
    ])
}
