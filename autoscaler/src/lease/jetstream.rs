//! A key of a JetStream bucket as the lease's register.

use anyhow::Context;
use async_nats::jetstream::{self, kv};
use common::{config::Config, process::Boot};

use super::register::Register;

const BUCKET: &str = "simuscale_leases";

pub(crate) struct LeaseBucket {
    jetstream: jetstream::Context,
    /// Opened anew after a failed read.
    store: Option<kv::Store>,
    key: String,
    /// The stored value: its format version, and who holds it. Empty is released.
    identity: String,
    revision: u64,
}

impl LeaseBucket {
    pub(crate) fn new(client: async_nats::Client, config: &Config, boot: Boot) -> Self {
        let jetstream = match &config.autoscaler.jetstream_domain {
            Some(domain) => jetstream::with_domain(client, domain),
            None => jetstream::new(client),
        };
        let (key, identity) = (config.cluster.to_string(), format!("v1 {:08x}", boot.id));
        Self { jetstream, store: None, key, identity, revision: 0 }
    }

    /// An operator may have made the bucket, with more replicas than our one.
    async fn open(&self) -> anyhow::Result<kv::Store> {
        if let Ok(store) = self.jetstream.get_key_value(BUCKET).await {
            return Ok(store);
        }
        let config = kv::Config { bucket: BUCKET.to_owned(), history: 1, ..Default::default() };
        Ok(self.jetstream.create_key_value(config).await?)
    }
}

impl Register for LeaseBucket {
    const REMEDY: &str = "it needs JetStream on this cluster's NATS server";

    async fn read(&mut self) -> anyhow::Result<(u64, bool)> {
        let store = match self.store.take() {
            Some(store) => store,
            None => self.open().await?,
        };
        let entry = store.entry(&self.key).await?;
        self.store = Some(store);
        self.revision = entry.as_ref().map_or(0, |entry| entry.revision);
        let is_open =
            entry.is_none_or(|entry| entry.value.is_empty() || entry.value == self.identity);
        Ok((self.revision, is_open))
    }

    async fn write(&mut self, is_ours: bool) -> anyhow::Result<bool> {
        let store = self.store.as_ref().context("the bucket is not open")?;
        let holder = if is_ours { self.identity.clone() } else { String::new() };
        match store.update(&self.key, holder.into(), self.revision).await {
            Ok(revision) => self.revision = revision,
            Err(error) if error.kind() == kv::UpdateErrorKind::WrongLastRevision => {
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }
}
