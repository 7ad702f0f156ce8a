//! From a workload's pods to the controller's view of its replicas.

use std::collections::{BTreeMap, BTreeSet};

use common::{Name, message::ReplicaState};
use control::Target;
use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

/// The kubelet first sets Ready to false as it starts a pod. A later change means it had been true.
const FIRST_STATUS_WITHIN_S: i64 = 10;
const LONGEST_STARTUP_S: i64 = 3_600;
/// Why a container waits in a start that is going well.
const ORDINARY_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PodFacts {
    name: Name,
    has_ended: bool,
    is_deleted: bool,
    is_unschedulable: bool,
    created_s: i64,
    ready_since_s: Option<i64>,
    has_lost_readiness: bool,
    /// Restarts, or 1 while a container cannot even be made.
    failures: u32,
}

impl PodFacts {
    pub(super) fn of(pod: &DynamicObject) -> Self {
        let status = &pod.data["status"];
        let list = |key: &str| status[key].as_array().into_iter().flatten();
        let condition =
            |name: &str| list("conditions").find(|it| it["type"] == name).unwrap_or(&Value::Null);
        let is_ready = condition("Ready")["status"] == "True";
        let changed_s = unix_s(&condition("Ready")["lastTransitionTime"]);
        let created_s = pod.creation_timestamp().map_or(0, |time| time.0.as_second());
        let started_s = unix_s(&status["startTime"]);
        let containers = list("containerStatuses").chain(list("initContainerStatuses"));
        Self {
            name: Name::sanitized(&pod.name_any()),
            has_ended: matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")),
            is_deleted: pod.metadata.deletion_timestamp.is_some(),
            is_unschedulable: condition("PodScheduled")["status"] == "False",
            created_s,
            ready_since_s: is_ready.then_some(changed_s.unwrap_or(created_s)),
            has_lost_readiness: !is_ready
                && changed_s.zip(started_s).is_some_and(|(at, of)| at - of > FIRST_STATUS_WITHIN_S),
            failures: containers.map(failures).max().unwrap_or(0),
        }
    }
}

fn unix_s(time: &Value) -> Option<i64> {
    Some(time.as_str()?.parse::<Timestamp>().ok()?.as_second())
}

fn failures(container: &Value) -> u32 {
    let reason = container["state"]["waiting"]["reason"].as_str();
    let is_stuck = reason.is_some_and(|reason| !ORDINARY_WAITS.contains(&reason));
    let restarts = container["restartCount"].as_u64().and_then(|count| count.try_into().ok());
    restarts.unwrap_or(0u32).max(is_stuck.into())
}

/// Remembers which pods have been ready, since a pod's status does not say.
#[derive(Default)]
pub(super) struct PodCensus {
    /// By uid; `None` before the first count.
    once_ready: Option<BTreeSet<String>>,
}

impl PodCensus {
    pub(super) fn count(&mut self, pods: &BTreeMap<String, PodFacts>) -> Target {
        let (before, mut once_ready) = (self.once_ready.take(), BTreeSet::new());
        let mut target = Target::default();
        let newest_success_s =
            pods.values().filter(|pod| pod.ready_since_s.is_some()).map(|pod| pod.created_s).max();
        for (uid, pod) in pods.iter().filter(|(_, pod)| !pod.has_ended) {
            let was_ready = before.as_ref().is_some_and(|before| before.contains(uid));
            let state = match pod.ready_since_s {
                _ if pod.is_deleted => ReplicaState::Draining,
                Some(_) => ReplicaState::Ready,
                None if was_ready || pod.has_lost_readiness => ReplicaState::Unready,
                None => ReplicaState::Starting,
            };
            if matches!(state, ReplicaState::Ready | ReplicaState::Unready) {
                once_ready.insert(uid.clone());
            }
            // A pod that was ready before we first looked may have been unready in between, so
            // its times do not show how long a start takes.
            if let Some(ready_s) = pod.ready_since_s.filter(|_| before.is_some() && !was_ready) {
                // The server's times are whole seconds.
                let startup_s = (ready_s - pod.created_s).clamp(1, LONGEST_STARTUP_S);
                target.startup_s = Some(startup_s as f64);
            }
            if state == ReplicaState::Starting {
                target.unplaced += u32::from(pod.is_unschedulable);
                if newest_success_s.is_none_or(|success_s| pod.created_s >= success_s) {
                    target.failed_starts = target.failed_starts.saturating_add(pod.failures);
                }
            }
            target.count(state);
            target.members.insert(pod.name.clone(), state);
        }
        self.once_ready = Some(once_ready);
        target
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn time(second: u32) -> String {
        format!("2026-01-01T00:00:{second:02}Z")
    }

    fn pod(name: &str, created_s: u32, mut status: Value) -> (String, PodFacts) {
        status["startTime"] = time(created_s).into();
        let metadata = json!({"name": name, "creationTimestamp": time(created_s)});
        let pod = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
        (name.to_owned(), PodFacts::of(&pod))
    }

    fn ready(status: &str, since_s: u32) -> Value {
        json!({"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": time(since_s)}]})
    }

    fn waiting(reason: &str, restarts: u32) -> Value {
        json!({"containerStatuses": [{"restartCount": restarts, "state": {"waiting": {"reason": reason}}}]})
    }

    #[test]
    fn a_pod_that_was_ready_is_unready_and_not_starting() {
        let mut census = PodCensus::default();
        let mut state = |status| {
            let target = census.count(&[pod("a", 0, status)].into());
            (target.members.into_values().next().unwrap(), target.startup_s)
        };
        assert_eq!(state(ready("False", 0)), (ReplicaState::Starting, None));
        assert_eq!(state(ready("True", 4)), (ReplicaState::Ready, Some(4.0)));
        assert_eq!(state(ready("False", 6)), (ReplicaState::Unready, None));
        assert_eq!(state(ready("True", 50)), (ReplicaState::Ready, None));
        let after_our_restart =
            PodCensus::default().count(&[pod("a", 0, ready("False", 40))].into());
        assert_eq!(after_our_restart.counts.unready, 1);
    }

    #[test]
    fn starts_count_as_failed_until_a_newer_pod_succeeds() {
        let mut pods = BTreeMap::from([
            pod("old", 0, ready("True", 2)),
            pod("crashing", 10, waiting("CrashLoopBackOff", 2)),
            pod("no-image", 10, waiting("ImagePullBackOff", 0)),
            pod("fine", 10, waiting("ContainerCreating", 0)),
            pod("evicted", 10, json!({"phase": "Failed"})),
            pod(
                "no-room",
                10,
                json!({"conditions": [{"type": "PodScheduled", "status": "False"}]}),
            ),
        ]);
        let target = PodCensus::default().count(&pods);
        assert_eq!((target.failed_starts, target.unplaced, target.counts.starting), (3, 1, 4));
        pods.extend([pod("new", 20, ready("True", 22))]);
        assert_eq!(PodCensus::default().count(&pods).failed_starts, 0);
    }
}
