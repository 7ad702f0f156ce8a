//! What an autoscaler must not forget: the thresholds and orders that it last accepted.

use std::{collections::BTreeMap, path::PathBuf};

use common::{
    Name,
    message::{Grant, Overrides, Thresholds},
    state::{Saver, StateFile},
};
use control::Input;
use serde::{Deserialize, Serialize};

const STATE_VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Accepted {
    thresholds: BTreeMap<Name, Thresholds>,
    overrides: BTreeMap<Name, Overrides>,
    #[serde(default)]
    grants: BTreeMap<Name, Grant>,
}

pub(crate) struct Store(Saver<Accepted>);

impl Store {
    pub(crate) fn open(path: PathBuf) -> anyhow::Result<Self> {
        StateFile::new(path, STATE_VERSION).open().map(Self)
    }

    /// The inputs that bring a new controller to where the last one was.
    pub(crate) fn inputs_for(&self, service: &Name) -> impl Iterator<Item = Input> + use<> {
        self.0.read(|accepted| {
            let thresholds = accepted
                .thresholds
                .get(service)
                .cloned()
                .map(|thresholds| Input::Thresholds(Box::new(thresholds)));
            thresholds
                .into_iter()
                .chain(accepted.overrides.get(service).cloned().map(Input::Overrides))
        })
    }

    pub(crate) fn keep_thresholds(&self, thresholds: Thresholds) {
        self.0.change(|accepted| {
            _ = accepted.thresholds.insert(thresholds.service.clone(), thresholds)
        });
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
