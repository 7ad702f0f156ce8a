//! The `simuscale` command.

mod demo;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod operate;
mod roles;

#[cfg(panic = "abort")]
compile_error!("`up` must unwind, or a panic in the tuner would end its gateway");

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use roles::Role;

/// Keeps a latency objective with the fewest replicas.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch the whole loop scale real processes; needs no set-up
    Demo(demo::DemoArgs),
    /// See what each service of a Kubernetes cluster needs, from its Prometheus alone
    #[cfg(feature = "kubernetes")]
    Survey(Box<survey::SurveyArgs>),
    /// Run every role on this host
    Up { config: PathBuf },
    /// Run a cluster's autoscaler
    Autoscaler {
        #[arg(long)]
        config: PathBuf,
    },
    /// Run the coordinator and its dashboard
    Coordinator {
        #[arg(long)]
        config: PathBuf,
    },
    /// Check a configuration file
    Check { config: PathBuf },
    #[command(flatten)]
    Operate(operate::OperateCommand),
    #[command(flatten)]
    Offline(offline::OfflineCommand),
    /// Prepare manifests for SimuScale
    #[cfg(feature = "kubernetes")]
    #[command(subcommand)]
    Kubernetes(kubernetes::KubernetesCommand),
    /// Plan where an application runs across cloud and edge
    #[cfg(feature = "kubernetes")]
    Plan(planner::PlanArgs),
    /// Run a recording's inputs through the controller again, and compare the decisions
    Replay {
        /// The file that `autoscaler.record` names
        recording: PathBuf,
        #[arg(long)]
        json: bool,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Run one replica of the demo's service
    DemoService(::demo::service::DemoServiceArgs),
}

fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        let is_closed_pipe = error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
        if !is_closed_pipe {
            eprintln!("error: {error:#}");
        }
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo(args) => demo::run(args)?,
        #[cfg(feature = "kubernetes")]
        Command::Survey(args) => args.run()?,
        Command::Up { config } => roles::run(config, &Role::ALL)?,
        Command::Autoscaler { config } => roles::run(config, &[Role::Autoscaler])?,
        Command::Coordinator { config } => roles::run(config, &[Role::Coordinator])?,
        Command::Check { config } => roles::check(&config)?,
        Command::Operate(command) => return command.run(),
        Command::Offline(command) => return command.run(),
        #[cfg(feature = "kubernetes")]
        Command::Kubernetes(command) => command.run()?,
        #[cfg(feature = "kubernetes")]
        Command::Plan(args) => return planner::run(args),
        Command::Replay { recording, json } => replay(&recording, json)?,
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "simuscale", &mut std::io::stdout())
        }
        Command::DemoService(args) => {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(::demo::service::run(args))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn replay(recording: &std::path::Path, json: bool) -> anyhow::Result<()> {
    let replayed = autoscaler::replay(recording)?;
    let text = format!(
        "{} decisions replayed, {} of them changes; {} differ",
        replayed.decisions, replayed.changes, replayed.differences
    );
    output::print_line_result(json, &replayed, &text)?;
    replayed
        .first_difference
        .map_or(Ok(()), |first| Err(anyhow::anyhow!("the first difference: {first}")))
}
