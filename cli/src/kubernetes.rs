//! `simuscale kubernetes`: commands that read manifests and print manifests.

mod convert_hpa;
mod inject;
mod sidecar;

use std::{io::Write, path::Path};

use anyhow::Context;
use planner::yaml::{self, Dialect};
use serde_json::Value;

#[derive(clap::Subcommand)]
pub(crate) enum KubernetesCommand {
    /// Add the sidecar to a workload, and print its whole manifest
    Inject(inject::InjectArgs),
    /// Print a LatencyScaler in shadow mode for each HorizontalPodAutoscaler of a manifest
    ConvertHpa(convert_hpa::ConvertHpaArgs),
}

impl KubernetesCommand {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Inject(args) => rewrite(&args.file, |objects| inject::inject(objects, &args)),
            Self::ConvertHpa(args) => {
                rewrite(&args.file, |objects| convert_hpa::convert(&objects, &args))
            }
        }
    }
}

/// The objects to print, and what the user should know of them.
struct Rewritten {
    objects: Vec<Value>,
    notes: Vec<String>,
}

fn rewrite(
    file: &Path,
    change: impl FnOnce(Vec<Value>) -> anyhow::Result<Rewritten>,
) -> anyhow::Result<()> {
    let rewritten = yaml::documents(&yaml::read_text(file)?, Dialect::Kubernetes).and_then(change);
    let Rewritten { objects, notes } = rewritten.with_context(|| file.display().to_string())?;
    notes.iter().for_each(|note| eprintln!("note: {note}"));
    Ok(std::io::stdout().write_all(serde_saphyr::to_string_multiple(&objects)?.as_bytes())?)
}

/// Such as `Deployment api`.
fn title(object: &Value) -> String {
    let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(Value::as_str);
    format!("{} {}", kind.unwrap_or("object"), name.unwrap_or("without a name"))
}
