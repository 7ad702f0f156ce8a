//! The cluster's workloads, as kube-state-metrics lists them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use prometheus::{Selector, Series, Workload};
use regex::Regex;

use super::ClusterReader;
use crate::history::HpaSettings;

/// Labels by which one server tells clusters, or copies of one cluster, apart.
const CLUSTER_LABELS: [&str; 5] =
    ["cluster", "cluster_name", "k8s_cluster_name", "prometheus_replica", "replica"];

pub(crate) struct WorkloadKind {
    pub(crate) name: &'static str,
    pub(super) label: &'static str,
    pub(super) replicas_metric: &'static str,
    pub(super) ready_metrics: &'static [&'static str],
}

static KINDS: [WorkloadKind; 2] = [
    WorkloadKind {
        name: "Deployment",
        label: "deployment",
        replicas_metric: "kube_deployment_spec_replicas",
        ready_metrics: &[
            "kube_deployment_status_replicas_ready",
            "kube_deployment_status_replicas_available",
        ],
    },
    WorkloadKind {
        name: "StatefulSet",
        label: "statefulset",
        replicas_metric: "kube_statefulset_replicas",
        ready_metrics: &["kube_statefulset_status_replicas_ready"],
    },
];

pub(crate) struct ListedWorkload {
    pub(crate) names: Workload,
    pub(crate) kind: &'static WorkloadKind,
    pub(super) hpa: HpaSettings,
    pub(super) most_replicas: f64,
    pub(super) is_deleted: bool,
    last_seen_s: f64,
}

/// A namespace, and a name within it.
type Key = (String, String);

fn key(series: &Series, label: &str) -> Key {
    (series.label("namespace").to_owned(), series.label(label).to_owned())
}

fn last_time_s(series: &Series) -> f64 {
    series.points.last().map_or(0.0, |point| point.0)
}

/// Kubernetes allows nothing else, so such a name is safe in a path and a command.
fn is_object_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.starts_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}

impl ListedWorkload {
    pub(crate) fn path(&self) -> String {
        format!("{}/{}", self.names.namespace, self.names.name)
    }
}

impl ClusterReader {
    /// Copies of a series, as two instances of kube-state-metrics give, count once.
    fn listing(&self, selector: Selector, labels: &str) -> String {
        let mut selector = self.in_cluster(selector);
        if !self.namespaces.is_empty() {
            let names: Vec<_> = self.namespaces.iter().map(|name| regex::escape(name)).collect();
            selector = selector.matching("namespace", &names.join("|"));
        }
        format!("max by (namespace, {labels}) ({selector})")
    }

    /// When any namespace was last listed. Not now, or all would be deleted while kube-state-metrics is down.
    fn last_listing_s(&self) -> anyhow::Result<f64> {
        let count = |kind: &WorkloadKind| {
            format!("count({})", self.in_cluster(Selector::new(kind.replicas_metric)))
        };
        let counts = self.sampled(&KINDS.each_ref().map(count).join(" or "))?;
        Ok(counts.last().map_or(0.0, last_time_s))
    }

    pub(super) fn workloads(&self) -> anyhow::Result<Vec<ListedWorkload>> {
        let last_listing_s = self.last_listing_s()?;
        let mut workloads = BTreeMap::<Key, ListedWorkload>::new();
        for kind in &KINDS {
            let labels = format!("{}, {}", kind.label, CLUSTER_LABELS.join(", "));
            let listed =
                self.sampled(&self.listing(Selector::new(kind.replicas_metric), &labels))?;
            ensure_one_cluster(&listed)?;
            for series in listed {
                let (namespace, name) = key(&series, kind.label);
                let mut names = Workload::new(&namespace, &name);
                if kind.name == "StatefulSet" {
                    names.pod_owners.push(name.clone());
                }
                let last_seen_s = last_time_s(&series);
                let workload = ListedWorkload {
                    names,
                    kind,
                    hpa: HpaSettings::default(),
                    most_replicas: series.points.iter().map(|point| point.1).fold(0.0, f64::max),
                    is_deleted: last_seen_s < last_listing_s,
                    last_seen_s,
                };
                let is_valid = is_object_name(&namespace) && is_object_name(&name);
                let key = (namespace, name);
                // A workload may have been replaced by a namesake of the other kind.
                if is_valid && workloads.get(&key).is_none_or(|it| it.last_seen_s <= last_seen_s) {
                    workloads.insert(key, workload);
                }
            }
        }
        ensure!(
            !workloads.is_empty(),
            "{} has no kube_deployment_spec_replicas in that time. Check --namespace, --match and \
             --since, and that it scrapes kube-state-metrics",
            self.address()
        );
        self.add_replica_sets(&mut workloads)?;
        self.add_hpas(&mut workloads)?;
        self.add_services(&mut workloads)?;
        Ok(workloads.into_values().collect())
    }

