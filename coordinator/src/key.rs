//! What tells one service from all others.

use common::{Name, message::Decision};
use serde::Deserialize;

/// The fields are named as the API's routes name their parameters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub(crate) struct ServiceKey {
    pub(crate) cluster: Name,
    pub(crate) service: Name,
}

impl ServiceKey {
    pub(crate) fn of(decision: &Decision) -> Self {
        Self { cluster: decision.cluster.clone(), service: decision.service.clone() }
    }
}
