//! What the columns of a table and the keys of a log mean, going by their names.

use common::route::path_in;

use crate::input::Unit;

/// Stems of the names of a timestamp, best first, and whether it marks a request's start.
pub(super) const TIMES: [(&str, bool); 24] = [
    ("start_time", true),
    ("start_utc", true),
    ("started_at", true),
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
    ("asctime", false),
    ("time_utc", false),
    ("timestamp_utc", false),
    ("start", true),
    ("end_time", false),
    ("finished_at", false),
];
/// Stems of the names of a latency, best first, with the unit that nginx gives those that are its own.
pub(super) const LATENCIES: [(&str, Option<Unit>); 19] = [
    ("request_time", Some(Unit::S)),
    ("rt", Some(Unit::S)),
    ("reqtime", Some(Unit::S)),
    ("req_time", Some(Unit::S)),
    ("elapsed", None),
    ("duration", None),
    ("latency", None),
    ("response_time", None),
    ("responsetime", None),
    ("request_duration", None),
    ("response_latency", None),
    ("elapsed_time", None),
    ("time_taken", None),
    ("took", None),
    ("latency_human", None),
    ("process_time", None),
    ("upstream_response_time", Some(Unit::S)),
    ("upstream_time", Some(Unit::S)),
    ("urt", Some(Unit::S)),
];
pub(super) const STATUSES: [&str; 8] = [
    "status",
    "response_code",
    "status_code",
    "http_status",
    "http_status_code",
    "response_status",
    "sc_status",
    "statuscode",
];
/// Names of a field that says which service a request went to, best first.
pub(super) const SERVICES: [&str; 14] = [
    "proxy_upstream_name",
    "upstream_cluster",
    "destination_service_name",
    "destination_service",
    "destination_workload",
    "exported_service",
    "service",
    "service_name",
    "backend",
    "backend_name",
    "ingress",
    "app",
    "vhost",
    "server_name",
];

/// How the names of a field end that holds a request's path, in any case.
const PATHS: [&str; 7] = ["request", "path", "uri", "url", "uri-stem", "uri_stem", "route"];

/// The path that a request asked for: by its field's name, or else the first value that can only be one.
pub(super) fn path<'a>(
    mut fields: impl Iterator<Item = (&'a str, &'a str)> + Clone,
) -> Option<&'a str> {
    let is_named = |name: &str| {
        let name = name.to_lowercase();
        PATHS.iter().any(|end| name.ends_with(end)) && !name.contains("refer")
    };
    let by_name = fields.clone().filter(|field| is_named(field.0)).find_map(|it| path_in(it.1));
    by_name.or_else(|| fields.find_map(|it| path_in(it.1).filter(|_| !it.1.starts_with("http"))))
}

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

/// The latency, and the unit that its name usually has.
pub(super) fn latency(names: &[String]) -> Option<(Field, Option<Unit>)> {
    LATENCIES.iter().find_map(|(stem, usual)| Some((find(names, stem)?, *usual)))
}

/// Whether a request with this status took the time of ordinary work, unlike a refusal, a time-out or an upgrade.
pub(super) fn was_served(status: &str) -> bool {
    !matches!(status.parse::<f64>().map(|code| code as i32), Ok(..200 | 408 | 429 | 460 | 499..))
}
