//! Stopping, killing and reloading the agent, and replicas that will not start.

use std::{fs, net::TcpListener, os::unix::process::ExitStatusExt, process::Command};

use common::process;
use nix::sys::signal::Signal;

use crate::{harness::*, http::get};

/// A replica's own process id and its child's.
async fn family(replica: std::net::SocketAddr) -> Vec<u32> {
    get(replica, "/").await.1.split(' ').map(|pid| pid.parse().unwrap()).collect()
}

async fn expect_gone(pids: &[u32]) {
    eventually("processes to end", || (!pids.iter().copied().any(is_running)).then_some(())).await;
}

#[tokio::test]
async fn r3_sigterm_lets_a_request_finish_and_leaves_no_process() {
    let mut agent = AgentProcess::gateway(&python("CHILD = '1'")).await;
    let pids = family(agent.scale(1, 1).await[0].address).await;
    let terminate = async {
        agent
            .report("an open request", |report| report.traffic.as_ref().unwrap().in_flight == 1)
            .await;
        agent.signal(Signal::SIGTERM);
    };
    let (answer, ()) = tokio::join!(get(agent.address, "/5000"), terminate);
    assert_eq!(answer, (200, format!("{} {}", pids[0], pids[1])));
    assert!(agent.exit().await.success());
    expect_gone(&pids).await;
    agent.report("a last report", |report| report.leaving).await;
    assert_eq!(agent.outcomes(1).await, (0, 1));
}

#[tokio::test]
async fn after_kill_9_the_next_run_adopts_what_lives_and_kills_what_was_orphaned() {
    let mut agent = AgentProcess::gateway(&python("CHILD = '1'")).await;
    let replicas = agent.scale(1, 2).await;
    let (kept, broken) = (family(replicas[0].address).await, family(replicas[1].address).await);
    let ledger = agent.folder.path().join("state/agent/replicas.json");
    eventually("the record", || {
        fs::read_to_string(&ledger).ok().filter(|text| text.matches("pid").count() == 2)
    })
    .await;
    agent.signal(Signal::SIGKILL);
    agent.exit().await;
    signal(broken[0], Signal::SIGKILL);
    expect_gone(&broken[..1]).await;

    agent.start().await;
    expect_gone(&broken).await;
    assert_eq!(family(agent.address).await, kept);
    let usage = agent.next_report("usage", |_| true).await.runner.unwrap().replicas[0].usage;
    assert!(usage.cpu_cores.is_some() && usage.memory_bytes.unwrap() > 1 << 20, "{usage:?}");
    agent.signal(Signal::SIGTERM);
    assert!(agent.exit().await.success());
    expect_gone(&kept).await;
}

#[tokio::test]
async fn replicas_that_crash_at_start_are_counted_and_retried_ever_more_slowly() {
    let agent =
        AgentProcess::gateway("process.command = ['sh', '-c', 'echo no database; exit 3']").await;
    let failed_starts = |report: common::message::Report| report.runner.unwrap().failed_starts;
    agent.assign(&assignment(1, 1), &[]).await;
    let before = failed_starts(
        agent.report("failed starts", |report| failed_starts(report.clone()) >= 5).await,
    );
    let after = failed_starts(agent.next_report("a later report", |_| true).await);
    assert!(after <= before + 2, "{before}, then {after}");
    let log = fs::read_to_string(agent.folder.path().join("state/agent/api.log")).unwrap();
    assert!(log.starts_with("no database"));
}

#[tokio::test]
async fn a_reload_replaces_replicas_and_adds_and_removes_services_without_losing_a_request() {
    let agent = AgentProcess::gateway(&python("WORD = 'old', SLEEP_MS = '50'")).await;
    let old = agent.scale(1, 2).await;
    let (second, new) = (reserve_port(), python("WORD = 'new', SLEEP_MS = '50'"));
    let reload = |keys: &str| {
        agent.write_config(keys);
        agent.signal(Signal::SIGHUP);
    };
    let changes = async {
        reload(&format!("{new}\n[[service]]\nname = 'web'\nlisten = '{}'\n{new}", second.address));
        agent
            .next_report("new replicas", |report| {
                let replicas = &report.runner.as_ref().unwrap().replicas;
                replicas.len() == 2
                    && replicas
                        .iter()
                        .all(|replica| old.iter().all(|old| old.address != replica.address))
            })
            .await;
        assert!(get(agent.address, "/").await.1.ends_with("new"));
        let pid = get(second.address, "/").await.1.split(' ').next().unwrap().parse().unwrap();
        reload("not = [toml");
        agent.next_report("a later report", |_| true).await;
        reload(&new);
        expect_gone(&[pid]).await;
    };
    agent.under_load(50.0, changes).await;
}

#[test]
fn a_port_in_use_is_an_error_at_once() {
    let (taken, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let (address, config) = (taken.local_addr().unwrap(), folder.path().join("simuscale.toml"));
    fs::write(&config, format!("[[service]]\nname = 'api'\nlisten = '{address}'")).unwrap();
    let output = agent_command().arg("--config").arg(config).output().unwrap();
    assert!(!output.status.success());
    assert!(
        String::from_utf8_lossy(&output.stderr).contains(&format!("cannot listen on {address}"))
    );
}

/// It runs itself again, to be a process that is set up as a role is.
#[test]
fn a_panic_ends_a_role_unless_the_work_can_be_spared() {
    if std::env::var_os("AS_A_ROLE").is_some() {
        process::abort_on_panic();
        let task = async {
            let error = process::survive_panic::<()>(|| panic!("in the tuner")).unwrap_err();
            println!("survived {error}");
            panic!("in a gateway");
        };
        let runtime = tokio::runtime::Runtime::new().unwrap();
        return drop(runtime.block_on(runtime.spawn(task)));
    }
    let (folder, mut role) =
        (tempfile::tempdir().unwrap(), Command::new(std::env::current_exe().unwrap()));
    role.args(["--nocapture", "a_panic_ends_a_role"]).env("AS_A_ROLE", "1").current_dir(&folder);
    let output = role.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains("survived a bug in SimuScale: in the tuner"), "{said}");
    assert_eq!(output.status.signal(), Some(Signal::SIGABRT as i32));
}
