//! What the labels of a latency histogram's series say, where no convention is known for it.

/// The labels in which exporters put a status, each with the values that the proxy would count as failures.
/// A `.` in a value stands for any character.
pub const FAILURES: [(&[&str], &[&str]); 2] = [
    (
        &[
            "code",
            "status",
            "status_code",
            "response_code",
            "http_status_code",
            "http_response_status_code",
        ],
        &["0", "429", "499", "5.."],
    ),
    (
        &["grpc_response_status", "grpc_status", "grpc_code", "rpc_grpc_status_code"],
        &[
            "2",
            "4",
            "8",
            "12",
            "13",
            "14",
            "15",
            "Unknown",
            "DeadlineExceeded",
            "ResourceExhausted",
            "Unimplemented",
            "Internal",
            "Unavailable",
            "DataLoss",
        ],
    ),
];

/// The labels in which exporters put a path, and the paths that scrapers and probes ask for, but no client.
pub const PATH_LABELS: [&str; 6] = ["uri", "path", "handler", "route", "http_route", "endpoint"];
pub const OPERATIONAL_PATHS: [&str; 9] = [
    "/metrics",
    "/health",
    "/healthz",
    "/livez",
    "/ready",
    "/readyz",
    "/actuator/prometheus",
    "/actuator/health",
    "/actuator/health/**",
];
