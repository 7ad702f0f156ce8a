"""What the chart installs, with its defaults and with everything turned on."""

import base64
import json
import os
import socket
from pathlib import Path

from rig.checks import check, eventually
from rig.hosts import REPOSITORY, attempt, output
from rig.kube import IMAGE, Cluster
from rig.roles import Endpoint, Table

from .manual import Reader
from .workloads import PATIENCE_S, apply

CHART = str(REPOSITORY / "kubernetes/chart")
TOKEN = "/api/v1/namespaces/simuscale/secrets/simuscale-coordinator"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
# Only their definitions are here: no KEDA and no Prometheus Operator runs.
FOREIGN_KINDS = [
    ("keda.sh", "v1alpha1", "ScaledObject"),
    ("monitoring.coreos.com", "v1", "ServiceMonitor"),
    ("monitoring.coreos.com", "v1", "PrometheusRule"),
]


def prepare(cluster: Cluster) -> None:
    """What a cluster has beforehand: namespaces, storage, and other projects' kinds."""
    for name in ["simuscale", "tenant", "monitoring", "scraped", "proxied", "shop"]:
        labels = RESTRICTED if name in ["simuscale", "tenant"] else {}
        cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    apply("""
        apiVersion: storage.k8s.io/v1
        kind: StorageClass
        metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
        provisioner: kubernetes.io/no-provisioner
    """)
    anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    disk = {
        "storageClassName": "local",
        "capacity": {"storage": "4Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/var/lib/volume"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
    }
    cluster.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "disk"}, "spec": disk})
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for group, version, kind in FOREIGN_KINDS:
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        }
        definition = {"metadata": {"name": f"{kind.lower()}s.{group}"}, "spec": spec}
        cluster.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)


def install(cluster: Cluster, folder: Path) -> Endpoint:
    Reader(folder, "default").follow("Install")
    token = cluster.call("GET", TOKEN)["data"]["token"]
    os.environ["SIMUSCALE_TOKEN"] = base64.b64decode(token).decode()
    coordinator = Endpoint(cluster.address("simuscale-coordinator", "simuscale"))
    nodes = eventually(
        "the chart runs under the restricted pod standard, and its agent reports the node",
        lambda: coordinator.api("nodes"),
        2 * PATIENCE_S,
    )
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    seen = json.dumps(nodes)
    is_right = socket.gethostname().replace(".", "_") in seen and f": {memory}," in seen
    check("by the node's name and with the node's memory", is_right, seen)
    logs = output("kubectl", "logs", "-n=simuscale", "daemonset/simuscale-agent")
    check("its log has no word of certificates", "the bus" in logs and "certif" not in logs, logs)
    return coordinator


def examine(cluster: Cluster) -> None:
    def may(verb: str, group: str, resource: str) -> bool:
        resource, _, subresource = resource.partition("/")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        review: Table = {"user": "system:serviceaccount:simuscale:simuscale-autoscaler"}
        review["resourceAttributes"] = {**asked, "namespace": "default"}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return bool(cluster.call("POST", path, {"spec": review})["status"]["allowed"])

    forbidden = [("patch", "apps", "deployments"), ("get", "", "secrets"), ("delete", "", "pods")]
    check(
        "the service account may scale, and not change a workload or read a secret",
        may("patch", "apps", "deployments/scale") and not any(may(*it) for it in forbidden),
    )
    release = ["simuscale", CHART, "--namespace=simuscale", f"--set=image={IMAGE}"]
    before = cluster.call("GET", TOKEN)["data"]
    output("helm", "upgrade", *release, "--reuse-values")
    check("an upgrade keeps the token", cluster.call("GET", TOKEN)["data"] == before)

    template = ["helm", "template", *release, "--kube-version=1.34.0"]
    check("the chart renders the same twice", output(*template) == output(*template))
    typo = attempt(*template, "--set=autoscaler.replica=3")
    check("its schema names a misspelt value", typo.returncode and "replica" in typo.stderr)
    values = "nats.url=tls://nats.example.net,nats.loginSecrets.agent=login,watchNamespace=default"
    variant = output(*template, f"--set={values}")
    dry_run = ["kubectl", "apply", "--dry-run=server", "--server-side", "--force-conflicts", "-f-"]
    output(*dry_run, stdin=variant)
    is_narrow = "ClusterRole" not in variant and "name: simuscale-nats" not in variant
    check("with another NATS and one namespace, the chart is valid and asks for less", is_narrow)


def with_everything(cluster: Cluster) -> None:
    """A second release, whose passwords are ones that NATS would parse."""
    secrets = {
        "control": {"password": "$a, b; 'c' \"d\" \\e #é"},
        "agent": {"SIMUSCALE_BUS__USER": "pods", "SIMUSCALE_BUS__PASSWORD": "0123456789"},
    }
    for name, data in secrets.items():
        secret = {"metadata": {"name": name}, "stringData": data}
        cluster.call("POST", "/api/v1/namespaces/tenant/secrets", secret)
    priority = {"metadata": {"name": "high"}, "value": 1, "preemptionPolicy": "Never"}
    cluster.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", priority)
    placement: Table = {
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "priorityClassName": "high",
        "imagePullSecrets": [{"name": "registry"}],
    }
    values = {
        **placement,
        **{key: {"enabled": True} for key in ["networkPolicy", "serviceMonitor", "prometheusRule"]},
        "image": IMAGE,
        "watchNamespace": "tenant",
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        "podAnnotations": {"team": "all"},
        "autoscaler": {"replicas": 1, "podAnnotations": {"team": "own"}},
        "coordinator": {"enabled": False},
        "nats": {"passwordSecret": "control", "loginSecrets": {"agent": "agent"}},
    }
    output("helm", "install", "tenant", CHART, "-n=tenant", "-f-", stdin=json.dumps(values))

    def is_connected(role: str) -> bool:
        pods = [pod for pod in cluster.pods(f"tenant-{role}", "tenant") if pod.ip]
        return any(Endpoint(f"{pod.ip}:9090").metric("bus_connected") for pod in pods)

    eventually(
        "NATS takes a password of digits, and one of punctuation",
        lambda: is_connected("agent") and is_connected("autoscaler"),
        2 * PATIENCE_S,
    )
    host, _, port = cluster.address("tenant-nats", "tenant").partition(":")
    with socket.create_connection((host, int(port)), 30) as nats, nats.makefile() as lines:
        lines.readline()
        nats.sendall(b"CONNECT {}\r\nPING\r\n")
        answer = lines.readline()
    check("and no telemetry without a login", "Authorization Violation" in answer, answer)
    pods = cluster.call("GET", "/api/v1/namespaces/tenant/pods")["items"]
    check(
        "every pod has the placement, the pull secret and its role's annotation",
        all(placement.items() <= pod["spec"].items() for pod in pods)
        and all(pod["spec"]["tolerations"][0]["key"] == "dedicated" for pod in pods)
        and sorted(pod["metadata"]["annotations"]["team"] for pod in pods) == ["all", "all", "own"],
    )
    kinds = "poddisruptionbudgets,networkpolicies,servicemonitors,prometheusrules"
    made = output("kubectl", "get", "-n=tenant", kinds, "-o=name").split()
    check("the budgets, the policy, the monitors and the alerts are accepted", len(made) == 6, made)
    output("helm", "uninstall", "tenant", "-n=tenant")
