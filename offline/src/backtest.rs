//! `simuscale backtest`: what each policy would have cost on recorded traffic.

mod ignored;
mod report;
mod sampling;
pub(crate) mod service;
mod timeline;
mod verdict;

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, ensure};
use common::{
    service_time::ServiceTime,
    spec::Policy,
    units::{Seconds, Share},
};
use rayon::prelude::*;
use serde_json::json;
use sim::{
    Measures, Traffic,
    compare::{self, Price, STOCK_HPA},
};

use crate::{
    peers::{Trial, Trials},
    traffic::{self, Recording, TrafficArgs},
};
use sampling::Sampling;
use service::ServiceArgs;
use timeline::{ChartedRun, TimelineFile};
use verdict::Verdict;

const MAX_POLICIES: usize = 1_000;

#[derive(clap::Args)]
pub struct Args {
    /// A CSV trace, an access log, a load test's results, a coordinator's history, `-` for standard
    /// input, or a pattern such as `variations` or `fast-growth:10:100:10m`. Rotated logs are several files, or their folder
    #[arg(required = true)]
    traffic: Vec<String>,
    #[command(flatten)]
    service_args: Box<ServiceArgs>,
    /// A request's time without a queue: a mean such as 50ms, lognormal:MEAN:CV, exponential:MEAN, constant:MEAN or a model file [default: from the traffic's latencies]
    #[arg(long)]
    service_time: Option<String>,
    /// auto, fixed:12, latency:600ms, hpa:70%, kpa:70% or fuzzy; repeat it to compare [default: auto and its peers]
    #[arg(long = "policy", value_name = "POLICY", value_parser = named_policy)]
    policies: Vec<(String, Policy)>,
    /// What one replica costs for an hour, such as 0.05 or 0.05EUR, to give the saving in money
    #[arg(long)]
    price: Option<Price>,
    /// What `auto` sees: agent, or prometheus:30s for a histogram that is scraped at that interval
    #[arg(long, default_value = "agent")]
    telemetry: sim::Telemetry,
    /// Simulate every request, however long the traffic
    #[arg(long)]
    exact: bool,
    /// Simulate only a sample of the seconds, however short the traffic [default: from 20 million requests on]
    #[arg(long, conflicts_with = "exact")]
    short_cut: bool,
    /// Write the first policy's replicas, second by second, as CSV
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    /// Write a page with charts, and with each peer across its settings
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    traffic_args: TrafficArgs,
}

/// One policy's run.
struct Row {
    /// As the user typed it.
    name: String,
    trial: Trial,
    course: ChartedRun,
}

fn named_policy(text: &str) -> Result<(String, Policy), String> {
    Ok((text.to_owned(), text.parse()?))
}

