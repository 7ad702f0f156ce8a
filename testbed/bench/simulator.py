"""The simulator's speed, beside that of release 0.1 and the same model in SimPy."""

import math
import random
import time
from collections.abc import Generator
from pathlib import Path
from statistics import mean
from typing import Any

import simpy

from .backtest import NETWORK_S, SERVICE_CV, SERVICE_S, backtest, compare, trace
from .figure import Figure
from .released import released_program

RPS, REPLICAS = 40, 12
LEAST_GAIN = 1.8
Process = Generator[simpy.Event, Any, None]


def simpy_latencies_s(span_s: float) -> list[float]:
    """Poisson arrivals, each queueing at the replica with the fewest outstanding requests."""
    world, draw = simpy.Environment(), random.Random(1)
    replicas, outstanding = [simpy.Resource(world) for _ in range(REPLICAS)], [0] * REPLICAS
    sigma = math.sqrt(math.log1p(SERVICE_CV**2))
    mu, latencies_s = math.log(SERVICE_S) - sigma**2 / 2, []

    def request() -> Process:
        arrival_s, chosen = world.now, outstanding.index(min(outstanding))
        outstanding[chosen] += 1
        with replicas[chosen].request() as slot:
            yield slot
            yield world.timeout(draw.lognormvariate(mu, sigma))
        outstanding[chosen] -= 1
        latencies_s.append(world.now - arrival_s + NETWORK_S)

    def arrivals() -> Process:
        while True:
            yield world.timeout(draw.expovariate(RPS))
            world.process(request())

    world.process(arrivals())
    world.run(span_s)
    return latencies_s


def wave(path: Path, minutes: int, mean_rps: float) -> Path:
    """Half the mean either way, every 20 minutes."""
    rates = [mean_rps * (1 + math.sin(math.tau * minute / 20) / 2) for minute in range(minutes)]
    return trace(path, rates, 60)


def measure(folder: Path, is_small: bool) -> list[Figure]:
    span_s = 500 if is_small else 5_000
    steady = trace(folder / "steady.csv", [RPS] * 100, span_s)
    ours_rates, released_rates, peer_rates, released = [], [], [], released_program()
    for _ in range(5):
        ours = backtest(steady, f"fixed:{REPLICAS}")
        ours_rates.append(ours.requests / ours.cpu_s)
        # That release has no short cut, and so no --exact.
        old = compare(steady, f"--policy=fixed:{REPLICAS}", "--initial=12", program=released)
        released_rates.append(old.requests / old.cpu_s)
        before_s = time.process_time()
        latencies_s = simpy_latencies_s(span_s)
        peer_rates.append(len(latencies_s) / (time.process_time() - before_s))
    rate, peer_rate, peer_ms = max(ours_rates), max(peer_rates), mean(latencies_s) * 1e3
    tuned = backtest(wave(folder / "wave.csv", 120, RPS), "auto")
    controlled = backtest(steady, "hpa:70%")
    old_rate = max(released_rates)
    return [
        Figure("requests per CPU-second", rate, "0.1", old_rate, at_least=LEAST_GAIN * old_rate),
        Figure("the same", rate, "SimPy", peer_rate),
        Figure("the same under an HPA's controller", controlled.requests / controlled.cpu_s),
        Figure("mean latency of the model, ms", ours.mean_ms, "SimPy", peer_ms),
        Figure(f"two hours with auto, {tuned.requests:,} requests, CPU s", tuned.cpu_s),
    ]
