"""Applies an exported plan to a real control plane and compares where its pods are bound."""

import json
import sys
import time
from collections import Counter
from pathlib import Path

from command import output, plan

NODES = [
    ("edge-1", "2", {"tier": "edge", "zone": "shop-1"}),
    ("edge-2", "2", {"tier": "edge", "zone": "shop-2"}),
    # Left alone, the scheduler would use these empty nodes too.
    ("edge-3", "1", {"tier": "edge", "zone": "shop-3"}),
    ("cloud-0", "2", {"tier": "cloud"}),
    ("cloud-1", "8", {"tier": "cloud", "disk": "ssd"}),
    ("batch-1", "4", {"pool": "batch"}),
]
# Cannot be split like a Deployment, and has to share out evenly over the two larger edge nodes.
CACHE = """---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cache}
spec:
  replicas: 4
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      nodeSelector: {tier: edge}
      containers: [{name: cache, image: example/cache:1, resources: {requests: {memory: 7Gi}}}]
"""


def create_nodes() -> None:
    for name, cpu, labels in NODES:
        taints = [{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}]
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}},
            "spec": {"taints": taints if "pool" in labels else []},
            "status": {"capacity": {"cpu": cpu, "memory": "16Gi", "pods": "1000"}},
        }
        output("kubectl", "create", "--filename", "-", stdin=json.dumps(node))


def bound_pods() -> Counter[tuple[str, str]]:
    pods = json.loads(output("kubectl", "get", "pods", "--output", "json"))["items"]
    # Each workload's container has the workload's name.
    return Counter((p["spec"]["containers"][0]["name"], p["spec"].get("nodeName")) for p in pods)


def main() -> None:
    nodes, manifests = Path(sys.argv[1], "nodes.yaml"), Path(sys.argv[1], "plan.yaml")
    create_nodes()
    nodes.write_text(output("kubectl", "get", "nodes", "--output", "yaml"))
    app = Path("configs/plan/shop.yaml").read_text() + CACHE
    result = plan("-", nodes, "--out", str(manifests), stdin=app)
    placements = result["placements"] + result["daemonset_placements"]
    planned = Counter({(each["workload"], each["node"]): each["replicas"] for each in placements})
    assert len({count for (name, _), count in planned.items() if name == "worker"}) > 1, planned
    assert result["nodes_used"] < len(NODES)

    output("kubectl", "apply", "--filename", str(manifests))
    deadline = time.monotonic() + 60
    while (bound := bound_pods()) != planned:
        assert time.monotonic() < deadline, f"missing {planned - bound}, extra {bound - planned}"
        time.sleep(0.5)
    print(f"the scheduler bound all {planned.total()} pods as planned")


if __name__ == "__main__":
    main()
