//! The formats that are known by their whole shape. One more is an entry here and a file in `samples/`.

use crate::input::Unit;

pub(super) struct Format {
    pub(super) name: &'static str,
    /// Layouts of a line of text, in the spelling of `Template::from_catalog`.
    pub(super) layouts: &'static [&'static str],
    /// Or sets of keys, one of which a JSON, W3C or `key=value` line has in full. `key=value` asks for that value.
    pub(super) keys: &'static [&'static [&'static str]],
    /// The timestamp, whose parts are joined. If the line lacks it, one is looked for.
    pub(super) time: &'static [&'static str],
    pub(super) marks_end: bool,
    /// The latency, whose parts are added up.
    pub(super) latency: &'static [&'static str],
    pub(super) unit: Unit,
    pub(super) status: &'static str,
    /// The first of these that is filled names the service.
    pub(super) service: &'static [&'static str],
    pub(super) aside: &'static [Rule],
}

/// Rows whose field matches the pattern are not the service's requests. Later rules are for rows less like one.
///
/// In a format's own rules, a field that only some lines have is `-` in the others.
pub(super) struct Rule {
    pub(super) field: &'static str,
    pub(super) pattern: &'static str,
    pub(super) what: &'static str,
}

const fn rule(field: &'static str, pattern: &'static str, what: &'static str) -> Rule {
    Rule { field, pattern, what }
}

const OUTBOUND: &str = "outbound calls";
const UNROUTED: &str = "requests that the proxy answered itself";

/// The user agents of health checks.
pub(super) const PROBERS: &str = "kube-probe/|ELB-HealthChecker/|GoogleHC/|Route53-Health-Check|Consul Health Check|Envoy/HC|Prometheus/[0-9]";

/// For every format that has the field.
pub(super) const COMMON_RULES: [Rule; 9] = [
    rule("upstream_cluster", r"^outbound[|_]|^PassthroughCluster", OUTBOUND),
    rule("direction", "(?i)^(out|egress)", OUTBOUND),
    rule("span_kind", "(?i)client$", OUTBOUND),
    rule("upstream_cluster", "^(-|BlackHoleCluster|agent|prometheus_stats);?$", UNROUTED),
    rule("termination_state", "^(PR|LR|PT|[Cc]R)", UNROUTED),
    rule("proxy_upstream_name", "^(upstream-default-backend|internal|-|)$", UNROUTED),
    rule("request", r"^OPTIONS \* HTTP/1\.0$", "the server's calls to itself"),
    rule("request", "^- - -", "TCP connections"),
    rule("method", "^-$", "TCP connections"),
];

const PLAIN: Format = Format {
    name: "",
    layouts: &[],
    keys: &[],
    time: &["time"],
    marks_end: true,
    latency: &["duration"],
    unit: Unit::Ms,
    status: "status",
    service: &[],
    aside: &[],
};

