//! `simuscale check`.

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use common::{
    config::{Config, ProcessConfig, ServiceConfig},
    units::Share,
};

/// An objective that may be missed more often than it is kept is a target in the wrong key.
const MAX_PLAUSIBLE_BUDGET: f64 = 0.5;

#[derive(clap::Args)]
pub(crate) struct CheckArgs {
    /// The configuration file
    config: PathBuf,
    /// Do not look for the services' programs, as on a host that runs no replicas
    #[arg(long)]
    skip_commands: bool,
}

pub(crate) fn run(CheckArgs { config: path, skip_commands }: &CheckArgs) -> anyhow::Result<()> {
    let config = Config::load(path)?;
    for service in &config.services {
        let process = service.process.as_ref().filter(|_| !skip_commands);
        agent::check(service)
            .and_then(|()| check_budget(service))
            .and_then(|()| process.map_or(Ok(()), check_program))
            .with_context(|| format!("{}: service {}", path.display(), service.name))?;
    }
    let bus = if config.bus.url.is_some() { "NATS" } else { "the in-process bus" };
    println!("{} is valid: cluster {}, on {bus}", path.display(), config.cluster);
    for service in &config.services {
        let scaling = service.spec().map_or(
            "no slo, so an autoscaler with this file leaves it alone".to_owned(),
            |spec| {
                format!(
                    "{}, {} to {} replicas, policy {}",
                    spec.objective_text(),
                    spec.min_replicas,
                    spec.max_replicas,
                    spec.policy
                )
            },
        );
        println!("  {}: {scaling}", service.name);
    }
    Ok(())
}

fn check_budget(service: &ServiceConfig) -> anyhow::Result<()> {
    match service.stated_objective.as_ref().and_then(|stated| stated.budget) {
        Some(budget) if budget.0 > MAX_PLAUSIBLE_BUDGET => bail!(
            "slo.budget: {budget} of the seconds could then miss the objective; you may mean \
             target = \"{budget}\", or budget = \"{}\"",
            Share(1.0 - budget.0)
        ),
        _ => Ok(()),
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Looks where a replica's start would: in its folder, or along its `PATH`.
fn check_program(process: &ProcessConfig) -> anyhow::Result<()> {
    let (Some(program), dir) = (process.command.first(), &process.dir) else { return Ok(()) };
    ensure!(dir.is_dir(), "process.dir: there is no folder {}", dir.display());
    if program.contains('/') {
        let file = dir.join(program);
        ensure!(
            is_executable(&file),
            "process.command: {} does not exist or is not executable; correct the path, or run chmod +x",
            file.display()
        );
        return Ok(());
    }
    let path = process.env.get("PATH").map(Into::into).or_else(|| env::var_os("PATH"));
    if env::split_paths(&path.unwrap_or_default())
        .any(|folder| is_executable(&dir.join(folder).join(program)))
    {
        return Ok(());
    }
    // The examples run our own demo service, and are right once SimuScale is installed.
    ensure!(
        program == "simuscale",
        "process.command: there is no program {program:?} on PATH; install it, or give its path, with \
         each argument as an item of its own"
    );
    eprintln!(
        "warning: process.command: `simuscale` is not on PATH; add its folder before you run this"
    );
    Ok(())
}
