//! Writes a plan out.

mod json;
mod manifests;
mod scenario;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use crate::plan::Plan;

pub(crate) trait Exporter {
    fn export(&self, plan: &Plan) -> Result<Export>;
}

pub(crate) struct Export {
    pub content: String,
    /// Where the content departs from the plan or from the source.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    /// Kubernetes manifests, pinned to the planned nodes
    Manifests,
    /// The document that --json prints
    Json,
    /// A scenario for `simuscale simulate`
    Scenario,
}

impl Format {
    pub fn of_file(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("json") => Self::Json,
            Some("toml") => Self::Scenario,
            _ => Self::Manifests,
        }
    }

    fn exporter(self) -> &'static dyn Exporter {
        match self {
            Self::Manifests => &manifests::Manifests,
            Self::Json => &json::Json,
            Self::Scenario => &scenario::ScenarioExporter,
        }
    }
}

/// Writes to a file, or to standard output for `-`.
pub(crate) fn write(plan: &Plan, format: Format, path: &Path) -> Result<()> {
    let export = format.exporter().export(plan);
    let export = export.with_context(|| format!("{} is not written", path.display()))?;
    for warning in &export.warnings {
        eprintln!("note: {warning}");
    }
    let written = if path == Path::new("-") {
        std::io::stdout().write_all(export.content.as_bytes())
    } else {
        std::fs::write(path, export.content)
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}
