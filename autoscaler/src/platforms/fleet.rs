//! The nodes of our own agents, which are told over the bus what to run.

use std::collections::BTreeMap;

use common::{
    Name,
    config::ServiceConfig,
    message::{AssignmentWithHealing, Decision},
};
use control::{Target, scheduler::Resources};

use crate::{
    cluster::LocalCluster,
    platform::{Platform, ServiceReplicas, WantedService, WantedServices},
};

pub(super) fn open() -> Option<Box<dyn Platform>> {
    Some(Box::new(FleetPlatform::default()))
}

#[derive(Default)]
struct FleetPlatform {
    /// What one replica of each service reserves on its node.
    requests: BTreeMap<Name, Resources>,
}

impl Platform for FleetPlatform {
    fn configure(&mut self, unclaimed: &mut Vec<&ServiceConfig>) -> Option<WantedServices> {
        self.requests.clear();
        let mut wanted = WantedServices::new();
        for entry in unclaimed.drain(..) {
            let Some(service) = WantedService::configured(entry, false) else { continue };
            let request = Resources {
                cpu_cores: entry.cpu.unwrap_or(0.0),
                memory_bytes: entry.memory.unwrap_or_default().0 as f64,
            };
            self.requests.insert(entry.name.clone(), request);
            wanted.insert(entry.name.clone(), service);
        }
        Some(wanted)
    }

    fn attach(
        &self,
        service: &Name,
        cluster: &mut LocalCluster,
    ) -> Option<Box<dyn ServiceReplicas>> {
        cluster.fleet.set_service(service, *self.requests.get(service)?);
        Some(Box::new(FleetReplicas { service: service.clone() }))
    }

    fn update(&self, service: &Name, cluster: &mut LocalCluster) {
        if let Some(request) = self.requests.get(service) {
            cluster.fleet.set_service(service, *request);
        }
    }
}

struct FleetReplicas {
    service: Name,
}

impl ServiceReplicas for FleetReplicas {
    fn target_now(&mut self, cluster: &mut LocalCluster) -> Option<Target> {
        cluster.fleet.target(&self.service)
    }

    fn apply(&mut self, decision: &Decision, is_leading: bool, cluster: &mut LocalCluster) {
        let desired = decision.writes.then_some(decision.step.verdict.replicas);
        let assignment = cluster.fleet.assign(decision.stamp.uptime_s, &self.service, desired);
        if is_leading && let Some(assignment) = assignment {
            cluster.bus.publish(&AssignmentWithHealing {
                assignment,
                restart: decision.orders.restart,
                suspects: cluster.fleet.suspects(&self.service),
                finishing: cluster.fleet.finishing(&self.service),
            });
        }
    }

    fn detach(&mut self, cluster: &mut LocalCluster) {
        cluster.fleet.remove_service(&self.service);
    }
}
