"""Load and churn under `simuscale up`: memory and descriptors stay flat, and history bounded."""

import sqlite3
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from deployment import free_address
from rig.checks import say
from rig.roles import demo_process
from rig.traffic import Traffic, failures
from rig.up import Up

from .figure import Figure
from .machine import Broker, descriptors, memory_mib

CYCLES = 10
SAMPLES_A_CYCLE = 18
RETENTION_S = 120
# The coordinator prunes every 10 s.
PRUNING_SLACK_S = 15
LOW_RPS, HIGH_RPS = 3, 18


@dataclass
class Sample:
    memory_mib: float
    descriptors: int
    history_s: float
    replicas: int


def sample(up: Up) -> Sample:
    path = up.state / "coordinator/history.sqlite"
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as history:
        oldest = [
            history.execute(f"SELECT min(unix_ms) FROM {table}").fetchone()[0]
            for table in ("seconds", "events", "twin_checks")
        ]
    age_s = time.time() - min(filter(None, oldest)) / 1e3
    # Pages of the program's file come and go with the machine's cache, so they are left out.
    memory = memory_mib(up.process.pid, "RssAnon")
    return Sample(memory, descriptors(up.process.pid), age_s, up.service()["replicas"]["ready"])


def run_cycle(up: Up, traffic: Traffic, number: int, cycle_s: float) -> list[Sample]:
    """A wave of load, a deploy that replaces every replica, and a service that comes and goes."""
    api = up.config["service"][0]
    api["process"]["env"] = {"RELEASE": str(number)}
    visitor = {**api, "name": "visitor", "listen": free_address()}
    samples, start_s = [], time.monotonic()
    for index in range(SAMPLES_A_CYCLE):
        is_busy = index < SAMPLES_A_CYCLE / 3
        if (traffic.rps == HIGH_RPS) != is_busy:
            traffic.rps = HIGH_RPS if is_busy else LOW_RPS
            up.config["service"] = [api, visitor] if is_busy else [api]
            up.reload()
        time.sleep(max(0, start_s + cycle_s * (index + 1) / SAMPLES_A_CYCLE - time.monotonic()))
        samples.append(sample(up))
    say(f"soak {number + 1}/{CYCLES}: {samples[-1]}, peak {max(s.replicas for s in samples)}")
    return samples


def measure(folder: Path, is_small: bool) -> list[Figure]:
    service = {
        "slo": {"latency": "600ms"},
        "replicas": {"min": 1, "max": 12},
        "process": demo_process("lognormal:200ms:0.3"),
    }
    with ExitStack() as stack:
        bus, coordinator = {"url": Broker(stack, folder).url}, {"retention": f"{RETENTION_S}s"}
        up = stack.enter_context(Up(folder, "soak", service, bus=bus, coordinator=coordinator))
        up.wait_until_ready(1)
        traffic = Traffic(up.gateway, LOW_RPS)
        cycle_s = 18 if is_small else 180
        cycles = [run_cycle(up, traffic, number, cycle_s) for number in range(CYCLES)]
        requests = traffic.finish()

    # The first two cycles are the warm-up.
    early, late = cycles[2] + cycles[3], cycles[-2] + cycles[-1]
    memory = [mean(one.memory_mib for one in span) for span in (late, early)]
    files = [mean(one.descriptors for one in span) for span in (late, early)]
    oldest_s = max(one.history_s for cycle in cycles for one in cycle)
    return [
        Figure("memory in the last fifth, MiB", memory[0], "second", memory[1], 1.1 * memory[1]),
        Figure("descriptors in the last fifth", files[0], "second", files[1], 1.1 * files[1]),
        Figure("oldest row of history, s", oldest_s, at_most=RETENTION_S + PRUNING_SLACK_S),
        Figure(f"failed requests, of {len(requests):,}", len(failures(requests)), at_most=0),
    ]
