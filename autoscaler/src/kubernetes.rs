//! Kubernetes: services from `LatencyScaler` resources, and counts through `/scale`.

mod lease;
mod mirror;
mod owners;
mod pods;
pub(crate) mod resource;
mod scale;
mod status;
mod writer;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, anyhow};
use common::{Name, config::KubernetesConfig, process::Boot};
use control::scheduler::Resources;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher,
};

pub(crate) use resource::Binding;
pub(crate) use writer::StatusWriter;

use crate::{
    actuator::Driver,
    lease::Lease,
    platform::{Platform, Wanted},
};
use mirror::{Absent, Mirror};
use owners::Owners;
use resource::Scaler;

pub(crate) struct Kubernetes {
    client: Client,
    lease_name: String,
    scalers: Mirror<Scaler>,
    owners: Arc<Owners>,
    /// For the resources whose spec is refused, by their uid.
    refused: BTreeMap<String, StatusWriter>,
}

impl Kubernetes {
    /// Logs in as the pod's service account, or as `KUBECONFIG` says. The server need not be up.
    pub(crate) async fn connect(config: &KubernetesConfig) -> anyhow::Result<Self> {
        let client = Client::try_default()
            .await
            .context("[kubernetes]: no way to reach a cluster; run in a pod, or set KUBECONFIG")?;
        let namespace = config.namespace.as_deref();
        let api = api(&client, namespace, &resource::api_resource());
        let scalers = Mirror::start(api, watcher::Config::default(), Absent::IsError, Scaler::read);
        Ok(Self {
            owners: Arc::new(Owners::watch(&client, namespace, scalers.clone())),
            lease_name: config.lease.clone().unwrap_or("simuscale".to_owned()),
            refused: BTreeMap::new(),
            scalers,
            client,
        })
    }

    pub(crate) fn contend(&self, boot: Boot) -> Lease {
        Lease::contend(lease::LeaseObject::new(self.client.clone(), &self.lease_name, boot), boot)
    }

    /// The resources' services, if they have changed since the last call.
    pub(crate) fn changed_services(&mut self) -> Option<BTreeMap<Name, Wanted>> {
        let scalers = self.scalers.changed()?;
        let (mut wanted, mut writers) = (BTreeMap::new(), std::mem::take(&mut self.refused));
        for Scaler { binding, spec, .. } in scalers {
            let name = resource::service_name(&binding.namespace, &binding.name);
            match spec {
                Ok(spec) => {
                    let (initial, platform) = (spec.min_replicas, Platform::Kubernetes(binding));
                    let request = Resources { cpu_cores: 0.0, memory_bytes: 0.0 };
                    wanted.insert(name, Wanted { spec, initial, request, platform });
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

    /// For the leader to call each second.
    pub(crate) fn report_refused(&self) {
        self.refused.values().for_each(|writer| writer.report(None));
    }

    pub(crate) fn drive(&self, binding: &Binding) -> Driver {
        Driver::spawn(scale::Workload::new(
            self.client.clone(),
            binding.clone(),
            self.owners.clone(),
        ))
    }

    pub(crate) fn status_writer(&self, binding: &Binding) -> StatusWriter {
        StatusWriter::spawn(self.client.clone(), binding.clone(), self.scalers.clone())
    }
}

fn api(client: &Client, namespace: Option<&str>, resource: &ApiResource) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    }
}

fn api_resource(group: &str, version: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

/// The server's own words, without the client's dump of the whole answer.
fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("{}", status.message.trim()),
        other => anyhow!("cannot reach the API server: {}", anyhow!(other).root_cause()),
    }
}
