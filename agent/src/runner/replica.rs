//! One replica as the runner sees it.

use std::time::{Duration, Instant};

use common::message::{Doubt, ReplicaState};
use tokio_util::sync::CancellationToken;

use super::record::Record;

/// A shorter spell of failed checks is more likely overload, which passes.
const REPLACE_UNREADY_AFTER: Duration = Duration::from_secs(10);

pub(super) struct RunningReplica {
    pub(super) record: Record,
    pub(super) state: ReplicaState,
    /// When it entered that state.
    pub(super) since: Instant,
    pub(super) started: Instant,
    pub(super) is_adopted: bool,
    pub(super) startup_s: Option<f64>,
    /// The worst that a gateway holds against it.
    pub(super) doubt: Option<Doubt>,
    /// Started to replace another, and not yet shown to serve.
    pub(super) is_on_trial: bool,
    /// Draining, and found without a connection from anywhere.
    pub(super) is_unconnected: bool,
    pub(super) draining: CancellationToken,
    pub(super) stop: CancellationToken,
}

impl RunningReplica {
    pub(super) fn new(record: Record, is_adopted: bool) -> Self {
        let (now, is_draining) = (Instant::now(), record.is_draining);
        let mut replica = Self {
            record,
            state: ReplicaState::Starting,
            since: now,
            started: now,
            is_adopted,
            startup_s: None,
            doubt: None,
            is_on_trial: false,
            is_unconnected: false,
            draining: CancellationToken::new(),
            stop: CancellationToken::new(),
        };
        if is_draining {
            replica.drain();
        }
        replica
    }

    pub(super) fn enter(&mut self, state: ReplicaState) {
        (self.state, self.since) = (state, Instant::now());
    }

    pub(super) fn drain(&mut self) {
        // One that was never ready has no requests, unless it served the agent's earlier run.
        if self.state == ReplicaState::Starting && !self.is_adopted {
            self.stop.cancel();
        }
        if self.state != ReplicaState::Draining {
            self.enter(ReplicaState::Draining);
            (self.record.is_draining, self.is_on_trial) = (true, false);
            self.draining.cancel();
        }
    }

    pub(super) fn is_waiting_to_stop(&self) -> bool {
        self.state == ReplicaState::Draining && !self.stop.is_cancelled()
    }

    /// Why it should be replaced, whatever release it runs.
    pub(super) fn fault(&self) -> Option<&'static str> {
        match (self.state, self.doubt) {
            (ReplicaState::Unready, _) if self.since.elapsed() >= REPLACE_UNREADY_AFTER => {
                Some("keeps failing its readiness check")
            }
            (ReplicaState::Ready, Some(doubt @ (Doubt::Broken | Doubt::Silent))) => doubt.fault(),
            _ => None,
        }
    }

    /// Why it is no better than the replica that it was to replace.
    pub(super) fn trial_failure(&self) -> Option<&'static str> {
        match self.doubt {
            Some(Doubt::NeverServed) => Some("fails every request"),
            doubt => doubt.and_then(Doubt::fault).or(self.fault()),
        }
    }
}
