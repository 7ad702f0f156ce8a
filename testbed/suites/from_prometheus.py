"""A load step that is seen only through a real Prometheus, which also goes away for a while."""

import json
import sys
import time
from pathlib import Path

from deployment import free_address
from rig.checks import check, eventually, say, suite, wait_for
from rig.hosts import SIMUSCALE, Daemon, output
from rig.roles import Endpoint, Table
from rig.traffic import Traffic, failures, p95
from rig.up import Up

from .load_balancers import nginx, start

OBJECTIVE_S = 0.6
PORTS = range(22_000, 22_030)


def start_prometheus(folder: Path, address: str) -> Daemon:
    targets = [
        {"targets": [f"127.0.0.1:{port}"], "labels": {"namespace": "shop", "pod": f"api-{port}"}}
        for port in PORTS
    ]
    job = {"job_name": "api", "scrape_interval": "2s", "static_configs": targets}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
    command = ["prometheus", *flags, f"--web.listen-address={address}"]
    return Daemon(folder / "prometheus.log", command, cwd=folder)


def take_step(folder: Path) -> None:
    home, address, server = folder / "nginx", free_address(), free_address()
    home.mkdir(mode=0o700)
    service: Table = {
        "listen": None,
        "slo": {"latency": f"{OBJECTIVE_S}s", "target": "95%"},
        "replicas": {"min": 1, "max": 12},
        "balancer": "round-robin",
        "process": {"command": [sys.executable, Path(__file__).with_name("timed_server.py")]},
        "ports": f"{PORTS[0]}-{PORTS[-1]}",
        "prometheus": {"workload": "shop/api"},
        "load_balancer": {
            "kind": "nginx",
            "file": home / "replicas",
            "reload": [*nginx(home), "-s", "reload"],
        },
    }
    prometheus = start_prometheus(folder, server)
    recording = folder / "inputs.jsonl"
    settings: Table = {
        "prometheus": {"url": f"http://{server}"},
        "autoscaler": {"record": recording},
    }
    with Up(folder, "up", service, **settings) as up:

        def wanted() -> int:
            return int(up.api("services/default/api/replicas")["replicas"])

        def is_served_to_keda() -> bool:
            try:
                return wanted() > 0
            except OSError:
                return False

        up.wait_until_ready(1)
        source = {"metric": "http_server_request_duration_seconds", "labels": {"job": "api"}}
        named = {key: service[key] for key in ["slo", "replicas"]}
        up.config["service"].append({**named, "name": "named", "prometheus": source})
        bare = {**source, "metric": "bare_seconds"}
        up.config["service"].append({**named, "name": "bare", "prometheus": bare})
        up.reload()
        proxy = start("nginx", home, address)
        wait_for("nginx answers", lambda: Endpoint(address).get("/healthz") or True)
        traffic = Traffic(address, 4)
        eventually("it finds the workload's histogram", lambda: (up.service()["rps"] or 0) > 2)
        eventually("and a named one", lambda: (up.api("services/default/named")["rps"] or 0) > 2)
        eventually(
            "a timer without buckets is blindness, with its remedy",
            lambda: "no buckets" in up.order("explain", "bare"),
        )
        wait_for("it has timed a replica", lambda: len(traffic.requests) > 50)
        traffic.rps = 30
        eventually("it scales out", lambda: wanted() >= 4)
        eventually(
            "the objective is kept again",
            lambda: p95([request.took_s for request in traffic.requests[-150:]]) <= OBJECTIVE_S,
            90,
        )

        check("a queue is not taken for a slow service", "OutOfReach" not in up.said())

        prometheus.stop()
        eventually("it is blind without Prometheus", lambda: not is_served_to_keda())
        traffic.rps, peak = 6, up.service()["desired_replicas"]
        time.sleep(5)
        check("it keeps its count", up.service()["desired_replicas"] == peak, peak)
        check("explain names the cause", "Prometheus" in up.order("explain", "api"))

        prometheus.start()
        eventually("it sees again", is_served_to_keda)
        # The forecast's doubt after the step takes a minute or several to fade.
        eventually("it scales in", lambda: up.service()["replicas"]["ready"] < peak, 600)
        time.sleep(3)
        requests = traffic.finish()
        say(f"{peak} replicas at the peak, and {wanted()} now")
        failed = failures(requests)
        check(f"none of {len(requests)} requests fails", not failed, failed[:3])
    check("the pods' CPU was read", '"cpu_share":0.' in recording.read_text())
    check(
        "the run replays",
        json.loads(output(SIMUSCALE, "replay", "--json", recording))["differences"] == 0,
    )
    proxy.stop()
    prometheus.stop()


if __name__ == "__main__":
    with suite("from-prometheus") as folder:
        take_step(folder)
