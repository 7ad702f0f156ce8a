//! CPU quota, use and throttling, and memory, from cgroup v1 or v2 files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use common::message::Usage;

pub(super) const MOUNT: &str = "/sys/fs/cgroup";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cgroup {
    V1 { cpu: PathBuf, cpuacct: PathBuf, memory: PathBuf },
    V2(PathBuf),
}

/// `None` is a figure that could not be read, or no quota.
#[derive(Default)]
pub(super) struct CgroupCounters {
    used_us: Option<u64>,
    periods: Option<u64>,
    throttled_periods: Option<u64>,
    quota_cores: Option<f64>,
    memory_bytes: Option<u64>,
}

impl Cgroup {
    /// A v2 folder, or a v1 folder under the `cpu` controller, whose siblings are found from it.
    pub(super) fn at(folder: &Path) -> Self {
        if !folder.join("cpu.cfs_quota_us").exists() {
            return Self::V2(folder.into());
        }
        let is_controller = |path: &&Path| path.ends_with("cpu") || path.ends_with("cpu,cpuacct");
        let controller = folder.ancestors().filter(is_controller).last();
        let holding = |name: &str, file: &str| {
            let sibling = controller.and_then(|root| {
                Some(root.with_file_name(name).join(folder.strip_prefix(root).ok()?))
            });
            sibling.filter(|_| !folder.join(file).exists()).unwrap_or_else(|| folder.into())
        };
        Self::V1 {
            cpu: folder.into(),
            cpuacct: holding("cpuacct", "cpuacct.usage"),
            memory: holding("memory", "memory.usage_in_bytes"),
        }
    }

    pub(super) fn mounted_root(mount: &Path) -> Self {
        let v1 = mount.join("cpu");
        Self::at(if v1.is_dir() { &v1 } else { mount })
    }

    pub(super) fn of_process(pid: u32) -> Option<Self> {
        let text = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        let path_under = |controller: &str| {
            text.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
                let folder = Path::new(MOUNT).join(controller).join(path);
                controllers.split(',').any(|name| name == controller).then_some(folder)
            })
        };
        Some(match (path_under("cpu"), path_under("cpuacct"), path_under("memory")) {
            (Some(cpu), Some(cpuacct), Some(memory)) => Self::V1 { cpu, cpuacct, memory },
            _ => Self::V2(path_under("")?),
        })
    }

    pub(super) fn read(&self) -> CgroupCounters {
        let text = |folder: &Path, file| fs::read_to_string(folder.join(file)).unwrap_or_default();
        let number = |text: &str| text.trim().parse::<u64>().ok();
        let (Self::V1 { cpu, .. } | Self::V2(cpu)) = self;
        let stat = text(cpu, "cpu.stat");
        let field = |name: &str| {
            stat.lines().find_map(|line| number(line.strip_prefix(name)?.strip_prefix(' ')?))
        };
        // No quota is written as -1 in v1 and as `max` in v2.
        let cores = |quota: &str, period: &str| {
            Some(number(quota)? as f64 / number(period).filter(|period| *period > 0)? as f64)
        };
        let (used_us, quota_cores, memory) = match self {
            Self::V1 { cpuacct, memory, .. } => (
                number(&text(cpuacct, "cpuacct.usage")).map(|ns| ns / 1_000),
                cores(&text(cpu, "cpu.cfs_quota_us"), &text(cpu, "cpu.cfs_period_us")),
                text(memory, "memory.usage_in_bytes"),
            ),
            Self::V2(folder) => (
                field("usage_usec"),
                text(folder, "cpu.max")
                    .split_once(' ')
                    .and_then(|(quota, period)| cores(quota, period)),
                text(folder, "memory.current"),
            ),
        };
        CgroupCounters {
            used_us,
            periods: field("nr_periods"),
            throttled_periods: field("nr_throttled"),
            quota_cores,
            memory_bytes: number(&memory),
        }
    }
}

impl CgroupCounters {
    pub(super) fn usage_since(&self, before: Option<&Self>, elapsed_s: f64) -> Usage {
        let rise = |counter: fn(&Self) -> Option<u64>| {
            Some(counter(self)?.checked_sub(counter(before?)?)? as f64)
        };
        let throttled =
            rise(|counters| counters.throttled_periods).zip(rise(|counters| counters.periods));
        Usage {
            cpu_cores: rise(|counters| counters.used_us)
                .map(|used_us| used_us / 1e6 / elapsed_s.max(0.01)),
            cpu_limit_cores: self.quota_cores,
            throttled_share: throttled
                .map(|(throttled, periods)| (throttled / periods.max(1.0)).min(1.0)),
            memory_bytes: self.memory_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(root: &Path, files: &[(&str, String)]) {
        for (name, text) in files {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), text).unwrap();
        }
    }

    /// Half a core's quota, with a quarter of the periods throttled.
    fn v1(root: &Path, used_ms: u64, periods: u64) -> CgroupCounters {
        write(
            root,
            &[
                ("cpu/pod/cpu.cfs_quota_us", "50000\n".into()),
                ("cpu/pod/cpu.cfs_period_us", "100000\n".into()),
                (
                    "cpu/pod/cpu.stat",
                    format!("nr_periods {periods}\nnr_throttled {}\n", periods / 4),
                ),
                ("cpuacct/pod/cpuacct.usage", format!("{used_ms}000000\n")),
                ("memory/pod/memory.usage_in_bytes", "4096\n".into()),
            ],
        );
        Cgroup::at(&root.join("cpu/pod")).read()
    }

    fn v2(root: &Path, used_ms: u64, periods: u64) -> CgroupCounters {
        let stat = format!(
            "usage_usec {used_ms}000\nnr_periods {periods}\nnr_throttled {}\n",
            periods / 4
        );
        write(
            root,
            &[
                ("cpu.max", "50000 100000\n".into()),
                ("cpu.stat", stat),
                ("memory.current", "4096\n".into()),
            ],
        );
        Cgroup::at(root).read()
    }

    #[test]
    fn o5_use_is_a_share_of_the_quota_and_throttling_is_reported() {
        for version in [v1, v2] {
            let root = tempfile::tempdir().unwrap();
            let before = version(root.path(), 1_000, 100);
            let usage = version(root.path(), 1_800, 120).usage_since(Some(&before), 2.0);
            assert_eq!(usage.cpu_share(), Some(0.8));
            assert_eq!((usage.throttled_share, usage.memory_bytes), (Some(0.25), Some(4_096)));
        }
    }

    #[test]
    fn o5_a_counter_that_ran_backwards_or_an_unreadable_file_is_unknown() {
        for version in [v1, v2] {
            let root = tempfile::tempdir().unwrap();
            let before = version(root.path(), 1_000, 100);
            let usage = version(root.path(), 10, 4).usage_since(Some(&before), 1.0);
            assert_eq!((usage.cpu_cores, usage.throttled_share), (None, None));
            let missing = Cgroup::at(&root.path().join("gone")).read();
            assert_eq!(missing.usage_since(Some(&before), 1.0), Usage::default());
        }
    }
}
