"""Autoscalers and a coordinator under a large synthetic fleet, on a real NATS server."""

import asyncio
import json
import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean

import nats
from nats.aio.msg import Msg

from deployment import free_address
from rig.checks import say, wait_for
from rig.hosts import Daemon
from rig.roles import Endpoint, Role, Table

from .figure import Figure
from .machine import Broker, cpu_s, memory_mib
from .synthetic import Agents, Shape

WARM_UP_S = 25
POLL_S = 3
LISTEN_S = 3
REFUSED = "bus_refused_messages_total"
ON_SECONDS: Table = {"latency": "600ms"}
ON_REQUESTS: Table = {"latency": "600ms", "target": "99%", "window": "30d"}
FIRST_ROUNDS_PATIENCE_S = 600
# Thresholds are repeated until their acknowledgement comes, so a duplicate is no loss.
LOSSES = re.compile(r"^simuscale_\w*(?:dropped|refused)(?!.*duplicate).* ([1-9]\d*)$", re.MULTILINE)
ROUNDS = re.compile(r'^simuscale_tuning_rounds_total.*service="(\w+)".* (\d+)$', re.MULTILINE)


@dataclass
class Fleet:
    shape: Shape
    broker: Broker
    autoscalers: list[Role]
    coordinators: list[Role]
    agents: list[Agents] = field(default_factory=list)
    # A role drops what it says before it has connected; no agent is running by then.
    dropped_unconnected: float = 0

    @property
    def coordinator(self) -> Role:
        return self.coordinators[0]

    def pids(self) -> dict[str, list[int]]:
        kinds: dict[str, Sequence[Daemon]] = {
            "coordinator": self.coordinators,
            "autoscaler": self.autoscalers,
            "NATS": [self.broker.daemon],
            "synthetic agents": self.agents,
        }
        return {kind: [one.process.pid for one in daemons] for kind, daemons in kinds.items()}

    def cpu_s(self) -> dict[str, float]:
        return {kind: sum(map(cpu_s, pids)) for kind, pids in self.pids().items()}

    def dropped(self) -> float:
        """Also says what, unless it is only what was dropped before connecting."""
        everyone: list[Role | Agents] = [*self.autoscalers, *self.coordinators, *self.agents]
        losses = [
            (f"{one.log.stem}: {loss[0]}", int(loss[1]))
            for one in everyone
            for loss in LOSSES.finditer(one.get("/metrics"))
        ]
        slow = int(json.loads(self.broker.monitor.get("/varz"))["slow_consumers"])
        total = sum(count for _, count in losses) + slow - self.dropped_unconnected
        if total and self.agents:
            say("\n".join([f"NATS: {slow} slow consumers", *(line for line, _ in losses)]))
        return total


def total(endpoints: Sequence[Endpoint], metric: str, **labels: str) -> float:
    return sum(endpoint.metric(metric, **labels) for endpoint in endpoints)


