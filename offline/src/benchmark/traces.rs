//! One service, with two cold starts, on each trace of a folder.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use common::{
    service_time::ServiceTime,
    spec::{Objective, Policy, ServiceSpec},
};
use rayon::prelude::*;
use serde::Serialize;
use sim::{Measures, Setup, pool::ReplicaModel};

use super::{BenchmarkArgs, suite::geometric_mean};
use crate::{
    input::{InputFile, Table},
    peers::{FAMILIES, Trials, cheapest_within},
    traffic::Recording,
};

const COLD_STARTS_S: [u32; 2] = [5, 20];
const OBJECTIVE: Objective = Objective { latency_s: 0.6, percentile: 95.0, budget: 0.05 };

/// The least mean replicas within budget, in the order of [`FAMILIES`].
type BestPeers = [Option<f64>; 4];

#[derive(Serialize)]
struct Case {
    trace: String,
    cold_start_s: u32,
    auto: Measures,
    within_budget: bool,
    hpa70: Measures,
    best_peers: BestPeers,
    /// Our mean replicas ÷ the cheapest peer's; `None` if no peer keeps the budget.
    cost: Option<f64>,
}

#[derive(Serialize)]
struct Summary {
    cold_start_s: u32,
    /// The geometric mean.
    cost: f64,
    within_budget: usize,
    traces: usize,
}

pub(super) fn run(dir: &Path, args: &BenchmarkArgs) -> anyhow::Result<()> {
    let given = args
        .peers
        .as_ref()
        .map(|path| read_peers(path).with_context(|| format!("cannot read peers from {path}")))
        .transpose()?;
    let paths = super::trace_files(dir)?;
    let wanted: Vec<(u32, &PathBuf)> = COLD_STARTS_S
        .iter()
        .flat_map(|cold_start_s| paths.iter().map(|path| (*cold_start_s, path)))
        .collect();
    let progress = output::progress("Simulating", wanted.len() as u64);
    let cases = wanted
        .into_par_iter()
        .map(|(cold_start_s, path)| run_case(path, cold_start_s, given.as_ref(), args));
    let cases: Vec<Case> = cases.inspect(|_| progress.inc(1)).collect::<anyhow::Result<_>>()?;
    progress.finish_and_clear();

    let summaries: Vec<Summary> = cases.chunks(paths.len()).map(summarise).collect();
    let header = [
        "trace",
        "cold start",
        "violations",
        "replicas",
        "starts",
        "fixed",
        "latency",
        "hpa",
        "kpa",
        "cost",
    ];
    let mut text = output::table(&header, 1, cases.iter().map(Case::cells)) + "\n";
    for Summary { cold_start_s, cost, within_budget, traces } in &summaries {
        text += &format!(
            "\nCold start {cold_start_s}s: cost {cost:.3}, within budget on {within_budget} of {traces} traces."
        );
    }
    output::print_result(
        args.json,
        &serde_json::json!({ "peers": FAMILIES, "cases": cases, "summary": summaries }),
        &text,
    )
}

fn read_peers(path: &str) -> anyhow::Result<HashMap<(String, u32), BestPeers>> {
    let table = Table::new(InputFile::open(path)?);
    let column = |name: &str| {
        table.layout.column(&[name]).with_context(|| format!("it has no column {name}"))
    };
    let (trace, cold_start) = (column("trace")?, column("cold_start_s")?);
    let bests = FAMILIES.map(|family| column(&format!("best_{family}")).ok());
    ensure!(bests.iter().any(Option::is_some), "it has no column such as best_hpa");
    let mut peers = HashMap::new();
    let skipped = table.each_row(|layout, row| {
        let best = bests
            .map(|column| layout.number(&row[column?]).ok().filter(|replicas| *replicas > 0.0));
        peers.insert((row[trace].to_lowercase(), layout.number(&row[cold_start])? as u32), best);
        Ok(())
    })?;
    skipped.message().inspect(|message| eprintln!("{path}: {message}"));
    Ok(peers)
}

fn run_case(
    path: &Path,
    cold_start_s: u32,
    given: Option<&HashMap<(String, u32), BestPeers>>,
    args: &BenchmarkArgs,
) -> anyhow::Result<Case> {
    let seed = args.seed;
    let trace = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let Recording { traffic, notes, .. } = Recording::read(&path.to_string_lossy(), None, seed)?;
    notes.iter().for_each(|note| eprintln!("{trace}: {note}"));
    let setup = Setup {
        spec: ServiceSpec { network_s: 0.02, ..ServiceSpec::new(OBJECTIVE, 1, 90) },
        replica: ReplicaModel::new(1, f64::from(cold_start_s)),
        service_time: ServiceTime::lognormal(0.2, 0.3),
        initial: 12,
        seed,
        wants_latencies: false,
    };
    let trials = Trials {
        ignored: None,
        setup,
        traffic: &traffic,
        starts_settled: false,
        takes_short_cut: false,
        telemetry: args.telemetry,
        progress: output::ProgressBar::hidden(),
    };
    let best_peers = match given {
        Some(peers) => *peers.get(&(trace.to_lowercase(), cold_start_s)).with_context(|| {
            format!("the peers' table has no row for {trace} at a cold start of {cold_start_s} s")
        })?,
        None => {
            let swept = trials.sweep(trials.best_fixed().0);
            let best_of = |family| {
                cheapest_within(swept.iter().filter(|trial| trial.family() == Some(family)))
            };
            FAMILIES.map(|family| best_of(family).map(|best| best.measures.mean_replicas))
        }
    };
    let auto = trials.run(Policy::Auto);
    Ok(Case {
        trace,
        cold_start_s,
        auto: auto.measures,
        within_budget: auto.measures.keeps_objective(),
        hpa70: trials.run(Policy::Hpa { target: 0.7, down_window_s: 300.0 }).measures,
        best_peers,
        cost: best_peers
            .into_iter()
            .flatten()
            .reduce(f64::min)
            .map(|best| auto.measures.mean_replicas / best),
    })
}

fn summarise(cases: &[Case]) -> Summary {
    Summary {
        cold_start_s: cases[0].cold_start_s,
        cost: geometric_mean(cases.iter().filter_map(|case| case.cost)).unwrap_or(f64::NAN),
        within_budget: cases.iter().filter(|case| case.within_budget).count(),
        traces: cases.len(),
    }
}

impl Case {
    fn cells(&self) -> Vec<String> {
        let figure =
            |value: Option<f64>| value.map_or("-".to_owned(), |value| format!("{value:.2}"));
        let ours = [
            self.trace.clone(),
            format!("{}s", self.cold_start_s),
            format!("{:.2}%", self.auto.violation_pct),
            figure(Some(self.auto.mean_replicas)),
            self.auto.starts.to_string(),
        ];
        ours.into_iter().chain(self.best_peers.map(figure)).chain([figure(self.cost)]).collect()
    }
}
