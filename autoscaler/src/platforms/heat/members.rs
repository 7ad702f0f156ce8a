//! From a group's resources to the controller's view of its replicas.

use std::{collections::BTreeMap, time::Instant};

use common::{Name, message::ReplicaState};
use control::Target;
use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Resource {
    pub(super) resource_name: String,
    pub(super) parent_resource: Option<String>,
    physical_resource_id: Option<String>,
    resource_status: String,
}

impl Resource {
    fn state(&self) -> Option<ReplicaState> {
        let (action, progress) = self.resource_status.split_once('_')?;
        Some(match (action, progress) {
            ("DELETE", "COMPLETE") => return None,
            ("DELETE", _) => ReplicaState::Draining,
            ("INIT", _) | ("CREATE", "IN_PROGRESS" | "FAILED") => ReplicaState::Starting,
            ("SUSPEND", _) | (_, "FAILED") => ReplicaState::Unready,
            // Each resize updates the members that stay, and they serve on.
            _ => ReplicaState::Ready,
        })
    }
}

#[derive(Default)]
pub(super) struct MemberCensus {
    starting_since: BTreeMap<String, Instant>,
}

impl MemberCensus {
    /// A member's sidecar reports under its physical id.
    pub(super) fn count<'a>(&mut self, members: impl Iterator<Item = &'a Resource>) -> Target {
        let (before, mut target) = (std::mem::take(&mut self.starting_since), Target::default());
        for member in members {
            let Some(state) = member.state() else { continue };
            let since = before.get(&member.resource_name).copied();
            if member.resource_status == "CREATE_FAILED" {
                target.failed_starts += 1;
            } else if state == ReplicaState::Starting {
                let since = since.unwrap_or_else(Instant::now);
                self.starting_since.insert(member.resource_name.clone(), since);
            } else if let (ReplicaState::Ready, Some(since)) = (state, since) {
                target.startup_s = Some(since.elapsed().as_secs_f64());
            }
            let id = member.physical_resource_id.as_deref().filter(|id| !id.is_empty());
            target.members.insert(Name::sanitized(id.unwrap_or(&member.resource_name)), state);
            target.count(state);
        }
        target
    }
}
