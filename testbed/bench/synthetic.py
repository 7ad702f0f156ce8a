"""Many agents in one process: they follow assignments, and report as docs/subjects.md says."""

import asyncio
import heapq
import math
import random
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import msgpack  # type: ignore[import-untyped]
import nats
from nats.aio.msg import Msg

from rig.roles import Table

CLUSTER = "default"
WAVE_S = 300
SERVICE_S, STARTUP_S = 0.2, 3.0
SLICES_A_SECOND = 20
SAMPLED_ROUTES = 20
USAGE = {"cpu_cores": 0.5, "cpu_limit_cores": 4.0, "throttled_share": 0.0, "memory_bytes": 1 << 28}

_addresses = (f"10.{n >> 16 & 255}.{n >> 8 & 255}.{n & 255}:8000" for n in count(1))


@dataclass(frozen=True)
class Shape:
    nodes: int
    services: int
    nodes_per_service: int
    mean_rps: int = 40

    def messages_a_second(self) -> int:
        return self.nodes + self.services * self.nodes_per_service


def _sketch(times_s: list[float]) -> list[tuple[int, int]]:
    parts = (math.frexp(took_s * 1e6) for took_s in times_s)
    buckets = Counter((power - 1) * 32 + int(fraction * 64) - 32 for fraction, power in parts)
    return sorted(buckets.items())


class Gateway:
    """Queues drawn requests on the routes that it was sent, so that a wrong count shows."""

    def __init__(self, seed: int, mean_rps: int) -> None:
        self._random, self._mean_rps = random.Random(seed), mean_rps
        self._phase = self._random.uniform(0, math.tau)
        self._ends_s: dict[str, deque[float]] = {}
        # A heap of the times before which each route is not idle.
        self._free_at: list[tuple[float, str]] = []
        # End, arrival, and the requests on its replica then.
        self._open: list[tuple[float, float, int]] = []

    def route_to(self, addresses: list[str]) -> None:
        self._ends_s = {address: self._ends_s.get(address, deque()) for address in addresses}
        self._free_at = sorted((max(ends, default=0), key) for key, ends in self._ends_s.items())

    def _outstanding(self, address: str, at_s: float) -> int:
        ends_s = self._ends_s[address]
        while ends_s and ends_s[0] <= at_s:
            ends_s.popleft()
        return len(ends_s)

    def _choose(self, at_s: float) -> str:
        """An idle route, else the least busy; of a sample, so that a thousand routes stay cheap."""
        while self._free_at[0][0] <= at_s:
            address = self._free_at[0][1]
            if not self._outstanding(address, at_s):
                return address
            heapq.heapreplace(self._free_at, (self._ends_s[address][-1], address))
        some = self._random.sample(self._free_at, min(len(self._free_at), SAMPLED_ROUTES))
        return min((address for _, address in some), key=lambda key: self._outstanding(key, at_s))

    def _dispatch(self, at_s: float) -> str:
        address = self._choose(at_s)
        ends_s = self._ends_s[address]
        work_s = SERVICE_S * self._random.gammavariate(9, 1 / 9)
        ends_s.append((ends_s[-1] if ends_s else at_s) + work_s)
        heapq.heappush(self._open, (ends_s[-1], at_s, len(ends_s)))
        return address

    def traffic(self, second: int) -> Table:
        rps = self._mean_rps * (1 + 0.4 * math.sin(self._phase + math.tau * second / WAVE_S))
        at_s, sent = float(second), Counter[str]()
        while self._ends_s and (at_s := at_s + self._random.expovariate(rps)) < second + 1:
            sent[self._dispatch(at_s)] += 1
        busy_s = sum(min(end, second + 1) - max(arrival, second) for end, arrival, _ in self._open)
        by_age, by_load = defaultdict(list), defaultdict(list)
        while self._open and self._open[0][0] < second + 1:
            end_s, arrival_s, outstanding = heapq.heappop(self._open)
            by_age[second - int(arrival_s)].append(end_s - arrival_s)
            by_load[min(outstanding, 16)].append(end_s - arrival_s)
        return {
            "source": "gateway",
            "interval_s": 1.0,
            "arrivals": sent.total(),
            "failed": 0,
            "finished": [{"age": age, "latency": _sketch(by_age[age])} for age in sorted(by_age)],
            "unqueued": _sketch(by_load.get(1, [])),
            "by_load": [
                {
                    "outstanding": outstanding,
                    "count": float(len(times_s)),
                    "sum_s": sum(times_s),
                    "sum_squares_s2": sum(took_s**2 for took_s in times_s),
                }
                for outstanding, times_s in sorted(by_load.items())
            ],
            "in_flight": len(self._open),
            "concurrency": float(busy_s),
            "streams": 0,
            "backends": [
                {
                    "address": address,
                    "requests": sent[address],
                    "outstanding": sum(end_s >= second + 1 for end_s in ends_s),
                }
                for address, ends_s in self._ends_s.items()
            ],
        }


