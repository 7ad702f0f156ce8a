//! What an autoscaler must not forget: the thresholds and orders that it last accepted.

use std::{collections::BTreeMap, path::PathBuf};

use common::{
    Name,
    message::{Grant, LabelledThresholds, Overrides, Thresholds, TunedFor},
    spec::{Policy, ServiceSpec},
    state::{Saver, StateFile},
};
use control::Input;
use serde::{Deserialize, Serialize};

const STATE_VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Accepted {
    thresholds: BTreeMap<Name, LabelledThresholds>,
    overrides: BTreeMap<Name, Overrides>,
    #[serde(default)]
    grants: BTreeMap<Name, Grant>,
}

pub(crate) struct Store(Saver<Accepted>);

/// Unlabelled thresholds under a policy that has no tuner are a pin, which the coordinator sends
/// again, or were left by another policy.
fn hold_under(stored: &LabelledThresholds, spec: &ServiceSpec) -> bool {
    let has_no_tuner = matches!(spec.policy, Policy::Demand | Policy::Latency { tuner: None, .. });
    TunedFor::holds(stored.tuned_for.as_ref(), spec)
        && !(stored.tuned_for.is_none() && has_no_tuner)
}

impl Store {
    pub(crate) fn open(path: PathBuf) -> anyhow::Result<Self> {
        StateFile::new(path, STATE_VERSION).compact().open().map(Self)
    }

    /// Drops the service's thresholds unless they were tuned for `spec`'s policy and objective.
    pub(crate) fn follow_spec(&self, service: &Name, spec: &ServiceSpec) {
        match self.0.read(|accepted| accepted.thresholds.get(service).cloned()) {
            Some(stored) if !hold_under(&stored, spec) => {
                tracing::info!(%service, "thresholds are dropped: they were for another policy or objective");
                self.0.change(|accepted| _ = accepted.thresholds.remove(service));
            }
            Some(stored) if stored.tuned_for.is_none() => {
                self.keep_thresholds(stored.thresholds, spec)
            }
            _ => {}
        }
    }

    /// The inputs that bring a new controller to where the last one was.
    pub(crate) fn inputs_for(&self, service: &Name) -> impl Iterator<Item = Input> + use<> {
        self.0.read(|accepted| {
            let thresholds = accepted
                .thresholds
                .get(service)
                .cloned()
                .map(|stored| Input::Thresholds(Box::new(stored.thresholds)));
            thresholds
                .into_iter()
                .chain(accepted.overrides.get(service).cloned().map(Input::Overrides))
        })
    }

    pub(crate) fn keep_thresholds(&self, thresholds: Thresholds, spec: &ServiceSpec) {
        let service = thresholds.service.clone();
        let labelled = LabelledThresholds { thresholds, tuned_for: Some(TunedFor::of(spec)) };
        self.0.change(|accepted| _ = accepted.thresholds.insert(service, labelled));
    }

    pub(crate) fn keep_overrides(&self, overrides: Overrides) {
        self.0
            .change(|accepted| _ = accepted.overrides.insert(overrides.service.clone(), overrides));
    }

    /// The replicas in other clusters stay in use through a restart, even while the coordinator is down.
    pub(crate) fn grant_for(&self, service: &Name) -> Option<Grant> {
        self.0.read(|accepted| accepted.grants.get(service).cloned())
    }

    /// Grants come every second, and are saved only when a count, an address or a state has changed.
    pub(crate) fn keep_grant(&self, grant: &Grant) {
        let gist = |grant: &Grant| {
            (
                grant.host.clone(),
                grant
                    .remote
                    .iter()
                    .map(|replica| (replica.address, replica.state))
                    .collect::<Vec<_>>(),
            )
        };
        if self.grant_for(&grant.service).is_none_or(|kept| gist(&kept) != gist(grant)) {
            self.0.change(|accepted| {
                _ = accepted.grants.insert(grant.service.clone(), grant.clone())
            });
        }
    }

    pub(crate) async fn close(self) {
        self.0.close().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn version_1_opens_whole() {
        let store =
            Store::open(concat!(env!("CARGO_MANIFEST_DIR"), "/samples/state-v1.json").into())
                .unwrap();
        let inputs: Vec<Input> = store.inputs_for(&Name::sanitized("api")).collect();
        let [Input::Thresholds(thresholds), Input::Overrides(overrides)] = &inputs[..] else {
            panic!("{inputs:?}")
        };
        assert_eq!(
            (thresholds.version, thresholds.tuning.to_string()),
            (7, "headroom 1.25, hold 20s".to_owned())
        );
        assert!(
            overrides.orders.paused && overrides.orders.schedule[0].time_zone == "Europe/Vienna"
        );
    }
}
