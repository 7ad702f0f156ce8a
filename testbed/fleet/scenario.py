"""The faults, in order. Each step waits for its outcome, so a busy machine only makes it longer."""

import os
import signal
import time

from rig.checks import check, eventually, say, wait_for
from rig.roles import Table, only_writer
from rig.traffic import Request, Traffic, failures, violation_pct

from .layout import GATEWAY, NODES, OBJECTIVE_S, Fleet

# Requests a second at edge-a. A replica serves 5, and the cluster has room for 6 replicas.
QUIET_RPS, BUSY_RPS, PEAK_RPS = 2, 14, 36
OTHER_EDGE_RPS = 3
MAX_TAKEOVER_S = 15
# The count while replicas are killed; two nodes have room for it.
PINNED = 4


class Scenario:
    def __init__(self, fleet: Fleet, duration_s: float) -> None:
        self.fleet, self.edge = fleet, fleet.clusters["edge-a"]
        self.report: Table = {}
        self._duration_s, self._began_s = duration_s, time.monotonic()

    def _stay_until(self, share: float) -> None:
        time.sleep(max(0, self._began_s + share * self._duration_s - time.monotonic()))

    def control_faults(self) -> None:
        """Faults that touch no replica, and so may fail no request."""
        traffic = Traffic(GATEWAY, QUIET_RPS, "edge-a")
        other = Traffic(GATEWAY, OTHER_EDGE_RPS, "edge-b", seed=2)
        time.sleep(8)
        self._stay_until(0.1)
        self._partition_hub(traffic)
        self._stay_until(0.25)
        self._overflow(traffic)
        self._stay_until(0.32)
        self._restart_brokers()
        self._stay_until(0.39)
        self._kill_coordinator()
        self._stay_until(0.46)
        self._kill_autoscaler()
        self._stay_until(0.53)
        self._come_home(traffic)
        self._stay_until(0.85)
        self._sum_up({"edge-a": traffic.finish(), "edge-b": other.finish()})

    def _partition_hub(self, traffic: Traffic) -> None:
        fleet, before = self.fleet, self.edge.ready_here()
        say("cutting edge-a off from the hub, and raising its load")
        fleet.network.partition("edge-a", "hub")
        cut_unix_s, traffic.rps = time.time(), BUSY_RPS
        eventually("the coordinator shows it as stale", lambda: fleet.view("edge-a")["stale"])
        eventually("it scales out by itself", lambda: self.edge.ready_here() > before)
        # Until then, TCP would deliver what was sent meanwhile, and there would be no gap to fill.
        self.edge.broker.wait_until_it_says("Leafnode connection closed")
        self._stay_until(0.2)
        after, healed_unix_s = self.edge.ready_here(), time.time()
        fleet.network.heal("edge-a", "hub")

        def is_caught_up() -> bool:
            series = fleet.coordinator.api("services/edge-a/api/history?span_s=3600&limit=2000")
            points = zip(series["unix_s"], series["replicas"], strict=True)
            during = [count for unix_s, count in points if cut_unix_s < unix_s < healed_unix_s]
            buckets = (healed_unix_s - cut_unix_s) // series["bucket_s"]
            return bool(len(during) >= buckets and None not in during)

        eventually("its history of the partition is caught up, without a gap", is_caught_up)
        self.report["partition"] = {
            "lasted_s": healed_unix_s - cut_unix_s,
            "replicas_before": before,
            "replicas_after": after,
            "caught_up_after_s": time.time() - healed_unix_s,
        }

    def _overflow(self, traffic: Traffic) -> None:
        say("raising the load beyond what edge-a has room for")
        traffic.rps = PEAK_RPS
        eventually(
            "replicas overflow to the nearer edge", lambda: self.fleet.guests()[-1]["edge-b"]
        )
        room = sum(NODES["edge-a"])
        eventually(
            "they serve edge-a", lambda: self.fleet.view("edge-a")["replicas"]["ready"] > room
        )

    def _restart_brokers(self) -> None:
        for name, broker in [("the hub", self.fleet.hub), ("edge-a's leaf", self.edge.broker)]:
            broker.kill()
            time.sleep(3)
            broker.start()
            eventually(f"all are heard after kill -9 of {name}", self.fleet.is_all_heard)

    def _kill_coordinator(self) -> None:
        self.fleet.coordinator.kill()
        time.sleep(3)
        self.fleet.coordinator.start()
        eventually("all are heard after kill -9 of the coordinator", self.fleet.is_all_heard)

    def _kill_autoscaler(self) -> None:
        leader = only_writer(self.edge.autoscalers)
        (standby,) = (other for other in self.edge.autoscalers if other is not leader)
        published = standby.metric("bus_published_total")
        leader.kill()
        killed_s = time.monotonic()
        wait_for("the standby writes", lambda: standby.metric("bus_published_total") > published)
        took_s = self.report["takeover_s"] = time.monotonic() - killed_s
        check(f"the standby takes over in {took_s:.1f} s", took_s <= MAX_TAKEOVER_S)
        leader.start()
        check(
            "the old leader comes back as a standby", only_writer(self.edge.autoscalers) is standby
        )

    def _come_home(self, traffic: Traffic) -> None:
        check("the overflow has outlasted the faults", any(self.fleet.guests()[-1].values()))
        traffic.rps, fell_s = QUIET_RPS, time.monotonic()
        eventually(
            "the load falls, and the overflow comes home",
            lambda: not any(self.fleet.guests()[-1].values()),
            within_s=400,
        )
        timeline = self.fleet.guests()
        self.report["overflow"] = {
            **{f"most_in_{host}": max(guests[host] for guests in timeline) for host in timeline[0]},
            "home_after_s": time.monotonic() - fell_s,
        }

    def _sum_up(self, requests_at: dict[str, list[Request]]) -> None:
        for cluster, requests in requests_at.items():
            failed = failures(requests)
            self.report[cluster] = {
                "requests": len(requests),
                "failed": len(failed),
                "violation_pct": violation_pct(requests, OBJECTIVE_S),
                "mean_replicas": self.fleet.view(cluster)["last_hour"]["mean_replicas"],
            }
            check(f"none of {len(requests)} requests at {cluster} failed", not failed, failed[:5])

    def replica_faults(self) -> None:
        """Faults that may fail the requests that the victim was serving, and no others."""
        self.fleet.coordinator.order("pin", "edge-a/api", str(PINNED))
        settled = {"ready": PINNED, "starting": 0, "draining": 0}
        wait_for(
            "the pin holds",
            lambda: settled.items() <= self.fleet.view("edge-a")["replicas"].items(),
        )
        traffic = Traffic(GATEWAY, 10, "edge-a", seed=3)
        killed_at = {}
        for victim, share in [("replica", 0.9), ("node", 0.95)]:
            time.sleep(3)
            self._stay_until(share)
            before = self._replica_ids()
            killed_at[victim] = self._kill(victim)
            self._wait_until_replaced(victim, before)
            self.report[f"killed_{victim}"] = {
                "replaced_after_s": time.monotonic() - killed_at[victim]
            }
        time.sleep(3)
        self._stay_until(1)
        unexcused = set(failures(traffic.finish()))
        for victim, killed_s in killed_at.items():
            excused = {one for one in unexcused if one.sent_s <= killed_s <= one.ended_s + 0.5}
            self.report[f"killed_{victim}"]["failed"] = len(excused)
            unexcused -= excused
        check(
            "only requests that were open at a kill failed", not unexcused, (unexcused, killed_at)
        )

    def _replica_ids(self, *hosts: str | None) -> set[int]:
        """The replicas' processes on these nodes, or on all of edge-a's."""
        hosts = hosts or tuple(node.host for node in self.edge.nodes)
        agents = {node.process.pid for node in self.edge.nodes}
        return {pid for host in hosts for pid in self.fleet.network.process_ids(str(host))} - agents

    def _kill(self, victim: str) -> float:
        node = max(self.edge.nodes, key=lambda node: len(self._replica_ids(node.host)))
        replicas = list(self._replica_ids(node.host))
        if victim == "node":
            # As in a power cut, no connection is closed: the node just falls silent.
            self.fleet.network.unplug(str(node.host))
            node.kill()
        for pid in replicas if victim == "node" else replicas[:1]:
            os.kill(pid, signal.SIGKILL)
        return time.monotonic()

    def _wait_until_replaced(self, victim: str, before: set[int]) -> None:
        def is_replaced() -> bool:
            now = self._replica_ids()
            return len(now - before) == len(before - now) > 0 and self.edge.ready_here() == PINNED

        eventually(f"what a killed {victim} ran is replaced", is_replaced)
