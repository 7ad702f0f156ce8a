//! A `coordination.k8s.io` Lease as the election's register.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use common::process::Boot;
use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};

use super::client::plain;
use crate::lease::Register;

/// For people who read the object; `LeaseClaim` has the rule.
const TAKEN_OVER_AFTER_S: i32 = 8;

pub(super) struct LeaseObject {
    api: Api<Lease>,
    name: String,
    identity: String,
    /// As last read or written; without a resource version if there is none yet.
    lease: Lease,
}

impl LeaseObject {
    pub(super) fn new(client: Client, name: &str, boot: Boot) -> Self {
        let pod = std::env::var("HOSTNAME").unwrap_or("simuscale".to_owned());
        Self {
            api: Api::default_namespaced(client),
            name: name.to_owned(),
            identity: format!("{pod}_{:08x}", boot.id),
            lease: Lease::default(),
        }
    }
}

impl Register for LeaseObject {
    const REMEDY: &str =
        "it needs the API server, and the right to create, get and update its Lease";

    async fn read(&mut self) -> anyhow::Result<(u64, bool)> {
        self.lease = self.api.get_opt(&self.name).await.map_err(plain)?.unwrap_or_default();
        let holder = self.lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref());
        // A resource version is opaque text.
        let version = &self.lease.metadata.resource_version;
        let revision = BuildHasherDefault::<DefaultHasher>::default().hash_one(version);
        Ok((revision, holder.is_none_or(|holder| holder.is_empty() || holder == self.identity)))
    }

    async fn write(&mut self, is_ours: bool) -> anyhow::Result<bool> {
        let (mut lease, now) = (self.lease.clone(), Some(MicroTime(Timestamp::now())));
        lease.metadata.name = Some(self.name.clone());
        let spec = lease.spec.get_or_insert_default();
        let holder = is_ours.then(|| self.identity.clone());
        if is_ours && spec.holder_identity != holder {
            spec.acquire_time = now.clone();
        }
        (spec.holder_identity, spec.renew_time) = (holder, now);
        spec.lease_duration_seconds = Some(TAKEN_OVER_AFTER_S);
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
