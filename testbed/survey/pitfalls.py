"""Histories that invite a false "kept" or a false saving, and what a survey must say of each."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from rig.checks import check

from .made_up import MINUTES, NGINX, OTEL, POD, REPLICAS, History, Labels, Service, pods, requests

AWAY, AT_THE_END = range(40, 60), range(100, MINUTES)
MANY_REPLICAS = 50


def _timed(name: str) -> Service:
    return Service(name, OTEL, POD)


def _behind_ingress(name: str, service: str = "") -> Service:
    return Service(name, NGINX, {"namespace": "shop", "service": service or name})


def _hold(history: History, metric: str, labels: Labels, value: float) -> None:
    for minute in range(MINUTES):
        history.set(metric, labels, minute, value)


def _add_hpas(history: History) -> None:
    drifted = replace(_timed("drifted"), slow_from_minute=MINUTES - 8, slowdown=0.1)
    history.run(drifted)
    for service, metric, target_pct, most in [
        (_timed("held"), "cpu", 70, 20),
        (_timed("keda"), "memory", 70, 20),
        (replace(drifted, name="capped", replicas=10), "cpu", 70, 9),
    ]:
        history.run(service)
        hpa, prefix = {"horizontalpodautoscaler": service.name}, "kube_horizontalpodautoscaler"
        _hold(history, f"{prefix}_info", hpa | {"scaletargetref_name": service.name}, 1)
        _hold(history, f"{prefix}_spec_min_replicas", hpa, 1)
        _hold(history, f"{prefix}_spec_max_replicas", hpa, most)
        target = hpa | {"metric_name": metric, "metric_target_type": "utilization"}
        _hold(history, f"{prefix}_spec_target_metric", target, target_pct)


def _add_gaps(history: History) -> None:
    for name, minutes in [("crashed", AWAY), ("crashing", AT_THE_END), ("asleep", AWAY)]:
        history.run(_timed(name))
        history.drop(f'pod="{name}-', minutes)
        for minute in range(MINUTES):
            ready = 0 if minute in minutes else REPLICAS
            history.set(
                "kube_deployment_status_replicas_ready", {"deployment": name}, minute, ready
            )
    for minute in AWAY:
        history.set("kube_deployment_spec_replicas", {"deployment": "asleep"}, minute, 0)
    for name, minutes in [("unwatched", AWAY), ("deleted", AT_THE_END)]:
        history.run(_timed(name))
        history.drop(f'"{name}', minutes)
    # Loaded blocks have no stale marks, so a series must be away for longer than the lookback.
    history.run(replace(_timed("many"), replicas=MANY_REPLICAS))
    history.drop('pod="many-.*-00000"', range(105, 118))


def _add_histograms(history: History) -> None:
    history.run(Service("envoy", "envoy_http_downstream_rq_time", POD, 1e3))
    bare = Service("partly", "http_server_requests_seconds", POD, edges_s=())
    history.run(replace(_behind_ingress("partly"), share=0.1), bare)
    history.run(replace(_behind_ingress("edgeless"), edges_s=(math.inf,)), _timed("edgeless"))
    history.run(_behind_ingress("moved"), _timed("moved"))
    history.drop('service="moved"', range(102, MINUTES))
    api = _behind_ingress("api", "api-svc")
    history.run(api)
    _hold(history, "kube_pod_info", {"pod": pods(api, MINUTES)[0], "pod_ip": "10.0.0.1"}, 1)
    _hold(history, "kube_endpoint_address", {"endpoint": "api-svc", "ip": "10.0.0.1"}, 1)


def _add_sidecars(history: History) -> None:
    history.run(_timed("meshed"))
    for minute in range(MINUTES):
        for pod in pods(_timed("meshed"), minute):
            for container, policy, cores in [("proxy", "Always", 1), ("migrate", "", 8)]:
                own, prefix = {"pod": pod, "container": container}, "kube_pod_init_container"
                history.set(f"{prefix}_info", own | {"restart_policy": policy}, minute, 1)
                history.set(f"{prefix}_resource_requests", own | {"resource": "cpu"}, minute, cores)
                # The application has no limit, so the pod has none.
                history.set(f"{prefix}_resource_limits", own | {"resource": "cpu"}, minute, 0.1)


def history_until(end_s: int) -> History:
    history = History(end_s)
    for add in [_add_hpas, _add_gaps, _add_histograms, _add_sidecars]:
        add(history)
    return history


def _says(service: Any, words: str) -> bool:
    return any(words in note for note in service["notes"])


def _check_savings(services: Any) -> None:
    for name, cause in [
        ("held", "would have run"),
        ("keda", "no target for CPU"),
        ("drifted", "failed the check"),
        ("capped", "failed the check"),
    ]:
        service = services[name]
        advised = (service["advice"] or service)["mean_replicas"]
        is_withheld = advised >= service["mean_replicas"] and not service["auto"]
        check(f"{name}: no saving", is_withheld, advised)
        is_told = _says(service, cause) and not _says(service, "Lower its CPU request")
        check(f"{name}: and the true cause", is_told, service["notes"])
    meshed = services["meshed"]
    cores = meshed["cost"] / meshed["replica_hours"]
    check("a native sidecar's request counts, and no other init container's", round(cores) == 2)
    target_pct = meshed["advice"]["hpa_target_pct"]
    check("so the target is half as high", 25 <= target_pct <= 35, target_pct)


def _check_verdicts(services: Any, report: str) -> None:
    verdicts = dict(re.findall(r"shop/([a-z]+)</td>.*?>([a-zA-Z ]+), [^<]*spent", report))
    for name in ["crashed", "crashing"]:
        is_withheld = verdicts[name] == "unknown" and _says(services[name], "no ready replica")
        check(f"{name}: its verdict is withheld", is_withheld, verdicts)
    for name in ["asleep", "unwatched"]:
        check(f"{name}: that is no outage", verdicts[name] == "kept", verdicts)
    is_qualified = verdicts["envoy"] == "likely kept" and _says(services["envoy"], "no status")
    check("without a status, failures are not vouched for", is_qualified, verdicts)


def _check_histograms(services: Any, out: Path) -> None:
    is_told = _says(services["partly"], "only 10%")
    check("a small coverage is told", is_told and services["partly"]["verdict"] == "likely-kept")
    for name in ["edgeless", "moved"]:
        convention = services.get(name, {}).get("convention")
        check(f"{name}: the next histogram is read", convention == "opentelemetry", convention)
    rows = (out / "many/traffic.csv").read_text().split()[1:]
    most_rps = max(float(row.split(",")[1]) for row in rows)
    true_rps = max(map(requests, range(MINUTES))) / 60 * MANY_REPLICAS / REPLICAS
    check("a series that returns is no burst", most_rps < 1.01 * true_rps, (most_rps, true_rps))
    api, partly = ((out / name / "latencyscaler.yaml").read_text() for name in ["api", "partly"])
    is_named = f"metric: {NGINX}" in api and "service: api-svc" in api
    check("a resource names the series of a Service with another name", is_named, api)
    check("and not those of a namesake", "prometheus: {}" in partly, partly)


def check_all(folder: Path, found: Any) -> None:
    services = {service["name"]: service for service in found["services"]}
    _check_savings(services)
    _check_verdicts(services, (folder / "report.html").read_text())
    _check_histograms(services, folder / "out/shop")
    left_out = [(left["service"], "deleted" in left["reason"]) for left in found["left_out"]]
    check("only the deleted one is left out", left_out == [("shop/deleted", True)], left_out)
