//! Reads a scenario file. `docs/simulate.md` lists its keys.

mod file;

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, bail, ensure};
use common::{
    Name,
    service_time::ServiceTime,
    spec::{MAX_REPLICAS, MAX_SLOTS, ServiceSpec},
};
use control::scheduler::{NodeLoad, Resources};
use sim::{
    Traffic,
    pool::ReplicaModel,
    scenario::{Scenario, ScenarioLink, ScenarioNode, ScenarioService},
};

use crate::{
    input::InputFile,
    traffic::{self, Recording},
};
use file::{ScenarioFile, ServiceTable, TrafficTable};

const VERSION: u32 = 1;
const MAX_FILE_MIB: u64 = 4;
const MAX_CLUSTERS: usize = 200;
/// The size of a node or replica for which the file gives none.
const UNLIMITED: Resources = Resources { cpu_cores: 1e9, memory_bytes: 1e21 };

pub(crate) fn read(source: &str, seed: u64) -> anyhow::Result<Scenario> {
    let read = || {
        parse(
            &InputFile::open(source)?.into_text(MAX_FILE_MIB)?,
            Path::new(source).parent().unwrap_or(Path::new("")),
            seed,
        )
    };
    read().with_context(|| format!("cannot read the scenario {source}"))
}

fn position<'a>(
    kind: &str,
    mut names: impl Iterator<Item = &'a Name>,
    wanted: &Name,
) -> anyhow::Result<usize> {
    names
        .position(|name| name == wanted)
        .with_context(|| format!("there is no {kind} named {wanted}"))
}

fn ensure_distinct<'a>(
    kind: &str,
    mut names: impl Iterator<Item = &'a Name>,
) -> anyhow::Result<()> {
    let mut seen = BTreeSet::new();
    names
        .find(|name| !seen.insert(*name))
        .map_or(Ok(()), |name| bail!("two {kind}s are named {name}"))
}

fn resources(
    cpu: Option<f64>,
    memory: Option<common::units::ByteCount>,
    default: Resources,
) -> anyhow::Result<Resources> {
    ensure!(cpu.is_none_or(|cores| (0.0..=1e6).contains(&cores)), "cpu: give 0 to 1000000 cores");
    Ok(Resources {
        cpu_cores: cpu.unwrap_or(default.cpu_cores),
        memory_bytes: memory.map_or(default.memory_bytes, |bytes| bytes.0 as f64),
    })
}

/// Files that it names are relative to `base`.
pub(crate) fn parse(text: &str, base: &Path, seed: u64) -> anyhow::Result<Scenario> {
    let version = toml::from_str::<file::ScenarioVersion>(text)?.version.unwrap_or(VERSION);
    ensure!(version <= VERSION, "scenario version {version} needs a newer SimuScale");
    let file: ScenarioFile = toml::from_str(text)?;
    ensure!(
        file.cluster.len() <= MAX_CLUSTERS,
        "it has more than the limit of {MAX_CLUSTERS} clusters"
    );
    let mut scenario = Scenario {
        duration_s: 0.0,
        clusters: Vec::new(),
        nodes: Vec::new(),
        links: Vec::new(),
        services: Vec::new(),
    };
    add_clusters(&mut scenario, &file)?;
    ensure_distinct("service", file.service.iter().map(|service| &service.name))?;
    for table in &file.service {
        let context = Reading { scenario: &scenario, file: &file, base, seed };
        scenario
            .services
            .push(context.service(table).with_context(|| format!("service {}", table.name))?);
    }
    let durations_s = scenario
        .services
        .iter()
        .flat_map(|service| &service.traffic)
        .map(|(_, traffic)| traffic.duration_s());
    let longest_s = durations_s.reduce(f64::max).context("no service has a [[service.traffic]]")?;
    scenario.duration_s = file.duration.map_or(longest_s, |duration| duration.0);
    ensure!(
        (1.0..=traffic::MAX_DURATION_S).contains(&scenario.duration_s),
        "duration: give 1s to 366 days"
    );
    Ok(scenario)
}

fn add_clusters(scenario: &mut Scenario, file: &ScenarioFile) -> anyhow::Result<()> {
    let only = [file::ClusterTable { name: Name::sanitized("default"), node: Vec::new() }];
    for (cluster, table) in
        if file.cluster.is_empty() { &only[..] } else { &file.cluster }.iter().enumerate()
    {
        scenario.clusters.push(table.name.clone());
        if table.node.is_empty() {
            scenario.nodes.push(ScenarioNode {
                name: table.name.clone(),
                cluster,
                load: NodeLoad { capacity: UNLIMITED, ..NodeLoad::default() },
            });
        }
        for node in &table.node {
            let capacity = resources(node.cpu, node.memory, UNLIMITED)
                .with_context(|| format!("node {}", node.name))?;
            let load =
                NodeLoad { capacity, max_replicas: node.max_replicas, ..NodeLoad::default() };
            scenario.nodes.push(ScenarioNode { name: node.name.clone(), cluster, load });
        }
    }
    ensure_distinct("cluster", scenario.clusters.iter())?;
    ensure_distinct("node", scenario.nodes.iter().map(|node| &node.name))?;
    for link in &file.link {
        let [first, second] =
            link.between.each_ref().map(|name| position("cluster", scenario.clusters.iter(), name));
        ensure!(link.latency.0 <= 60.0, "link.latency: give at most 1m");
        scenario
            .links
            .push(ScenarioLink { between: [first?, second?], round_trip_s: link.latency.0 });
    }
    Ok(())
}

