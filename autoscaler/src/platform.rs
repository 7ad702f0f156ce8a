//! Where each service's replicas run.

use std::collections::BTreeMap;

use common::{
    Name,
    config::{Config, HeatConfig},
    spec::ServiceSpec,
};
use control::scheduler::Resources;

use crate::kubernetes::Binding;

/// A service starts afresh when this changes.
#[derive(Clone, PartialEq)]
pub(crate) enum Platform {
    /// On the nodes of our own agents.
    Fleet,
    Heat(HeatConfig),
    Kubernetes(Binding),
}

/// A service that the configuration or a custom resource asks for.
pub(crate) struct Wanted {
    pub(crate) spec: ServiceSpec,
    pub(crate) initial: u32,
    /// What a replica reserves on a node of the fleet.
    pub(crate) request: Resources,
    pub(crate) platform: Platform,
}

pub(crate) fn configured(config: &Config) -> BTreeMap<Name, Wanted> {
    let wanted = config.services.iter().filter_map(|service| {
        let spec = service.spec()?;
        let wanted = Wanted {
            initial: service.replicas.initial.unwrap_or(spec.min_replicas),
            spec,
            request: Resources {
                cpu_cores: service.cpu.unwrap_or(0.0),
                memory_bytes: service.memory.unwrap_or_default().0 as f64,
            },
            platform: service.heat.clone().map_or(Platform::Fleet, Platform::Heat),
        };
        Some((service.name.clone(), wanted))
    });
    wanted.collect()
}
