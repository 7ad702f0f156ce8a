//! The `simuscale` command.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Keeps a latency objective with the fewest replicas.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Plan where an application runs across cloud and edge
    Plan(planner::PlanArgs),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Plan(args) => planner::run(args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
