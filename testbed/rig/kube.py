"""The Kubernetes node that kubernetes/on-node.sh runs a module on, and a small client for it."""

import http.client
import json
import os
import signal
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .hosts import output
from .roles import Table

IMAGE = "localhost/simuscale:test"
NODE_ADDRESS = "192.0.2.1"
_API_PORT = 6443
_POD_NETWORK = "10.244.0.0/24"


class Pod:
    """As it was when it was listed."""

    def __init__(self, listed: Table) -> None:
        self.name: str = listed["metadata"]["name"]
        self.ip: str = listed["status"].get("podIP", "")
        self.containers = {it["name"]: it for it in listed["status"].get("containerStatuses", [])}

    def signal(self, container: str, how: signal.Signals) -> None:
        task = self.containers[container]["containerID"].removeprefix("containerd://")
        output("ctr", "--namespace=k8s.io", "tasks", "kill", f"--signal={how.name}", task)


class Cluster:
    def __init__(self) -> None:
        self.folder = Path(os.environ["NODE_DIR"])
        self._trust = ssl.create_default_context(cafile=self.folder / "ca.crt")
        self._trust.load_cert_chain(self.folder / "admin.crt", self.folder / "admin.key")
        self._pods = self.watch("/api/v1/pods")
        self._slices = self.watch("/apis/discovery.k8s.io/v1/endpointslices")

    def _open(self, method: str, path: str, body: Table | None) -> http.client.HTTPResponse:
        connection = http.client.HTTPSConnection(NODE_ADDRESS, _API_PORT, context=self._trust)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": kind})
        response = connection.getresponse()
        if response.status >= 300:
            raise OSError(f"{method} {path}: {response.status} {response.read()!r}")
        return response

    def call(self, method: str, path: str, body: Table | None = None) -> Any:
        with self._open(method, path, body) as response:
            return json.load(response)

    def watch(
        self, path: str, on_change: Callable[[Table], None] | None = None
    ) -> dict[str, Table]:
        """The objects of a list by uid, kept current in the background."""
        objects: dict[str, Table] = {}
        events = self._open("GET", f"{path}?watch=1&resourceVersion=0", None)

        def follow() -> None:
            for event in map(json.loads, events):
                changed = event["object"]
                if event["type"] == "DELETED":
                    objects.pop(changed["metadata"]["uid"], None)
                else:
                    objects[changed["metadata"]["uid"]] = changed
                if on_change:
                    on_change(changed)

        threading.Thread(target=follow, daemon=True).start()
        return objects

    def pods(self, workload: str, namespace: str = "default", stopping: bool = False) -> list[Pod]:
        """With `stopping`, also those that have been deleted and are still there."""
        return [
            Pod(pod)
            for pod in list(self._pods.values())
            if pod["metadata"]["namespace"] == namespace
            and pod["metadata"]["name"].startswith(f"{workload}-")
            and (stopping or "deletionTimestamp" not in pod["metadata"])
        ]

    def ready_endpoints(self, service: str, namespace: str = "default") -> int:
        return sum(
            endpoint["conditions"]["ready"]
            for each in list(self._slices.values())
            if each["metadata"]["namespace"] == namespace
            and each["metadata"]["labels"]["kubernetes.io/service-name"] == service
            for endpoint in each["endpoints"] or []
        )

    def address(self, service: str, namespace: str = "default") -> str:
        """A Service's own, which kube-proxy leads to its pods."""
        spec = self.call("GET", f"/api/v1/namespaces/{namespace}/services/{service}")["spec"]
        return f"{spec['clusterIP']}:{spec['ports'][0]['port']}"

    def serve_from_node(self, service: str, namespace: str, port: int) -> None:
        """Makes a Service for a port of the node itself."""
        ports = [{"port": port}]
        body: Table = {"metadata": {"name": service}, "spec": {"ports": ports}}
        self.call("POST", f"/api/v1/namespaces/{namespace}/services", body)
        body = {
            "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
            "addressType": "IPv4",
            "ports": [{"name": "", "port": port}],
            "endpoints": [{"addresses": [NODE_ADDRESS], "conditions": {"ready": True}}],
        }
        self.call("POST", f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices", body)

    def set_api_reachable_from_pods(self, is_reachable: bool) -> None:
        rule = (
            f"INPUT -p tcp -s {_POD_NETWORK} --dport {_API_PORT} -j REJECT --reject-with tcp-reset"
        )
        output("iptables", "-D" if is_reachable else "-I", *rule.split())
