//! A `coordination.k8s.io` Lease as the election's register.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use common::process::Boot;
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{DynamicObject, PostParams},
};
use serde_json::json;

use super::client::{api_resource, plain};
use crate::lease::Register;

/// For people who read the object; `LeaseClaim` has the rule.
const TAKEN_OVER_AFTER_S: i32 = 8;

pub(super) struct LeaseObject {
    api: Api<DynamicObject>,
    name: String,
    identity: String,
    /// As last read or written; without a resource version if there is none yet.
    lease: DynamicObject,
    unwritten: DynamicObject,
}

impl LeaseObject {
    pub(super) fn new(client: Client, name: &str, boot: Boot) -> Self {
        let pod = std::env::var("HOSTNAME").unwrap_or("simuscale".to_owned());
        let resource = api_resource("coordination.k8s.io", "v1", "Lease");
        let unwritten = DynamicObject::new(name, &resource).data(json!({}));
        Self {
            api: Api::default_namespaced_with(client, &resource),
            name: name.to_owned(),
            identity: format!("{pod}_{:08x}", boot.id),
            lease: unwritten.clone(),
            unwritten,
        }
    }
}

impl Register for LeaseObject {
    const REMEDY: &str =
        "it needs the API server, and the right to create, get and update its Lease";

    async fn read(&mut self) -> anyhow::Result<(u64, bool)> {
        let stored = self.api.get_opt(&self.name).await.map_err(plain)?;
        self.lease = stored.unwrap_or_else(|| self.unwritten.clone());
        let holder = self.lease.data["spec"]["holderIdentity"].as_str();
        // A resource version is opaque text.
        let version = &self.lease.metadata.resource_version;
        let revision = BuildHasherDefault::<DefaultHasher>::default().hash_one(version);
        Ok((revision, holder.is_none_or(|holder| holder.is_empty() || holder == self.identity)))
    }

    async fn write(&mut self, is_ours: bool) -> anyhow::Result<bool> {
        let (mut lease, now) = (self.lease.clone(), format!("{:.6}", Timestamp::now()));
        let (before, holder) = (&self.lease.data["spec"], json!(is_ours.then_some(&self.identity)));
        let is_acquired = is_ours && before["holderIdentity"] != holder;
        lease.data = json!({"spec": {
            "holderIdentity": holder,
            "acquireTime": if is_acquired { json!(now) } else { before["acquireTime"].clone() },
            "renewTime": now,
            "leaseDurationSeconds": TAKEN_OVER_AFTER_S,
        }});
        let written = match lease.metadata.resource_version {
            Some(_) => self.api.replace(&self.name, &PostParams::default(), &lease).await,
            None => self.api.create(&PostParams::default(), &lease).await,
        };
        match written {
            Ok(lease) => self.lease = lease,
            Err(kube::Error::Api(status)) if status.code == 409 => return Ok(false),
            Err(error) => return Err(plain(error)),
        }
        Ok(true)
    }
}
