//! Kubernetes: services from `LatencyScaler` resources, and counts through `/scale`.

mod client;
mod lease;
mod mirror;
mod owners;
mod pods;
pub(crate) mod resource;
mod scale;
pub(crate) mod secret;
mod status;
mod writer;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;
use common::{
    Name,
    config::{Config, KubernetesConfig},
    message::Decision,
    process::Boot,
};
use control::Input;
use kube::{Client, runtime::watcher};

use crate::{
    actuator::Driver,
    cluster::LocalCluster,
    lease::LeaderLease,
    platform::{Platform, ServiceReplicas, WantedService, WantedServices},
};
use mirror::{Absent, Mirror};
use owners::Owners;
use resource::{Binding, LatencyScaler};
use writer::StatusWriter;

pub(super) async fn open(config: &Config) -> anyhow::Result<Option<Box<dyn Platform>>> {
    let Some(config) = &config.kubernetes else { return Ok(None) };
    Ok(Some(Box::new(KubernetesPlatform::connect(config).await?)))
}

struct KubernetesPlatform {
    client: Client,
    lease_name: String,
    scalers: Mirror<LatencyScaler>,
    owners: Arc<Owners>,
    /// The resources whose spec is accepted, by the name of their service.
    bindings: BTreeMap<Name, Binding>,
    /// For the resources whose spec is refused, by their uid.
    refused: BTreeMap<String, StatusWriter>,
}

impl KubernetesPlatform {
    /// Logs in as the pod's service account, or as `KUBECONFIG` says. The server need not be up.
    async fn connect(config: &KubernetesConfig) -> anyhow::Result<Self> {
        let client = Client::try_default()
            .await
            .context("[kubernetes]: no way to reach a cluster; run in a pod, or set KUBECONFIG")?;
        let namespace = config.namespace.as_deref();
        let api = client::api(&client, namespace, &resource::api_resource());
        let scalers =
            Mirror::start(api, watcher::Config::default(), Absent::IsError, LatencyScaler::read);
        Ok(Self {
            owners: Arc::new(Owners::watch(&client, namespace, scalers.clone())),
            lease_name: config.lease.clone().unwrap_or("simuscale".to_owned()),
            bindings: BTreeMap::new(),
            refused: BTreeMap::new(),
            scalers,
            client,
        })
    }

    fn status_writer(&self, binding: &Binding) -> StatusWriter {
        StatusWriter::spawn(self.client.clone(), binding.clone(), self.scalers.clone())
    }
}

impl Platform for KubernetesPlatform {
    fn discover(&mut self) -> Option<WantedServices> {
        let scalers = self.scalers.changed()?;
        let before = std::mem::take(&mut self.bindings);
        let (mut wanted, mut writers) = (BTreeMap::new(), std::mem::take(&mut self.refused));
        for LatencyScaler { binding, spec, prometheus, .. } in scalers {
            let name = resource::service_name(&binding.namespace, &binding.name);
            match spec {
                Ok(spec) => {
                    let (initial, has_moved) =
                        (spec.min_replicas, before.get(&name) != Some(&binding));
                    self.bindings.insert(name.clone(), binding);
                    wanted.insert(name, WantedService { spec, initial, prometheus, has_moved });
                }
                Err(_) => {
                    let writer = writers.remove(&binding.uid);
                    let writer = writer.unwrap_or_else(|| self.status_writer(&binding));
                    self.refused.insert(binding.uid, writer);
                }
            }
        }
        Some(wanted)
    }

    fn attach(&self, service: &Name, _: &mut LocalCluster) -> Option<Box<dyn ServiceReplicas>> {
        let binding = self.bindings.get(service)?;
        let actuator =
            scale::ScaleActuator::new(self.client.clone(), binding.clone(), self.owners.clone());
        Some(Box::new(KubernetesReplicas {
            driver: Driver::spawn(actuator),
            status_writer: self.status_writer(binding),
        }))
    }

    fn contend(&self, boot: Boot) -> Option<LeaderLease> {
        let object = lease::LeaseObject::new(self.client.clone(), &self.lease_name, boot);
        Some(LeaderLease::contend(object, boot))
    }

    fn each_second_as_leader(&self) {
        for writer in self.refused.values() {
            writer.report(None);
        }
    }
}

/// A workload's count, and the status of the resource that scales it.
struct KubernetesReplicas {
    driver: Driver,
    status_writer: StatusWriter,
}

impl ServiceReplicas for KubernetesReplicas {
    fn next_input(&mut self) -> Option<Input> {
        self.driver.next_input()
    }

    fn has_answered(&self) -> bool {
        self.driver.has_answered()
    }

    fn apply(&mut self, decision: &Decision, is_leading: bool, cluster: &mut LocalCluster) {
        self.driver.apply(decision, is_leading, cluster);
        if is_leading {
            self.status_writer.report(Some(decision));
        }
    }

    fn withdraw(&mut self) {
        self.driver.withdraw();
    }
}
