"""Variations of kubernetes/example.yaml, made with our commands and watched as they change."""

import re
import time
from collections import defaultdict

from rig.checks import CheckFailed, eventually, wait_for
from rig.hosts import REPOSITORY, SIMUSCALE, attempt, output
from rig.kube import IMAGE, Cluster
from rig.roles import Endpoint, Table
from rig.traffic import Traffic

PATIENCE_S = 150
# The node has two cores to promise, and dozens of pods.
CPU_REQUEST = "5m"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
SCALERS = "/apis/simuscale.io/v1alpha1/namespaces/default/latencyscalers"
HPAS = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers"


def apply(manifest: str) -> None:
    output("kubectl", "apply", "--validate=strict", "-f", "-", stdin=manifest)


class Shop:
    """The namespace that the workloads run in."""

    def __init__(self, cluster: Cluster, namespace: str = "default") -> None:
        self.cluster, self.namespace = cluster, namespace
        self.counts: dict[str, list[int]] = defaultdict(list)
        self.scalers = cluster.watch(SCALERS.replace("default", namespace))
        self.events = cluster.watch(f"/api/v1/namespaces/{namespace}/events")
        for path in [DEPLOYMENTS, DEPLOYMENTS.replace("deployments", "statefulsets")]:
            cluster.watch(path.replace("default", namespace), self._note_count)

    def _note_count(self, workload: Table) -> None:
        counts, count = self.counts[workload["metadata"]["name"]], workload["spec"]["replicas"]
        if counts[-1:] != [count]:
            counts.append(count)


class Workload:
    def __init__(
        self,
        shop: Shop,
        name: str,
        replicas: int = 1,
        flags: str = "",
        resources: str = f"requests: {{ cpu: {CPU_REQUEST} }}",
    ) -> None:
        self.shop, self.name = shop, name
        # Every count that the workload has had, in order.
        self.counts = shop.counts[name]
        example = (REPOSITORY / "kubernetes/example.yaml").read_text()
        example = example.replace(": api\n", f": {name}\n").replace(": api ", f": {name} ")
        example = example.replace("--port=8080", f"--port=8080, {flags}")
        example = example.replace("YOUR_IMAGE", IMAGE)
        example = example.replace("requests: { cpu: 50m, memory: 32Mi }", f"{{ {resources} }}")
        deployment, self.service, self.hpa = example.split("---\n")
        self._deployment = deployment.replace("\nspec:\n", f"\nspec:\n  replicas: {replicas}\n")

    def manifest(self) -> str:
        """Without the example's own preStop hook, so that it gets the sidecar's."""
        manifest = re.sub(r" +lifecycle: .*\n", "", self.manifest_without_sidecar())
        inject = ["kubernetes", "inject", "-", f"--image={IMAGE}", f"--cpu={CPU_REQUEST}"]
        injected = attempt(SIMUSCALE, *inject, stdin=manifest)
        if injected.returncode:
            raise CheckFailed(injected.stderr)
        return injected.stdout

    def manifest_without_sidecar(self) -> str:
        return f"{self._deployment}---\n{self.service}"

    def deploy_without_room(self, kind: str = "Deployment") -> None:
        """For a scenario about the count alone: no pod of it is ever placed."""
        manifest = self._deployment.replace(f"cpu: {CPU_REQUEST}", "cpu: 1000")
        apply(manifest.replace("kind: Deployment", f"kind: {kind}"))

    def autoscale(self, **spec: object) -> None:
        spec = {
            "scaleTargetRef": {"name": self.name},
            "slo": {"latency": "2s"},
            "maxReplicas": 8,
            "mode": "active",
            "policy": "demand",
            **spec,
        }
        head = {"apiVersion": "simuscale.io/v1alpha1", "kind": "LatencyScaler"}
        self.shop.cluster.call(
            "POST", SCALERS, {**head, "metadata": {"name": self.name}, "spec": spec}
        )

    def patch(self, collection: str, **spec: object) -> None:
        self.shop.cluster.call("PATCH", f"{collection}/{self.name}", {"spec": spec})

    def status(self) -> Table:
        ours = [
            it for it in list(self.shop.scalers.values()) if it["metadata"]["name"] == self.name
        ]
        return defaultdict(int, ours[0].get("status", {}) if ours else {})

    def condition(self, name: str) -> Table:
        found = [it for it in self.status()["conditions"] or [] if it["type"] == name]
        return defaultdict(str, *found)

    def events(self, reason: str) -> list[str]:
        return [
            event["message"]
            for event in list(self.shop.events.values())
            if event["reason"] == reason
            and event["involvedObject"]["kind"] == "LatencyScaler"
            and event["involvedObject"]["name"] == self.name
        ]

    def wait_until_serving(self, replicas: int) -> None:
        wait_for(
            f"{self.name} has {replicas} endpoints",
            lambda: self.shop.cluster.ready_endpoints(self.name, self.shop.namespace) == replicas,
            PATIENCE_S,
        )

    def wait_until_seen(self) -> None:
        wait_for(
            f"{self.name} is Ready", lambda: self.condition("Ready")["status"] == "True", PATIENCE_S
        )

    def reaches(self, claim: str, count: int) -> None:
        eventually(claim, lambda: self.counts[-1:] == [count], PATIENCE_S)

    def counts_after(self, seconds: float) -> list[int]:
        time.sleep(seconds)
        return list(self.counts)

    def address(self) -> str:
        """Once kube-proxy has caught up with the Service."""
        address = self.shop.cluster.address(self.name, self.shop.namespace)
        wait_for(f"{self.name} answers", lambda: Endpoint(address).get("/healthz"), PATIENCE_S)
        return address

    def traffic(self, rps: float) -> Traffic:
        return Traffic(self.address(), rps)

    def delete(self) -> None:
        for collection in [SCALERS, DEPLOYMENTS]:
            self.shop.cluster.call("DELETE", f"{collection}/{self.name}")