struct Reading<'a> {
    scenario: &'a Scenario,
    file: &'a ScenarioFile,
    base: &'a Path,
    seed: u64,
}

impl Reading<'_> {
    fn service(&self, table: &ServiceTable) -> anyhow::Result<ScenarioService> {
        let spec = ServiceSpec {
            policy: table.policy,
            balancer: table.balancer,
            scale_in_hold_s: table.scale_in_hold.map(|hold| hold.0),
            network_s: table.network.0,
            timeout_s: table.timeout.map_or(30.0, |timeout| timeout.0),
            fuzzy: table.fuzzy,
            ..table.slo.spec(table.replicas.min, table.replicas.max).map_err(anyhow::Error::msg)?
        };
        spec.validate().map_err(anyhow::Error::msg)?;
        let (slots, startup_s) =
            (table.concurrency.unwrap_or(1), table.cold_start.map_or(5.0, |time| time.0));
        ensure!(
            spec.ignore.is_empty() && spec.chunk_gap_s.is_none(),
            "slo: a scenario has neither paths nor streams; use `backtest` for `ignore` and `chunk_gap`"
        );
        ensure!((1..=MAX_SLOTS).contains(&slots), "concurrency: give 1 to {MAX_SLOTS}");
        ensure!(startup_s <= 3_600.0, "cold_start: give at most 1h");
        ensure!(
            table.cores.is_none_or(|cores| (0.01..=1e5).contains(&cores)),
            "cores: give 0.01 to 100000"
        );
        ensure!(
            table.placement.values().all(|count| *count <= MAX_REPLICAS),
            "placement: give at most {MAX_REPLICAS} on a node"
        );

        let nodes = || self.scenario.nodes.iter().map(|node| &node.name);
        let placed = table.placement.iter().filter(|(_, count)| **count > 0);
        let calls = table.calls.iter().map(|name| {
            position("service", self.file.service.iter().map(|service| &service.name), name)
        });
        Ok(ScenarioService {
            name: table.name.clone(),
            replica: ReplicaModel {
                cores: table.cores,
                queue_limit: table.queue,
                ..ReplicaModel::new(slots, startup_s)
            },
            service_time: ServiceTime::resolve(&table.service_time, self.base)?,
            initial: table.replicas.initial.unwrap_or(spec.min_replicas),
            request: resources(table.cpu, table.memory, Resources::default())?,
            placement: placed
                .map(|(node, count)| Ok((position("node", nodes(), node)?, *count)))
                .collect::<anyhow::Result<_>>()?,
            calls: calls.collect::<anyhow::Result<_>>()?,
            traffic: table
                .traffic
                .iter()
                .map(|traffic| self.traffic(traffic))
                .collect::<anyhow::Result<_>>()?,
            spec,
        })
    }

    fn traffic(&self, table: &TrafficTable) -> anyhow::Result<(usize, Traffic)> {
        let cluster = match (&table.cluster, self.scenario.clusters.len()) {
            (Some(name), _) => position("cluster", self.scenario.clusters.iter(), name)?,
            (None, 1) => 0,
            (None, _) => bail!("traffic: name the `cluster` where it enters"),
        };
        let duration_s = || {
            self.file
                .duration
                .map(|duration| duration.0)
                .context("traffic by `rps` or `pattern` needs a `duration` at the top")
        };
        let traffic = match (table.rps.as_ref(), table.pattern.as_deref(), table.file.as_deref()) {
            (Some(file::Rps::Steady(rps)), None, None) => Traffic::steady(*rps, duration_s()?),
            (Some(file::Rps::Between([low, high])), Some(pattern), None) => pattern
                .parse::<sim::Pattern>()
                .map_err(anyhow::Error::msg)?
                .traffic(*low, *high, duration_s()?),
            (None, None, Some(path)) => {
                let recording =
                    Recording::read(&self.base.join(path).to_string_lossy(), None, self.seed)?;
                recording.tell_of(path);
                recording.traffic
            }
            _ => bail!("traffic: give `rps = 10`, or `pattern` with `rps = [10, 100]`, or `file`"),
        };
        traffic::ensure_within_limits(&traffic).context("traffic")?;
        Ok((cluster, traffic))
    }
}

#[cfg(test)]
mod tests;
