//! The sidecar's container, and the hook that drains it.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use common::{Name, units::Seconds};
use planner::yaml;
use serde_json::{Value, json};

use super::resources::SidecarResources;
use crate::kubernetes::manifest::items;

pub(super) const NAME: &str = "simuscale";
pub(super) const PROXY_PORT: u16 = 15_180;
const DRAIN_PORT: u16 = 15_181;
const METRICS_PORT: u16 = 15_182;
pub(super) const PORTS: [u16; 3] = [PROXY_PORT, DRAIN_PORT, METRICS_PORT];
const DEFAULT_NATS: &str = "nats://simuscale-nats.simuscale.svc:4222";
const DEFAULT_GRACE_S: u32 = 30;
/// Of the pod's grace period, this is left for the service to stop in.
const STOP_WITHIN_S: u32 = 10;
const SHORTEST_DRAIN_S: u32 = 5;

#[derive(clap::Args)]
pub(super) struct SidecarSettings {
    /// The image built from kubernetes/Containerfile
    #[arg(long, env = "SIMUSCALE_IMAGE")]
    image: String,
    /// The NATS server, as pods reach it [default: nats://simuscale-nats.simuscale.svc:4222]
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
    /// A Secret in the workload's namespace, whose keys are variables such as SIMUSCALE_BUS__PASSWORD
    #[arg(long, value_name = "NAME")]
    nats_secret: Option<String>,
    /// The chart's `cluster` value [default: default]
    #[arg(long, value_name = "NAME")]
    cluster: Option<Name>,
    /// How long a request may wait for its response headers [default: as long as it likes]
    #[arg(long)]
    timeout: Option<Seconds>,
    /// A path of the resource's slo.ignore that names an id, or may be lost among many routes; may be repeated
    #[arg(long, value_name = "PATH", value_delimiter = ',', value_parser = ignored_path)]
    ignore: Vec<String>,
    /// 0.0.0.0 for nodes whose kernel has no IPv6 [default: ::, which takes IPv4 too]
    #[arg(long, value_name = "ADDRESS")]
    bind: Option<IpAddr>,
    #[command(flatten)]
    resources: SidecarResources,
}

/// As a container's argument, in which Kubernetes would take `$` for the start of a variable.
fn ignored_path(text: &str) -> Result<String, String> {
    common::route::check_patterns(&[text.to_owned()]).map(|()| text.replace('$', "$$"))
}

pub(super) struct Sidecar {
    pub(super) container: Value,
    /// The URLs that it reports to.
    pub(super) nats: String,
}

/// The sidecar's command line. It begins as the earlier run's, so what nobody sets is kept.
struct Arguments(Vec<String>);

impl Arguments {
    fn of(container: &Value) -> Self {
        Self(items(&container["args"]).filter_map(Value::as_str).map(Into::into).collect())
    }

    fn get(&self, flag: &str) -> Option<&str> {
        self.0.iter().find_map(|argument| argument.strip_prefix(flag)?.strip_prefix('='))
    }

    fn set(&mut self, flag: &str, value: impl std::fmt::Display) {
        let prefix = format!("{flag}=");
        let argument = format!("{prefix}{value}");
        match self.0.iter_mut().find(|argument| argument.starts_with(&prefix)) {
            Some(earlier) => *earlier = argument,
            None => self.0.push(argument),
        }
    }

    fn add(&mut self, word: &str) {
        if !self.0.iter().any(|argument| argument == word) {
            self.0.push(word.to_owned());
        }
    }
}

/// The port that this container stands in front of, if it is our sidecar.
pub(super) fn upstream_port(container: &Value) -> Option<u16> {
    (container["name"] == NAME).then_some(())?;
    Arguments::of(container).get("--upstream")?.rsplit_once(':')?.1.parse().ok()
}

