//! The requests that pass through this agent's own gateway or sidecar.

use std::sync::Arc;

use common::{config::ServiceConfig, message::TrafficReport};

use super::{SourceKind, TelemetrySource, Tells};
use crate::proxy::Proxy;

pub(super) const KIND: SourceKind = SourceKind {
    name: "the proxy",
    tells: Tells { arrivals: true, queueing: true },
    is_configured: |config| config.listen.is_some(),
    create: |proxy| Box::new(ProxySource { proxy: proxy.clone(), is_listening: false }),
};

struct ProxySource {
    proxy: Arc<Proxy>,
    is_listening: bool,
}

impl TelemetrySource for ProxySource {
    fn configure(&mut self, config: &ServiceConfig) {
        self.is_listening = config.listen.is_some();
    }

    /// Clients that connected before the port was closed are still timed.
    fn is_observing(&self) -> bool {
        self.is_listening || self.proxy.has_clients()
    }

    fn take_traffic(&mut self) -> Option<TrafficReport> {
        Some(self.proxy.take_traffic()).filter(|it| it.arrivals > 0 || !self.proxy.is_bypassed())
    }
}
