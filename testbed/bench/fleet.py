"""An autoscaler and a coordinator under a large synthetic fleet, on a real NATS server."""

import asyncio
import json
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import nats
from nats.aio.msg import Msg

from deployment import free_address
from rig.checks import say, wait_for
from rig.roles import Role

from .figure import Figure
from .machine import Broker, cpu_s, memory_mib
from .synthetic import Agents, Shape

WARM_UP_S = 25
POLL_S = 2
LISTEN_S = 3
LOSSES = re.compile(r"^simuscale_\w*(?:dropped|refused).* [1-9]\d*$", re.MULTILINE)
ROUNDS = re.compile(r'^simuscale_tuning_rounds_total.*service="(\w+)".* (\d+)$', re.MULTILINE)


@dataclass
class Fleet:
    shape: Shape
    broker: Broker
    autoscaler: Role
    coordinator: Role
    agents: Agents
    # A role drops what it says before it has connected; no agent is running by then.
    dropped_unconnected: float = 0

    def pids(self) -> dict[str, int]:
        return {
            "coordinator": self.coordinator.process.pid,
            "autoscaler": self.autoscaler.process.pid,
            "NATS": self.broker.daemon.process.pid,
        }

    def cpu_s(self) -> dict[str, float]:
        return {name: cpu_s(pid) for name, pid in self.pids().items()}

    def dropped(self) -> float:
        lost = ["bus_dropped_total", "bus_refused_messages_total"]
        unused = ["tuning_dropped_total", "history_dropped_total"]
        return (
            sum(self.autoscaler.metric(name) for name in lost)
            + sum(self.coordinator.metric(name) for name in lost + unused)
            + int(json.loads(self.broker.monitor.get("/varz"))["slow_consumers"])
            - self.dropped_unconnected
        )


def start(stack: ExitStack, folder: Path, shape: Shape) -> Fleet:
    """Returns once the fleet has warmed up."""
    broker = Broker(stack, folder)
    replicas = {"min": 1, "max": shape.mean_rps, "initial": shape.mean_rps // 3}
    service = {"slo": {"latency": "600ms"}, "replicas": replicas}
    services = [{"name": f"s{number}", **service} for number in range(shape.services)]
    roles = {}
    for kind in ("coordinator", "autoscaler"):
        config = {"bus": {"url": broker.url}, kind: {"listen": free_address()}, "service": services}
        roles[kind] = Role(folder, kind, kind, config)
        stack.callback(roles[kind].stop)
    wait_for("both connect", lambda: all(role.metric("bus_connected") for role in roles.values()))
    agents = Agents(shape)
    fleet = Fleet(shape, broker, roles["autoscaler"], roles["coordinator"], agents)
    fleet.dropped_unconnected = fleet.dropped()
    running = stack.enter_context(ThreadPoolExecutor(1)).submit(asyncio.run, agents.run(broker.url))
    stack.callback(running.result)
    stack.callback(setattr, agents, "is_over", True)
    time.sleep(WARM_UP_S)
    return fleet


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


async def bytes_a_second(url: str) -> dict[str, float]:
    """Payloads, by the kind of subject."""
    totals = Counter[str]()

    async def add(message: Msg) -> None:
        totals[".".join(message.subject.split(".")[1:4:2])] += len(message.data)

    async with await nats.connect(url) as bus:
        await bus.subscribe("simuscale.>", cb=add)
        await asyncio.sleep(LISTEN_S)
        return {kind: total / LISTEN_S for kind, total in sorted(totals.items())}


def measure(folder: Path, is_small: bool) -> list[Figure]:
    shape = Shape(100, 20, 10) if is_small else Shape(1000, 200, 10)
    with ExitStack() as stack:
        fleet = start(stack, folder, shape)
        heard = "bus_received_total"
        began_s, before_s, sent = time.monotonic(), fleet.cpu_s(), fleet.agents.sent
        received = [-role.metric(heard) for role in (fleet.autoscaler, fleet.coordinator)]
        untuned_s = longest_untuned_s(fleet, 35 if is_small else 150)
        span_s, after_s, sent = time.monotonic() - began_s, fleet.cpu_s(), fleet.agents.sent - sent
        received[0] += fleet.autoscaler.metric(heard)
        received[1] += fleet.coordinator.metric(heard)
        views = fleet.coordinator.api("services")
        for role in (fleet.autoscaler, fleet.coordinator):
            for line in LOSSES.findall(role.get("/metrics")):
                say(f"{role.log.stem}: {line}")
        due, seen = shape.messages_a_second(), len(fleet.coordinator.api("nodes"))
        figures = [
            Figure("nodes that the coordinator knows", seen, at_least=shape.nodes),
            Figure("reports sent a second", sent / span_s, "due", due, at_least=0.99 * due),
            Figure("messages into the autoscaler a second", received[0] / span_s),
            Figure("messages into the coordinator a second", received[1] / span_s),
            Figure("dropped or refused anywhere", fleet.dropped(), at_most=0),
            Figure(f"longest wait of {len(views)} services for a round, s", untuned_s, at_most=30),
            Figure("replicas of a service", mean(view["replicas"]["ready"] for view in views)),
            Figure("violations, %", mean(view["last_hour"]["violation_pct"] for view in views)),
        ]
        for name, pid in fleet.pids().items():
            limit_mib, used_s = (
                500 if name == "coordinator" else None,
                after_s[name] - before_s[name],
            )
            figures += [
                Figure(f"{name}: CPU, ms a second", used_s * 1e3 / span_s),
                Figure(f"{name}: peak memory, MiB", memory_mib(pid, "VmHWM"), at_most=limit_mib),
            ]
        stored = fleet.coordinator.metric("history_bytes") / shape.services / (WARM_UP_S + span_s)
        figures.append(Figure("history, bytes per service and second", stored))
        rates = asyncio.run(bytes_a_second(fleet.broker.url))
    return figures + [Figure(f"{kind}, kB a second", rate / 1e3) for kind, rate in rates.items()]
