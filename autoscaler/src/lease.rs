//! A lease in a JetStream key-value bucket. No two clocks are compared: the holder rewrites the
//! key each second, and a standby takes it once it has watched one revision stand for longer than
//! the holder trusts it.

use std::time::Duration;

use async_nats::jetstream::{self, kv};
use common::{config::Config, process::Boot};
use tokio::{sync::watch, task::JoinHandle, time::timeout};
use tokio_util::sync::CancellationToken;

const BUCKET: &str = "simuscale_leases";
const RENEW_EVERY: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const TRUSTED_FOR_S: f64 = 6.0;
const TAKEN_OVER_AFTER_S: f64 = 8.0;

pub(crate) struct Lease {
    held_until_s: watch::Receiver<f64>,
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
    /// The revision last seen, and since when.
    watched: (u64, f64),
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
            watched: (0, 0.0),
        };
        let (sender, held_until_s) = watch::channel(0.0);
        let stop = CancellationToken::new();
        Self { held_until_s, task: tokio::spawn(contender.run(sender, stop.clone())), stop }
    }

    pub(crate) fn is_held(&self, now_s: f64) -> bool {
        now_s < *self.held_until_s.borrow()
    }

    pub(crate) async fn release(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

impl Contender {
    async fn run(mut self, held_until_s: watch::Sender<f64>, stop: CancellationToken) {
        let (mut held_revision, mut has_warned) = (None, false);
        loop {
            let asked_s = self.boot.uptime_s();
            match timeout(REQUEST_TIMEOUT, self.try_to_hold())
                .await
                .map_err(anyhow::Error::from)
                .flatten()
            {
                Ok(revision) => {
                    held_until_s.send_replace(revision.map_or(0.0, |_| asked_s + TRUSTED_FOR_S));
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
        let (revision, now_s) =
            (entry.as_ref().map_or(0, |entry| entry.revision), self.boot.uptime_s());
        if revision != self.watched.0 {
            self.watched = (revision, now_s);
        }
        let is_free =
            entry.is_none_or(|entry| entry.value.is_empty() || entry.value == self.identity);
        if !is_free && now_s - self.watched.1 < TAKEN_OVER_AFTER_S {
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
