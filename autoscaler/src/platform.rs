//! What the autoscaler needs of a place where replicas run. `platforms.rs` lists those it has.

use std::collections::BTreeMap;

use common::{
    Name,
    config::{PrometheusSource, ServiceConfig},
    message::Decision,
    process::Boot,
    spec::ServiceSpec,
};
use control::{Input, Target};

use crate::{cluster::LocalCluster, lease::LeaderLease};

/// All the services of one platform. One that is no longer listed is no longer scaled.
pub(crate) type WantedServices = BTreeMap<Name, WantedService>;

pub(crate) struct WantedService {
    pub(crate) spec: ServiceSpec,
    pub(crate) initial: u32,
    pub(crate) prometheus: Option<PrometheusSource>,
    /// It names other replicas than in the platform's last list, so its controller starts afresh.
    pub(crate) has_moved: bool,
}

impl WantedService {
    /// `None` for a service without an objective.
    pub(crate) fn configured(service: &ServiceConfig, has_moved: bool) -> Option<Self> {
        let spec = service.spec()?;
        let initial = service.replicas.initial.unwrap_or(spec.min_replicas);
        Some(Self { spec, initial, prometheus: service.prometheus.clone(), has_moved })
    }
}

/// The main loop calls these methods, so none of them may wait.
pub(crate) trait Platform: Send {
    /// Takes its own `[[service]]` entries out of `unclaimed`, at the start and after each reload.
    /// `None` if its services do not come from the configuration.
    fn configure(&mut self, _unclaimed: &mut Vec<&ServiceConfig>) -> Option<WantedServices> {
        None
    }

    /// The services that it finds by itself, if they have changed since the last call.
    fn discover(&mut self) -> Option<WantedServices> {
        None
    }

    /// Begins to follow a service's replicas. `None` if its last list did not have the service.
    fn attach(
        &self,
        service: &Name,
        cluster: &mut LocalCluster,
    ) -> Option<Box<dyn ServiceReplicas>>;

    /// Applies its last list to a service that is attached and has not moved.
    fn update(&self, _service: &Name, _cluster: &mut LocalCluster) {}

    /// Contends for the lead, if the platform can keep a lease.
    fn contend(&self, _boot: Boot) -> Option<LeaderLease> {
        None
    }

    fn each_second_as_leader(&self) {}
}

/// One service's replicas on a platform. For a platform behind an API, `actuator::Driver` is one.
pub(crate) trait ServiceReplicas: Send {
    /// The next thing that the platform has said of its own accord.
    fn next_input(&mut self) -> Option<Input> {
        None
    }

    /// False while a decision should wait for the platform's first answer.
    fn has_answered(&self) -> bool {
        true
    }

    /// The replicas as they are now, if that is known without waiting. Asked before each decision.
    fn target_now(&mut self, _cluster: &mut LocalCluster) -> Option<Target> {
        None
    }

    /// Takes each decision, also one that is not to be written.
    fn apply(&mut self, decision: &Decision, is_leading: bool, cluster: &mut LocalCluster);

    /// Withdraws a count that has not been written yet.
    fn withdraw(&mut self) {}

    /// The service is no longer scaled. Its replicas stay as they are.
    fn detach(&mut self, _cluster: &mut LocalCluster) {}
}
