//! Refuses a port that the manifest shows not to speak plain HTTP, which is all that the sidecar forwards.

use anyhow::bail;
use serde_json::Value;

use super::WITHOUT_SIDECAR;

/// As meshes read them from a port's `appProtocol`, or from its name up to the first dash.
const OTHER_PROTOCOLS: [&str; 15] = [
    "https",
    "tls",
    "ssl",
    "grpcs",
    "wss",
    "mysql",
    "postgres",
    "postgresql",
    "mongo",
    "mongodb",
    "redis",
    "memcached",
    "amqp",
    "kafka",
    "mqtt",
];

/// `key` is where `port` names its protocol, and `owner` is the container or Service that has it.
pub(super) fn ensure_plain_http(port: &Value, key: &str, owner: &str) -> anyhow::Result<()> {
    let given = port[key].as_str().unwrap_or_default();
    let lower = given.to_lowercase();
    let protocol = lower.trim_start_matches("kubernetes.io/").split('-').next();
    if protocol.is_some_and(|protocol| OTHER_PROTOCOLS.contains(&protocol)) {
        bail!(
            "{owner} gives the port the {key} `{given}`, and the sidecar forwards only plain HTTP. \
             If that is what it speaks, change the {key}; else {WITHOUT_SIDECAR}"
        );
    }
    Ok(())
}

/// `action` is a probe's or a hook's, on the service's port.
pub(super) fn ensure_plain_probe(action: &Value, handler: &str) -> anyhow::Result<()> {
    if action["scheme"] == "HTTPS" {
        bail!(
            "its {handler} speaks HTTPS to the port, and the sidecar forwards only plain HTTP; {WITHOUT_SIDECAR}"
        );
    }
    Ok(())
}