    fn add_replica_sets(&self, all: &mut BTreeMap<Key, ListedWorkload>) -> anyhow::Result<()> {
        let owners = Selector::new("kube_replicaset_owner").equal("owner_kind", "Deployment");
        for series in self.sampled(&self.listing(owners, "replicaset, owner_name"))? {
            if let Some(workload) = all.get_mut(&key(&series, "owner_name")) {
                workload.names.pod_owners.push(series.label("replicaset").to_owned());
            }
        }
        Ok(())
    }

    fn add_hpas(&self, all: &mut BTreeMap<Key, ListedWorkload>) -> anyhow::Result<()> {
        const HPA: &str = "horizontalpodautoscaler";
        let metric = |name: &str| Selector::new(format!("kube_{HPA}_{name}"));
        let latest = |selector| -> anyhow::Result<BTreeMap<Key, f64>> {
            let listed = self.sampled(&self.listing(selector, HPA))?;
            Ok(listed.iter().filter_map(|hpa| Some((key(hpa, HPA), hpa.last_value()?))).collect())
        };
        let (min, max) =
            (latest(metric("spec_min_replicas"))?, latest(metric("spec_max_replicas"))?);
        let on_cpu = metric("spec_target_metric").equal("metric_name", "cpu");
        let targets = latest(on_cpu.equal("metric_target_type", "utilization"))?;
        let labels = format!("{HPA}, scaletargetref_name");
        for series in self.sampled(&self.listing(metric("info"), &labels))? {
            let hpa = key(&series, HPA);
            if let Some(workload) = all.get_mut(&key(&series, "scaletargetref_name")) {
                workload.hpa = HpaSettings {
                    exists: true,
                    min_replicas: min.get(&hpa).map(|count| *count as u32),
                    max_replicas: max.get(&hpa).map(|count| *count as u32),
                    cpu_target_pct: targets.get(&hpa).copied().filter(|pct| *pct >= 1.0),
                };
            }
        }
        Ok(())
    }

    /// Follows each Kubernetes Service's addresses to its pods. One that fronts several workloads is nobody's.
    fn add_services(&self, all: &mut BTreeMap<Key, ListedWorkload>) -> anyhow::Result<()> {
        let latest_s = all.values().map(|workload| workload.last_seen_s).fold(0.0, f64::max);
        let list = |metric, labels| self.at(&self.listing(Selector::new(metric), labels), latest_s);
        let addresses = list("kube_endpoint_address", "endpoint, ip")?;
        if addresses.is_empty() {
            return Ok(());
        }
        let pods = list("kube_pod_info", "pod, pod_ip")?;
        let mut workload_at = BTreeMap::new();
        for (name, workload) in all.iter() {
            let is_its_pod = Regex::new(&format!("^(?:{})$", workload.names.pod_pattern()))?;
            let near = pods.iter().filter(|pod| pod.label("namespace") == name.0);
            for pod in near.filter(|pod| is_its_pod.is_match(pod.label("pod"))) {
                workload_at.insert(key(pod, "pod_ip"), name.clone());
            }
        }
        let mut behind = BTreeMap::<Key, BTreeSet<&Key>>::new();
        for address in &addresses {
            if let Some(workload) = workload_at.get(&key(address, "ip")) {
                behind.entry(key(address, "endpoint")).or_default().insert(workload);
            }
        }
        for (name, workload) in all.iter_mut() {
            let is_only_its = |fronted: &BTreeSet<&Key>| fronted.iter().eq([&name]);
            let own = behind.iter().filter(|(_, fronted)| is_only_its(fronted));
            workload.names.services.retain(|_| !behind.contains_key(name));
            workload.names.services.extend(own.map(|(service, _)| service.1.clone()));
        }
        Ok(())
    }
}

/// Requests of several clusters would be added up, against the replicas of one.
fn ensure_one_cluster(listed: &[Series]) -> anyhow::Result<()> {
    for label in CLUSTER_LABELS {
        let mut values: BTreeSet<_> = listed.iter().map(|series| series.label(label)).collect();
        values.remove("");
        if values.len() > 1 {
            let choices: Vec<_> =
                values.iter().take(10).map(|value| format!("{label}={value}")).collect();
            bail!(
                "the server holds several clusters, or copies of one. Pick one with --match: {}",
                output::printable(&choices.join(", "))
            );
        }
    }
    Ok(())
}
