//! The whole loop, with real processes and a real NATS server.

mod backtest;
mod check;

use std::{
    net::{SocketAddr, TcpListener},
    path::Path,
    process::{Child, Command, Output},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use testbed::nats::NatsServer;
use tokio_util::sync::CancellationToken;

const SIMUSCALE: &str = env!("CARGO_BIN_EXE_simuscale");

fn simuscale(arguments: &[&str]) -> Output {
    Command::new(SIMUSCALE).args(arguments).output().unwrap()
}

fn json_of(arguments: &[&str]) -> Value {
    let output = simuscale(arguments);
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Stopped as an operator would, so that it takes its replicas with it.
struct RoleProcess(Child);

impl RoleProcess {
    fn start(name: &str, config: &Path) -> Self {
        let mut command = match name {
            "agent" => Command::new(Path::new(SIMUSCALE).with_file_name("simuscale-agent")),
            _ => Command::new(SIMUSCALE),
        };
        Self(
            command
                .args((name != "agent").then_some(name))
                .arg("--config")
                .arg(config)
                .env("SIMUSCALE_LOG", "error")
                .spawn()
                .unwrap(),
        )
    }

    fn stop(&mut self) -> bool {
        if self.0.try_wait().unwrap().is_none() {
            kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM).unwrap();
        }
        self.0.wait().unwrap().success()
    }
}

impl Drop for RoleProcess {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn until_status(coordinator: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut service = Value::Null;
    for _ in 0..240 {
        let output = simuscale(&["status", "--json", "--coordinator", coordinator]);
        service = serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()[0].clone();
        if !service.is_null() && holds(&service) {
            return service;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    panic!("never saw {what}: {service}");
}

#[tokio::test(flavor = "multi_thread")]
async fn separate_roles_scale_retune_obey_and_replay() {
    let (mut nats, folder) = (NatsServer::start(), tempfile::tempdir().unwrap());
    let (gateway, dashboard, config) =
        (free_address(), free_address(), folder.path().join("simuscale.toml"));
    let text = format!(
        "bus.url = '{}'\nautoscaler.record = 'inputs.jsonl'\ncoordinator.listen = '{dashboard}'\n\
         [[service]]\nname = 'api'\nlisten = '{gateway}'\nslo = {{ latency = '2s' }}\nreplicas = {{ min = 1, max = 12 }}\n\
         process = {{ command = ['{SIMUSCALE}', 'demo-service', '--exit-with-parent'] }}",
        nats.url()
    );
    std::fs::write(&config, text).unwrap();
    // The roles come up before the bus does.
    nats.stop();
    let mut roles =
        ["agent", "autoscaler", "coordinator"].map(|name| RoleProcess::start(name, &config));
    tokio::time::sleep(Duration::from_secs(1)).await;
    nats.restart();
    let url = format!("http://{dashboard}");
    until_status(&url, "a replica", |service| service["replicas"]["ready"] == 1).await;

    let (failed, stop) = (Arc::new(AtomicU64::new(0)), CancellationToken::new());
    let counted = failed.clone();
    let on_done = move |outcome: testbed::load::Outcome| {
        _ = counted.fetch_add((!outcome.ok).into(), Ordering::Relaxed)
    };
    let arrivals_s = (0..6_000).map(|index| f64::from(index) / 20.0);
    let load = tokio::spawn(testbed::load::play(
        gateway,
        arrivals_s,
        Duration::from_secs(30),
        on_done,
        stop.clone(),
    ));
    until_status(&url, "four busy replicas", |service| {
        service["replicas"]["ready"].as_u64() >= Some(5)
    })
    .await;
    until_status(&url, "new thresholds", |service| {
        service["thresholds"]["version"].as_u64() >= Some(1)
    })
    .await;
    assert_eq!(
        json_of(&["pin", "api", "7", "--json", "--coordinator", &url])[0]["desired_replicas"],
        7
    );
    let for_keda = format!("{url}/api/v1/services/default/api/replicas");
    let wanted: Value = ureq::get(&for_keda).call().unwrap().body_mut().read_json().unwrap();
    assert_eq!(wanted, serde_json::json!({ "replicas": 7 }));
    assert_eq!(
        json_of(&["savings", "--json", "--coordinator", &url])[0]["simulated"][2]["policy"],
        "hpa:70%"
    );

    // Without the coordinator, a restarted autoscaler still knows its thresholds and the pin.
    assert!(roles[2].stop() && roles[1].stop());
    std::fs::remove_dir_all(folder.path().join("state/coordinator")).unwrap();
    (roles[1], roles[2]) =
        (RoleProcess::start("autoscaler", &config), RoleProcess::start("coordinator", &config));
    let service =
        until_status(&url, "the pinned count", |service| service["replicas"]["ready"] == 7).await;
    assert!(
        service["reason"]["name"] == "Pinned"
            && service["thresholds"]["version"].as_u64() >= Some(1),
        "{service}"
    );

    stop.cancel();
    load.await.unwrap();
    assert_eq!(failed.load(Ordering::Relaxed), 0);
    assert!(roles.iter_mut().all(RoleProcess::stop));

    let recording = folder.path().join("inputs.jsonl");
    assert!(
        std::fs::read_to_string(&recording).unwrap().contains("{\"forecast\":"),
        "the restart restored it"
    );
    let replayed = json_of(&["replay", "--json", recording.to_str().unwrap()]);
    assert!(
        replayed["differences"] == 0
            && replayed["changes"].as_u64() >= Some(2)
            && replayed["decisions"].as_u64() >= Some(10),
        "{replayed}"
    );
    std::fs::write(
        &recording,
        std::fs::read_to_string(&recording).unwrap().replace("\"arrivals\":2", "\"arrivals\":9"),
    )
    .unwrap();
    assert!(
        !simuscale(&["replay", recording.to_str().unwrap()]).status.success(),
        "other inputs give other decisions"
    );
}

#[test]
fn the_demo_needs_nothing_and_prints_one_document() {
    let summary = json_of(&[
        "demo",
        "--duration",
        "5s",
        "--json",
        "--dashboard",
        &free_address().to_string(),
    ]);
    assert!(
        summary["requests"].as_u64() > Some(50)
            && summary["failed"] == 0
            && summary["mean_replicas"].as_f64() >= Some(1.0),
        "{summary}"
    );
    assert!(summary["violation_pct"].is_number() && summary["threshold_updates"].is_number());
}

#[test]
fn check_takes_the_examples_and_names_file_key_and_remedy() {
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../configs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let examples: Vec<_> = examples
        .filter(|path| path.extension().is_some_and(|extension| extension == "toml"))
        .collect();
    assert!(
        !examples.is_empty()
            && examples
                .iter()
                .all(|path| simuscale(&["check", path.to_str().unwrap()]).status.success())
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[[service]]\nname = 'api'\nslo = { latency = 400 }").unwrap();
    let output = simuscale(&["check", file.path().to_str().unwrap()]);
    let message = String::from_utf8_lossy(&output.stderr);
    let parts = [file.path().to_str().unwrap(), "service[0].slo.latency", "\"400ms\""];
    assert!(
        !output.status.success() && parts.iter().all(|part| message.contains(part)),
        "{message}"
    );
}
