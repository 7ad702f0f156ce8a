"""Installs the chart, runs the scenarios, then breaks the autoscalers and their API server."""

import base64
import json
import os
import signal
import time
from multiprocessing.pool import ThreadPool

from rig.checks import check, eventually, suite, wait_for
from rig.contract import Contract
from rig.hosts import REPOSITORY, output
from rig.kube import Cluster
from rig.kubelet import NODE, Kubelet, Pod
from rig.roles import Endpoint, Table

from . import scenarios
from .workloads import PATIENCE_S, SCALERS, Shop, Workload, apply

CHART = str(REPOSITORY / "kubernetes/chart")
RELEASE = ["simuscale", CHART, "--namespace=simuscale", "--set=image=simuscale"]
# The scripted kubelet runs no Job, so the secrets are given.
RELEASE += ["--set=coordinator.tokenSecret=given,nats.passwordSecret=given"]
LEASE = "/apis/coordination.k8s.io/v1/namespaces/simuscale/leases/simuscale"
FLOW = "/apis/flowcontrol.apiserver.k8s.io/v1"
TOKEN = "/api/v1/namespaces/simuscale/secrets/given"


def prepare(cluster: Cluster) -> None:
    """What a cluster has beforehand: a strict namespace, storage, and KEDA's kind."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.call(
        "POST", "/api/v1/namespaces", {"metadata": {"name": "simuscale", "labels": labels}}
    )
    secret = {"metadata": {"name": "given"}, "stringData": {"token": "t", "password": "1,'; $x"}}
    cluster.call("POST", "/api/v1/namespaces/simuscale/secrets", secret)
    disk = {
        "capacity": {"storage": "4Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/disk"},
    }
    cluster.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "disk"}, "spec": disk})
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    keda = {
        "group": "keda.sh",
        "scope": "Namespaced",
        "names": {"kind": "ScaledObject", "plural": "scaledobjects"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    definition = {"metadata": {"name": "scaledobjects.keda.sh"}, "spec": keda}
    cluster.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)


def install(cluster: Cluster, kubelet: Kubelet) -> Endpoint:
    output("helm", "install", *RELEASE)
    os.environ["SIMUSCALE_TOKEN"] = base64.b64decode(
        cluster.call("GET", TOKEN)["data"]["token"]
    ).decode()
    coordinator = Endpoint(kubelet.expose("simuscale-coordinator"))
    eventually(
        "the chart runs under the restricted pod standard, and its agent reports the node",
        lambda: NODE.replace(".", "_") in json.dumps(coordinator.api("nodes")),
        PATIENCE_S,
    )
    return coordinator


def examine_chart(shop: Shop) -> None:
    cluster = shop.cluster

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
    plain = ["helm", "template", *RELEASE[:-1], "--kube-version=1.34.0"]
    check("the chart renders the same twice", output(*plain) == output(*plain))
    values = "nats.url=tls://nats.example.net,nats.loginSecrets.agent=login,watchNamespace=default"
    variant = output("helm", "template", *RELEASE, "--kube-version=1.34.0", f"--set={values}")
    output(
        "kubectl",
        "apply",
        "--dry-run=server",
        "--server-side",
        "--force-conflicts",
        "-f",
        "-",
        stdin=variant,
    )
    is_narrow = "ClusterRole" not in variant and "name: simuscale-nats" not in variant
    check("with another NATS and one namespace, the chart is valid and asks for less", is_narrow)


def leader(shop: Shop) -> Pod:
    def holder() -> Pod | None:
        name = shop.cluster.call("GET", LEASE)["spec"].get("holderIdentity", "").partition("_")[0]
        pods = shop.kubelet.running("simuscale-autoscaler")
        return next((pod for pod in pods if pod.sandbox.name == name), None)

    return wait_for("a running autoscaler holds the Lease", holder)


def two_autoscalers(shop: Shop, spare: Workload) -> None:
    first = leader(shop)
    (standby,) = (pod for pod in shop.kubelet.running("simuscale-autoscaler") if pod is not first)

    def published(pod: Pod) -> float:
        return Endpoint(f"{pod.sandbox.ip}:9090").metric("bus_published_total")

    before = [published(first), published(standby)]
    # To the standby, these are someone else's writes.
    for count in [2, 3, 4]:
        spare.patch(SCALERS, minReplicas=count)
        wait_for("the leader writes", lambda: spare.counts[-1] == count)  # noqa: B023
        time.sleep(1)
    check(
        "O4: of two autoscalers, one acts",
        published(first) > before[0] and published(standby) == before[1],
    )

    first.signal("autoscaler", signal.SIGSTOP)
    eventually("O4: when it hangs, the standby takes the Lease", lambda: leader(shop) is standby)
    for count in [5, 6]:
        spare.patch(SCALERS, minReplicas=count)
        eventually(f"O4: and writes {count} unhindered", lambda: spare.counts[-1] == count, 30)  # noqa: B023
    first.signal("autoscaler", signal.SIGCONT)
    check(
        "O4: the old leader wakes and writes nothing",
        spare.counts_after(3) == [1, 2, 3, 4, 5, 6],
        spare.counts,
    )


def throttle(cluster: Cluster) -> None:
    """Has the API server answer 429 to all of the autoscalers' requests that overlap."""
    share = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0}
    level = {"type": "Limited", "limited": {**share, "limitResponse": {"type": "Reject"}}}
    account = {"namespace": "simuscale", "name": "simuscale-autoscaler"}
    everything = {key: ["*"] for key in ["verbs", "apiGroups", "resources", "namespaces"]}
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
        "resourceRules": [{**everything, "clusterScope": True}],
    }
    flow = {"priorityLevelConfiguration": {"name": "narrow"}, "rules": [rule]}
    for kind, spec in [("prioritylevelconfigurations", level), ("flowschemas", flow)]:
        cluster.call("POST", f"{FLOW}/{kind}", {"metadata": {"name": "narrow"}, "spec": spec})


