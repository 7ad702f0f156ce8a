"""The suite's wave under SimuScale and under the real HPA controller, side by side. Not in CI.

testbed/kubernetes/on-node.sh suites.kubernetes.against_hpa
"""

import json
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig.checks import check, eventually, suite
from rig.kube import NODE_ADDRESS, Cluster
from rig.roles import Table

from . import chart, wave
from .workloads import HPAS, PATIENCE_S, Shop, apply

METRICS = "metrics.k8s.io/v1beta1"
METRICS_PORT = 4443
# The flag of metrics-server's own manifests.
RESOLUTION_S = 15


def serve_pod_metrics(cluster: Cluster, workload: str) -> None:
    """Does metrics-server's job for one workload: the rate of the kubelet's CPU counters."""
    node = cluster.call("GET", "/api/v1/nodes")["items"][0]["metadata"]["name"]
    counters: dict[str, tuple[float, int]] = {}
    latest: dict[str, Table] = {}

    def sample() -> None:
        summary = cluster.call("GET", f"/api/v1/nodes/{node}/proxy/stats/summary")
        for pod in summary["pods"]:
            name, containers = pod["podRef"]["name"], pod.get("containers") or [{}]
            cpu = containers[0].get("cpu", {})
            if not (name.startswith(f"{workload}-") and "usageCoreNanoSeconds" in cpu):
                continue
            at_s, used_ns = (
                datetime.fromisoformat(cpu["time"]).timestamp(),
                cpu["usageCoreNanoSeconds"],
            )
            then_s, then_ns = counters.get(name, (at_s, used_ns))
            counters[name] = (at_s, used_ns)
            if at_s > then_s:
                usage = {"cpu": f"{round((used_ns - then_ns) / (at_s - then_s))}n"}
                latest[name] = {
                    "metadata": {"name": name, "namespace": "default", "labels": {"app": workload}},
                    "timestamp": cpu["time"],
                    "window": f"{at_s - then_s}s",
                    "containers": [{"name": workload, "usage": usage}],
                }

    def sample_for_ever() -> None:
        while True:
            sample()
            time.sleep(RESOLUTION_S)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            pods = {"name": "pods", "namespaced": True, "kind": "PodMetrics", "verbs": ["list"]}
            body: Table = {"kind": "APIResourceList", "groupVersion": METRICS, "resources": [pods]}
            if "/pods" in self.path:
                items = [latest[it.name] for it in cluster.pods(workload) if it.name in latest]
                body = {"kind": "PodMetricsList", "apiVersion": METRICS, "items": items}
            self.send_response(200 if METRICS in self.path else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_: object) -> None:
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.folder / "server.crt", cluster.folder / "server.key")
    server = ThreadingHTTPServer((NODE_ADDRESS, METRICS_PORT), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    for work in [server.serve_forever, sample_for_ever]:
        threading.Thread(target=work, daemon=True).start()
    cluster.serve_from_node("metrics", "monitoring", METRICS_PORT)
    group, version = METRICS.split("/")
    spec = {
        "group": group,
        "version": version,
        "service": {"namespace": "monitoring", "name": "metrics", "port": METRICS_PORT},
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    registration = {"metadata": {"name": f"{version}.{group}"}, "spec": spec}
    cluster.call("POST", "/apis/apiregistration.k8s.io/v1/apiservices", registration)


def main() -> None:
    with suite("against-hpa") as folder:
        cluster = Cluster()
        chart.prepare(cluster)
        chart.install(cluster, folder)
        shop = Shop(cluster)
        ours, theirs = wave.burner(shop, "burn"), wave.burner(shop, "cpu")
        # An HPA's target is a share of the request.
        target_pct = round(70 * wave.LIMIT_CORES / wave.REQUEST_CORES)
        serve_pod_metrics(cluster, theirs.name)
        apply(theirs.manifest_without_sidecar())
        hpa = theirs.hpa.replace("maxReplicas: 6", f"maxReplicas: {wave.MAX_REPLICAS}")
        apply(hpa.replace("Utilization: 70", f"Utilization: {target_pct}"))
        wave.scale_on_latency(ours)
        eventually(
            "the HPA reads its pods' CPU",
            lambda: "averageUtilization" in str(cluster.call("GET", f"{HPAS}/cpu")["status"]),
            PATIENCE_S,
        )
        with ThreadPoolExecutor() as threads:
            outcomes = list(threads.map(wave.ride, [ours, theirs]))
        print(f"SimuScale: {outcomes[0]}\nHPA at 70% of the limit: {outcomes[1]}")
        check("the HPA has scaled", max(theirs.counts) > wave.MIN_REPLICAS, theirs.counts)


main()
