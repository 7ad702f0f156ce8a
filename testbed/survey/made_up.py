"""A made-up cluster's history as OpenMetrics text, with a service for each convention.

Each replica is an M/M/1 queue behind a random balancer, so its latency is exponential with the mean
`service time / (1 - utilisation)`, and the right answers follow from a formula.
"""

import math
import re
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
    edges_s: tuple[float, ...] = EDGES_S
    replicas: int = REPLICAS
    # The part of the requests that this histogram sees.
    share: float = 1
    # From this minute on it is `slowdown` times as slow, whatever its load.
    slow_from_minute: int = MINUTES
    slowdown: float = 3
    # Its requests only wait for something else, so its latency says nothing of its capacity.
    is_flat: bool = False


POD = {"namespace": "shop", "pod": "{pod}"}
NGINX = "nginx_ingress_controller_request_duration_seconds"
OTEL = "http_server_request_duration_seconds"
_ISTIO = {"destination_workload_namespace": "shop", "destination_workload": "istio"}
_LINKERD = {"namespace": "shop", "deployment": "linkerd", "direction": "inbound"}
SERVICES = [
    Service("nginx", NGINX, {"exported_namespace": "shop", "exported_service": "nginx"}),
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
    Service("otel", OTEL, POD, decoys=[{"http_route": "/healthz"}]),
    Service("otel-2", OTEL, POD),
    Service("spring", "http_server_requests_seconds", POD, decoys=[{"uri": "/actuator/health"}]),
    Service("own", "rpc_micros", {"app": "shop/own"}, 1e6),
    Service("timer", "http_server_requests_seconds", POD, edges_s=()),
    Service("changed", OTEL, POD, slow_from_minute=MINUTES - 30),
    Service("flat", OTEL, POD, is_flat=True),
]
# An ingress sees the requests of a service that also times itself.
_SEEN_TWICE = Service("otel", NGINX, {"namespace": "shop", "service": "otel"})


def utilisation(minute: int) -> float:
    return 0.35 + 0.2 * math.sin(minute / 6)


def requests(minute: int) -> float:
    return 60 * REPLICAS * utilisation(minute) / SERVICE_S


def pods(service: Service, minute: int) -> list[str]:
    replica_set = "5d8f7b6c9" if minute < DEPLOY_MINUTE else "79c4b5d6f8"
    return [f"{service.name}-{replica_set}-{place:05}" for place in range(service.replicas)]


class History:
    def __init__(self, end_s: int) -> None:
        self._first_s = end_s - 60 * (MINUTES - 1)
        self._samples: dict[str, dict[int, float]] = defaultdict(dict)

    def _series(self, metric: str, labels: Labels) -> dict[int, float]:
        pairs = ",".join(f'{label}="{value}"' for label, value in labels.items())
        return self._samples[f"{metric}{{{pairs}}}"]

    def set(self, metric: str, labels: Labels, minute: int, value: float) -> None:
        self._series(metric, {"namespace": "shop"} | labels)[minute] = value

    def _add(self, metric: str, labels: Labels, minute: int, gain: float) -> None:
        series = self._series(metric, labels)
        before = 0 if minute == RESET_MINUTE else series.get(minute - 1, 0)
        series[minute] = series.get(minute, before) + gain

    def time(self, service: Service, pod: str, minute: int) -> None:
        mean_s = SERVICE_S / (1 if service.is_flat else 1 - utilisation(minute))
        mean_s *= service.slowdown if minute >= service.slow_from_minute else 1
        count, unit = service.share * requests(minute) / REPLICAS, service.units_per_s
        for more in [{}, *service.decoys]:
            labels = {label: text.format(pod=pod) for label, text in service.labels.items()} | more
            self._add(service.histogram + "_count", labels, minute, count)
            self._add(service.histogram + "_sum", labels, minute, count * mean_s * unit)
            for edge_s in service.edges_s:
                edge = {"le": f"{edge_s * unit:g}".replace("inf", "+Inf")}
                within = count * (1 - math.exp(-edge_s / mean_s))
                self._add(service.histogram + "_bucket", labels | edge, minute, within)

    def run(self, service: Service, *other_timers: Service) -> None:
        for minute in range(MINUTES):
            deployment = {"deployment": service.name}
            self.set("kube_deployment_spec_replicas", deployment, minute, service.replicas)
            for pod in pods(service, minute):
                app = {"namespace": "shop", "pod": pod, "container": "app"}
                used_s = 60 * utilisation(minute)
                self._add("container_cpu_usage_seconds_total", app, minute, used_s)
                for resource, amount in [("cpu", 1), ("memory", 2**31)]:
                    labels = app | {"resource": resource}
                    self.set("kube_pod_container_resource_requests", labels, minute, amount)
                for timer in [service, *other_timers]:
                    self.time(timer, pod, minute)

    def drop(self, series_pattern: str, minutes: range) -> None:
        for name, samples in self._samples.items():
            for minute in minutes if re.search(series_pattern, name) else ():
                samples.pop(minute, None)

    def text(self) -> str:
        lines = [
            f"{name} {value:.12g} {self._first_s + 60 * minute}\n"
            for name, samples in self._samples.items()
            for minute, value in samples.items()
        ]
        return "".join(lines) + "# EOF\n"


def of_each_convention(end_s: int) -> History:
    history = History(end_s)
    history.time(SERVICES[0], "", MINUTES - FIRST_SEEN_MINUTES_AGO)
    for minute in range(MINUTES):
        history.set("kube_deployment_spec_replicas", {"deployment": "worker"}, minute, 1)
    for service in SERVICES:
        history.run(service, *([_SEEN_TWICE] if service.name == "otel" else []))
    return history