pub(super) const FORMATS: [Format; 16] = [
    Format {
        name: "an ingress-nginx log",
        layouts: &[
            r#"<_> - [<_>] - <_> [<time_local>] "<request>" <#status> <#_> <_> <_> <#_> <#request_time> [<proxy_upstream_name>]"#,
            r#"<_>[<time_local>] "<request>" <#status> <#_> <_> <_> <#_> <#request_time> [<proxy_upstream_name>]<?> [<_>] <_> <_> <upstream_response_time>"#,
        ],
        time: &["time_local"],
        latency: &["request_time"],
        unit: Unit::S,
        service: &["proxy_upstream_name"],
        ..PLAIN
    },
    Format {
        name: "an Envoy or Istio log",
        layouts: &[
            r#"<_>[<@start_time>] "<request>" <#response_code> <!_> <#_> <#_> <#duration> <#upstream_service_time><?> "<_>" "<_>" "<_>" "<authority>""#,
            r#"<_>[<@start_time>] "<request>" <#response_code> <!_> <!_> <!_> <!_> <#_> <#_> <#duration> <#upstream_service_time><?> <_> <_> <_> <authority> <_> <upstream_cluster>"#,
            r#"<_>[<@start_time>] "<request>" <#response_code> <!_> "<_>" "<_>" <#_> <#_> <#duration> <#upstream_service_time><?> <_> <_> <_> <authority> <_> <upstream_cluster>"#,
            r#"<_>[<@start_time>] "<request>" <#response_code> <!_> "<_>" <#_> <#_> <#duration> <#upstream_service_time><?> <_> <_> <_> <authority> <_> <upstream_cluster>"#,
        ],
        keys: &[&["duration", "response_flags"], &["duration", "response_code", "start_time"]],
        time: &["start_time"],
        marks_end: false,
        status: "response_code",
        service: &["upstream_cluster", "authority", ":authority"],
        ..PLAIN
    },
    Format {
        name: "an HAProxy log",
        layouts: &[
            r#"<_>[<tr>] <frontend> <backend>/<server> <#TR>/<#Tw>/<#Tc>/<#Tr>/<#Ta> <#status> <#_> <_> <_> <termination_state><?> <_>"<request>""#,
        ],
        time: &["tr"],
        marks_end: false,
        latency: &["Ta"],
        service: &["backend"],
        aside: &[rule("server", "^<(STATS|CACHE|PROMEX)>$", UNROUTED)],
        ..PLAIN
    },
    Format {
        name: "a Traefik log",
        layouts: &[
            r#"<_>[<time>] "<request>" <#status> <#_> <_> <_> <#_> <!router> <!_> <#duration>ms"#,
        ],
        marks_end: false,
        service: &["router"],
        aside: &[rule("router", "^-$|@internal$", UNROUTED)],
        ..PLAIN
    },
    Format {
        name: "a Traefik JSON log",
        keys: &[
            &["Duration", "DownstreamStatus"],
            &["Duration", "StartUTC"],
            &["Duration", "OriginStatus"],
        ],
        time: &["StartUTC"],
        marks_end: false,
        latency: &["Duration"],
        unit: Unit::Ns,
        status: "DownstreamStatus",
        service: &["ServiceName", "RouterName", "BackendName"],
        aside: &[rule("RouterName", "^-$|@internal$", UNROUTED)],
        ..PLAIN
    },
    Format {
        name: "a Caddy log",
        keys: &[&["request.method", "request.uri", "duration", "status"]],
        time: &["ts"],
        unit: Unit::S,
        service: &["request.host"],
        aside: &[rule(
            "logger",
            r"^http\.(log\.error|handlers)",
            "Caddy's messages about requests",
        )],
        ..PLAIN
    },
    Format {
        name: "an AWS Application Load Balancer log",
        layouts: &[
            r#"<!type> <@time> app/<_> <_> <target> <.request_processing_time> <.target_processing_time> <.response_processing_time> <#elb_status_code> <#_> <#_> <#_> "<request>"<?> <_> <_> <_> <target_group_arn>"#,
        ],
        latency: &["request_processing_time", "target_processing_time", "response_processing_time"],
        unit: Unit::S,
        status: "elb_status_code",
        service: &["target_group_arn"],
        aside: &[
            rule("target_group_arn", "^-$", UNROUTED),
            rule("type", "^wss?$", "WebSocket connections"),
        ],
        ..PLAIN
    },
    Format {
        name: "an AWS Classic Load Balancer log",
        layouts: &[
            r#"<@time> <elb> <_> <_> <.request_processing_time> <.backend_processing_time> <.response_processing_time> <#elb_status_code> <#_> <#_> <#_> "<request>""#,
        ],
        marks_end: false,
        latency: &[
            "request_processing_time",
            "backend_processing_time",
            "response_processing_time",
        ],
        unit: Unit::S,
        status: "elb_status_code",
        service: &["elb"],
        ..PLAIN
    },
    Format {
        name: "a CloudFront log",
        keys: &[&["x-edge-location", "time-taken"], &["x-edge-result-type", "time-taken"]],
        time: &["date", "time"],
        latency: &["time-taken"],
        unit: Unit::S,
        status: "sc-status",
        service: &["x-host-header", "cs(host)"],
        aside: &[rule(
            "x-edge-result-type",
            "^(Hit|Redirect|.*GeneratedResponse)$",
            "requests that CloudFront answered without the origin",
        )],
        ..PLAIN
    },
    Format {
        name: "an IIS log",
        keys: &[
            &["time-taken", "sc-win32-status"],
            &["time-taken", "sc-substatus"],
            &["time-taken", "s-sitename"],
            &["time-taken", "s-port"],
            &["time-taken", "software=IIS"],
        ],
        time: &["date", "time"],
        latency: &["time-taken"],
        status: "sc-status",
        service: &["s-sitename", "cs-host"],
        ..PLAIN
    },
    Format {
        name: "a Google Cloud request log",
        keys: &[&["httpRequest.latency", "httpRequest.requestMethod"]],
        time: &["timestamp"],
        marks_end: false,
        latency: &["httpRequest.latency"],
        unit: Unit::S,
        status: "httpRequest.status",
        service: &["resource.labels.service_name", "resource.labels.backend_service_name"],
        ..PLAIN
    },
    Format {
        name: "a Heroku router log",
        keys: &[&["dyno", "connect", "service", "status"]],
        latency: &["service"],
        service: &["host"],
        ..PLAIN
    },
    Format {
        name: "an Elastic Common Schema log",
        keys: &[&["event.duration", "http.response.status_code"]],
        time: &["@timestamp"],
        latency: &["event.duration"],
        unit: Unit::Ns,
        status: "http.response.status_code",
        service: &["service.name"],
        ..PLAIN
    },
    Format {
        name: "a pino or Fastify log",
        keys: &[&["responseTime", "res.statusCode"]],
        latency: &["responseTime"],
        status: "res.statusCode",
        ..PLAIN
    },
    Format {
        name: "a Gin log",
        layouts: &[r#"[GIN] <date> - <time> | <#status> | <latency> |<?> <_>"<path>""#],
        time: &["date", "time"],
        latency: &["latency"],
        ..PLAIN
    },
    Format {
        name: "k6's JSON results",
        keys: &[&["metric=http_req_duration", "data.value"]],
        time: &["data.time"],
        latency: &["data.value"],
        status: "data.tags.status",
        ..PLAIN
    },
];
