//! What the state files keep of a service.

use common::message::{Orders, TunedFor, Tuning};
use formats::history::PeriodTotals;
use serde::{Deserialize, Serialize};
use tuner::{Memory, Round};

/// An operator's standing orders, in `orders.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(super) version: u64,
    pub(super) orders: Orders,
    pub(super) pinned_tuning: Option<Tuning>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) pinned_for: Option<TunedFor>,
}

/// What a restarted coordinator knows of a service's tuning, in `tuning.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Remembered {
    /// What the memory, the last change and the earlier thresholds are for. Version 1 did not say.
    #[serde(default)]
    pub(super) tuned_for: Option<TunedFor>,
    pub(super) memory: Option<Memory>,
    pub(super) last_change: Option<ThresholdsChange>,
    /// Earlier thresholds to roll back to, oldest first.
    pub(super) earlier: Vec<Tuning>,
    /// The history has every decision of that boot up to this one.
    pub(super) stored_through: Option<DecisionId>,
    /// When it was last in shadow mode, and so had another autoscaler's count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) shadow_unix_s: Option<f64>,
    /// Its autoscaler no longer has it. The rest is kept for a day, in case it returns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_removed: bool,
}

/// A change of thresholds, and what has happened since.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ThresholdsChange {
    pub(super) unix_s: f64,
    /// The count at that time, which picks the rung that is shown.
    #[serde(default)]
    pub(super) replicas: u32,
    pub(super) round: Round,
    pub(super) since: PeriodTotals,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) rolled_back_unix_s: Option<f64>,
}

/// Stored as a pair.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "(u32, u64)", into = "(u32, u64)")]
pub(super) struct DecisionId {
    pub(super) boot_id: u32,
    pub(super) sequence: u64,
}

impl From<(u32, u64)> for DecisionId {
    fn from((boot_id, sequence): (u32, u64)) -> Self {
        Self { boot_id, sequence }
    }
}

impl From<DecisionId> for (u32, u64) {
    fn from(id: DecisionId) -> Self {
        (id.boot_id, id.sequence)
    }
}
