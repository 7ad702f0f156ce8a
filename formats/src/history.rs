//! A coordinator's history in SQLite. No other code knows its tables.

mod packed_rates;
mod read;
mod retention;
mod roll_up;
mod rows;
mod schema;
mod write;

pub use read::{
    ChartSeries, EventPage, EventQuery, ServiceHistory, StoredService, TwinSeries, stored_services,
};
pub use retention::{LEAST_SECONDS_KEPT_S, Pruned, Retention};
pub use rows::{
    EventKind, HistoryEvent, HistoryRow, PeriodTotals, RequestTotals, SeenSecond, TotalsSpan,
};
pub use write::{HistoryWriter, SAME_SECOND_S, is_damage, may_pass};

#[cfg(test)]
mod tests;