def start(
    stack: ExitStack,
    folder: Path,
    shape: Shape,
    slo: Table = ON_SECONDS,
    coordinators: Sequence[Table] = ({},),
) -> Fleet:
    """Returns once the fleet has warmed up. Coordinators connect in the order of their settings."""
    broker = Broker(stack, folder)

    def start_role(kind: str, number: int, own: Table, rest: Table) -> Role:
        config = {"bus": {"url": broker.url}, kind: {"listen": free_address(), **own}, **rest}
        role = Role(folder, f"{kind}-{number}", kind, config)
        stack.callback(role.stop)
        wait_for(f"{role.log.stem} connects", lambda: role.metric("bus_connected"))
        return role

    fleet = Fleet(shape, broker, [], [])
    for number, settings in enumerate(coordinators):
        fleet.coordinators.append(start_role("coordinator", number, settings, {}))
    replicas = {"min": 1, "max": shape.mean_rps, "initial": shape.mean_rps // 3}
    for cluster in range(shape.clusters):
        numbers = shape.service_numbers(cluster)
        services = [{"name": f"s{number}", "slo": slo, "replicas": replicas} for number in numbers]
        settings = {"cluster": f"c{cluster}", "service": services}
        fleet.autoscalers.append(start_role("autoscaler", cluster, {}, settings))
    fleet.dropped_unconnected = fleet.dropped()
    for cluster in range(shape.clusters):
        fleet.agents.append(Agents(folder, broker.url, shape, cluster))
        stack.callback(fleet.agents[-1].stop)
    time.sleep(WARM_UP_S)
    return fleet


def until_all_are_tuned_s(fleet: Fleet) -> float:
    """From the agents' start. A service's first round is its dearest, and all want it at once."""
    began_s = time.monotonic() - WARM_UP_S
    while (waited_s := time.monotonic() - began_s) < FIRST_ROUNDS_PATIENCE_S:
        rounds = ROUNDS.findall(fleet.coordinator.get("/metrics"))
        if sum(count != "0" for _, count in rounds) == fleet.shape.services:
            break
        time.sleep(POLL_S)
    return waited_s


def longest_untuned_s(fleet: Fleet, span_s: float) -> float:
    """Watches each service's count of rounds for a span."""
    start_s, longest_s = time.monotonic(), 0.0
    last = {f"s{number}": ("0", start_s) for number in range(fleet.shape.services)}
    while (now_s := time.monotonic()) < start_s + span_s:
        rounds = dict(ROUNDS.findall(fleet.coordinator.get("/metrics")))
        for name, (before, since_s) in last.items():
            longest_s = max(longest_s, now_s - since_s)
            if rounds.get(name, before) != before:
                last[name] = (rounds[name], now_s)
        time.sleep(POLL_S)
    return longest_s


async def bytes_a_second(url: str, subjects: str, span_s: float) -> dict[str, float]:
    """Of payloads, by the kind of subject."""
    totals = Counter[str]()

    async def add(message: Msg) -> None:
        totals[".".join(message.subject.split(".")[1:4:2])] += len(message.data)

    async with await nats.connect(url) as bus:
        await bus.subscribe(subjects, cb=add)
        await asyncio.sleep(span_s)
        return {kind: total / span_s for kind, total in sorted(totals.items())}


def measure(folder: Path, is_small: bool) -> list[Figure]:
    shape = Shape(1_000, 200, 10, clusters=2) if is_small else Shape(10_000, 2_000, 10, clusters=10)
    with ExitStack() as stack:
        fleet = start(stack, folder, shape, ON_REQUESTS)
        first_rounds_s = until_all_are_tuned_s(fleet)
        began_s, before_s = time.monotonic(), fleet.cpu_s()
        sent = -total(fleet.agents, "bus_published_total")
        untuned_s = longest_untuned_s(fleet, 35 if is_small else 150)
        span_s, after_s = time.monotonic() - began_s, fleet.cpu_s()
        sent += total(fleet.agents, "bus_published_total")
        views = fleet.coordinator.api("services")
        due, seen = shape.messages_a_second(), len(fleet.coordinator.api("nodes"))
        figures = [
            Figure("nodes that the coordinator knows", seen, at_least=shape.nodes),
            Figure("reports sent a second", sent / span_s, "due", due, at_least=0.99 * due),
            Figure("dropped or refused, from the start", fleet.dropped(), at_most=0),
            Figure("repeated messages", total(fleet.autoscalers, REFUSED, reason="duplicate")),
            Figure("from a cold start until all are tuned, s", first_rounds_s),
            Figure(f"longest wait of {len(views)} services for a round, s", untuned_s, at_most=30),
            Figure("oldest decision at the end, s", max(view["age_s"] for view in views)),
            Figure("replicas of a service", mean(view["replicas"]["ready"] for view in views)),
            Figure("slow requests, %", mean(view["last_hour"]["slow_pct"] or 0 for view in views)),
            Figure("load average", os.getloadavg()[0]),
        ]
        for kind, pids in fleet.pids().items():
            peak_mib = sum(memory_mib(pid, "VmHWM") for pid in pids)
            limit_mib = 1_024 if kind == "coordinator" else None
            figures += [
                Figure(
                    f"{kind}: CPU, ms a second", (after_s[kind] - before_s[kind]) * 1e3 / span_s
                ),
                Figure(f"{kind}: peak memory, MiB", peak_mib, at_most=limit_mib),
            ]
        rates = asyncio.run(bytes_a_second(fleet.broker.url, "simuscale.*.c0.>", LISTEN_S))
    return figures + [
        Figure(f"one cluster's {kind}, kB a second", rate / 1e3) for kind, rate in rates.items()
    ]
