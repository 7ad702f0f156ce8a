//! Which replicas are due to be replaced, and what follows when a successor fails.
//!
//! An old replica stays until a new one has passed a trial under real traffic. That is what tells
//! a faulty replica from a faulty dependency, and a good release from a bad one.

use std::time::{Duration, Instant};

use common::{
    config::ServiceConfig,
    message::{ReplicaState, Rollout},
};

use super::{launcher::Launcher, record::Record, replica::RunningReplica};

const FIRST_HEALING_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_HEALING_PAUSE: Duration = Duration::from_secs(300);

/// What replicas are started from and checked by.
pub(super) struct Release {
    pub(super) config: ServiceConfig,
    pub(super) launcher: Launcher,
}

#[derive(Default)]
pub(super) struct Succession {
    configured: Option<Release>,
    /// The last one that ran everywhere here. It is started instead while a rollout is stopped.
    fallback: Option<Release>,
    /// The last restart that was ordered; `None` until an autoscaler has been heard.
    pub(super) restart: Option<u64>,
    is_stopped: bool,
    /// Since when, and for how long, faulty replicas are left alone after a successor did no better.
    healing_pause: Option<(Instant, Duration)>,
}

impl Succession {
    /// Also gives a stopped rollout another try.
    pub(super) fn configure(&mut self, next: Option<Release>) {
        let before = std::mem::replace(&mut self.configured, next);
        self.fallback = self.fallback.take().or(before).filter(|_| self.configured.is_some());
        (self.is_stopped, self.healing_pause) = (false, None);
    }

    pub(super) fn hear_restart(&mut self, restart: u64, replicas: &mut [RunningReplica]) {
        if Some(restart) > self.restart {
            self.is_stopped &= self.restart.is_none();
            (self.restart, self.healing_pause) = (Some(restart), None);
        }
        for replica in replicas {
            replica.record.restart = replica.record.restart.or(self.restart);
        }
    }

    pub(super) fn release(&self) -> Option<&Release> {
        self.fallback.as_ref().filter(|_| self.is_stopped).or(self.configured.as_ref())
    }

    fn is_of_older_release(&self, record: &Record) -> bool {
        self.configured.as_ref().is_none_or(|release| release.launcher.recipe() != record.recipe)
            || record.restart.is_some_and(|restart| Some(restart) < self.restart)
    }

    pub(super) fn is_superseded(&self, replica: &RunningReplica) -> bool {
        !self.is_stopped && self.is_of_older_release(&replica.record)
    }

    pub(super) fn is_due(&self, replica: &RunningReplica) -> bool {
        let is_healing = self.healing_pause.is_none_or(|(since, pause)| since.elapsed() >= pause);
        self.is_superseded(replica) || is_healing && replica.fault().is_some()
    }

    pub(super) fn note_passed_trial(&mut self) {
        self.healing_pause = None;
    }

    /// Returns what follows from it, in words.
    pub(super) fn note_failed_trial(&mut self, replicas: &[RunningReplica]) -> String {
        if !self.is_stopped && self.rollout(replicas).outdated > 0 {
            self.is_stopped = true;
            return "the rollout is stopped, and the old replicas stay".to_owned();
        }
        let pause = self.healing_pause.map_or(FIRST_HEALING_PAUSE, |(_, pause)| 2 * pause);
        let pause = pause.min(LONGEST_HEALING_PAUSE);
        self.healing_pause = Some((Instant::now(), pause));
        format!("the cause may be shared, so nothing is replaced for {} s", pause.as_secs())
    }

    /// Once no older replica is left, there is nothing to stop for or to fall back on.
    pub(super) fn finish_if_done(&mut self, replicas: &[RunningReplica]) {
        if self.rollout(replicas).outdated == 0 && (!self.is_stopped || self.fallback.is_none()) {
            (self.fallback, self.is_stopped) = (None, false);
        }
    }

    pub(super) fn rollout(&self, replicas: &[RunningReplica]) -> Rollout {
        let is_outdated = |replica: &&RunningReplica| {
            replica.state != ReplicaState::Draining && self.is_of_older_release(&replica.record)
        };
        Rollout {
            restart: self.restart.unwrap_or(0),
            outdated: replicas.iter().filter(is_outdated).count() as u32,
            is_stopped: self.is_stopped,
        }
    }
}
