//! The services that exist but have no objective here, so that the coordinator can show them.

use std::collections::{BTreeMap, BTreeSet};

use common::{Name, config::Config};

const FORGET_AFTER_S: f64 = 5.0;
const MAX_REPORTED: usize = 1_000;

#[derive(Default)]
pub(crate) struct UnscaledServices {
    configured: BTreeSet<Name>,
    reported_s: BTreeMap<Name, f64>,
}

impl UnscaledServices {
    pub(crate) fn configure(&mut self, config: &Config) {
        let unscaled = config.services.iter().filter(|service| service.slo.is_none());
        self.configured = unscaled.map(|service| service.name.clone()).collect();
        for service in &self.configured {
            tracing::warn!(%service, "not scaled, since it has no `slo`");
        }
    }

    /// An agent has reported on a service that is not scaled.
    pub(crate) fn hear(&mut self, now_s: f64, service: Name) {
        if self.reported_s.len() < MAX_REPORTED || self.reported_s.contains_key(&service) {
            self.reported_s.insert(service, now_s);
        }
    }

    pub(crate) fn names(&mut self, now_s: f64) -> BTreeSet<Name> {
        self.reported_s.retain(|_, heard_s| now_s - *heard_s < FORGET_AFTER_S);
        self.configured.iter().chain(self.reported_s.keys()).cloned().collect()
    }
}
