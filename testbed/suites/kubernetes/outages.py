"""A leader that hangs, and an API server that is cut off and then throttles."""

import signal
import time

from rig.checks import check, eventually, wait_for
from rig.hosts import output
from rig.kube import Cluster, Pod
from rig.roles import Endpoint

from .workloads import SCALERS, Shop, Workload

LEASE = "/apis/coordination.k8s.io/v1/namespaces/simuscale/leases/simuscale"
FLOW = "/apis/flowcontrol.apiserver.k8s.io/v1"


def autoscalers(shop: Shop, stopping: bool = False) -> list[Pod]:
    return shop.cluster.pods("simuscale-autoscaler", "simuscale", stopping)


def leader(shop: Shop) -> Pod:
    def holder() -> Pod | None:
        name = shop.cluster.call("GET", LEASE)["spec"].get("holderIdentity", "").partition("_")[0]
        pods = autoscalers(shop)
        return next((pod for pod in pods if pod.name == name), None)

    return wait_for("a running autoscaler holds the Lease", holder)


def two_autoscalers(shop: Shop, spare: Workload) -> None:
    first = leader(shop)
    (standby,) = (pod for pod in autoscalers(shop) if pod.name != first.name)

    def published(pod: Pod) -> float:
        return Endpoint(f"{pod.ip}:9090").metric("bus_published_total")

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
    eventually(
        "O4: when it hangs, the standby takes the Lease", lambda: leader(shop).name == standby.name
    )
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
    shop.cluster.set_api_reachable_from_pods(False)
    spare.patch(SCALERS, minReplicas=7)
    throttle(shop.cluster)
    check(
        "cut off from the API server, nothing moves", spare.counts_after(7)[-1] == 6, spare.counts
    )
    shop.cluster.set_api_reachable_from_pods(True)
    eventually("it comes back, and throttles the autoscalers", is_throttling)
    shop.cluster.call("DELETE", f"{FLOW}/flowschemas/narrow")
    spare.reaches("afterwards, a change that was missed is applied", 7)
    pods = autoscalers(shop)
    check("with no restart", not any(pod.containers["autoscaler"]["restartCount"] for pod in pods))
