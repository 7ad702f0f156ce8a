"""A made-up cluster's history as OpenMetrics text, with a service for each convention.

Each replica is an M/M/1 queue behind a random balancer, so its latency is exponential with the mean
`service time / (1 - utilisation)`, and the right answers follow from a formula.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

MINUTES, REPLICAS, SERVICE_S = 120, 4, 0.04
EDGES_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, math.inf)
RESET_MINUTE, DEPLOY_MINUTE = 33, 71
# Fewer than 11,000 minutes would not need a range in parts.
FIRST_SEEN_MINUTES_AGO = 11_500

Labels = dict[str, str]


@dataclass(frozen=True)
class Service:
    name: str
    histogram: str
    labels: Labels
    units_per_s: float = 1
    # What counts the same requests again, or counts requests that are not the service's.
    decoys: list[Labels] = field(default_factory=list)
    has_buckets: bool = True
    # From this minute on it is thrice as slow, whatever its load.
    slow_from_minute: int = MINUTES
    # Its requests only wait for something else, so its latency says nothing of its capacity.
    is_flat: bool = False


_POD = {"namespace": "shop", "pod": "{pod}"}
_NGINX = "nginx_ingress_controller_request_duration_seconds"
_OTEL = "http_server_request_duration_seconds"
_ISTIO = {"destination_workload_namespace": "shop", "destination_workload": "istio"}
_LINKERD = {"namespace": "shop", "deployment": "linkerd", "direction": "inbound"}
SERVICES = [
    Service("nginx", _NGINX, {"exported_namespace": "shop", "exported_service": "nginx"}),
    Service(
        "istio",
        "istio_request_duration_milliseconds",
        _ISTIO | {"reporter": "destination"},
        1e3,
        [{"reporter": "source"}],
    ),
    Service("linkerd", "response_latency_ms", _LINKERD, 1e3, [{"direction": "outbound"}]),
    Service(
        "traefik",
        "traefik_service_request_duration_seconds",
        {"service": "shop-traefik-80@kubernetes"},
    ),
    Service(
        "envoy", "envoy_cluster_upstream_rq_time", {"envoy_cluster_name": "shop_envoy_80"}, 1e3
    ),
    Service("otel", _OTEL, _POD, decoys=[{"http_route": "/healthz"}]),
    Service("otel-2", _OTEL, _POD),
    Service("spring", "http_server_requests_seconds", _POD, decoys=[{"uri": "/actuator/health"}]),
    Service("own", "rpc_micros", {"app": "shop/own"}, 1e6),
    Service("timer", "http_server_requests_seconds", _POD, has_buckets=False),
    Service("changed", _OTEL, _POD, slow_from_minute=MINUTES - 30),
    Service("flat", _OTEL, _POD, is_flat=True),
]
# An ingress sees the requests of a service that also times itself.
_SEEN_TWICE = Service("otel", _NGINX, {"namespace": "shop", "service": "otel"})


def utilisation(minute: int) -> float:
    return 0.35 + 0.2 * math.sin(minute / 6)


def requests(minute: int) -> float:
    return 60 * REPLICAS * utilisation(minute) / SERVICE_S


class History:
    def __init__(self, end_s: int) -> None:
        self._first_s = end_s - 60 * (MINUTES - 1)
        self._samples: dict[str, dict[int, float]] = defaultdict(dict)

    def _series(self, metric: str, labels: Labels) -> dict[int, float]:
        pairs = ",".join(f'{label}="{value}"' for label, value in labels.items())
        return self._samples[f"{metric}{{{pairs}}}"]

    def _set(self, metric: str, labels: Labels, minute: int, value: float) -> None:
        self._series(metric, {"namespace": "shop"} | labels)[minute] = value

    def _add(self, metric: str, labels: Labels, minute: int, gain: float) -> None:
        series = self._series(metric, labels)
        before = 0 if minute == RESET_MINUTE else series.get(minute - 1, 0)
        series[minute] = series.get(minute, before) + gain

    def _time(self, service: Service, pod: str, minute: int) -> None:
        mean_s = SERVICE_S / (1 if service.is_flat else 1 - utilisation(minute))
        mean_s *= 3 if minute >= service.slow_from_minute else 1
        count, unit = requests(minute) / REPLICAS, service.units_per_s
        for more in [{}, *service.decoys]:
            labels = {label: text.format(pod=pod) for label, text in service.labels.items()} | more
            self._add(service.histogram + "_count", labels, minute, count)
            self._add(service.histogram + "_sum", labels, minute, count * mean_s * unit)
            for edge_s in EDGES_S if service.has_buckets else ():
                edge = {"le": f"{edge_s * unit:g}".replace("inf", "+Inf")}
                within = count * (1 - math.exp(-edge_s / mean_s))
                self._add(service.histogram + "_bucket", labels | edge, minute, within)

    def _run(self, service: Service, minute: int) -> None:
        self._set("kube_deployment_spec_replicas", {"deployment": service.name}, minute, REPLICAS)
        replica_set = "5d8f7b6c9" if minute < DEPLOY_MINUTE else "79c4b5d6f8"
        for place in range(REPLICAS):
            pod = f"{service.name}-{replica_set}-{place:05}"
            app = {"namespace": "shop", "pod": pod, "container": "app"}
            self._add("container_cpu_usage_seconds_total", app, minute, 60 * utilisation(minute))
            for resource, amount in [("cpu", 1), ("memory", 2**31)]:
                labels = app | {"resource": resource}
                self._set("kube_pod_container_resource_requests", labels, minute, amount)
            for timer in [service, _SEEN_TWICE] if service.name == "otel" else [service]:
                self._time(timer, pod, minute)

    def text(self) -> str:
        self._time(SERVICES[0], "", MINUTES - FIRST_SEEN_MINUTES_AGO)
        for minute in range(MINUTES):
            self._set("kube_deployment_spec_replicas", {"deployment": "worker"}, minute, 1)
            for service in SERVICES:
                self._run(service, minute)
        lines = [
            f"{name} {value:.12g} {self._first_s + 60 * minute}\n"
            for name, samples in self._samples.items()
            for minute, value in samples.items()
        ]
        return "".join(lines) + "# EOF\n"