impl Args {
    fn needs_best_fixed(&self) -> bool {
        self.policies.is_empty() || self.report.is_some()
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(args.policies.len() <= MAX_POLICIES, "give at most {MAX_POLICIES} policies");
    for file in traffic::files(&args.traffic)? {
        let outputs = args.timeline.iter().chain(&args.report).map(PathBuf::as_path);
        output::ensure_distinct(Path::new(&file), outputs)?;
    }
    let given = args
        .service_time
        .as_ref()
        .map(|text| ServiceTime::resolve(text, Path::new("")))
        .transpose()?;
    let spec = args.service_args.spec()?;
    let source = traffic::name_of(&args.traffic);
    let recording = ignored::read(args)?;
    recording.tell(args.json)?;
    let no_latencies = recording.why_no_latencies(&source);
    let Recording { traffic, service_time, ignored, skipped_lines, statement, mut notes, .. } =
        recording;

    let has_own_times =
        matches!(&traffic, Traffic::Requests { service_s, .. } if !service_s.is_empty());
    let given = given.filter(|_| !has_own_times).map(|model| (model, given_origin(args)));
    let (service_time, origin) = given.or(service_time).context(no_latencies)?;
    let service_s = service_time.mean_s();
    let setup = sim::Setup {
        wants_latencies: args.report.is_some(),
        ..args.service_args.setup(spec, service_time)
    };
    let (objective, counts_requests) = (setup.spec.objective, setup.spec.counts_requests());
    ensure!(
        args.telemetry == sim::Telemetry::Agent
            || setup.replica.pace.is_none() && ignored.is_none(),
        "--telemetry: the simulated histogram knows neither paths nor first bytes; leave it out, or --ignore and --stream"
    );
    let sampling = Sampling::choose(
        args,
        &sim::Run { telemetry: args.telemetry, ..sim::Run::new(&setup, &traffic) },
    )?;
    let trials = Trials {
        takes_short_cut: sampling != Sampling::Exact,
        setup,
        traffic: &traffic,
        starts_settled: args.service_args.initial.is_none(),
        ignored: ignored.as_ref(),
        telemetry: args.telemetry,
        progress: output::long_progress("Simulating", 0),
    };

    // Which runs are repeated is known only after the first ones.
    let likely_repeats = trials.effort(verdict::likely_repeats(&trials, &args.policies));
    trials.progress.inc_length(likely_repeats);
    let policies = wanted_policies(args, objective.latency_s);
    trials.expect(policies.iter().flatten().map(|named| named.1));
    if args.needs_best_fixed() {
        trials.expect_best_fixed();
    }
    let counted = trials.takes_short_cut.then(|| trials.count_arrivals());
    let trials = Trials { traffic: counted.as_ref().unwrap_or(&traffic), ..trials };
    let (rows, best_fixed) = run_policies(&trials, policies, args)?;
    trials.progress.dec_length(likely_repeats);
    let swept = best_fixed
        .filter(|_| args.report.is_some())
        .map_or(Vec::new(), |count| trials.sweep(count));
    let verdict = Verdict::of(
        &trials,
        &rows,
        best_fixed.filter(|_| args.policies.is_empty()),
        args.price.as_ref(),
    );
    let best_possible_ms = 1e3 * compare::best_possible_s(&trials.setup, &traffic, trials.ignored);
    trials.progress.finish_and_clear();

    let (requests, duration_s) = (rows[0].trial.measures.requests, traffic.duration_s());
    let setting = [
        format!(
            "{requests} requests in {}, {:.1} a second.",
            output::span(duration_s),
            requests as f64 / duration_s
        ),
        format!(
            "Service time: mean {:.1} ms, {origin}. With no queue, p{} would be {best_possible_ms:.0} ms.",
            service_s * 1e3,
            objective.percentile
        ),
        args.service_args.describe()
            + &start_sentence(args.service_args.initial)
            + &telemetry_sentence(args.telemetry)
            + &sampling.sentences(rows.iter().map(|row| row.trial.policy)),
    ];
    if let Some(path) = &args.report {
        notes.splice(0..0, statement.into_iter().chain(setting.clone()));
        let page = report::Page {
            source: &source,
            notes: &notes,
            verdict: &verdict.sentences,
            rows: &rows,
            swept: &swept,
            objective,
            counts_requests,
        };
        output::write_file(path, &page.to_html())?;
    }

    #[derive(serde::Serialize)]
    struct Named<'a> {
        policy: &'a str,
        #[serde(flatten)]
        measures: Measures,
    }
    let policies: Vec<Named<'_>> =
        rows.iter().map(|row| Named { policy: &row.name, measures: row.trial.measures }).collect();
    let document = json!({
        "requests": requests, "duration_s": duration_s, "skipped_lines": skipped_lines,
        "service_mean_ms": service_s * 1e3, "best_possible_ms": best_possible_ms,
        "too_short": verdict.is_too_short, "saving": verdict.saving, "verdict": verdict.sentences,
        "exact": sampling == Sampling::Exact, "sample_too_small": sampling == Sampling::RoughShortCut,
        "policies": policies,
    });
    let table = output::table(
        &Row::headings(counts_requests),
        1,
        rows.iter().map(|row| row.cells(counts_requests)),
    );
    output::print_result(
        args.json,
        &document,
        [setting.join("\n"), table, verdict.sentences.join("\n")].join("\n\n").trim_end(),
    )
}

fn given_origin(args: &Args) -> String {
    match args.service_time.as_ref().map(|text| text.parse::<Seconds>()) {
        Some(Ok(_)) => format!(
            "from --service-time, and assumed to vary by {}",
            Share(ServiceTime::USUAL_VARIATION)
        ),
        _ => "from --service-time".to_owned(),
    }
}

