//! Where every service sends its messages, rows and figures, and the clock that they share.

use std::{cell::Cell, sync::Arc};

use common::{bus::Bus, process::Boot};

use crate::{history::History, metrics::Metrics, recall::Recall};

pub(crate) struct Outlets {
    pub(crate) bus: Bus,
    pub(crate) history: History,
    pub(crate) recall: Recall,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) boot: Boot,
    /// Missed decisions that may still be asked for in this second. After an outage every service has
    /// some, and all at once would overflow the history's queue.
    backfill_allowance: Cell<usize>,
}

impl Outlets {
    pub(crate) fn new(bus: Bus, history: History, recall: Recall, metrics: Arc<Metrics>) -> Self {
        let backfill_allowance = Cell::new(history.room_for_backfill());
        Self { bus, history, recall, metrics, boot: Boot::now(), backfill_allowance }
    }

    /// Backfills pass through `recall` first, where the history's queue does not show them.
    pub(crate) fn renew_backfill_allowance(&self) {
        let room = if self.recall.is_idle() { self.history.room_for_backfill() } else { 0 };
        self.backfill_allowance.set(room);
    }

    pub(crate) fn allow_backfill(&self, decisions: usize) -> bool {
        let left = self.backfill_allowance.get().checked_sub(decisions);
        left.map(|left| self.backfill_allowance.set(left)).is_some()
    }
}
