//! Changes to an application that the command line asks for.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::model::{Application, PlanNode, Workload};
use crate::selector::Requirement;
use crate::yaml::{count, read_text};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Constraints")]
pub(crate) struct Adjustments {
    /// Plan this many replicas of a workload
    #[arg(long, value_name = "WORKLOAD=COUNT")]
    replicas: Vec<String>,
    /// Plan the peak of a backtest's --timeline or --json file
    #[arg(long, value_name = "WORKLOAD=FILE")]
    peak: Vec<String>,
    /// Allow only nodes with this label
    #[arg(long, value_name = "[WORKLOAD:]KEY=VALUE")]
    require: Vec<String>,
    /// Keep a workload's replicas on separate nodes
    #[arg(long, value_name = "WORKLOAD")]
    apart: Vec<String>,
}

impl Adjustments {
    pub fn apply(&self, app: &mut Application) -> Result<()> {
        for spec in &self.replicas {
            let (name, figure) = spec.split_once('=').context("--replicas takes WORKLOAD=COUNT")?;
            scalable(app, name)?.replicas =
                figure.parse().with_context(|| format!("--replicas {spec}"))?;
        }
        for spec in &self.peak {
            let (name, file) = spec.split_once('=').context("--peak takes WORKLOAD=FILE")?;
            let workload = scalable(app, name)?;
            workload.replicas = peak(Path::new(file)).with_context(|| format!("--peak {spec}"))?;
            workload.is_autoscaled = true;
        }
        for spec in &self.require {
            let (scope, label) = split_scope(spec, app)?;
            let (key, value) = label.split_once('=').context("--require takes KEY=VALUE")?;
            for (index, workload) in app.workloads.iter_mut().enumerate() {
                if scope.is_none_or(|only| only == index) {
                    workload.required.labels.push(Requirement::equals(key, value));
                }
            }
        }
        for name in &self.apart {
            scalable(app, name)?.max_per_node = Some(1);
        }
        Ok(())
    }
}

/// One `--prefer`: nodes to fill first, for one workload or for all.
#[derive(Clone, Debug)]
pub(crate) struct Preference {
    pub workload: Option<usize>,
    key: Option<String>,
    value: String,
}

impl Preference {
    /// Reads `[WORKLOAD:][KEY=]VALUE`.
    pub fn parse(spec: &str, app: &Application, nodes: &[PlanNode]) -> Result<Self> {
        let (workload, label) = split_scope(spec, app)?;
        let (key, value) = match label.split_once('=') {
            Some((key, value)) => (Some(key.to_owned()), value),
            None => (None, label.trim_end_matches("-first")),
        };
        let preference = Self { workload, key, value: value.into() };
        let is_met = nodes.iter().any(|node| preference.matches(node));
        ensure!(is_met, "--prefer {spec}: no node has such a label");
        Ok(preference)
    }

    pub fn matches(&self, node: &PlanNode) -> bool {
        match &self.key {
            Some(key) => node.label(key) == Some(&self.value),
            None => node.labels.values().chain(&node.cluster).any(|value| *value == self.value),
        }
    }
}

fn split_scope<'a>(spec: &'a str, app: &Application) -> Result<(Option<usize>, &'a str)> {
    match spec.split_once(':') {
        Some((name, rest)) => Ok((Some(find(app, name)?), rest)),
        None => Ok((None, spec)),
    }
}

fn find(app: &Application, name: &str) -> Result<usize> {
    app.workloads.iter().position(|workload| workload.name == name).with_context(|| {
        let names: Vec<_> = app.workloads.iter().take(30).map(|each| each.name.as_str()).collect();
        format!("no workload is named {name}; the application has {}", names.join(", "))
    })
}

fn scalable<'a>(app: &'a mut Application, name: &str) -> Result<&'a mut Workload> {
    let index = find(app, name)?;
    let workload = &mut app.workloads[index];
    let has_count = !workload.is_daemon && workload.kind != "Pod";
    ensure!(has_count, "{name} is a {} and has no replica count", workload.kind);
    Ok(workload)
}

fn peak(file: &Path) -> Result<u32> {
    let content = read_text(file)?;
    let content = content.trim_start_matches('\u{feff}').trim();
    if content.starts_with('{') {
        let report: Value = serde_json::from_str(content)?;
        return count(&report["policies"][0], "peak_replicas")?
            .context("the file has no policies[0].peak_replicas");
    }
    for delimiter in *b",;\t" {
        if let Some(peak) = timeline_peak(content, delimiter)? {
            return Ok(peak);
        }
    }
    bail!("expected a backtest's --json, or its --timeline with rows under `time_s,replicas`")
}

/// `None` when this delimiter finds no row under a `replicas` header.
fn timeline_peak(content: &str, delimiter: u8) -> Result<Option<u32>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    let (mut column, mut peak) = (None, None);
    for row in builder.from_reader(content.as_bytes()).records() {
        let row = row?;
        let Some(column) = column else {
            column = row.iter().position(|name| name.eq_ignore_ascii_case("replicas"));
            continue;
        };
        if row.iter().any(|cell| !cell.is_empty()) {
            let (cell, line) =
                (row.get(column).unwrap_or(""), row.position().map_or(0, |p| p.line()));
            // Spreadsheets save 7 as 7.0.
            let whole = cell.split_once('.').filter(|(_, rest)| *rest == "0");
            let replicas = whole.map_or(cell, |(whole, _)| whole).parse::<u32>();
            let failed = || format!("line {line}: {cell:?} is not a replica count");
            peak = peak.max(Some(replicas.with_context(failed)?));
        }
    }
    Ok(peak)
}
