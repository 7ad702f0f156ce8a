//! The actuator for an `OS::Heat::AutoScalingGroup`.

mod cloud;
mod members;
mod session;
mod stack;

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use common::config::HeatConfig;
use control::Target;

use crate::actuator::Actuator;
use stack::Stack;

/// The client blocks, so each call runs on a thread. The lock orders a call after one that timed out.
pub(crate) struct Heat(Arc<Mutex<Stack>>);

impl Heat {
    pub(crate) fn new(config: HeatConfig) -> Self {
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

impl Actuator for Heat {
    const READ_EVERY: Duration = Duration::from_secs(3);

    async fn read(&mut self) -> anyhow::Result<Target> {
        self.call(Stack::read).await
    }

    async fn write(&mut self, _from: u32, to: u32) -> anyhow::Result<bool> {
        // The stack compares with its last reading, which `from` comes from, in more detail.
        self.call(move |stack| stack.resize(to)).await
    }
}
