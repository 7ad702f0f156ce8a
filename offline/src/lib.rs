//! The commands that need no running system.

mod backtest;
mod benchmark;
mod chart;
mod experiment;
mod fit;
pub mod page;
mod peers;
mod run_args;
mod scenario;
mod search;
mod simulate;
mod sweep;

use std::process::ExitCode;

pub use benchmark::drawn_settings;
pub use formats::traffic::read_traffic;
use formats::{input, traffic};

#[derive(clap::Subcommand)]
pub enum OfflineCommand {
    /// Replay a log or a trace, and compare what each policy would have cost
    Backtest(backtest::Args),
    /// Compare `auto` with peers tuned in hindsight, on a folder of traces or on settings drawn at random
    Benchmark(benchmark::BenchmarkArgs),
    /// Fit a model of the service time to timings
    Fit(fit::FitArgs),
    /// Find each service's model from the end-to-end timings of their chain
    Infer(fit::infer::InferArgs),
    /// Run a scenario of several services and clusters
    Simulate(simulate::SimulateArgs),
    /// Run a scenario across rates and replica counts
    Sweep(sweep::SweepArgs),
    /// Repeat a paper's experiment in simulation
    #[command(subcommand)]
    Experiment(experiment::Experiment),
}

/// The earlier name of [`OfflineCommand`].
pub use OfflineCommand as Command;

impl OfflineCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Backtest(args) => backtest::run(&args),
            Self::Benchmark(args) => benchmark::run(&args),
            Self::Fit(args) => fit::run(&args),
            Self::Infer(args) => fit::infer::run(&args),
            Self::Simulate(args) => simulate::run(&args),
            Self::Sweep(args) => sweep::run(&args),
            Self::Experiment(which) => experiment::run(&which),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
