//! Publish and subscribe, over NATS or within the process. Publishing never waits.

mod local;
mod nats;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    config::BusConfig,
    message::{self, Encoding, Message},
};

/// Messages waiting to be sent, or to be read by one subscriber. More are dropped and counted.
const QUEUE_MESSAGES: usize = 8_192;

#[derive(Clone)]
pub struct Bus {
    transport: Transport,
    encoding: Encoding,
    counters: Arc<Counters>,
}

#[derive(Clone)]
enum Transport {
    Local(local::Exchange),
    Nats(nats::NatsLink),
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub subject: String,
    pub payload: Bytes,
}

pub type Subscription = mpsc::Receiver<Delivery>;

/// The filters of a subscription that changes. Dropping them ends it.
pub struct Filters {
    transport: Transport,
    queue: mpsc::Sender<Delivery>,
    in_force: BTreeMap<String, DropGuard>,
}

impl Filters {
    /// A filter that stays loses no message. One that matches two filters comes twice.
    pub fn set(&mut self, wanted: BTreeSet<String>) {
        self.in_force.retain(|filter, _| wanted.contains(filter));
        for filter in wanted {
            self.in_force.entry(filter).or_insert_with_key(|filter| {
                let end = CancellationToken::new();
                self.transport.subscribe(filter.clone(), self.queue.clone(), end.clone());
                end.drop_guard()
            });
        }
    }
}

impl Transport {
    fn subscribe(&self, filter: String, queue: mpsc::Sender<Delivery>, end: CancellationToken) {
        match self {
            Self::Local(exchange) => exchange.subscribe(filter, queue, end),
            Self::Nats(link) => link.subscribe(filter, queue, end),
        }
    }
}

#[derive(Default)]
struct Counters {
    connected: Gauge,
    published: Counter,
    received: Counter,
    dropped: Counter,
    failed_connects: Counter,
    refused_publishes: Counter,
    refused_messages: Family<[(&'static str, String); 1], Counter>,
}

impl Bus {
    /// Returns at once; NATS is connected, and reconnected, in the background.
    pub async fn open(config: &BusConfig, client_name: &str) -> anyhow::Result<Self> {
        let counters = Arc::new(Counters::default());
        let transport = if config.url.is_some() {
            Transport::Nats(nats::NatsLink::open(config, client_name, &counters).await?)
        } else {
            counters.connected.set(1);
            Transport::Local(local::Exchange::default())
        };
        Ok(Self { transport, encoding: config.encoding, counters })
    }

    /// Sends a message, or drops it if the bus is down or behind: all state is sent again anyway.
    pub fn publish<M: Message>(&self, message: &M) {
        if let Some(delivery) = self.encode(message) {
            self.publish_raw(delivery);
        }
    }

    /// What [`Self::publish`] would send.
    pub fn encode<M: Message>(&self, message: &M) -> Option<Delivery> {
        let payload = message::encode(message, self.encoding)
            .inspect_err(|error| tracing::error!(%error, "cannot encode a message"))
            .ok()?;
        Some(Delivery { subject: message.subject(), payload: payload.into() })
    }

    pub fn publish_raw(&self, delivery: Delivery) {
        let is_sent = delivery.payload.len() <= message::MAX_PAYLOAD_BYTES
            && match &self.transport {
                Transport::Local(exchange) => exchange.publish(&delivery),
                Transport::Nats(link) => self.is_connected() && link.publish(delivery),
            };
        if is_sent { &self.counters.published } else { &self.counters.dropped }.inc();
    }

    /// Receives the subjects that match any of `filters`, where `*` is one token and `>` the rest.
    pub fn subscribe(&self, filters: impl IntoIterator<Item = String>) -> Subscription {
        let (sender, receiver) = mpsc::channel(QUEUE_MESSAGES);
        for filter in filters {
            self.transport.subscribe(filter, sender.clone(), CancellationToken::new());
        }
        receiver
    }

    /// A subscription that receives nothing until its filters are set.
    pub fn subscribe_later(&self) -> (Filters, Subscription) {
        let (queue, receiver) = mpsc::channel(QUEUE_MESSAGES);
        (Filters { transport: self.transport.clone(), queue, in_force: BTreeMap::new() }, receiver)
    }

    /// The message in a delivery, or `None` after counting why it was refused.
    pub fn decode<M: Message>(&self, delivery: &Delivery) -> Option<M> {
        self.counters.received.inc();
        message::decode(&delivery.subject, &delivery.payload)
            .map_err(|why| self.count_refused(&delivery.subject, &why.to_string()))
            .ok()
    }

    /// Counts a message that its receiver would not use, such as a duplicate.
    pub fn count_refused(&self, about: &str, reason: &str) {
        let before =
            self.counters.refused_messages.get_or_create(&[("reason", reason.to_owned())]).inc();
        if (before + 1).is_power_of_two() {
            tracing::warn!(about, reason, count = before + 1, "refused a message");
        }
    }

    pub fn is_connected(&self) -> bool {
        self.counters.connected.get() == 1
    }

    /// Publishes that the broker's permissions refused.
    pub fn refused_publishes(&self) -> u64 {
        self.counters.refused_publishes.get()
    }

    /// The client itself, for JetStream.
    pub fn nats_client(&self) -> Option<&async_nats::Client> {
        match &self.transport {
            Transport::Nats(link) => Some(&link.client),
            Transport::Local(_) => None,
        }
    }

    /// Gives queued messages a moment to leave before the process ends.
    pub async fn flush(&self) {
        if let (Transport::Nats(link), true) = (&self.transport, self.is_connected()) {
            link.flush().await;
        }
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        let (counters, registry) = (&self.counters, registry.sub_registry_with_prefix("bus"));
        registry.register("connected", "1 while the bus is connected", counters.connected.clone());
        registry.register("published", "Messages handed to the bus", counters.published.clone());
        registry.register("received", "Messages read from the bus", counters.received.clone());
        registry.register(
            "dropped",
            "Messages lost because the bus was down or a queue was full",
            counters.dropped.clone(),
        );
        registry.register(
            "refused_publishes",
            "Publishes that the broker's permissions refused",
            counters.refused_publishes.clone(),
        );
        registry.register(
            "refused_messages",
            "Received messages that were not used",
            counters.refused_messages.clone(),
        );
    }
}
