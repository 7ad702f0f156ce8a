//! An agent process, with the test in the autoscaler's place on the bus.

use std::{
    fs,
    net::SocketAddr,
    process::{Child, Command, ExitStatus},
    sync::{Arc, Mutex},
    time::Duration,
};

use common::{
    Name,
    bus::Bus,
    config::BusConfig,
    message::{Assignment, Quota, Replica, ReplicaState, Report, Route, TrafficReport},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;
use testbed::nats::NatsServer;
use tokio::{net::TcpSocket, time::sleep};
use tokio_util::sync::CancellationToken;

pub const SECOND: Duration = Duration::from_secs(1);
pub const PATIENCE: Duration = Duration::from_secs(40);
const POLL: Duration = Duration::from_millis(20);
const POLLS: u32 = 2_000;

pub struct AgentProcess {
    pub nats: NatsServer,
    pub address: SocketAddr,
    pub folder: TempDir,
    bus: Bus,
    reports: Arc<Mutex<Vec<Report>>>,
    arguments: Vec<String>,
    max_descriptors: Option<u32>,
    child: Option<Child>,
    _port: Port,
}

/// Bound but not listening, so that the agent can take it and nothing else is given it.
pub struct Port {
    pub address: SocketAddr,
    _socket: TcpSocket,
}

pub fn reserve_port() -> Port {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    Port { address: socket.local_addr().unwrap(), _socket: socket }
}

pub fn agent_command() -> Command {
    Command::new(std::env::var_os("CARGO_BIN_EXE_simuscale-agent").expect("run by cargo test"))
}

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub async fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    for _ in 0..POLLS {
        if let Some(found) = check() {
            return found;
        }
        sleep(POLL).await;
    }
    panic!("gave up waiting for {what}");
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The `process` key for `replica.py`, with these variables.
pub fn python(env: &str) -> String {
    format!("process = {{ command = ['python3', 'replica.py'], env = {{ {env} }} }}")
}

pub fn assignment(version: u64, replicas: u32) -> Assignment {
    Assignment {
        cluster: name("default"),
        service: name("api"),
        version,
        nodes: [(name("here"), vec![Quota { owner: name("default"), replicas }])].into(),
        routes: Vec::new(),
        gateways: vec![name("here")],
        released: Vec::new(),
    }
}

impl AgentProcess {
    async fn new() -> Self {
        let (nats, port) = (NatsServer::start(), reserve_port());
        let config = BusConfig { url: Some(nats.url().into()), ..BusConfig::default() };
        let bus = Bus::open(&config, "test").await.unwrap();
        let mut deliveries = bus.subscribe(["simuscale.telemetry.default.service.api.here".into()]);
        let reports = Arc::<Mutex<Vec<Report>>>::default();
        let (decoder, received) = (bus.clone(), reports.clone());
        tokio::spawn(async move {
            while let Some(delivery) = deliveries.recv().await {
                received.lock().unwrap().push(decoder.decode(&delivery).expect("a sane report"));
            }
        });
        eventually("the bus", || bus.is_connected().then_some(())).await;
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("replica.py"), include_str!("replica.py")).unwrap();
        Self {
            nats,
            address: port.address,
            folder,
            bus,
            reports,
            arguments: Vec::new(),
            max_descriptors: None,
            child: None,
            _port: port,
        }
    }

    /// `keys` go on the table of the service `api`.
    pub async fn gateway(keys: &str) -> Self {
        Self::gateway_with_descriptors(keys, None).await
    }

    pub async fn gateway_with_descriptors(keys: &str, max_descriptors: Option<u32>) -> Self {
        let mut agent = Self::new().await;
        agent.max_descriptors = max_descriptors;
        agent.write_config(keys);
        agent.arguments = vec!["--config".into(), "simuscale.toml".into()];
        agent.start().await;
        agent
    }

    pub async fn sidecar(upstream: SocketAddr, flags: &str) -> Self {
        Self::beside(|listen| format!("sidecar --listen {listen} --upstream {upstream} {flags}"))
            .await
    }

    pub async fn beside(command: impl FnOnce(SocketAddr) -> String) -> Self {
        let mut agent = Self::new().await;
        let line = format!(
            "{} --service api --node here --nats {}",
            command(agent.address),
            agent.nats.url()
        );
        agent.arguments = line.split_whitespace().map(Into::into).collect();
        agent.start().await;
        agent
    }

    pub fn write_config(&self, keys: &str) {
        let (url, listen) = (self.nats.url(), self.address);
        let text = format!(
            "bus.url = '{url}'\nnode.name = 'here'\n[[service]]\nname = 'api'\nlisten = '{listen}'\n{keys}"
        );
        fs::write(self.folder.path().join("simuscale.toml"), text).unwrap();
    }

    pub async fn start(&mut self) {
        self.reports.lock().unwrap().clear();
        let mut command = agent_command();
        if let Some(limit) = self.max_descriptors {
            let agent = std::mem::replace(&mut command, Command::new("sh"));
            let script = format!("ulimit -n {limit} && exec \"$0\" \"$@\"");
            command.args(["-c", &script]).arg(agent.get_program());
        }
        command.args(&self.arguments).current_dir(&self.folder).env("SIMUSCALE_LOG", "warn");
        let log = fs::File::create(self.folder.path().join("agent.log")).unwrap();
        self.child = Some(command.stderr(log).spawn().unwrap());
        self.report("a first report", |_| true).await;
    }

    /// The warnings and errors of this run.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("agent.log")).unwrap_or_default()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.child.as_ref().unwrap().id())).unwrap().count()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.child.as_ref().unwrap().id(), which);
    }

    pub async fn exit(&mut self) -> ExitStatus {
        let status =
            eventually("the agent's exit", || self.child.as_mut()?.try_wait().unwrap()).await;
        self.child = None;
        status
    }

    pub fn reports(&self) -> Vec<Report> {
        self.reports.lock().unwrap().clone()
    }

    /// The first report from now on that passes `check`.
    pub async fn next_report(&self, what: &str, check: impl Fn(&Report) -> bool) -> Report {
        let seen = self.reports.lock().unwrap().len();
        eventually(what, || self.reports().into_iter().skip(seen).find(&check)).await
    }

    /// The first report of this run that passes `check`.
    pub async fn report(&self, what: &str, check: impl Fn(&Report) -> bool) -> Report {
        eventually(what, || self.reports().into_iter().find(&check)).await
    }

    /// The sum over all reports, once `count` requests have ended: failed ones, and successful ones.
    pub async fn outcomes(&self, count: u64) -> (u64, u64) {
        eventually("every request's report", || {
            let traffic: Vec<TrafficReport> =
                self.reports().into_iter().filter_map(|report| report.traffic).collect();
            let failed: u64 = traffic.iter().map(|traffic| u64::from(traffic.failed)).sum();
            let cohorts = traffic.iter().flat_map(|traffic| &traffic.finished);
            let finished: u64 = cohorts.map(|cohort| cohort.latency.count()).sum();
            (failed + finished >= count).then_some((failed, finished))
        })
        .await
    }

    pub fn publish(&self, assignment: &Assignment) {
        self.bus.publish(assignment);
    }

    pub fn bus(&self) -> &Bus {
        &self.bus
    }

    /// Repeats an assignment until it is acknowledged and the replicas are in these states.
    pub async fn assign(&self, assignment: &Assignment, states: &[ReplicaState]) -> Vec<Replica> {
        eventually("the assigned replicas", || {
            self.publish(assignment);
            let runner = self.reports().pop()?.runner?;
            let are_so = runner.replicas.iter().map(|replica| &replica.state).eq(states);
            (runner.assignment_version == assignment.version && are_so).then_some(runner.replicas)
        })
        .await
    }

    pub async fn scale(&self, version: u64, count: usize) -> Vec<Replica> {
        self.assign(&assignment(version, count as u32), &vec![ReplicaState::Ready; count]).await
    }

    /// Gives the gateway these replicas of another node, and none of its own.
    pub async fn route_to(&self, replicas: &[SocketAddr]) {
        let route = |&address| Route { address, node: Some(name("there")), remote: false };
        let routes = replicas.iter().map(route).collect();
        self.assign(&Assignment { routes, ..assignment(1, 0) }, &[]).await;
    }

    /// Sends `rate` requests a second while `action` runs, and checks that none fails.
    pub async fn under_load(&self, rate: f64, action: impl Future<Output = ()>) -> u64 {
        load_during(self.address, rate, action).await
    }
}

/// Returns how many requests there were.
pub async fn load_during(target: SocketAddr, rate: f64, action: impl Future<Output = ()>) -> u64 {
    let (outcomes, stop) = (Arc::new(Mutex::new(Vec::new())), CancellationToken::new());
    let sink = outcomes.clone();
    let record = move |outcome| sink.lock().unwrap().push(outcome);
    let arrivals_s = (0..).map(move |index| f64::from(index) / rate);
    let load =
        tokio::spawn(testbed::load::play(target, arrivals_s, PATIENCE, record, stop.clone()));
    action.await;
    stop.cancel();
    load.await.unwrap();
    let outcomes = outcomes.lock().unwrap();
    assert_eq!(outcomes.iter().find(|outcome| !outcome.ok), None);
    assert!(!outcomes.is_empty());
    outcomes.len() as u64
}

impl Drop for AgentProcess {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM);
            let _ = child.wait();
        }
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", self.log());
        }
    }
}
