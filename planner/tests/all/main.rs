//! `simuscale plan` through its command line, judged by the files that it writes.

mod constraints;
mod exports;
mod formats;
mod node_sources;
mod recheck;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use serde_json::{Value, json};
use simuscale_planner::PlanArgs;

const ONE_NODE: &str = "resources: [{name: big, cpu: 64, memory: 64Gi}]";

#[derive(Parser)]
struct PlanCli {
    #[command(flatten)]
    plan: PlanArgs,
}

struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn file(&self, name: &str, content: &str) -> String {
        let path = PathBuf::from(self.path(name));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
        self.path(name)
    }

    /// Whether the command succeeded, and what it wrote to `out`.
    fn run(
        &self,
        app: &str,
        nodes: &str,
        out: &str,
        flags: &[&str],
    ) -> anyhow::Result<(bool, String)> {
        let out = self.path(out);
        let fixed = ["plan", app, "--nodes", nodes, "--out", &out];
        let exit =
            simuscale_planner::run(PlanCli::try_parse_from(fixed.iter().chain(flags))?.plan)?;
        Ok((exit == ExitCode::SUCCESS, std::fs::read_to_string(out)?))
    }
}

fn export(app: &str, nodes: &str, out: &str, flags: &[&str]) -> anyhow::Result<(bool, String)> {
    let scratch = Scratch::new();
    scratch.run(&scratch.file("app.yaml", app), &scratch.file("nodes.yaml", nodes), out, flags)
}

fn plan(app: &str, nodes: &str, flags: &[&str]) -> Value {
    let (succeeded, text) = export(app, nodes, "plan.json", flags).unwrap();
    let plan: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(succeeded, plan["status"] == "optimal" || plan["status"] == "feasible");
    plan
}

fn refusal(app: &str, nodes: &str, flags: &[&str]) -> String {
    format!("{:#}", export(app, nodes, "plan.json", flags).unwrap_err())
}

fn totals(plan: &Value) -> Value {
    json!([plan["pods"], plan["cpu_millicores"], plan["memory_mib"]])
}

/// Such as `web@a*2 web@b*1`.
fn placed(plan: &Value) -> String {
    let each = plan["placements"].as_array().unwrap().iter();
    let each = each.map(|p| format!("{}@{}*{}", p["workload"], p["node"], p["replicas"]));
    each.collect::<Vec<_>>().join(" ").replace('"', "")
}

/// `requests` and `rules` are the insides of YAML flow maps; `rules` goes into the pod's spec.
fn workload(kind: &str, name: &str, replicas: u32, requests: &str, rules: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: {kind}
metadata: {{name: {name}}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec: {{containers: [{{name: main, resources: {{requests: {{{requests}}}}}}}], {rules}}}
"
    )
}

fn deployment(name: &str, replicas: u32, requests: &str, rules: &str) -> String {
    workload("Deployment", name, replicas, requests, rules)
}

fn avoiding(app: &str, topology: &str) -> String {
    format!(
        "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: \
         [{{topologyKey: {topology}, labelSelector: {{matchLabels: {{app: {app}}}}}}}]}}}},"
    )
}