def is_throttling() -> bool:
    metrics = output("kubectl", "get", "--raw", "/metrics")
    return 'apiserver_flowcontrol_rejected_requests_total{flow_schema="narrow"' in metrics


def api_outage(shop: Shop, spare: Workload) -> None:
    shop.kubelet.set_api_reachable(False)
    spare.patch(SCALERS, minReplicas=7)
    throttle(shop.cluster)
    check(
        "cut off from the API server, nothing moves", spare.counts_after(7)[-1] == 6, spare.counts
    )
    shop.kubelet.set_api_reachable(True)
    eventually("it comes back, and throttles the autoscalers", is_throttling)
    shop.cluster.call("DELETE", f"{FLOW}/flowschemas/narrow")
    spare.reaches("afterwards, a change that was missed is applied", 7)
    pods = shop.kubelet.running("simuscale-autoscaler")
    check("with no restart", not any(pod.containers["autoscaler"].restarts for pod in pods))


def main() -> None:
    with suite("kubernetes") as folder:
        cluster = Cluster(folder)
        prepare(cluster)
        kubelet = Kubelet(cluster, folder)
        coordinator = install(cluster, kubelet)
        shop = Shop(cluster, kubelet)
        side_by_side = [*scenarios.ALL, examine_chart]
        running = ThreadPool(len(side_by_side)).imap_unordered(lambda run: run(shop), side_by_side)
        pinned, spare = Workload(shop, "pinned", flags="--start-delay=4s"), Workload(shop, "spare")
        apply(pinned.manifest())
        pinned.autoscale()
        spare.deploy_without_room()
        spare.autoscale()

        def restart_autoscalers() -> None:
            # This would disturb the scenarios, so they end first.
            list(running)
            print(output("kubectl", "get", "latencyscalers", "-o", "wide"))
            two_autoscalers(shop, spare)
            api_outage(shop, spare)
            output(
                "kubectl",
                "delete",
                "pods",
                "-n",
                "simuscale",
                "-l",
                "app.kubernetes.io/component=autoscaler",
            )

        def replicas() -> set[str]:
            return {pod.sandbox.name for pod in kubelet.running("pinned")}

        Contract(
            "Kubernetes", coordinator, "default_pinned", replicas, restart_autoscalers
        ).verify()


main()
