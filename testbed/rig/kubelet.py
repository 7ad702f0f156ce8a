"""Plays one node's kubelet, kube-proxy and DNS, with real processes from the pods' specs."""

import itertools
import random
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .hosts import Daemon, output
from .kube import Cluster
from .pod import BRIDGE, Sandbox
from .relay import Address, Relay
from .roles import Table

NODE = "node-1.example.net"
_TURN_S = 0.5
# Longer than the specs say, since a test machine can stall a healthy process.
_PROBE_TIMEOUT_S = 3


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


@dataclass
class Container:
    spec: Table
    daemon: Daemon
    is_ready: bool = False
    restarts: int = 0
    failed_probes: int = 0
    probe_due_s: float = 0


class Pod:
    def __init__(self, cluster: Cluster, spec: Table, sandbox: Sandbox) -> None:
        self.sandbox, self.is_deleted = sandbox, threading.Event()
        self.containers: dict[str, Container] = {}
        self._cluster, self._spec = cluster, spec
        self._path = f"/api/v1/namespaces/{sandbox.namespace}/pods/{sandbox.name}"
        self._reported: Table = {}
        self._started = self._changed = _now()
        self._is_ready = False

    def run(self) -> None:
        sidecars = self._spec.get("initContainers", [])
        self._report()
        for spec in [it for it in sidecars if "restartPolicy" not in it]:
            self.sandbox.start(spec).process.wait()
            sidecars.remove(spec)
        for spec in [*sidecars, *self._spec["containers"]]:
            self.containers[spec["name"]] = Container(spec, self.sandbox.start(spec))
            while "startupProbe" in spec and not self.is_deleted.wait(_TURN_S):
                if self.sandbox.answers(spec, spec["startupProbe"], _PROBE_TIMEOUT_S):
                    break
        while not self.is_deleted.wait(_TURN_S):
            for container in self.containers.values():
                self._look_after(container)
            self._report()
        for spec in [*self._spec["containers"], *reversed(sidecars)]:
            hook = spec.get("lifecycle", {}).get("preStop", {})
            if "sleep" in hook:
                time.sleep(hook["sleep"]["seconds"])
            elif hook:
                self.sandbox.answers(spec, hook, self._spec["terminationGracePeriodSeconds"])
            self.containers[spec["name"]].daemon.stop()
        with suppress(OSError):
            self._cluster.call("DELETE", f"{self._path}?gracePeriodSeconds=0")

    def signal(self, container: str, how: signal.Signals) -> None:
        self.containers[container].daemon.process.send_signal(how)

    def _look_after(self, container: Container) -> None:
        probe, now_s = container.spec["readinessProbe"], time.monotonic()
        if not container.daemon.is_running():
            container.is_ready = False
            if now_s >= container.probe_due_s:
                container.restarts += 1
                container.probe_due_s = now_s + container.restarts
                container.daemon.start()
        elif now_s < container.probe_due_s and container.is_ready:
            return
        elif self.sandbox.answers(container.spec, probe, _PROBE_TIMEOUT_S):
            container.is_ready, container.failed_probes = True, 0
            container.probe_due_s = now_s + probe["periodSeconds"]
        else:
            container.failed_probes += 1
            container.is_ready &= container.failed_probes < probe["failureThreshold"]

    def _report(self) -> None:
        running = self.containers.values()
        is_ready = bool(running) and all(container.is_ready for container in running)
        if is_ready != self._is_ready:
            self._is_ready, self._changed = is_ready, _now()
        ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": self._changed}
        status: Table = {
            "phase": "Running" if running else "Pending",
            "startTime": self._started,
            "podIP": self.sandbox.ip,
            "podIPs": [{"ip": self.sandbox.ip}],
            "conditions": [ready],
            "containerStatuses": [
                {"name": it.spec["name"], "ready": it.is_ready, "restartCount": it.restarts}
                for it in running
                if it.spec in self._spec["containers"]
            ],
        }
        if status != self._reported:
            with suppress(OSError):
                self._cluster.call("PATCH", f"{self._path}/status", {"status": status})
                self._reported = status


class Kubelet:
    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self.pods: dict[str, Pod] = {}
        self._cluster, self._folder, self._numbers = cluster, folder, itertools.count()
        self._is_api_reachable = True
        output("mount", "-t", "tmpfs", "run", "/run")
        bridge = f"link add {BRIDGE} address 02:00:00:00:00:01 up type bridge\n"
        output("ip", "-batch", "-", stdin=f"{bridge}address add 10.0.0.1/16 dev {BRIDGE}")
        self._hosts: dict[str, str] = {}
        (folder / "hosts").touch()
        room = {"cpu": "64", "memory": "256Gi", "pods": "500"}
        node = {
            "metadata": {"name": NODE, "labels": {"kubernetes.io/hostname": NODE}},
            "status": {"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]},
        }
        cluster.call("POST", "/api/v1/nodes", node)
        self._slices = cluster.watch("/apis/discovery.k8s.io/v1/endpointslices", self._resolve)
        cluster.watch("/api/v1/pods", self._follow)

    def running(self, prefix: str) -> list[Pod]:
        pods = [pod for pod in list(self.pods.values()) if not pod.is_deleted.is_set()]
        return [pod for pod in pods if pod.sandbox.name.startswith(f"{prefix}-")]

    def endpoints(self, service: str) -> list[Address]:
        """The ready ones, as the real EndpointSlice controller lists them."""
        return [
            (endpoint["addresses"][0], each["ports"][0]["port"])
            for each in list(self._slices.values())
            if each["metadata"]["labels"]["kubernetes.io/service-name"] == service and each["ports"]
            for endpoint in each["endpoints"] or []
            if endpoint["conditions"]["ready"]
        ]

    def expose(self, service: str) -> str:
        """An address that leads each connection to a random endpoint."""
        relay = Relay(lambda: random.choice([*self.endpoints(service)] or [None]))
        return f"127.0.0.1:{relay.port}"

    def set_api_reachable(self, is_reachable: bool) -> None:
        self._is_api_reachable = is_reachable
        for pod in list(self.pods.values()):
            pod.sandbox.api.cut()

    def _api_server(self) -> Address | None:
        return ("127.0.0.1", self._cluster.port) if self._is_api_reachable else None

    def _resolve(self, changed: Table) -> None:
        metadata = changed["metadata"]
        name = f"{metadata['labels']['kubernetes.io/service-name']}.{metadata['namespace']}.svc"
        for endpoint in changed["endpoints"] or []:
            if name not in self._hosts:
                self._hosts[name] = endpoint["addresses"][0]
                with (self._folder / "hosts").open("a") as hosts:
                    hosts.write(f"{self._hosts[name]} {name}\n")

    def _follow(self, pod: Table) -> None:
        uid = pod["metadata"]["uid"]
        if uid not in self.pods and pod["spec"].get("nodeName"):
            sandbox = Sandbox(
                self._cluster, pod, next(self._numbers), self._folder, self._api_server
            )
            self.pods[uid] = Pod(self._cluster, pod["spec"], sandbox)
            threading.Thread(target=self.pods[uid].run, daemon=True).start()
        if uid in self.pods and "deletionTimestamp" in pod["metadata"]:
            self.pods[uid].is_deleted.set()
