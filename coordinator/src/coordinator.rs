//! Everything that the coordinator knows now, and how messages change it.

mod absent;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use common::{
    Name,
    bus::{Delivery, Filters},
    config::{CoordinatorConfig, LiveConfig},
    message::{self, Decision, JudgedBackfill, Shard},
    process::Boot,
    state::{SaveStatus, Saver, StateFile},
};

use crate::{
    clusters::KnownClusters,
    following::Following,
    key::ServiceKey,
    order::Order,
    outlets::Outlets,
    recall::Recalled,
    service::{Remembered, Standing, TrackedService},
    tuning::{Tuned, Tuners},
    view::{Health, ServiceView},
};

const ORDERS_VERSION: u32 = 1;
const TUNING_VERSION: u32 = 2;
const MAX_SERVICES: usize = 20_000;
const FORGET_AFTER_S: f64 = 86_400.0;
const SAVE_TUNING_EVERY_S: u64 = 30;
const UNSAVED_NOTE: &str = "the latest orders are not saved, and will not survive a restart until \
    they are; make room under the coordinator's state_dir, or see its log";

type ByClusterAndService<T> = BTreeMap<Name, BTreeMap<Name, T>>;

pub(crate) struct StateFiles {
    orders: Saver<ByClusterAndService<Standing>>,
    /// Shared, since each save copies the map while the main loop may be waiting to change it.
    tuning: Saver<ByClusterAndService<Arc<Remembered>>>,
}

impl StateFiles {
    /// Blocks while it reads them.
    pub(crate) fn open(folder: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            orders: StateFile::new(folder.join("orders.json"), ORDERS_VERSION)
                .saved_at_once("orders will not survive a restart")
                .open()?,
            tuning: StateFile::new(folder.join("tuning.json"), TUNING_VERSION).compact().open()?,
        })
    }

    /// Waits for the last saves.
    pub(crate) async fn close(self) {
        tokio::join!(self.orders.close(), self.tuning.close());
    }
}

pub(crate) struct CoordinatorState {
    pub(crate) services: BTreeMap<ServiceKey, TrackedService>,
    pub(crate) clusters: KnownClusters,
    pub(crate) outlets: Outlets,
    config: LiveConfig,
    shard: Shard,
    following: Following,
    tuners: Tuners,
    /// `None` before `start` and after `finish`.
    files: Option<StateFiles>,
    seconds: u64,
}

#[derive(Clone)]
pub(crate) struct SharedCoordinatorState(Arc<Mutex<CoordinatorState>>);

impl SharedCoordinatorState {
    pub(crate) fn new(coordinator: CoordinatorState) -> Self {
        Self(Arc::new(Mutex::new(coordinator)))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, CoordinatorState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn stored<T: Clone + serde::Serialize + Send + Sync + 'static>(
    saver: &Saver<ByClusterAndService<T>>,
    key: &ServiceKey,
) -> Option<T> {
    saver.read(|all| all.get(&key.cluster)?.get(&key.service).cloned())
}

impl CoordinatorState {
    /// It takes no message before [`Self::start`].
    pub(crate) fn new(
        config: LiveConfig,
        outlets: Outlets,
        tuners: Tuners,
        filters: Filters,
    ) -> Self {
        let CoordinatorConfig { shard, shards, .. } = config.borrow().coordinator;
        let shard = Shard { shard, shards };
        Self {
            services: BTreeMap::new(),
            clusters: KnownClusters::new(shard),
            shard,
            following: Following::new(shard, filters),
            outlets,
            config,
            tuners,
            files: None,
            seconds: 0,
        }
    }

    pub(crate) fn start(&mut self, files: StateFiles) {
        // Silence is counted from when we could first hear.
        (self.files, self.outlets.boot) = (Some(files), Boot::now());
        self.following.each_second(0.0, &self.clusters, &self.outlets.bus);
    }

    pub(crate) fn has_started(&self) -> bool {
        self.files.is_some()
    }

