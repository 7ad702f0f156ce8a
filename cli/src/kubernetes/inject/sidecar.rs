//! The sidecar's container, and the hook that drains it.

use common::Name;
use serde_json::{Value, json};

pub(super) const NAME: &str = "simuscale";
pub(super) const PROXY_PORT: u16 = 15_180;
const DRAIN_PORT: u16 = 15_181;
const METRICS_PORT: u16 = 15_182;
pub(super) const PORTS: [u16; 3] = [PROXY_PORT, DRAIN_PORT, METRICS_PORT];
/// Of the pod's grace period, this is left for the service to stop in.
const STOP_WITHIN_S: u32 = 10;
const SHORTEST_DRAIN_S: u32 = 5;

#[derive(clap::Args)]
pub(super) struct SidecarSettings {
    /// The image built from kubernetes/Containerfile
    #[arg(long, env = "SIMUSCALE_IMAGE")]
    image: String,
    /// The NATS server, as pods reach it
    #[arg(long, value_name = "URL", default_value = "nats://simuscale-nats.simuscale.svc:4222")]
    nats: String,
    /// A Secret in the workload's namespace, whose keys are variables such as SIMUSCALE_BUS__PASSWORD
    #[arg(long, value_name = "NAME")]
    nats_secret: Option<String>,
    /// The chart's `cluster` value
    #[arg(long, value_name = "NAME", default_value = "default")]
    cluster: Name,
}

/// What the sidecar stands in front of.
pub(super) struct Upstream {
    pub(super) port: u16,
    /// The name by which Services find the port. It moves to the sidecar.
    pub(super) port_name: String,
}

/// The port that an earlier run put this sidecar in front of.
pub(super) fn upstream_of(sidecar: &Value) -> Option<Upstream> {
    let mut arguments = sidecar["args"].as_array()?.iter().filter_map(Value::as_str);
    let port = arguments.find_map(|text| text.strip_prefix("--upstream=127.0.0.1:"))?;
    let port_name = sidecar["ports"][0]["name"].as_str()?.to_owned();
    Some(Upstream { port: port.parse().ok()?, port_name })
}

pub(super) fn container(
    settings: &SidecarSettings,
    scaler: &str,
    upstream: &Upstream,
    grace_s: u32,
) -> Value {
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let probe = |period_s: u32, failures: u32| {
        json!({
            "httpGet": {"path": "/healthz", "port": METRICS_PORT},
            "periodSeconds": period_s, "timeoutSeconds": 5, "failureThreshold": failures,
        })
    };
    // Kubernetes puts the namespace in, so one manifest serves any.
    let service = autoscaler::service_name("", scaler);
    let drain_s = grace_s.saturating_sub(STOP_WITHIN_S).max(SHORTEST_DRAIN_S);
    let mut container = json!({
        "name": NAME,
        "image": settings.image,
        "restartPolicy": "Always",
        "command": ["/simuscale-agent"],
        "args": [
            "sidecar",
            format!("--service=$(POD_NAMESPACE){service}"),
            "--node=$(POD_NAME)",
            format!("--cluster={}", settings.cluster),
            format!("--nats={}", settings.nats),
            format!("--listen=0.0.0.0:{PROXY_PORT}"),
            format!("--upstream=127.0.0.1:{}", upstream.port),
            format!("--drain-listen=0.0.0.0:{DRAIN_PORT}"),
            format!("--drain-timeout={drain_s}s"),
            format!("--metrics-listen=0.0.0.0:{METRICS_PORT}"),
        ],
        "env": [field("POD_NAME", "metadata.name"), field("POD_NAMESPACE", "metadata.namespace")],
        "ports": [{"name": upstream.port_name, "containerPort": PROXY_PORT}],
        "startupProbe": probe(1, 60),
        "readinessProbe": probe(10, 3),
        "livenessProbe": probe(10, 6),
        "resources": {"requests": {"cpu": "20m", "memory": "32Mi"}, "limits": {"memory": "256Mi"}},
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65_532,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    if let Some(secret) = &settings.nats_secret {
        container["envFrom"] = json!([{"secretRef": {"name": secret}}]);
    }
    container
}

/// For the service's container, which is told to stop before the sidecar is.
pub(super) fn drain_hook() -> Value {
    json!({"httpGet": {"path": "/drain", "port": DRAIN_PORT}})
}
