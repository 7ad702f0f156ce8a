//! Replicas as processes, each leading a group of its own.
//!
//! They outlive a killed agent, so that other gateways can go on using them. The next run adopts
//! those on record, and kills any other process that carries the state folder's mark.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    net::SocketAddr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::Context;
use common::config::ProcessConfig;
use nix::sys::signal::{Signal, kill};
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};

use super::record::{Kind, Record};
use crate::process_group;

const MARK: &str = "SIMUSCALE_REPLICA_OF";
const ADOPTED_POLL: Duration = Duration::from_millis(500);
const GROUP_POLL: Duration = Duration::from_millis(20);
/// A replica is drained before it is told to stop, so it has little left to do.
const STOP_GRACE: Duration = Duration::from_secs(5);
const CHILDREN_GRACE: Duration = Duration::from_secs(1);
const MAX_LOG_BYTES: u64 = 8 << 20;
const LOG_CHECK: Duration = Duration::from_secs(5);
const LOG_TAIL_BYTES: u64 = 300;

pub(super) struct Process {
    pub(super) pid: u32,
    /// `None` if an earlier run started it.
    child: Option<Child>,
    log: PathBuf,
}

/// A file, since a pipe or terminal may close with the agent and break the replicas that outlive it.
pub(super) fn log_path(folder: &Path, service: &str) -> PathBuf {
    folder.join(format!("{service}.log"))
}

fn mark(folder: &Path) -> PathBuf {
    folder.canonicalize().unwrap_or_else(|_| folder.into())
}

impl Process {
    pub(super) fn spawn(
        config: &ProcessConfig,
        address: SocketAddr,
        folder: &Path,
        service: &str,
    ) -> anyhow::Result<Self> {
        let (program, arguments) =
            config.command.split_first().context("process.command is empty")?;
        let log = log_path(folder, service);
        let output = File::options().create(true).append(true).open(&log);
        let output = output.with_context(|| format!("cannot open {}", log.display()))?;
        let mut command = Command::new(program);
        // The agent's own settings may hold passwords, and its link to systemd is its alone.
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("SIMUSCALE_") && text.contains("__")
                || text.starts_with("WATCHDOG_")
                || text == "NOTIFY_SOCKET"
            {
                command.env_remove(name);
            }
        }
        let child = command
            .args(arguments)
            .current_dir(&config.dir)
            .envs(&config.env)
            .env("HOST", address.ip().to_string())
            .env("PORT", address.port().to_string())
            .env(MARK, mark(folder))
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {program} in {}", config.dir.display()))?;
        Ok(Self { pid: child.id().context("the process has gone")?, child: Some(child), log })
    }

    pub(super) fn adopt(pid: u32, log: PathBuf) -> Self {
        Self { pid, child: None, log }
    }

    async fn leader_ended(&mut self) -> String {
        let Some(child) = &mut self.child else {
            while process_group::started_unix_s(self.pid).is_some() {
                sleep(ADOPTED_POLL).await;
            }
            return "it ended".into();
        };
        child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
    }

    /// Waits for the process to end, and says why it did.
    pub(super) async fn ended(&mut self) -> String {
        loop {
            if let Ok(cause) = timeout(LOG_CHECK, self.leader_ended()).await {
                let last_line = last_line(&self.log).unwrap_or_default();
                return format!("{cause}; {} ends with {last_line:?}", self.log.display());
            }
            if self.log.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
                let log = self.log.clone();
                tokio::task::spawn_blocking(move || rotate(&log));
            }
        }
    }

    pub(super) async fn stop(mut self) {
        process_group::signal(self.pid, Some(Signal::SIGTERM));
        if timeout(STOP_GRACE, self.leader_ended()).await.is_ok() {
            let emptied = async {
                while process_group::signal(self.pid, None) {
                    sleep(GROUP_POLL).await;
                }
            };
            let _ = timeout(CHILDREN_GRACE, emptied).await;
        }
        process_group::signal(self.pid, Some(Signal::SIGKILL));
        if let Some(mut child) = self.child.take() {
            let _ = timeout(STOP_GRACE, child.wait()).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // An adopted process is not killed, so that an agent that fails to start takes nothing down.
        if self.child.is_some() {
            process_group::signal(self.pid, Some(Signal::SIGKILL));
        }
    }
}

fn last_line(log: &Path) -> Option<String> {
    let (mut file, mut tail) = (File::open(log).ok()?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(LOG_TAIL_BYTES))).ok()?;
    file.take(LOG_TAIL_BYTES).read_to_end(&mut tail).ok()?;
    String::from_utf8_lossy(&tail).trim_end().lines().next_back().map(str::to_owned)
}

/// Copies and empties the log, since replicas keep it open.
fn rotate(log: &Path) -> std::io::Result<()> {
    let file = File::options().append(true).open(log)?;
    // Each of a service's replicas checks the same file.
    if file.try_lock().is_ok() && file.metadata()?.len() > MAX_LOG_BYTES {
        // On a full disk the copy fails, and emptying the log matters all the more.
        let _ = fs::copy(log, log.with_extension("log.1"));
        file.set_len(0)?;
    }
    Ok(())
}

pub(super) fn is_alive(record: &Record) -> bool {
    let Kind::Process { started_unix_s } = record.kind else { return false };
    // The start time is worked out from the time of boot, which is rounded.
    record
        .pid
        .and_then(process_group::started_unix_s)
        .is_some_and(|started| started.abs_diff(started_unix_s) <= 1)
}

/// Looks for [`MARK`] in every process's environment, since the records miss a replica that had
/// only just started, and the children of a dead one.
pub(super) fn kill_strays(folder: &Path, adopted: &[Record], unwanted: &[Record]) {
    for pid in unwanted.iter().filter(|record| !record.is_unit()).filter_map(|record| record.pid) {
        process_group::signal(pid, Some(Signal::SIGKILL));
    }
    let entry = [MARK.as_bytes(), b"=", mark(folder).as_os_str().as_bytes()].concat();
    let is_marked = |pid: &u32| {
        fs::read(format!("/proc/{pid}/environ"))
            .is_ok_and(|all| all.split(|byte| *byte == 0).any(|one| one == entry))
    };
    let is_adopted =
        |pid: u32| adopted.iter().any(|record| record.pid == process_group::group_of(pid));
    let strays = process_group::all_pids()
        .filter(|pid| *pid != std::process::id() && !is_adopted(*pid))
        .filter(is_marked);
    for pid in strays.filter_map(process_group::to_pid) {
        tracing::info!(%pid, "killing a process that an earlier run left");
        let _ = kill(pid, Signal::SIGKILL);
    }
}
