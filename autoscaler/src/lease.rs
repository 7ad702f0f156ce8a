//! The lease of `control::leadership`, kept in a JetStream key-value bucket.

use std::time::Duration;

use async_nats::jetstream::{self, kv};
use common::{config::Config, process::Boot};
use control::leadership::LeaseClaim;
use tokio::{sync::watch, task::JoinHandle, time::timeout};
use tokio_util::sync::CancellationToken;

const BUCKET: &str = "simuscale_leases";
const RENEW_EVERY: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Lease {
    claim: watch::Receiver<LeaseClaim>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

struct Contender {
    jetstream: jetstream::Context,
    bucket: Option<kv::Store>,
    key: String,
    /// The stored value: its format version, and who holds it. Empty is released.
    identity: String,
    boot: Boot,
    claim: LeaseClaim,
}

impl Lease {
    pub(crate) fn contend(client: async_nats::Client, config: &Config, boot: Boot) -> Self {
        let jetstream = match &config.autoscaler.jetstream_domain {
            Some(domain) => jetstream::with_domain(client, domain),
            None => jetstream::new(client),
        };
        let identity = format!("v1 {:08x}", boot.id);
        let contender = Contender {
            jetstream,
            bucket: None,
            key: config.cluster.to_string(),
            identity,
            boot,
            claim: LeaseClaim::default(),
        };
        let (sender, claim) = watch::channel(contender.claim);
        let stop = CancellationToken::new();
        Self { claim, task: tokio::spawn(contender.run(sender, stop.clone())), stop }
    }

    pub(crate) fn is_held(&self, now_s: f64) -> bool {
        self.claim.borrow().is_held(now_s)
    }

    pub(crate) async fn release(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

impl Contender {
    async fn run(mut self, published: watch::Sender<LeaseClaim>, stop: CancellationToken) {
        let (mut held_revision, mut has_warned) = (None, false);
        loop {
            let asked_s = self.boot.uptime_s();
            match timeout(REQUEST_TIMEOUT, self.try_to_hold())
                .await
                .map_err(anyhow::Error::from)
                .flatten()
            {
                Ok(revision) => {
                    if revision.is_some() {
                        self.claim.wrote(asked_s);
                    }
                    (held_revision, has_warned) = (revision, false);
                }
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(
                            "cannot reach the lease: {error}; it needs JetStream on this cluster's NATS server"
                        );
                    }
                    self.bucket = None;
                }
            }
            published.send_replace(self.claim);
            if timeout(RENEW_EVERY, stop.cancelled()).await.is_ok() {
                break;
            }
        }
        if let (Some(bucket), Some(revision)) = (&self.bucket, held_revision) {
            let _ = timeout(REQUEST_TIMEOUT, bucket.update(&self.key, "".into(), revision)).await;
        }
    }

    /// The revision that we wrote, or `None` if another holds the lease.
    async fn try_to_hold(&mut self) -> anyhow::Result<Option<u64>> {
        let bucket = match self.bucket.take() {
            Some(bucket) => bucket,
            None => self.open_bucket().await?,
        };
        let bucket = self.bucket.insert(bucket);
        let entry = bucket.entry(&self.key).await?;
        let revision = entry.as_ref().map_or(0, |entry| entry.revision);
        let is_open =
            entry.is_none_or(|entry| entry.value.is_empty() || entry.value == self.identity);
        if !self.claim.may_write(self.boot.uptime_s(), revision, is_open) {
            return Ok(None);
        }
        Ok(Some(bucket.update(&self.key, self.identity.clone().into(), revision).await?))
    }

    /// An operator may have made the bucket, with more replicas than our one.
    async fn open_bucket(&self) -> anyhow::Result<kv::Store> {
        if let Ok(bucket) = self.jetstream.get_key_value(BUCKET).await {
            return Ok(bucket);
        }
        Ok(self
            .jetstream
            .create_key_value(kv::Config {
                bucket: BUCKET.to_owned(),
                history: 1,
                ..Default::default()
            })
            .await?)
    }
}
