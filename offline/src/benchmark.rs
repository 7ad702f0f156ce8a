//! `simuscale benchmark`: `auto`, untuned, against the cheapest peer tuned in hindsight for each case.

mod cases_file;
mod draw;
mod setting;
mod suite;
mod traces;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::traffic::Recording;

/// In a folder of traces, the table that gives each a setting of its own.
const CASES_FILE: &str = "cases.csv";

#[derive(clap::Args)]
pub struct BenchmarkArgs {
    /// A folder of traces, each a .csv file. With a cases.csv in it, each trace has a setting of its own
    #[arg(required_unless_present = "draws")]
    dir: Option<PathBuf>,
    /// Draw this many settings at random, over the folder's traces or else over the built-in patterns
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    draws: Option<u32>,
    /// Only check the budget of the draws, which is many times quicker
    #[arg(long, requires = "draws")]
    no_peers: bool,
    /// A table with trace, cold_start_s and best_fixed, best_latency, best_hpa, best_kpa [default: tune our own peers]
    #[arg(long, value_name = "FILE", conflicts_with = "draws")]
    peers: Option<String>,
    /// What `auto` sees: agent, or prometheus:30s for a histogram that is scraped at that interval
    #[arg(long, default_value = "agent")]
    telemetry: sim::Telemetry,
    /// The same seed gives the same result
    #[arg(long, default_value = "1")]
    seed: u64,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &BenchmarkArgs) -> anyhow::Result<()> {
    match (args.dir.as_deref(), args.draws) {
        (dir, Some(count)) => {
            let traces = dir.map_or(Ok(Vec::new()), |dir| long_traces(dir, args.seed))?;
            let cases = (1..=count).map(|number| draw::draw(args.seed, number, &traces));
            suite::run(cases.collect::<anyhow::Result<_>>()?, args)
        }
        (Some(dir), None) if dir.join(CASES_FILE).exists() => {
            ensure!(
                args.peers.is_none(),
                "{CASES_FILE} gives the peers' figures: leave out --peers"
            );
            suite::run(cases_file::read(dir, args.seed)?, args)
        }
        (dir, None) => traces::run(dir.context("give a folder of traces, or --draws")?, args),
    }
}

/// The settings of `--draws`, without end, over the folder's traces or else over the built-in patterns.
pub fn drawn_settings(
    dir: Option<&Path>,
    seed: u64,
) -> anyhow::Result<impl Iterator<Item = anyhow::Result<(sim::Setup, sim::Traffic)>>> {
    let traces = dir.map_or(Ok(Vec::new()), |dir| long_traces(dir, seed))?;
    let cases = (1..).map(move |number| draw::draw(seed, number, &traces));
    Ok(cases.map(move |case| case.map(|case| (case.setting.setup(seed), case.traffic))))
}

/// Sorted, and not empty.
fn trace_files(dir: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let listing =
        std::fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))?;
    let mut paths = listing.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"))
            && !path.ends_with(CASES_FILE)
    });
    paths.sort();
    ensure!(!paths.is_empty(), "{} has no .csv file", dir.display());
    Ok(paths)
}

fn long_traces(dir: &Path, seed: u64) -> anyhow::Result<Vec<draw::MinuteRates>> {
    let mut traces = Vec::new();
    for path in trace_files(dir)? {
        let traffic = Recording::read(&path.to_string_lossy(), None, seed)?.traffic;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        match draw::MinuteRates::of(name, &traffic) {
            Some(trace) => traces.push(trace),
            None => eprintln!("{}: left out, since it is shorter than 3 hours", path.display()),
        }
    }
    ensure!(!traces.is_empty(), "{} has no trace of 3 hours or more", dir.display());
    Ok(traces)
}
