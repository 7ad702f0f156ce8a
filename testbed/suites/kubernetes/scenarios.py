"""Each has a workload of its own, so they can run side by side."""

import json
import signal
import time

from rig.checks import check, eventually
from rig.hosts import SIMUSCALE, output
from rig.traffic import failures

from .workloads import DEPLOYMENTS, HPAS, PATIENCE_S, SCALERS, Shop, Workload, apply


def shadow_mode(shop: Shop) -> None:
    shadow = Workload(shop, "shadow")
    apply(shadow.manifest())
    apply(output(SIMUSCALE, "kubernetes", "convert-hpa", "-", "--slo=2s", stdin=shadow.hpa))
    shadow.wait_until_serving(1)
    traffic = shadow.traffic(1)
    shadow.wait_until_seen()
    traffic.rps = 10
    eventually("O1: shadow mode recommends more", lambda: shadow.status()["desiredReplicas"] > 2)
    traffic.finish()
    usage = shadow.status()["shadow"]
    check(
        "O1: it compares with what was used",
        usage["meanRecommended"] > usage["meanUsed"] == 1,
        usage,
    )
    eventually("O1: Events record its decisions", lambda: shadow.events("Recommended"))
    check(
        "O1: below the minimum and under tenfold load, not one write",
        shadow.counts == [1],
        shadow.counts,
    )
    shadow.delete()


def beside_an_hpa(shop: Shop) -> None:
    owned = Workload(shop, "owned")
    owned.deploy_without_room()
    apply(owned.hpa)
    owned.reaches("the real HPA controller raises the count to its minimum", 2)
    owned.autoscale(minReplicas=5)
    eventually(
        "O2: the HPA is named, and we go on recommending",
        lambda: (
            "HorizontalPodAutoscaler owned" in owned.condition("Scaling")["message"]
            and owned.status()["desiredReplicas"] == 5
        ),
        PATIENCE_S,
    )
    owned.patch(HPAS, minReplicas=3)
    owned.reaches("O2: the HPA goes on writing", 3)
    check("O2: and we do not", owned.counts_after(4) == [1, 2, 3], owned.counts)
    shop.cluster.call("DELETE", f"{HPAS}/owned")
    owned.reaches("O2: once it is deleted, we take over", 5)
    eventually("pods that fit nowhere are reported", lambda: owned.condition("NoRoom"))


def beside_keda(shop: Shop) -> None:
    """A StatefulSet. Only the object is KEDA's: no KEDA runs."""
    queue = Workload(shop, "queue")
    queue.deploy_without_room("StatefulSet")
    target = {"kind": "StatefulSet", "name": "queue"}
    head = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "lag"}}
    apply(json.dumps({**head, "spec": {"scaleTargetRef": target}}))
    queue.autoscale(minReplicas=3, scaleTargetRef=target)
    eventually(
        "O2: a ScaledObject is named",
        lambda: "ScaledObject lag" in queue.condition("Scaling")["message"],
        PATIENCE_S,
    )
    check("O2: and its target left alone", queue.counts_after(4) == [1], queue.counts)
    output("kubectl", "delete", "scaledobject", "lag")
    queue.reaches("a StatefulSet is scaled", 3)


def other_writers(shop: Shop) -> None:
    reset = Workload(shop, "reset")
    reset.deploy_without_room()
    reset.autoscale(minReplicas=3)
    reset.reaches("the minimum is set", 3)

    def is_reported() -> bool:
        if reset.counts_after(1)[-1] == 3:
            reset.patch(DEPLOYMENTS, replicas=1)
        return "remove `replicas`" in reset.condition("Conflict")["message"]

    eventually("O3: repeated resets are reported with their remedy", is_reported, PATIENCE_S)
    check("O3: the first ones were answered", reset.counts[:5] == [1, 3, 1, 3, 1], reset.counts)
    check("O3: and now our writes are limited", reset.counts_after(5)[-1] == 1, reset.counts)


def set_to_zero(shop: Shop) -> None:
    zero = Workload(shop, "zero")
    zero.deploy_without_room()
    zero.autoscale(minReplicas=2)
    zero.reaches("the minimum is set", 2)
    # Raising the minimum at the same time makes us want to write.
    zero.patch(DEPLOYMENTS, replicas=0)
    zero.patch(SCALERS, minReplicas=3)
    eventually(
        "O3: a person's 0 is reported", lambda: zero.condition("Scaling")["reason"] == "SetToZero"
    )
    check("O3: and stays", zero.counts_after(5) == [1, 2, 0], zero.counts)
    zero.patch(DEPLOYMENTS, replicas=1)
    zero.reaches("O3: until they raise it", 3)


