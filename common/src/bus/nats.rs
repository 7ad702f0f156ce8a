//! The bus over NATS. The client blocks when the link is down, so only background tasks call it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use futures_util::StreamExt;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::mpsc::{self, Sender};
use tokio_util::sync::CancellationToken;

use super::{Counters, Delivery, QUEUE_MESSAGES};
use crate::config::{BusConfig, Secret};

/// With the client's default, a dead link takes three minutes to notice.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(1);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct NatsLink {
    pub(super) client: Client,
    outbox: Sender<Delivery>,
    counters: Arc<Counters>,
}

impl BusConfig {
    pub(crate) fn servers(&self) -> anyhow::Result<Vec<ServerAddr>> {
        let urls = self.url.iter().flat_map(|urls| urls.expose().split(','));
        // The parser's own message may repeat the URL, and so a password.
        urls.map(|url| {
            url.trim()
                .parse()
                .map_err(|_| anyhow!("bus.url: give nats://HOST:PORT or tls://HOST:PORT"))
        })
        .collect()
    }
}

impl NatsLink {
    pub(super) async fn open(
        config: &BusConfig,
        client_name: &str,
        counters: &Arc<Counters>,
    ) -> anyhow::Result<Self> {
        let events = counters.clone();
        let has_tls =
            config.ca_file.is_some() || config.servers()?.iter().any(|it| it.tls_required());
        let (options, servers) = with_credentials(config).await?;
        let client = options
            .name(client_name)
            .retry_on_initial_connect()
            .max_reconnects(None)
            .reconnect_delay_callback(|attempts| {
                MAX_RECONNECT_DELAY.min(Duration::from_millis(100) * attempts.min(100) as u32)
            })
            .ping_interval(PING_INTERVAL)
            .client_capacity(256)
            .subscription_capacity(QUEUE_MESSAGES)
            .event_callback(move |event| {
                record_event(&events, &event, has_tls);
                async {}
            })
            .connect(servers)
            .await
            .context("cannot set up the NATS client")?;
        tracing::info!("waiting for the bus");

        let (outbox, mut queued) = mpsc::channel::<Delivery>(QUEUE_MESSAGES);
        let (sender, sent) = (client.clone(), counters.clone());
        tokio::spawn(async move {
            while let Some(Delivery { subject, payload }) = queued.recv().await {
                if sent.connected.get() == 0 || sender.publish(subject, payload).await.is_err() {
                    sent.dropped.inc();
                }
            }
        });
        Ok(Self { client, outbox, counters: counters.clone() })
    }

    pub(super) fn publish(&self, delivery: Delivery) -> bool {
        self.outbox.try_send(delivery).is_ok()
    }

    pub(super) fn subscribe(
        &self,
        filter: String,
        queue: Sender<Delivery>,
        end: CancellationToken,
    ) {
        let (client, counters) = (self.client.clone(), self.counters.clone());
        tokio::spawn(async move {
            let mut messages = match client.subscribe(filter.clone()).await {
                Ok(messages) => {
                    messages.take_until(Box::pin(end.run_until_cancelled(queue.closed())))
                }
                Err(error) => return tracing::error!(%error, filter, "cannot subscribe"),
            };
            while let Some(message) = messages.next().await {
                if queue
                    .try_send(Delivery {
                        subject: message.subject.to_string(),
                        payload: message.payload,
                    })
                    .is_err()
                {
                    counters.dropped.inc();
                }
            }
        });
    }

    pub(super) async fn flush(&self) {
        let flushed = async {
            while self.outbox.capacity() < self.outbox.max_capacity() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            self.client.flush().await
        };
        if !matches!(tokio::time::timeout(FLUSH_TIMEOUT, flushed).await, Ok(Ok(()))) {
            tracing::debug!("the last messages may not have reached the bus");
        }
    }
}

/// Also moves credentials out of the URLs, which the client would log.
async fn with_credentials(config: &BusConfig) -> anyhow::Result<(ConnectOptions, Vec<ServerAddr>)> {
    let mut options = ConnectOptions::new();
    let mut servers = Vec::new();
    for server in config.servers()? {
        match (server.username(), server.password()) {
            (Some(user), Some(password)) => {
                options = options.user_and_password(user.to_string(), password.to_string())
            }
            (Some(token), None) => options = options.token(token.to_string()),
            (None, _) => {}
        }
        let mut url: url::Url = server.into_inner();
        // Both fail only for a URL without a host, which is no server address.
        let _ = (url.set_username(""), url.set_password(None));
        servers.push(ServerAddr::from_url(url)?);
    }
    if let Some(user) = &config.user {
        let password =
            Secret::given_or_read(config.password.as_ref(), config.password_file.as_ref())?;
        let password = password.context("bus.user: give bus.password_file or bus.password too")?;
        options = options.user_and_password(user.clone(), password.expose().to_owned());
    }
    if let Some(seed) = Secret::given_or_read(None, config.nkey_file.as_ref())? {
        options = options.nkey(seed.expose().to_owned());
    }
    if let Some(file) = &config.credentials_file {
        options = options
            .credentials_file(file)
            .await
            .with_context(|| format!("bus.credentials_file: {}", file.display()))?;
    }
    if let Some(file) = &config.ca_file {
        options = options.add_root_certificates(file.clone()).require_tls(true);
    }
    if let (Some(cert), Some(key)) = (&config.cert_file, &config.key_file) {
        options = options.add_client_certificate(cert.clone(), key.clone()).require_tls(true);
    }
    Ok((options, servers))
}

/// Counts an event, and says whether to log it: the first, second, fourth and so on.
fn is_worth_logging(occurrences: &Counter) -> bool {
    (occurrences.inc() + 1).is_power_of_two()
}

fn record_event(counters: &Counters, event: &Event, has_tls: bool) {
    match event {
        Event::Connected => {
            counters.connected.set(1);
            tracing::info!("connected to the bus");
        }
        Event::Disconnected if counters.connected.set(0) == 1 => {
            tracing::warn!("lost the bus; reconnecting")
        }
        Event::Closed => drop(counters.connected.set(0)),
        Event::SlowConsumer(_) => drop(counters.dropped.inc()),
        Event::ServerError(error) => {
            // A forbidden publish returns Ok, and shows only here.
            if !error.to_string().to_lowercase().contains("permissions violation for publish") {
                tracing::error!(%error, "the broker reported an error");
            } else if is_worth_logging(&counters.refused_publishes) {
                tracing::error!(%error, "the broker refused a publish; check this role's permissions");
            }
        }
        Event::ClientError(error) if is_worth_logging(&counters.failed_connects) => {
            let more = if has_tls { ", and did bus.ca_file sign its certificate" } else { "" };
            tracing::warn!(%error, "cannot reach the bus; still trying. Has NATS started at bus.url{more}?");
        }
        _ => {}
    }
}