impl SidecarSettings {
    fn arguments(&self, earlier: &Value, scaler: &str, port: u16, grace_s: u32) -> Arguments {
        let mut arguments = Arguments::of(earlier);
        // Version 0.1 had no --bind, so its 0.0.0.0 was nobody's choice.
        let is_chosen = earlier["ports"].is_null();
        let listen = arguments.get("--listen").and_then(|text| text.parse::<SocketAddr>().ok());
        let bind = self.bind.or(listen.filter(|_| is_chosen).map(|listen| listen.ip()));
        let at = |port| SocketAddr::new(bind.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port);
        arguments.add("sidecar");
        // Kubernetes puts the namespace in, so one manifest serves any.
        let service = autoscaler::service_name("", scaler);
        arguments.set("--service", format!("$(POD_NAMESPACE){service}"));
        arguments.set("--node", "$(POD_NAME)");
        for (flag, given, default) in [
            ("--cluster", self.cluster.as_ref().map(ToString::to_string), Some("default")),
            ("--nats", self.nats.clone(), Some(DEFAULT_NATS)),
            ("--timeout", self.timeout.map(|timeout| timeout.to_string()), None),
            ("--ignore", (!self.ignore.is_empty()).then(|| self.ignore.join(",")), None),
        ] {
            if let Some(value) = given.or(arguments.get(flag).or(default).map(Into::into)) {
                arguments.set(flag, value);
            }
        }
        arguments.set("--listen", at(PROXY_PORT));
        // Through loopback, every client would get what the service trusts only localhost with.
        arguments.set("--upstream", format!("$(POD_IP):{port}"));
        arguments.set("--drain-listen", at(DRAIN_PORT));
        let drain_s = grace_s.saturating_sub(STOP_WITHIN_S).max(SHORTEST_DRAIN_S);
        arguments.set("--drain-timeout", format!("{drain_s}s"));
        arguments.set("--metrics-listen", at(METRICS_PORT));
        arguments.add("--detect-bypass");
        arguments
    }
}

impl Sidecar {
    /// `earlier` is the container that an earlier run added, or null. `pod` is without it.
    pub(super) fn new(
        settings: &SidecarSettings,
        earlier: &Value,
        scaler: &str,
        port: u16,
        pod: &Value,
    ) -> anyhow::Result<Self> {
        let grace_s = yaml::count(pod, "terminationGracePeriodSeconds")?.unwrap_or(DEFAULT_GRACE_S);
        let arguments = settings.arguments(earlier, scaler, port, grace_s);
        let fields = [
            ("POD_NAME", "metadata.name"),
            ("POD_NAMESPACE", "metadata.namespace"),
            ("POD_IP", "status.podIP"),
        ];
        let ours = fields.map(
            |(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}),
        );
        let added =
            items(&earlier["env"]).filter(|it| fields.iter().all(|(name, _)| it["name"] != *name));
        let probe = |period_s: u32, failures: u32| {
            json!({
                "httpGet": {"path": "/healthz", "port": METRICS_PORT},
                "periodSeconds": period_s, "timeoutSeconds": 5, "failureThreshold": failures,
            })
        };
        let mut container = json!({
            "name": NAME,
            "image": settings.image,
            "restartPolicy": "Always",
            "command": ["/simuscale-agent"],
            "args": arguments.0,
            "env": ours.iter().chain(added).collect::<Vec<_>>(),
            "startupProbe": probe(1, 60),
            "readinessProbe": probe(10, 3),
            "livenessProbe": probe(10, 6),
            "resources": settings.resources.for_pod(pod, earlier)?,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 65_532,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        });
        for key in ["envFrom", "volumeMounts", "imagePullPolicy"] {
            if let Some(kept) = earlier.get(key) {
                container[key] = kept.clone();
            }
        }
        if let Some(secret) = &settings.nats_secret {
            container["envFrom"] = json!([{"secretRef": {"name": secret}}]);
        }
        Ok(Self { container, nats: arguments.get("--nats").unwrap_or(DEFAULT_NATS).to_owned() })
    }
}

/// For the service's container, which is told to stop before the sidecar is.
pub(super) fn drain_hook() -> Value {
    json!({"httpGet": {"path": "/drain", "port": DRAIN_PORT}})
}
