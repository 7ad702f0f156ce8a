//! Which of a cluster's autoscalers writes.
//!
//! With `autoscaler.lease` it is the holder of a JetStream lease. Without, a second autoscaler is
//! a mistake, but a harmless one: it stands by for as long as it hears the first.

use common::{bus::Bus, config::Config, message::Stamp, process::Boot};

use crate::lease::Lease;

const RIVAL_SILENT_AFTER_S: f64 = 5.0;
/// An autoscaler that has published this many statuses does not yield to a newcomer.
const ESTABLISHED_STATUSES: u64 = 4;

pub(crate) struct Election {
    lease: Option<Lease>,
    boot: Boot,
    /// Published since it last yielded.
    statuses: u64,
    yielded_s: Option<f64>,
}

impl Election {
    pub(crate) fn new(config: &Config, bus: &Bus, boot: Boot) -> Self {
        let client = bus.nats_client().filter(|_| config.autoscaler.lease);
        let lease = client.map(|client| Lease::contend(client.clone(), config, boot));
        Self { lease, boot, statuses: 0, yielded_s: None }
    }

    pub(crate) fn next_stamp(&mut self) -> Stamp {
        self.statuses += 1;
        self.boot.stamp(self.statuses)
    }

    /// Takes the stamp of a status of this cluster, which may be our own.
    pub(crate) fn hear(&mut self, now_s: f64, stamp: Stamp) {
        let rank = |statuses: u64, boot_id: u32| (statuses >= ESTABLISHED_STATUSES, boot_id);
        let is_standing_by = self.yielded_s.is_some_and(|at_s| now_s - at_s < RIVAL_SILENT_AFTER_S);
        if stamp.boot_id != self.boot.id
            && (is_standing_by
                || rank(stamp.sequence, stamp.boot_id) > rank(self.statuses, self.boot.id))
        {
            (self.yielded_s, self.statuses) = (Some(now_s), 0);
        }
    }

    pub(crate) fn is_leading(&self, now_s: f64) -> bool {
        match &self.lease {
            Some(lease) => lease.is_held(now_s),
            None => self.yielded_s.is_none_or(|at_s| now_s - at_s >= RIVAL_SILENT_AFTER_S),
        }
    }

    /// Lets a standby take over at once.
    pub(crate) async fn resign(self) {
        if let Some(lease) = self.lease {
            lease.release().await;
        }
    }
}
