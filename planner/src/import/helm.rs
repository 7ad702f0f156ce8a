//! Renders a chart with the real `helm`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Helm charts")]
pub(crate) struct HelmArgs {
    /// A values file; repeat for more
    #[arg(long, short = 'f', value_name = "FILE")]
    values: Vec<PathBuf>,
    /// One value; repeat for more
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The release name
    #[arg(long, default_value = "release", value_name = "NAME")]
    release: String,
    /// The release's namespace
    #[arg(long, default_value = "default", value_name = "NAME")]
    namespace: String,
    /// The helm program
    #[arg(long, default_value = "helm", env = "SIMUSCALE_HELM", value_name = "PATH")]
    helm: PathBuf,
}

pub(super) fn is_chart(path: &Path) -> bool {
    let name = path.to_string_lossy();
    path.join("Chart.yaml").is_file() || name.ends_with(".tgz") || name.ends_with(".tar.gz")
}

impl HelmArgs {
    pub(super) fn has_values(&self) -> bool {
        !self.values.is_empty() || !self.set.is_empty()
    }

    pub(super) fn render(&self, chart: &Path) -> Result<String> {
        // Helm would take a relative path that does not exist for a chart to download.
        let chart =
            chart.canonicalize().with_context(|| format!("cannot read {}", chart.display()))?;
        let mut helm = Command::new(&self.helm);
        helm.args(["template", "--skip-tests", "--namespace", &self.namespace]);
        for file in &self.values {
            helm.arg("--values").arg(file);
        }
        for value in &self.set {
            helm.arg("--set").arg(value);
        }
        let output = helm.arg("--").arg(&self.release).arg(&chart).output().with_context(|| {
            format!("cannot run {}: install Helm, or name it with --helm", self.helm.display())
        })?;
        ensure!(
            output.status.success(),
            "helm could not render {}: {}",
            chart.display(),
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(String::from_utf8(output.stdout)?)
    }
}