    /// `None` if the message was refused or is another coordinator's.
    pub(crate) fn receive(&mut self, delivery: &Delivery) -> Option<()> {
        let (bus, kind) = (&self.outlets.bus, message::subject_kind(&delivery.subject));
        if !matches!(kind, "cluster" | "share")
            && !self.shard.owns(delivery.subject.rsplit('.').next()?)
        {
            return None;
        }
        match kind {
            "cluster" => self.clusters.hear(self.outlets.boot.uptime_s(), bus.decode(delivery)?),
            "share" => {
                self.clusters.hear_share(self.outlets.boot.uptime_s(), bus.decode(delivery)?)
            }
            "service" => self.take_decision(Arc::new(bus.decode(delivery)?)),
            "backfill" => {
                let backfill: JudgedBackfill = bus.decode(delivery)?;
                let key = ServiceKey {
                    cluster: backfill.cluster.clone(),
                    service: backfill.service.clone(),
                };
                let (seconds, spent) =
                    self.services.get_mut(&key)?.take_backfill(&self.outlets, &backfill);
                self.tuners.charge(key, seconds, spent);
            }
            _ => bus.count_refused(&delivery.subject, "unknown_subject"),
        }
        Some(())
    }

    fn take_decision(&mut self, decision: Arc<Decision>) {
        let Some(StateFiles { orders, tuning }) = &self.files else { return };
        let key = ServiceKey::of(&decision);
        let is_first = !self.services.contains_key(&key);
        if is_first {
            if self.services.len() >= MAX_SERVICES {
                return self.outlets.bus.count_refused(&key.service, "too_many_services");
            }
            let service = TrackedService::new(
                &self.outlets,
                decision.clone(),
                stored(orders, &key).unwrap_or_default(),
                stored(tuning, &key).as_deref(),
            );
            self.services.insert(key.clone(), service);
        }
        let Some(service) = self.services.get_mut(&key) else { return };
        let before = service.standing.clone();
        if service.take_decision(&self.outlets, &decision) {
            self.tuners.observe(decision, is_first.then(|| service.memory.clone()).flatten());
        }
        if service.standing != before {
            self.save_standing(&key);
        }
        if is_first {
            self.save_remembered(&key, false);
        }
    }

    pub(crate) fn take_recalled(&mut self, Recalled { key, answer }: Recalled) {
        if let Some(service) = self.services.get_mut(&key) {
            service.take_answer(&self.outlets, answer);
        }
    }

    pub(crate) fn take_round(&mut self, tuned: Tuned) {
        if let Some(service) = self.services.get_mut(&tuned.key) {
            service.take_round(&self.outlets, tuned);
        }
    }

    pub(crate) fn give_order(&mut self, key: &ServiceKey, order: Order) -> Result<(), String> {
        self.services.get_mut(key).ok_or("no such service")?.give_order(&self.outlets, order)?;
        self.save_standing(key);
        Ok(())
    }

    pub(crate) fn orders_status(&self) -> SaveStatus {
        self.files.as_ref().map_or(SaveStatus::Failing, |files| files.orders.status())
    }

    pub(crate) fn view(&self, service: &TrackedService, with_last_change: bool) -> ServiceView {
        let mut view = service.view(self.outlets.boot.uptime_s(), with_last_change);
        let status = self.orders_status();
        view.orders_unsaved = status != SaveStatus::Saved;
        view.notes.extend((status == SaveStatus::Failing).then(|| UNSAVED_NOTE.to_owned()));
        ServiceView { health: Health::of(&view), ..view }
    }

    pub(crate) fn state_dir(&self) -> PathBuf {
        self.config.borrow().state_dir.clone()
    }

    fn save_standing(&self, key: &ServiceKey) {
        if let (Some(StateFiles { orders, .. }), Some(service)) =
            (&self.files, self.services.get(key))
        {
            orders.change(|all| {
                let in_cluster = all.entry(key.cluster.clone()).or_default();
                in_cluster.insert(key.service.clone(), service.standing.clone());
            });
        }
    }

    fn save_remembered(&self, key: &ServiceKey, is_removed: bool) {
        if let (Some(StateFiles { tuning, .. }), Some(service)) =
            (&self.files, self.services.get(key))
        {
            let mut remembered = service.remembered();
            remembered.is_removed = is_removed;
            tuning.change(|all| {
                all.entry(key.cluster.clone())
                    .or_default()
                    .insert(key.service.clone(), Arc::new(remembered));
            });
        }
    }

