//! OpenStack Heat: each service is an `OS::Heat::AutoScalingGroup`.

mod cloud;
mod members;
mod session;
mod stack;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use common::{
    Name,
    config::{HeatConfig, ServiceConfig},
};
use control::Target;

use crate::{
    actuator::{Actuator, Driver, WritePermit},
    cluster::LocalCluster,
    platform::{Platform, ServiceReplicas, WantedService, WantedServices},
};
use stack::Stack;

pub(super) fn open() -> Option<Box<dyn Platform>> {
    Some(Box::new(HeatPlatform::default()))
}

#[derive(Default)]
struct HeatPlatform {
    groups: BTreeMap<Name, HeatConfig>,
}

impl Platform for HeatPlatform {
    fn configure(&mut self, unclaimed: &mut Vec<&ServiceConfig>) -> Option<WantedServices> {
        let before = std::mem::take(&mut self.groups);
        let mut wanted = WantedServices::new();
        unclaimed.retain(|entry| {
            let Some(group) = &entry.heat else { return true };
            let has_moved = before.get(&entry.name) != Some(group);
            if let Some(service) = WantedService::configured(entry, has_moved) {
                self.groups.insert(entry.name.clone(), group.clone());
                wanted.insert(entry.name.clone(), service);
            }
            false
        });
        Some(wanted)
    }

    fn attach(&self, service: &Name, _: &mut LocalCluster) -> Option<Box<dyn ServiceReplicas>> {
        Some(Box::new(Driver::spawn(HeatActuator::new(self.groups.get(service)?.clone()))))
    }
}

/// The client blocks, so each call runs on a thread. The lock orders a call after one that timed out.
struct HeatActuator(Arc<Mutex<Stack>>);

impl HeatActuator {
    fn new(config: HeatConfig) -> Self {
        Self(Arc::new(Mutex::new(Stack::new(config))))
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Stack) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let stack = self.0.clone();
        let locked = move || call(&mut stack.lock().unwrap_or_else(PoisonError::into_inner));
        tokio::task::spawn_blocking(locked).await?
    }
}

impl Actuator for HeatActuator {
    const READ_EVERY: Duration = Duration::from_secs(3);

    async fn read(&mut self) -> anyhow::Result<Target> {
        self.call(Stack::read).await
    }

    async fn write(&mut self, _from: u32, to: u32, permit: WritePermit) -> anyhow::Result<bool> {
        // `resize` itself checks that nothing has changed since the last reading, the count included.
        self.call(move |stack| stack.resize(to, &permit)).await
    }
}
