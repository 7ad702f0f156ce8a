//! The actuator for anything with a `/scale` subresource, which is all that it writes.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use control::Target;
use k8s_openapi::api::autoscaling::v1::Scale;
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
    core::GroupVersion,
    discovery,
    runtime::watcher,
};
use serde_json::json;
use tokio::time::Instant;

use super::{
    client::plain,
    mirror::{Absent, Mirror},
    owners::{Owners, Writer},
    pods::{PodCensus, PodFacts},
    resource::Binding,
};
use crate::actuator::{Actuator, WritePermit};

/// `/scale` cannot be watched. A new count shows in the pods, so between changes it is read seldom.
const REREAD_SCALE_EVERY: Duration = Duration::from_secs(5);
/// The workload's own controller changes its resource version with every status.
const WRITE_ATTEMPTS: u32 = 4;

pub(super) struct ScaleActuator {
    client: Client,
    binding: Binding,
    owners: Arc<Owners>,
    api: Option<Api<DynamicObject>>,
    /// The watched pods, and the label selector that picks them.
    pods: Option<(String, Mirror<PodFacts>)>,
    census: PodCensus,
    last_read: Option<(Instant, u32)>,
}

fn replicas(scale: &Scale) -> u32 {
    scale.spec.as_ref().and_then(|spec| spec.replicas).map_or(0, i32::unsigned_abs)
}

impl ScaleActuator {
    pub(super) fn new(client: Client, binding: Binding, owners: Arc<Owners>) -> Self {
        let census = PodCensus::default();
        Self { client, binding, owners, api: None, pods: None, census, last_read: None }
    }

    async fn api(&mut self) -> anyhow::Result<Api<DynamicObject>> {
        if let Some(api) = &self.api {
            return Ok(api.clone());
        }
        let Binding { namespace, target, .. } = &self.binding;
        let kind = target.api_version.parse::<GroupVersion>()?.with_kind(&target.kind);
        let found = discovery::pinned_kind(&self.client, &kind).await.map_err(plain);
        let (resource, _) = found
            .with_context(|| format!("cannot find {} in {}", target.kind, target.api_version))?;
        Ok(self.api.insert(super::client::api(&self.client, Some(namespace), &resource)).clone())
    }

    async fn read_scale(&mut self) -> anyhow::Result<Scale> {
        self.last_read = None;
        self.api().await?.get_scale(&self.binding.target.name).await.map_err(plain)
    }

    fn follow_pods(&mut self, scale: Scale) -> anyhow::Result<()> {
        let selector = scale.status.and_then(|status| status.selector).unwrap_or_default();
        ensure!(!selector.is_empty(), "the target's /scale names no pods: it has no selector");
        if self.pods.as_ref().is_none_or(|(followed, _)| *followed != selector) {
            let pods = super::client::api_resource("", "v1", "Pod");
            let api = super::client::api(&self.client, Some(&self.binding.namespace), &pods);
            let config = watcher::Config::default().labels(&selector);
            self.pods = Some((selector, Mirror::start(api, config, Absent::IsError, PodFacts::of)));
        }
        Ok(())
    }
}

impl Actuator for ScaleActuator {
    const READ_EVERY: Duration = Duration::from_millis(500);

    async fn read(&mut self) -> anyhow::Result<Target> {
        let have_pods_changed = self.pods.as_mut().is_none_or(|(_, pods)| pods.changed().is_some());
        let desired = match self.last_read {
            Some((at, count)) if !have_pods_changed && at.elapsed() < REREAD_SCALE_EVERY => count,
            _ => {
                let scale = self.read_scale().await?;
                let count = replicas(&scale);
                self.follow_pods(scale)?;
                self.last_read.insert((Instant::now(), count)).1
            }
        };
        let (owner, is_relayed) = match self.owners.of(&self.binding).await? {
            Writer::Us => (None, false),
            Writer::Relay => (None, true),
            Writer::Other(owner) => (Some(owner), false),
        };
        let (_, pods) = self.pods.as_ref().context("no pods are followed")?;
        let counted = pods.read(|pods| self.census.count(pods)).await?;
        Ok(Target { desired: Some(desired), owner, is_relayed, ..counted })
    }

    async fn write(&mut self, from: u32, to: u32, permit: WritePermit) -> anyhow::Result<bool> {
        for _ in 0..WRITE_ATTEMPTS {
            let scale = self.read_scale().await?;
            if replicas(&scale) != from || !permit.is_valid() {
                break;
            }
            let patch = Patch::Merge(json!({
                "metadata": {"resourceVersion": scale.metadata.resource_version},
                "spec": {"replicas": to},
            }));
            let params =
                PatchParams { field_manager: Some("simuscale".into()), ..Default::default() };
            match self.api().await?.patch_scale(&self.binding.target.name, &params, &patch).await {
                Ok(_) => return Ok(true),
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                Err(error) => return Err(plain(error)),
            }
        }
        Ok(false)
    }
}
