use std::{sync::Arc, thread::JoinHandle};

use common::{
    Name,
    bus::{Bus, Subscription},
    config::Config,
    message::{self, Decision, Message},
};
use tempfile::TempDir;
use tokio::sync::{mpsc, watch};

use crate::{
    coordinator::CoordinatorState,
    history::History,
    key::ServiceKey,
    metrics::Metrics,
    order::Order,
    tuning::{Tuned, Tuners},
    view::ServiceView,
};

pub(super) fn key() -> ServiceKey {
    ServiceKey { cluster: Name::sanitized("edge"), service: Name::sanitized("api") }
}

/// A coordinator without its main loop, so that a test says when each thing happens.
pub(super) struct Rig {
    pub(super) coordinator: CoordinatorState,
    /// The autoscaler's last decision. Change it to shape the next.
    pub(super) decision: Decision,
    pub(super) rounds: mpsc::Receiver<Tuned>,
    pub(super) history: History,
    history_thread: JoinHandle<()>,
    bus: Bus,
    inbound: Subscription,
    outbound: Subscription,
    folder: TempDir,
}

/// A healthy second under `auto`, before any thresholds or orders have come.
fn first_decision() -> Decision {
    let sample = include_str!("../../../common/samples/wire-v1/decision.json");
    let mut sample: serde_json::Value = serde_json::from_str(sample).unwrap();
    let mut decision: Decision = serde_json::from_value(sample["message"].take()).unwrap();
    (decision.thresholds_version, decision.overrides_version) = (0, 0);
    (decision.stamp.sequence, decision.stamp.uptime_s) = (0, 1_000.0);
    decision.orders = Default::default();
    decision.step.verdict.reason = Default::default();
    decision.step.verdict.conditions.clear();
    decision
}

impl Rig {
    pub(super) async fn start() -> Self {
        Self::open(tempfile::tempdir().unwrap(), first_decision()).await
    }

    async fn open(folder: TempDir, decision: Decision) -> Self {
        let (config, metrics) = (Config::default(), Arc::<Metrics>::default());
        let bus = Bus::open(&config.bus, "test").await.unwrap();
        let path = folder.path().join("history.sqlite");
        let (history, history_thread) =
            History::open(path, &config.coordinator, metrics.clone()).unwrap();
        let (tuners, rounds) = Tuners::spawn(metrics.clone());
        let (_, config) = watch::channel(Arc::new(config));
        let coordinator = CoordinatorState::open(
            folder.path(),
            config,
            bus.clone(),
            history.clone(),
            tuners,
            metrics,
        )
        .unwrap();
        let inbound = bus.subscribe(["simuscale.decision.>".to_owned()]);
        let outbound = bus.subscribe(["simuscale.control.>".to_owned()]);
        Self {
            coordinator,
            decision,
            rounds,
            history,
            history_thread,
            bus,
            inbound,
            outbound,
            folder,
        }
    }

    /// Stops the coordinator cleanly, and starts another on its files. The autoscaler runs on.
    pub(super) async fn restart(mut self) -> Self {
        self.coordinator.finish().unwrap().close().await;
        self.history.close(self.history_thread);
        Self::open(self.folder, self.decision).await
    }

    pub(super) fn deliver(&mut self, message: &impl Message) {
        self.bus.publish(message);
        let delivery = self.inbound.try_recv().unwrap();
        self.coordinator.receive(&delivery).expect("the message is well formed");
    }

    /// Delivers the next decision.
    pub(super) fn decide(&mut self) {
        self.decision.stamp.sequence += 1;
        self.decision.stamp.uptime_s += 0.001;
        self.deliver(&self.decision.clone());
    }

    pub(super) fn order(&mut self, order: Order) -> Result<(), String> {
        self.coordinator.give_order(&key(), order)
    }

    /// What the coordinator has published since the last call, all of which must be an `M`.
    pub(super) fn sent<M: Message>(&mut self) -> Vec<M> {
        std::iter::from_fn(|| self.outbound.try_recv().ok())
            .map(|sent| message::decode(&sent.subject, &sent.payload).expect(&sent.subject))
            .collect()
    }

    pub(super) fn state_file(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    pub(super) fn view(&self) -> ServiceView {
        self.coordinator.services[&key()].view(0.0, true)
    }
}
