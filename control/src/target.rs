//! The scaled thing, as its platform reports it.

use std::collections::BTreeMap;

use common::{
    Name,
    message::{Counts, ReplicaState, Rollout, Suspect},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// The count that the platform holds; `None` where only we can set one.
    pub desired: Option<u32>,
    pub counts: Counts,
    /// Replicas by the name that their sidecars report under. Empty where the platform cannot tell.
    pub members: BTreeMap<Name, ReplicaState>,
    /// The start-up time of a replica that has become ready since the last `Target`.
    pub startup_s: Option<f64>,
    /// Replicas in a row that failed before they were ready.
    pub failed_starts: u32,
    /// Wanted replicas that fit nowhere.
    pub unplaced: u32,
    /// Another autoscaler that manages the target, by kind and name.
    pub owner: Option<String>,
    /// KEDA writes the count that we serve it, so it is ours though we write nothing.
    #[serde(default)]
    pub is_relayed: bool,
    /// How often someone else has changed `desired` while we watched.
    pub foreign_writes: u32,
    /// The replicas that gateways have found at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faulty: Vec<Suspect>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
}

impl Target {
    /// Adds one replica to `counts`.
    pub fn count(&mut self, state: ReplicaState) {
        *match state {
            ReplicaState::Starting => &mut self.counts.starting,
            ReplicaState::Ready => &mut self.counts.ready,
            ReplicaState::Unready => &mut self.counts.unready,
            ReplicaState::Draining => &mut self.counts.draining,
        } += 1;
    }
}
