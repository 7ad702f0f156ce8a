//! The plan as a scenario for `simuscale simulate`.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use anyhow::{Result, ensure};

use super::{Export, Exporter};
use crate::model::{MIB, PlanNode};
use crate::plan::Plan;

const HEADER: &str = "\
# Written by `simuscale plan`. Traffic and service times are starting values to edit,
# as is each objective. A node's size is what its DaemonSets leave. Jobs are left out.
version = 1
duration = \"10m\"
";
const MAX_NAME_CHARS: usize = 63;
/// Keeps each replica about half busy at the starting service time.
const RPS_PER_REPLICA: f64 = 5.0;
const CLUSTER_LABELS: [&str; 4] = ["cluster", "tier", "topology.kubernetes.io/region", "location"];

pub(super) struct ScenarioExporter;

impl Exporter for ScenarioExporter {
    fn export(&self, plan: &Plan) -> Result<Export> {
        plan.ensure_placed()?;
        let node_names = legal_names(plan.nodes.iter().map(|node| node.name.as_str()));
        let mut clusters = BTreeMap::<&str, Vec<usize>>::new();
        for (index, node) in plan.nodes.iter().enumerate() {
            clusters.entry(cluster_of(node)).or_default().push(index);
        }
        let clusters: Vec<_> =
            legal_names(clusters.keys().copied()).into_iter().zip(clusters.values()).collect();

        let mut toml = String::from(HEADER);
        for (name, nodes) in &clusters {
            writeln!(toml, "\n[[cluster]]\nname = \"{name}\"")?;
            for &node in *nodes {
                let [millicores, bytes, _] = plan.problem.capacity[node];
                writeln!(toml, "\n[[cluster.node]]\nname = \"{}\"", node_names[node])?;
                write_size(&mut toml, millicores, bytes.div_ceil(MIB))?;
            }
        }
        let workloads = &plan.app.workloads;
        let is_service = |&i: &usize| plan.layout.placed(i) > 0 && !workloads[i].is_job();
        let services: Vec<usize> = (0..workloads.len()).filter(is_service).collect();
        ensure!(!services.is_empty(), "the application has no service to simulate");
        let names = legal_names(services.iter().map(|&index| workloads[index].name.as_str()));
        for (index, name) in services.into_iter().zip(names) {
            let on = |node: usize| plan.layout.count(index, node);
            let homes = plan.problem.nodes().filter(|&node| on(node) > 0);
            let homes: Vec<_> =
                homes.map(|node| format!("{} = {}", node_names[node], on(node))).collect();
            write_service(&mut toml, &name, workloads[index].replicas)?;
            let request = workloads[index].request;
            // Rounded down where nodes are rounded up, so that what was planned still fits.
            write_size(&mut toml, request.cpu_millicores, request.memory_bytes / MIB)?;
            writeln!(toml, "placement = {{ {} }}", homes.join(", "))?;
            for (cluster, nodes) in &clusters {
                let rps =
                    RPS_PER_REPLICA * f64::from(nodes.iter().map(|&node| on(node)).sum::<u32>());
                if rps > 0.0 {
                    writeln!(
                        toml,
                        "\n[[service.traffic]]\ncluster = \"{cluster}\"\nrps = {rps:?}"
                    )?;
                }
            }
        }
        Ok(Export { content: toml, warnings: Vec::new() })
    }
}

fn write_service(toml: &mut String, name: &str, replicas: u32) -> std::fmt::Result {
    writeln!(toml, "\n[[service]]\nname = \"{name}\"\nslo = {{ latency = \"500ms\" }}")?;
    writeln!(toml, "replicas = {{ min = 1, max = {replicas}, initial = {replicas} }}")?;
    writeln!(toml, "policy = \"fixed:{replicas}\"\nservice_time = \"lognormal:100ms:0.3\"")
}

fn write_size(toml: &mut String, millicores: u64, mib: u64) -> std::fmt::Result {
    writeln!(toml, "cpu = {:?}\nmemory = \"{mib}Mi\"", millicores as f64 / 1000.0)
}

fn cluster_of(node: &PlanNode) -> &str {
    let labelled = || CLUSTER_LABELS.iter().find_map(|key| node.label(key));
    node.cluster.as_deref().or_else(labelled).unwrap_or("default")
}

/// Distinct names of `[A-Za-z0-9_-]`, which also need no quoting in TOML.
fn legal_names<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut taken = HashSet::new();
    let legal = names.map(|name| {
        let stem = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let (mut name, mut suffix) = (format!("{stem:.MAX_NAME_CHARS$}"), 1);
        while name.is_empty() || !taken.insert(name.clone()) {
            suffix += 1;
            name = format!("{stem:.width$}-{suffix}", width = MAX_NAME_CHARS - 6);
        }
        name
    });
    legal.collect()
}
