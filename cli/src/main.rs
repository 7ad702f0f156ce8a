//! The `simuscale` command.

mod check;
mod demo;
mod help;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod operate;
mod roles;

#[cfg(panic = "abort")]
compile_error!("`up` must unwind, or a panic in the tuner would end its gateway");

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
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
    /// Run the agent, the autoscaler and the coordinator in one process
    Up {
        /// The configuration file
        config: PathBuf,
    },
    /// Run a cluster's autoscaler
    Autoscaler {
        /// The configuration file
        #[arg(long)]
        config: PathBuf,
    },
    /// Run the coordinator and its dashboard
    Coordinator {
        /// The configuration file
        #[arg(long)]
        config: PathBuf,
    },
    /// Check a configuration file
    Check(check::CheckArgs),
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
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Print a shell's completion script
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
    /// Run one replica of the demo's service
    DemoService(::demo::service::DemoServiceArgs),
}

fn main() -> ExitCode {
    let arguments = help::grouped(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&arguments).unwrap_or_else(|error| error.exit());
    run(cli.command).unwrap_or_else(|error| {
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
        Command::Check(args) => check::run(&args)?,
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
