//! What the columns of a table and the keys of a JSON log mean.

use crate::input::Unit;

/// Stems of the names of a timestamp, best first, and whether it marks a request's start.
const TIMES: [(&str, bool); 17] = [
    ("start_time", true),
    ("start_utc", true),
    ("arrival", true),
    ("arrival_time", true),
    ("msec", false),
    ("time", false),
    ("timestamp", false),
    ("time_stamp", false),
    ("time_iso8601", false),
    ("time_local", false),
    ("ts", false),
    ("datetime", false),
    ("date_time", false),
    ("date", false),
    ("unix", false),
    ("epoch", false),
    ("t", false),
];
/// Stems of the names of a latency, with the unit that the name's usual writer gives it.
const LATENCIES: [(&str, Option<Unit>); 8] = [
    ("request_time", Some(Unit::S)),
    ("elapsed", None),
    ("duration", None),
    ("latency", None),
    ("response_time", None),
    ("upstream_response_time", Some(Unit::S)),
    ("upstream_time", Some(Unit::S)),
    ("reqtime", Some(Unit::S)),
];
pub(super) const STATUSES: [&str; 3] = ["status", "response_code", "status_code"];

/// A field's position among the names, and the unit that its name states.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) index: usize,
    pub(super) unit: Option<Unit>,
}

pub(super) fn find(names: &[String], stem: &str) -> Option<Field> {
    names.iter().enumerate().find_map(|(index, name)| match Unit::split_name(name) {
        _ if name == stem => Some(Field { index, unit: None }),
        (found, unit) => (found == stem).then_some(Field { index, unit }),
    })
}

/// The timestamp, and whether its name says that it is a request's start.
pub(super) fn time(names: &[String]) -> Option<(Field, bool)> {
    TIMES.iter().find_map(|(stem, is_start)| Some((find(names, stem)?, *is_start)))
}

pub(super) fn latency(names: &[String]) -> Option<Field> {
    LATENCIES.iter().find_map(|(stem, usual)| {
        find(names, stem).map(|field| Field { unit: field.unit.or(*usual), ..field })
    })
}

/// Whether a request with this status took the time of ordinary work, unlike a refusal, a time-out or an upgrade.
pub(super) fn was_served(status: &str) -> bool {
    !matches!(status.parse::<u16>(), Ok(0..200 | 408 | 429 | 499..))
}
