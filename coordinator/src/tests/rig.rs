use std::{sync::Arc, thread::JoinHandle};

use common::{
    Name,
    bus::{Bus, Subscription},
    config::Config,
    message::{self, Decision, Message, Shard},
};
use tempfile::TempDir;
use tokio::sync::{mpsc, watch};

use crate::{
    coordinator::{CoordinatorState, StateFiles},
    history::History,
    key::ServiceKey,
    metrics::Metrics,
    order::Order,
    outlets::Outlets,
    recall::{Recall, Recalled},
    tuning::{Tuned, Tuners},
    view::ServiceView,
};

pub(super) const ALONE: Shard = Shard { shard: 0, shards: 1 };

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
    answers: mpsc::Receiver<Recalled>,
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
        Self::start_as(ALONE).await
    }

    pub(super) async fn start_as(shard: Shard) -> Self {
        Self::open(tempfile::tempdir().unwrap(), first_decision(), shard).await
    }

    async fn open(folder: TempDir, decision: Decision, shard: Shard) -> Self {
        let (mut config, metrics) = (Config::default(), Arc::<Metrics>::default());
        (config.coordinator.shard, config.coordinator.shards) = (shard.shard, shard.shards);
        let bus = Bus::open(&config.bus, "test").await.unwrap();
        let path = folder.path().join("history.sqlite");
        let (history, file) = History::new(path, &config.coordinator, metrics.clone());
        let history_thread = file.open().unwrap();
        let (recall, answers) = Recall::spawn(history.clone());
        let (tuners, rounds) = Tuners::spawn(metrics.clone());
        let (_, config) = watch::channel(Arc::new(config));
        let (filters, inbound) = bus.subscribe_later();
        let outlets = Outlets::new(bus.clone(), history.clone(), recall, metrics);
        let mut coordinator = CoordinatorState::new(config, outlets, tuners, filters);
        coordinator.start(StateFiles::open(folder.path()).unwrap());
        let outbound = bus.subscribe(["simuscale.control.>".to_owned()]);
        Self {
            coordinator,
            decision,
            rounds,
            history,
            answers,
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
        Self::open(self.folder, self.decision, ALONE).await
    }

    pub(super) fn deliver(&mut self, message: &impl Message) {
        self.deliver_before_history_is_read(message);
        self.take_answers();
    }

    pub(super) fn deliver_before_history_is_read(&mut self, message: &impl Message) {
        self.bus.publish(message);
        let delivery = self.inbound.try_recv().unwrap();
        self.coordinator.receive(&delivery).expect("the message is well formed");
    }

    /// Publishes a message, and says whether the coordinator's subscriptions let it through.
    pub(super) fn offer(&mut self, message: &impl Message) -> bool {
        self.bus.publish(message);
        let mut is_received = false;
        while let Ok(delivery) = self.inbound.try_recv() {
            is_received = true;
            self.coordinator.receive(&delivery);
        }
        is_received
    }

    /// Waits for all that has been asked of the history.
    pub(super) fn take_answers(&mut self) {
        let mut is_last_turn = false;
        while !is_last_turn {
            is_last_turn = self.coordinator.outlets.recall.is_idle();
            while let Ok(recalled) = self.answers.try_recv() {
                self.coordinator.take_recalled(recalled);
            }
            std::thread::yield_now();
        }
    }

    pub(super) fn next_decision(&mut self) -> Decision {
        self.decision.stamp.sequence += 1;
        self.decision.stamp.uptime_s += 0.001;
        self.decision.clone()
    }

    /// Delivers the next decision.
    pub(super) fn decide(&mut self) {
        let decision = self.next_decision();
        self.deliver(&decision);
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