def bad_resources(shop: Shop) -> None:
    typo = Workload(shop, "typo")
    typo.autoscale(slo={"latency": "400"})
    eventually(
        "a bad spec is refused in the status",
        lambda: "with a unit" in typo.condition("Ready")["message"],
        PATIENCE_S,
    )
    typo.patch(SCALERS, slo={"latency": "400ms"})
    eventually(
        "a missing target is named",
        lambda: '"typo" not found' in typo.condition("Ready")["message"],
    )


def rolling_update(shop: Shop) -> None:
    """The update is the one that adds the sidecar; a second one then runs in our sight."""
    web = Workload(shop, "web", replicas=2, flags="--start-delay=4s")
    apply(web.manifest_without_sidecar())
    web.autoscale(minReplicas=2, slo={"latency": "4s"})
    web.wait_until_serving(2)
    traffic = web.traffic(2)
    apply(web.manifest())
    rolled_out = ["kubectl", "rollout", "status", "deployment/web", f"--timeout={PATIENCE_S}s"]
    output(*rolled_out)
    web.wait_until_seen()
    output("kubectl", "rollout", "restart", "deployment/web")
    eventually("D9: a rolling update surges by one", lambda: web.status()["currentReplicas"] == 3)
    output(*rolled_out)
    check(
        "D9: and causes no scale-out",
        web.counts_after(5) == [2],
        (web.counts, web.events("ScaledOut")),
    )
    requests = traffic.finish()
    claim = f"none of {len(requests)} requests failed while the sidecar was added and pods replaced"
    check(claim, not failures(requests), failures(requests)[:5])
    web.delete()


def slow_warm_up(shop: Shop) -> None:
    """The load keeps 2 replicas busy. Sized by how slow the new ones are, it would need over 8."""
    cold = Workload(shop, "cold", replicas=4, flags="--warm-up=45s")
    apply(cold.manifest())
    cold.wait_until_serving(4)
    time.sleep(45)
    traffic = cold.traffic(10)
    cold.autoscale(minReplicas=4, maxReplicas=20, slo={"latency": "1500ms"})
    cold.wait_until_seen()
    time.sleep(15)
    cold.patch(SCALERS, minReplicas=8)
    cold.wait_until_serving(8)
    counts = cold.counts_after(45)
    traffic.finish()
    check("D9: pods that are slow for 45 s cause no further scale-out", max(counts) == 8, counts)
    cold.delete()


def all_unready(shop: Shop) -> None:
    stuck = Workload(shop, "stuck", replicas=2)
    apply(stuck.manifest())
    stuck.autoscale(minReplicas=2, maxReplicas=3)
    stuck.wait_until_serving(2)
    stuck.wait_until_seen()
    pods = shop.cluster.pods("stuck")
    for pod in pods:
        pod.signal("stuck", signal.SIGSTOP)
    stuck.reaches("D10: when every replica is unready it scales out", 3)
    check("D10: within bounds", stuck.counts_after(4) == [2, 3], stuck.counts)
    eventually("D10: and says why", lambda: stuck.events("Unready"))
    for pod in pods:
        pod.signal("stuck", signal.SIGCONT)
    stuck.delete()


def crashing_starts(shop: Shop) -> None:
    crash = Workload(shop, "crash")
    apply(crash.manifest())
    crash.autoscale()
    crash.wait_until_serving(1)
    crash.wait_until_seen()
    apply(Workload(shop, "crash", flags="--no-such-flag").manifest())
    eventually(
        "D10: replicas that crash are reported",
        lambda: crash.condition("FailingStarts"),
        PATIENCE_S,
    )
    traffic = crash.traffic(8)
    eventually(
        "D10: under overload the count is held for that reason",
        lambda: crash.status()["reason"] == "FailingStarts",
    )
    traffic.finish()
    check("D10: and was never raised", crash.counts == [1], crash.counts)
    crash.delete()


def bypassed_sidecar(shop: Shop) -> None:
    """The Service is put back as it was, as a GitOps tool would."""
    blind = Workload(shop, "blind", flags="--slots=50")
    apply(blind.manifest())
    apply(blind.service)
    blind.autoscale()
    blind.wait_until_seen()
    traffic = blind.traffic(15)
    eventually(
        "a sidecar that clients go round is blind, and not idle",
        lambda: (
            blind.condition("Ready")["reason"] == "NoData"
            and "no request passes" in output("kubectl", "logs", "deployment/blind", "-c=simuscale")
        ),
        PATIENCE_S,
    )
    traffic.finish()
    blind.wait_until_seen()
    blind.delete()


# Those of one lane run in turn, since starting pods is what costs the node most.
LANES = [
    [slow_warm_up, bypassed_sidecar],
    [shadow_mode, rolling_update],
    [crashing_starts, all_unready],
    [beside_an_hpa, beside_keda, other_writers, set_to_zero, bad_resources],
]
