//! Turns an application's files into workloads.

mod compose;
mod helm;
pub(crate) mod kubernetes;
mod oam;
mod pod_spec;
mod sam;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::model::{Application, CpuAndMemory, MissingFigure, Workload};
use crate::yaml::{self, Dialect};
pub(crate) use helm::HelmArgs;

/// One application format.
trait Importer {
    fn recognises(&self, document: &Value) -> bool;
    fn import(&self, document: &Value, draft: &mut Draft) -> Result<()>;
}

/// OAM comes before Kubernetes, whose test its documents pass too.
const IMPORTERS: [&dyn Importer; 4] =
    [&oam::Oam, &kubernetes::KubernetesImporter, &sam::Sam, &compose::Compose];

/// CPU and memory as the source states them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stated {
    pub cpu_millicores: Option<u64>,
    pub memory_bytes: Option<u64>,
}

impl Stated {
    fn or(self, fallback: Self) -> Self {
        Self {
            cpu_millicores: self.cpu_millicores.or(fallback.cpu_millicores),
            memory_bytes: self.memory_bytes.or(fallback.memory_bytes),
        }
    }

    fn unwrap_or(self, fallback: CpuAndMemory) -> CpuAndMemory {
        CpuAndMemory {
            cpu_millicores: self.cpu_millicores.unwrap_or(fallback.cpu_millicores),
            memory_bytes: self.memory_bytes.unwrap_or(fallback.memory_bytes),
        }
    }
}

/// An application while it is being read.
struct Draft {
    app: Application,
    defaults: CpuAndMemory,
}

impl Draft {
    /// Fills the gaps in `stated` from the defaults, and lists them.
    fn complete(
        &mut self,
        stated: Stated,
        workload: &str,
        container: Option<String>,
    ) -> CpuAndMemory {
        for (resource, figure) in [("cpu", stated.cpu_millicores), ("memory", stated.memory_bytes)]
        {
            if figure.is_none() {
                let (workload, container) = (workload.to_owned(), container.clone());
                self.app.missing.push(MissingFigure { workload, container, resource });
            }
        }
        stated.unwrap_or(self.defaults)
    }

    fn add_source(&mut self, content: &str, is_in_folder: bool, origin: &Path) -> Result<()> {
        for (index, document) in yaml::documents(content, Dialect::Kubernetes)?.iter().enumerate() {
            if let Some(importer) = IMPORTERS.iter().find(|each| each.recognises(document)) {
                importer.import(document, self)?;
                continue;
            }
            let problem = format!("document {} is not Kubernetes, Compose, SAM or OAM", index + 1);
            ensure!(is_in_folder, problem);
            self.app.not_modelled.push(format!("{}: {problem}", origin.display()));
        }
        Ok(())
    }
}

/// Reads a file, a folder, a Helm chart or, for `-`, standard input.
pub(crate) fn load(path: &Path, helm: &HelmArgs, defaults: CpuAndMemory) -> Result<Application> {
    let mut draft = Draft { app: Application::default(), defaults };
    let is_chart = helm::is_chart(path);
    ensure!(
        is_chart || !helm.has_values(),
        "--values and --set apply to a Helm chart, and {} is not one",
        path.display()
    );
    let is_folder = path.is_dir() && !is_chart;
    for source in if is_folder { sources_in(path)? } else { vec![path.to_owned()] } {
        let content =
            if helm::is_chart(&source) { helm.render(&source)? } else { yaml::read_text(&source)? };
        let added = draft.add_source(&content, is_folder, &source);
        added.with_context(|| source.display().to_string())?;
    }
    let mut app = draft.app;
    ensure!(!app.workloads.is_empty(), "{} holds no workload to place", path.display());
    kubernetes::lend_templates(&mut app)?;
    kubernetes::mark_autoscaled(&mut app);
    make_names_unique(&mut app.workloads)?;
    Ok(app)
}

/// The YAML and JSON files and the charts under a folder, hidden ones left out.
fn sources_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    let mut walk = walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    while let Some(entry) = walk.next() {
        let entry = entry?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_chart = helm::is_chart(entry.path());
        if entry.file_type().is_dir() && (is_hidden || is_chart) {
            walk.skip_current_dir();
        }
        let extension = entry.path().extension().unwrap_or_default().to_ascii_lowercase();
        let is_document = ["yaml", "yml", "json"].iter().any(|known| extension == *known);
        if !is_hidden && (is_chart || (is_document && entry.path().is_file())) {
            sources.push(entry.into_path());
        }
    }
    Ok(sources)
}

/// Workloads that share a name become `namespace/kind/name`.
fn make_names_unique(workloads: &mut [Workload]) -> Result<()> {
    let mut uses = HashMap::<String, usize>::new();
    for workload in workloads.iter() {
        *uses.entry(workload.name.clone()).or_default() += 1;
    }
    let mut seen = HashSet::new();
    for workload in workloads.iter_mut().filter(|workload| uses[&workload.name] > 1) {
        let Workload { namespace, kind, name, .. } = &*workload;
        let full_name = format!("{namespace}/{kind}/{name}").trim_start_matches('/').to_owned();
        ensure!(seen.insert(full_name.clone()), "{kind} {name} is defined twice");
        workload.name = full_name;
    }
    Ok(())
}
