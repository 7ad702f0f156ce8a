//! CPU and memory of the node and of replicas. Sampling reads files, so it has a thread of its own.

mod cgroup;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    time::Instant,
};

use common::message::Usage;
use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use cgroup::{Cgroup, CgroupCounters};

use crate::process_group::{all_pids, group_of};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum UsageSubject {
    Node,
    /// A process, with the others in its process group.
    Replica(u32),
    Cgroup(PathBuf),
}

/// A limit is present only where a cgroup sets one.
pub(crate) type Samples = BTreeMap<UsageSubject, Usage>;

pub(crate) struct UsageSampler {
    system: System,
    pub(crate) machine_cores: f64,
    pub(crate) machine_memory_bytes: u64,
    stands_for_host: bool,
    sampled: Instant,
    counters: HashMap<Cgroup, CgroupCounters>,
    cpu_ms: HashMap<Pid, u64>,
}

impl UsageSampler {
    /// An agent that `stands_for_host`, as a DaemonSet's does, looks past its container's limits.
    pub(crate) fn new(stands_for_host: bool) -> anyhow::Result<Self> {
        let mut system = System::new()?;
        system.refresh_cpu_usage();
        system.refresh_memory();
        let memory_limit =
            system.cgroup_limits().filter(|_| !stands_for_host).map(|limits| limits.total_memory);
        Ok(Self {
            machine_cores: system.cpus().len().max(1) as f64,
            machine_memory_bytes: memory_limit.unwrap_or(system.total_memory()),
            system,
            stands_for_host,
            sampled: Instant::now(),
            counters: HashMap::new(),
            cpu_ms: HashMap::new(),
        })
    }

    /// Usage since the last call. Rates are unknown the first time that a subject is sampled.
    pub(crate) fn sample(&mut self, subjects: Vec<UsageSubject>) -> Samples {
        let elapsed_s =
            std::mem::replace(&mut self.sampled, Instant::now()).elapsed().as_secs_f64();
        let before = std::mem::take(&mut self.counters);
        let mut counters = HashMap::new();
        let mut of_cgroup = |cgroup: Cgroup| {
            let now = counters.entry(cgroup.clone()).or_insert_with(|| cgroup.read());
            now.usage_since(before.get(&cgroup), elapsed_s)
        };
        let groups = self.sample_groups(&subjects, elapsed_s);
        let mut usage_of = |subject: &UsageSubject| match subject {
            UsageSubject::Cgroup(folder) => of_cgroup(Cgroup::at(folder)),
            UsageSubject::Node if self.stands_for_host => self.sample_machine(),
            // In a container with a quota, the container is the node.
            UsageSubject::Node => match of_cgroup(Cgroup::mounted_root(Path::new(cgroup::MOUNT))) {
                contained if contained.cpu_limit_cores.is_some() => contained,
                _ => self.sample_machine(),
            },
            UsageSubject::Replica(pid) => {
                let limits = Cgroup::of_process(*pid).map(&mut of_cgroup).unwrap_or_default();
                let used = group_of(*pid)
                    .and_then(|group| groups.get(&group).copied())
                    .unwrap_or_default();
                Usage { cpu_cores: used.cpu_cores, memory_bytes: used.memory_bytes, ..limits }
            }
        };
        let samples = subjects.iter().map(|subject| (subject.clone(), usage_of(subject))).collect();
        self.counters = counters;
        samples
    }

    fn sample_machine(&mut self) -> Usage {
        self.system.refresh_cpu_usage();
        self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let share = f64::from(self.system.global_cpu_usage()) / 100.0;
        Usage {
            cpu_cores: Some(share * self.machine_cores).filter(|cores| cores.is_finite()),
            memory_bytes: Some(self.system.used_memory()).filter(|bytes| *bytes > 0),
            ..Usage::default()
        }
    }

    /// Asking each process for its group is one system call; only the members are read in full.
    fn sample_groups(&mut self, subjects: &[UsageSubject], elapsed_s: f64) -> HashMap<u32, Usage> {
        let leader = |subject: &UsageSubject| {
            if let UsageSubject::Replica(pid) = subject { group_of(*pid) } else { None }
        };
        let mut groups: HashMap<_, _> =
            subjects.iter().filter_map(leader).map(|group| (group, Usage::default())).collect();
        if groups.is_empty() && self.cpu_ms.is_empty() {
            return groups;
        }
        let member = |pid| {
            Some((Pid::from_u32(pid), group_of(pid).filter(|group| groups.contains_key(group))?))
        };
        let members: HashMap<_, _> = all_pids().filter_map(member).collect();
        let before = std::mem::take(&mut self.cpu_ms);
        // sysinfo forgets a dead process only when asked about it.
        let gone = before.keys().filter(|pid| !members.contains_key(pid));
        let pids: Vec<_> = members.keys().chain(gone).copied().collect();
        let figures = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&pids), true, figures);
        for (pid, group) in members {
            let (Some(process), Some(usage)) = (self.system.process(pid), groups.get_mut(&group))
            else {
                continue;
            };
            let cpu_ms = process.accumulated_cpu_time();
            self.cpu_ms.insert(pid, cpu_ms);
            *usage.memory_bytes.get_or_insert(0) += process.memory();
            // A new child of a known replica has used all of its time since the last sample.
            let earlier_ms = before
                .get(&pid)
                .copied()
                .or(before.contains_key(&Pid::from_u32(group)).then_some(0));
            if let Some(used_ms) = earlier_ms.and_then(|earlier_ms| cpu_ms.checked_sub(earlier_ms))
            {
                *usage.cpu_cores.get_or_insert(0.0) += used_ms as f64 / 1e3 / elapsed_s.max(0.01);
            }
        }
        groups
    }
}
