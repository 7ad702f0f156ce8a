//! `simuscale kubernetes`: commands that read manifests and print manifests.

mod chart_steps;
mod convert_hpa;
mod inject;
mod kustomize;
mod manifest;

use std::{io::Write, path::Path};

use anyhow::Context;
use planner::yaml::{self, Dialect};
use serde_json::Value;

#[derive(clap::Subcommand)]
pub(crate) enum KubernetesCommand {
    /// Add the sidecar to a workload, and print its whole manifest or write a Kustomize component
    Inject(Box<inject::InjectArgs>),
    /// Print a LatencyScaler in shadow mode for each HorizontalPodAutoscaler of a manifest
    ConvertHpa(convert_hpa::ConvertHpaArgs),
    #[command(flatten)]
    ChartStep(chart_steps::ChartStep),
}

impl KubernetesCommand {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Inject(args) => {
                let (before, after) = rewrite(&args.file, |given| inject::inject(given, &args))?;
                match &args.kustomize {
                    Some(folder) => kustomize::write_component(folder, &before, &after),
                    None => print(&after),
                }
            }
            Self::ConvertHpa(args) => {
                print(&rewrite(&args.file, |given| convert_hpa::convert(given, &args))?.1)
            }
            Self::ChartStep(step) => step.run(),
        }
    }
}

/// The objects to print, and what the user should know of them.
struct Rewritten {
    objects: Vec<Value>,
    notes: Vec<String>,
}

/// The file's objects, and what `change` makes of them.
fn rewrite(
    file: &Path,
    change: impl FnOnce(&[Value]) -> anyhow::Result<Rewritten>,
) -> anyhow::Result<(Vec<Value>, Vec<Value>)> {
    let named = || file.display().to_string();
    let given =
        yaml::documents(&yaml::read_text(file)?, Dialect::Kubernetes).with_context(named)?;
    let Rewritten { objects, notes } = change(&given).with_context(named)?;
    for note in notes {
        eprintln!("note: {note}");
    }
    Ok((given, objects))
}

fn print(objects: &[Value]) -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(serde_saphyr::to_string_multiple(objects)?.as_bytes())?)
}