fn start_sentence(initial: Option<u32>) -> String {
    initial.map_or(" Each policy starts settled at the first load.".to_owned(), |count| {
        format!(" Each policy starts with {count} replicas.")
    })
}

fn telemetry_sentence(telemetry: sim::Telemetry) -> String {
    let sim::Telemetry::Prometheus { interval_s } = telemetry else { return String::new() };
    format!(
        " auto sees only a histogram with the default buckets and the CPU, every {interval_s} s."
    )
}

/// Each with its name. `None` is the best fixed count, which has yet to be found.
fn wanted_policies(args: &Args, slo_s: f64) -> Vec<Option<(String, Policy)>> {
    if !args.policies.is_empty() {
        return args.policies.iter().cloned().map(Some).collect();
    }
    let named = |policy: Policy| Some((policy.to_string(), policy));
    let latency = Policy::Latency { threshold_s: slo_s, tuner: None };
    vec![
        named(Policy::Auto),
        None,
        named(latency),
        named(STOCK_HPA),
        named(Policy::Kpa { target: 0.7 }),
    ]
}

/// Also returns the best fixed count, if the rows or the report need it.
fn run_policies(
    trials: &Trials<'_>,
    policies: Vec<Option<(String, Policy)>>,
    args: &Args,
) -> anyhow::Result<(Vec<Row>, Option<u32>)> {
    let spec = &trials.setup.spec;
    let searched = OnceLock::new();
    let best_fixed = || *searched.get_or_init(|| trials.best_fixed());
    let run = |(index, named): (usize, Option<(String, Policy)>)| {
        let (name, policy, found) = match named {
            Some((name, policy)) => (name, policy, None),
            None => {
                let (_, trial) = best_fixed();
                (trial.policy.to_string(), trial.policy, Some(trial))
            }
        };
        let mut timeline = args
            .timeline
            .as_deref()
            .filter(|_| index == 0)
            .map(TimelineFile::create)
            .transpose()?;
        let mut course = ChartedRun::new(trials.traffic.duration_s());
        let is_watched = timeline.is_some() || args.report.is_some();
        let mut watch = |second: &sim::Second<'_>| {
            timeline.iter_mut().for_each(|timeline| timeline.add(second));
            if args.report.is_some() {
                course.add(second, spec);
            }
        };
        let on_second = is_watched.then_some(&mut watch as _);
        let trial = match (found, on_second) {
            (Some(found), None) => found,
            (_, on_second) => {
                let ran = trials.run_with(policy, &Default::default(), None, on_second);
                // With the short cut a second run differs by chance, and the search's is the one that chose the count.
                found.unwrap_or(ran)
            }
        };
        timeline.map(TimelineFile::finish).transpose()?;
        Ok(Row { name, trial, course })
    };
    let rows = policies
        .into_par_iter()
        .enumerate()
        .with_max_len(1)
        .map(run)
        .collect::<anyhow::Result<_>>()?;
    Ok((rows, args.needs_best_fixed().then(|| best_fixed().0)))
}

/// The share of requests, or else of seconds, that missed the objective.
fn bad_pct(measures: &Measures, counts_requests: bool) -> f64 {
    if counts_requests { measures.slow_pct } else { measures.violation_pct }
}

/// A budget of zero is overspent without bound by any miss.
pub(crate) fn budget_spent_text(measures: &Measures) -> String {
    if measures.budget_spent < 1e6 {
        format!("{:.2}", measures.budget_spent)
    } else {
        "∞".to_owned()
    }
}

impl Row {
    fn headings(counts_requests: bool) -> [&'static str; 8] {
        let misses = if counts_requests { "slow requests" } else { "violations" };
        ["policy", misses, "budget spent", "mean replicas", "starts", "mean ms", "p95 ms", "failed"]
    }

    fn cells(&self, counts_requests: bool) -> Vec<String> {
        let measures = &self.trial.measures;
        vec![
            self.name.clone(),
            format!("{:.*}%", 2 + usize::from(counts_requests), bad_pct(measures, counts_requests)),
            budget_spent_text(measures),
            format!("{:.2}", measures.mean_replicas),
            measures.starts.to_string(),
            format!("{:.0}", measures.mean_ms),
            format!("{:.0}", measures.p95_ms),
            measures.failed.to_string(),
        ]
    }
}
