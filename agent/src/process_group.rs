//! Process groups, and telling a process from a later one with its id.

use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, getpgid},
};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

/// Never 0 or 1, which as a group would mean our own or every process.
pub(crate) fn to_pid(pid: u32) -> Option<Pid> {
    i32::try_from(pid).ok().filter(|pid| *pid > 1).map(Pid::from_raw)
}

pub(crate) fn all_pids() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub(crate) fn group_of(pid: u32) -> Option<u32> {
    getpgid(Some(to_pid(pid)?)).ok()?.as_raw().try_into().ok()
}

/// Returns whether the group has a member. With `None`, no signal is sent.
pub(crate) fn signal(group: u32, signal: Option<Signal>) -> bool {
    to_pid(group).is_some_and(|group| killpg(group, signal).is_ok())
}

/// `None` if the process has ended.
pub(crate) fn started_unix_s(pid: u32) -> Option<u64> {
    let (pid, mut system) = (sysinfo::Pid::from_u32(pid), System::new().ok()?);
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, nothing);
    let process = system.process(pid).filter(|process| process.status() != ProcessStatus::Zombie);
    process.map(|process| process.start_time())
}
