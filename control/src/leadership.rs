//! Which of a cluster's autoscalers writes. No rule here compares two clocks.

use common::message::Stamp;

const LEASE_TRUSTED_FOR_S: f64 = 6.0;
const LEASE_TAKEN_OVER_AFTER_S: f64 = 8.0;
const RIVAL_SILENT_AFTER_S: f64 = 5.0;
/// An autoscaler that has published this many statuses does not yield to a newcomer.
const ESTABLISHED_STATUSES: u64 = 4;

/// A lease on a register with compare-and-set. The holder rewrites it each second, and a standby
/// takes it once it has watched one revision stand for longer than the holder trusts it.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeaseClaim {
    revision: u64,
    watched_since_s: f64,
    held_until_s: f64,
}

impl LeaseClaim {
    /// Whether to try to overwrite the revision just read. `is_open` if it is empty or ours.
    pub fn may_write(&mut self, now_s: f64, revision: u64, is_open: bool) -> bool {
        if revision != self.revision {
            (self.revision, self.watched_since_s) = (revision, now_s);
        }
        if !is_open {
            self.held_until_s = 0.0;
        }
        is_open || now_s - self.watched_since_s >= LEASE_TAKEN_OVER_AFTER_S
    }

    /// A write that was begun at `asked_s` has succeeded.
    pub fn wrote(&mut self, asked_s: f64) {
        self.held_until_s = asked_s + LEASE_TRUSTED_FOR_S;
    }

    pub fn is_held(&self, now_s: f64) -> bool {
        now_s < self.held_until_s
    }
}

/// Without a lease a second autoscaler is a mistake, but a harmless one: it stands by for as long
/// as it hears the first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rivalry {
    /// Published since it last yielded.
    statuses: u64,
    yielded_s: Option<f64>,
}

impl Rivalry {
    /// The sequence number for our next cluster status.
    pub fn next_status(&mut self) -> u64 {
        self.statuses += 1;
        self.statuses
    }

    /// Takes the stamp of a status of this cluster, which may be our own.
    pub fn hear(&mut self, now_s: f64, own_boot_id: u32, stamp: Stamp) {
        let rank = |statuses: u64, boot_id: u32| (statuses >= ESTABLISHED_STATUSES, boot_id);
        let is_outranked = !self.is_leading(now_s)
            || rank(stamp.sequence, stamp.boot_id) > rank(self.statuses, own_boot_id);
        if stamp.boot_id != own_boot_id && is_outranked {
            *self = Self { statuses: 0, yielded_s: Some(now_s) };
        }
    }

    pub fn is_leading(&self, now_s: f64) -> bool {
        self.yielded_s.is_none_or(|at_s| now_s - at_s >= RIVAL_SILENT_AFTER_S)
    }
}