class Service:
    """Its first node is also its gateway."""

    def __init__(self, number: int, shape: Shape) -> None:
        self.name, self._gateway, self._version = f"s{number}", Gateway(number, shape.mean_rps), 0
        first = number * shape.nodes_per_service
        self.nodes = [f"n{(first + n) % shape.nodes}" for n in range(shape.nodes_per_service)]
        # Each replica's address, and when it is ready.
        self._replicas: dict[str, list[tuple[str, float]]] = {node: [] for node in self.nodes}

    async def follow(self, message: Msg) -> None:
        assignment = msgpack.unpackb(message.data)
        self._version = assignment["version"]
        self._gateway.route_to([route["address"] for route in assignment["routes"]])
        for node, quotas in assignment["nodes"].items():
            replicas, wanted = self._replicas[node], sum(quota["replicas"] for quota in quotas)
            del replicas[wanted:]
            while len(replicas) < wanted:
                replicas.append((next(_addresses), time.monotonic() + STARTUP_S))

    def report(self, node: str, second: int) -> Table:
        now_s = time.monotonic()
        replicas = [
            {
                "owner": CLUSTER,
                "address": address,
                "state": "ready" if ready_s <= now_s else "starting",
                "startup_s": STARTUP_S if ready_s <= now_s else None,
                "usage": USAGE,
            }
            for address, ready_s in self._replicas[node]
        ]
        runner = {"assignment_version": self._version, "replicas": replicas, "failed_starts": 0}
        traffic = self._gateway.traffic(second) if node == self.nodes[0] else None
        fields = {"traffic": traffic, "runner": runner, "usage": None}
        return {"service": self.name, "node": node, **fields}


def _heartbeat(node: str, _second: int) -> Table:
    size = {"cpu_cores": 4.0, "memory_bytes": 8 << 30, "max_replicas": None}
    return {"node": node, **size, "usage": USAGE, "labels": {"zone": "a"}, "refused_publishes": 0}


class Agents:
    def __init__(self, shape: Shape) -> None:
        self.sent, self.is_over = 0, False
        self._services = [Service(number, shape) for number in range(shape.services)]
        senders: list[tuple[str, Callable[[int], Table]]] = [
            (f"node.n{number}", partial(_heartbeat, f"n{number}")) for number in range(shape.nodes)
        ]
        for service in self._services:
            senders += [
                (f"service.{service.name}.{node}", partial(service.report, node))
                for node in service.nodes
            ]
        # Real agents' seconds begin at unrelated moments.
        random.Random(1).shuffle(senders)
        self._slices = [senders[first::SLICES_A_SECOND] for first in range(SLICES_A_SECOND)]

    async def run(self, url: str) -> None:
        """Until `is_over` is set."""
        async with await nats.connect(url) as bus:
            for service in self._services:
                subject = f"simuscale.control.{CLUSTER}.replicas.{service.name}"
                await bus.subscribe(subject, cb=service.follow)
            pack, start_s, tick = msgpack.Packer().pack, time.monotonic(), 0
            while not self.is_over:
                second, turn = divmod(tick, SLICES_A_SECOND)
                times = {"uptime_s": tick / SLICES_A_SECOND, "unix_s": time.time()}
                stamp = {"boot_id": 1, "sequence": second + 1, **times}
                common: Any = {"v": 1, "cluster": CLUSTER, "stamp": stamp, "leaving": False}
                for subject, fields in self._slices[turn]:
                    payload = pack(common | fields(second))
                    await bus.publish(f"simuscale.telemetry.{CLUSTER}.{subject}", payload)
                self.sent += len(self._slices[turn])
                tick += 1
                await asyncio.sleep(start_s + tick / SLICES_A_SECOND - time.monotonic())
