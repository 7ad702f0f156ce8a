"""Installs the chart, runs the scenarios, then breaks the autoscalers and their API server."""

from collections.abc import Callable
from functools import partial
from multiprocessing.pool import ThreadPool

from rig.checks import suite
from rig.contract import Contract
from rig.hosts import output
from rig.kube import Cluster
from rig.roles import Endpoint

from . import chart, manual, outages, scenarios, wave
from .workloads import Shop, Workload, apply


def in_turn(*steps: Callable[[], None]) -> Callable[[], None]:
    def run() -> None:
        for step in steps:
            step()

    return run


def verify_contract(shop: Shop, coordinator: Endpoint, finish_others: Callable[[], object]) -> None:
    pinned, spare = Workload(shop, "pinned", flags="--start-delay=4s"), Workload(shop, "spare")
    apply(pinned.manifest())
    pinned.autoscale()
    spare.deploy_without_room()
    spare.autoscale()

    def restart_autoscalers() -> None:
        # This would disturb the scenarios, so they end first.
        finish_others()
        print(output("kubectl", "get", "latencyscalers", "-o", "wide"))
        outages.two_autoscalers(shop, spare)
        outages.api_outage(shop, spare)
        names = [pod.name for pod in outages.autoscalers(shop)]
        output("kubectl", "delete", "pods", "--namespace=simuscale", *names)

    def replicas() -> set[str]:
        return {pod.name for pod in shop.cluster.pods("pinned")}

    Contract("Kubernetes", coordinator, "default_pinned", replicas, restart_autoscalers).verify()


def main() -> None:
    with suite("kubernetes") as folder:
        cluster = Cluster()
        chart.prepare(cluster)
        manual.start_prometheus(cluster, folder)
        coordinator, shop = chart.install(cluster, folder), Shop(cluster)
        follow = partial(manual.from_shadow_to_active, cluster, folder)
        side_by_side: list[Callable[[], None]] = [
            partial(follow, "scraped", "From Prometheus"),
            partial(follow, "proxied", "With a sidecar"),
            *(in_turn(*(partial(run, shop) for run in lane)) for lane in scenarios.LANES),
            in_turn(
                partial(manual.with_gitops, folder),
                partial(chart.examine, cluster),
                partial(chart.with_everything, cluster),
            ),
        ]
        running = ThreadPool(len(side_by_side)).imap_unordered(lambda run: run(), side_by_side)
        verify_contract(shop, coordinator, lambda: list(running))
        # Last, since pods that start beside it would take its CPU.
        wave.keep_the_objective(shop, coordinator, folder)


main()
