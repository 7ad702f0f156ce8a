"""A load wave on a service that really computes, in pods that the kernel holds to a CPU limit."""

import json
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from rig.checks import check, say
from rig.hosts import SIMUSCALE, output
from rig.roles import Endpoint
from rig.traffic import Request, arrivals, failures, play

from .workloads import Shop, Workload, apply

LIMIT_CORES = 0.15
# The node has two cores to promise, and other workloads.
REQUEST_CORES = 0.05
CPU_TIME = "lognormal:60ms:0.3"
OBJECTIVE_S, TARGET_PCT = 3, 95
MIN_REPLICAS, MAX_REPLICAS = 2, 8
LOW_RPS, HIGH_RPS, WAVE_S = 1.5, 6.5, 240
STEADY_REPLICAS, STEADY_RPS, STEADY_S = 4, 3, 120
PREDICTION_SEEDS = range(1, 6)
MEAN_TOLERANCE = 0.2


@dataclass
class Outcome:
    requests: list[Request]
    # Starting and stopping pods included, second by second.
    pods: list[int]

    def slow_pct(self) -> float:
        return 100 * mean(request.took_s > OBJECTIVE_S for request in self.requests)

    def __str__(self) -> str:
        return (
            f"{len(self.requests)} requests, {len(failures(self.requests))} failed, "
            f"{self.slow_pct():.1f}% slow, mean {mean(it.took_s for it in self.requests):.2f} s; "
            f"{mean(self.pods):.2f} pods, going {self.pods[::15]}; "
            f"load average {os.getloadavg()[1]:.1f}"
        )


def burner(shop: Shop, name: str) -> Workload:
    resources = f"requests: {{ cpu: {REQUEST_CORES} }}, limits: {{ cpu: {LIMIT_CORES} }}"
    return Workload(shop, name, MIN_REPLICAS, f"'--service-time=cpu:{CPU_TIME}'", resources)


def scale_on_latency(workload: Workload) -> None:
    apply(workload.manifest())
    slo = {"latency": f"{OBJECTIVE_S}s", "target": f"{TARGET_PCT}%"}
    workload.autoscale(slo=slo, policy="auto", minReplicas=MIN_REPLICAS, maxReplicas=MAX_REPLICAS)
    workload.wait_until_seen()


def ride(workload: Workload) -> Outcome:
    """One wave, which begins at its lowest."""
    workload.wait_until_serving(MIN_REPLICAS)
    rise = ((1 - math.cos(2 * math.pi * at_s / WAVE_S)) / 2 for at_s in range(WAVE_S))
    times_s = arrivals([(LOW_RPS + (HIGH_RPS - LOW_RPS) * it, 1) for it in rise], seed=1)
    with ThreadPoolExecutor(1) as thread:
        playing, pods = thread.submit(play, workload.address(), times_s), []
        while not playing.done():
            pods.append(len(workload.shop.cluster.pods(workload.name, stopping=True)))
            time.sleep(1)
        return Outcome(playing.result(), pods)


def predicted_mean_s(coordinator: Endpoint, folder: Path, times_s: list[float]) -> float:
    twin = coordinator.api("services/default/default_burn/twin")
    model, traffic = folder / "model.json", folder / "traffic.csv"
    say(f"the twin: slots {twin['slots']}, queued stretch {twin['queued_stretch']:.2f}")
    model.write_text(json.dumps(twin["model"]))
    traffic.write_text("time_s\n" + "".join(f"{at_s:.6f}\n" for at_s in times_s))
    flags = (
        f"--concurrency {twin['slots']} --policy fixed:{STEADY_REPLICAS} --balancer random "
        f"--queued-stretch {twin['queued_stretch']} --network 0ms --slo {OBJECTIVE_S}s --json"
    ).split()
    command = [str(SIMUSCALE), "backtest", str(traffic), f"--service-time={model}", *flags]
    runs = (json.loads(output(*command, f"--seed={seed}")) for seed in PREDICTION_SEEDS)
    return float(mean(run["policies"][0]["mean_ms"] for run in runs) / 1e3)


def keep_the_objective(shop: Shop, coordinator: Endpoint, folder: Path) -> None:
    burn = burner(shop, "burn")
    scale_on_latency(burn)
    outcome = ride(burn)
    say(f"the wave: {outcome}")
    check("no request of the wave fails", not failures(outcome.requests))
    claim = f"{outcome.slow_pct():.1f}% of them are slow, against a budget of {100 - TARGET_PCT}%"
    check(claim, outcome.slow_pct() <= 100 - TARGET_PCT)
    ends = max(outcome.pods[0], outcome.pods[-1])
    check("the count rises and falls with the wave", ends < max(outcome.pods), outcome.pods)

    times_s = arrivals([(STEADY_RPS, STEADY_S)], seed=2)
    predicted_s = predicted_mean_s(coordinator, folder, times_s)
    coordinator.order("pin", "default_burn", str(STEADY_REPLICAS))
    burn.reaches("a pinned count is set", STEADY_REPLICAS)
    burn.wait_until_serving(STEADY_REPLICAS)
    time.sleep(3)
    live_s = mean(request.took_s for request in play(burn.address(), times_s))
    error = predicted_s / live_s - 1
    claim = (
        f"the twin predicts a mean of {predicted_s:.3f} s, and it is {live_s:.3f} ({error:+.0%})"
    )
    check(claim, abs(error) <= MEAN_TOLERANCE)
    burn.delete()
