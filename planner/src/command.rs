//! The `plan` command.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use common::units::Seconds;

use crate::adjust::Adjustments;
use crate::export::{self, Format};
use crate::import::{self, HelmArgs};
use crate::interactive::{self, ask_source, choose};
use crate::model::CpuAndMemory;
use crate::plan::Plan;
use crate::report::{Caveats, PlanReport};
use crate::session::{self, PlanSession};
use crate::solve::{PlanObjective, SolverKind};
use crate::{nodes, quantity};

const STANDARD_STREAM: &str = "-";

/// Plan where an application runs across cloud and edge.
#[derive(Debug, clap::Args)]
pub struct PlanArgs {
    /// Kubernetes manifests (file, folder or -), a Helm chart, or a Compose, SAM or OAM file
    app: Option<PathBuf>,
    /// A `resources:` file, the output of `kubectl get nodes -o yaml`, or a coordinator's URL
    #[arg(long, value_name = "FILE|URL")]
    nodes: Option<String>,
    /// [default: exact]
    #[arg(long)]
    solver: Option<SolverKind>,
    /// [default: fewest-nodes]
    #[arg(long)]
    objective: Option<PlanObjective>,
    /// Fill nodes with this label first, such as edge or tier=cloud; repeat to rank
    #[arg(long, value_name = "[WORKLOAD:][KEY=]VALUE")]
    prefer: Vec<String>,
    /// When the exact solver stops and keeps its best plan
    #[arg(long, default_value = "10s", value_name = "DURATION")]
    time_limit: Seconds,
    /// Seeds the exact solver's search
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// CPU of a container that states none
    #[arg(long, default_value = "0", value_parser = quantity::millicores, value_name = "QUANTITY")]
    default_cpu: u64,
    /// Memory of a container that states none
    #[arg(long, default_value = "0", value_parser = quantity::bytes, value_name = "QUANTITY")]
    default_memory: u64,
    /// Export to a file, or - for standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// What --out holds [default: JSON for .json, a scenario for .toml, else manifests]
    #[arg(long, requires = "out")]
    format: Option<Format>,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    /// Offer the menus even though APP and --nodes are given
    #[arg(long, short, conflicts_with = "json")]
    interactive: bool,
    #[command(flatten)]
    adjustments: Adjustments,
    #[command(flatten)]
    helm: HelmArgs,
}

/// Plans, reports and exports. Succeeds only when everything is placed.
pub fn run(args: PlanArgs) -> Result<ExitCode> {
    let is_interactive = args.interactive || args.app.is_none() || args.nodes.is_none();
    let has_terminal = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    ensure!(has_terminal || !args.interactive, "--interactive needs a terminal");
    ensure!(
        !is_interactive || (has_terminal && !args.json),
        "name the application and its nodes: simuscale plan APP --nodes FILE"
    );
    ensure!(
        !(args.json && args.exports_to_stdout()),
        "--json and --out - both need standard output"
    );
    args.ensure_inputs_survive()?;
    session::catch_interrupts()?;

    let mut session = args.session(is_interactive)?;
    let plan = if is_interactive {
        interactive::explore(&mut session)?.context("no plan was made")?
    } else {
        let plan = session.solve(session.solver)?;
        args.show(&plan)?;
        plan
    };
    if let Some(path) = &args.out {
        export::write(&plan, args.format.unwrap_or_else(|| Format::of_file(path)), path)?;
    }
    if let Err(error) = plan.ensure_placed() {
        eprintln!("{}: {error}", plan.status.name());
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

impl PlanArgs {
    fn exports_to_stdout(&self) -> bool {
        self.out.as_deref() == Some(Path::new(STANDARD_STREAM))
    }

    fn ensure_inputs_survive(&self) -> Result<()> {
        let Some(out) = self.out.as_ref().and_then(|out| out.canonicalize().ok()) else {
            return Ok(());
        };
        let inputs = [self.app.as_deref(), self.nodes.as_deref().map(Path::new)];
        let mut inputs = inputs.into_iter().flatten().filter_map(|path| path.canonicalize().ok());
        ensure!(inputs.all(|input| input != out), "--out would overwrite an input");
        Ok(())
    }

    fn session(&self, is_interactive: bool) -> Result<PlanSession> {
        let defaults =
            CpuAndMemory { cpu_millicores: self.default_cpu, memory_bytes: self.default_memory };
        let load_app = |path: &Path| import::load(path, &self.helm, defaults);
        let mut app = match &self.app {
            Some(path) => load_app(path)?,
            None => ask_source("Application:", |path| load_app(Path::new(path)))?,
        };
        self.adjustments.apply(&mut app)?;
        let inventory = match &self.nodes {
            Some(source) => nodes::load(source)?,
            None => ask_source("Nodes (file or URL):", nodes::load)?,
        };
        let solver = match self.solver {
            None if is_interactive => choose("Solver:")?,
            given => given.unwrap_or(SolverKind::Exact),
        };
        let objective = match self.objective {
            None if is_interactive => choose("Objective:")?,
            given => given.unwrap_or(PlanObjective::FewestNodes),
        };
        let (preferences, time_limit, seed) =
            (self.prefer.clone(), self.time_limit.duration(), self.seed);
        Ok(PlanSession { app, inventory, preferences, solver, objective, time_limit, seed })
    }

    fn show(&self, plan: &Plan) -> Result<()> {
        if self.json {
            eprint!("{}", Caveats(plan));
            export::write(plan, Format::Json, Path::new(STANDARD_STREAM))?;
        } else if self.exports_to_stdout() {
            eprint!("{}", PlanReport(plan));
        } else {
            write!(std::io::stdout(), "{}", PlanReport(plan))?;
        }
        Ok(())
    }
}