    fn save_tuning(&self, now_s: f64) {
        let Some(StateFiles { tuning, .. }) = &self.files else { return };
        tuning.change(|all| {
            // By now each service that still exists has been heard.
            if now_s > FORGET_AFTER_S {
                all.clear();
            }
            for (ServiceKey { cluster, service: name }, service) in &self.services {
                all.entry(cluster.clone())
                    .or_default()
                    .insert(name.clone(), Arc::new(service.remembered()));
            }
        });
    }

    pub(crate) fn each_second(&mut self, now_s: f64) {
        self.seconds += 1;
        self.outlets.renew_backfill_allowance();
        self.following.each_second(now_s, &self.clusters, &self.outlets.bus);
        let cluster_links = self.config.borrow().coordinator.links.clone();
        let grants =
            self.clusters.grants(now_s, &cluster_links, self.outlets.boot.stamp(self.seconds));
        for grant in &grants {
            self.outlets.bus.publish(grant);
        }

        let is_gone = |service: &TrackedService| {
            now_s - service.heard_s > FORGET_AFTER_S
                || self.clusters.has_dropped(now_s, &service.latest)
        };
        let gone = self.services.iter().filter(|(_, service)| is_gone(service));
        for key in gone.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.save_remembered(&key, true);
            self.services.remove(&key);
            self.outlets.metrics.forget(&key);
            self.tuners.forget(key);
        }
        for (key, service) in &self.services {
            self.outlets.metrics.set_age(key, now_s - service.heard_s);
            self.outlets.metrics.set_account(key, service.account_view().as_ref());
        }
        if self.seconds.is_multiple_of(SAVE_TUNING_EVERY_S) {
            self.save_tuning(now_s);
        }
    }

    /// Hands over the state files, for a last save.
    pub(crate) fn finish(&mut self) -> Option<StateFiles> {
        self.save_tuning(self.outlets.boot.uptime_s());
        self.files.take()
    }
}

#[cfg(test)]
mod tests {
    use common::state;
    use serde_json::Value;

    use super::*;

    /// A sample as it is written again after reading, and as it was.
    fn rewritten<T: serde::Serialize + serde::de::DeserializeOwned>(
        sample: &str,
        version: u32,
    ) -> [Value; 2] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples").join(sample);
        let loaded: Option<ByClusterAndService<T>> = state::load(&path, version).unwrap();
        [serde_json::to_value(loaded).unwrap(), state::load(&path, version).unwrap().unwrap()]
    }

    fn has_all_of(whole: &Value, part: &Value) -> bool {
        match part {
            Value::Object(fields) => {
                fields.iter().all(|(key, field)| has_all_of(&whole[key], field))
            }
            _ => whole == part,
        }
    }

    #[test]
    fn the_newest_versions_open_whole() {
        let orders = rewritten::<Standing>("orders-v1.json", ORDERS_VERSION);
        for [again, was] in [orders, rewritten::<Remembered>("tuning-v2.json", TUNING_VERSION)] {
            assert!(has_all_of(&again, &was), "{again}");
        }
    }

    /// Only the scores of candidates are left behind, since no tuner has those candidates now.
    #[test]
    fn tuning_of_version_1_is_migrated() {
        let [again, was] = rewritten::<Remembered>("tuning-v1.json", TUNING_VERSION)
            .map(|all| all["default"]["api"].clone());
        let kept = [
            "/earlier",
            "/stored_through",
            "/last_change/round",
            "/last_change/unix_s",
            "/last_change/since/violations",
        ];
        let renamed = [
            ("/memory/account/balance", "/memory/budget/balance"),
            ("/memory/account/units", "/memory/budget/windows"),
            ("/memory/account/bad", "/memory/budget/violations"),
        ];
        for (new, old) in kept.map(|key| (key, key)).into_iter().chain(renamed) {
            assert_eq!(again.pointer(new).unwrap(), was.pointer(old).unwrap(), "{new}");
        }
    }
}
