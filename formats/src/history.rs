//! A coordinator's history in SQLite. No other code knows its tables.

mod read;
mod rows;
mod schema;
mod write;

pub use read::{
    ChartSeries, EventPage, EventQuery, ServiceHistory, StoredService, TwinSeries, stored_services,
};
pub use rows::{
    EventKind, HistoryEvent, HistoryRow, PeriodTotals, RequestTotals, SeenSecond, TotalsSpan,
};
pub use write::{HistoryWriter, Retention, SAME_SECOND_S, is_damage, may_pass};

#[cfg(test)]
mod tests;
