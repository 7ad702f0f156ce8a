"""A load wave on a service that really computes, in pods that the kernel holds to a CPU limit."""

import json
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

from rig.checks import check, say, wait_for
from rig.hosts import SIMUSCALE, Daemon, output
from rig.roles import Endpoint
from rig.traffic import Request, arrivals, failures, play

from .workloads import Shop, Workload, apply

LIMIT_CORES = 0.15
WORK_S = 0.06
OBJECTIVE_S, TARGET_PCT = 2.0, 95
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


def digits_for_the_work(folder: Path) -> int:
    """How many digits of pi take WORK_S of this machine's CPU. The time grows as their square."""
    digits, port = 600, 8080
    command = [SIMUSCALE, "demo-service", f"--port={port}", f"--pi-digits={digits}"]
    service = Daemon(folder / "pi.log", [str(word) for word in command])
    endpoint = Endpoint(f"127.0.0.1:{port}")
    wait_for("the service answers", lambda: endpoint.get("/"))

    def used_s() -> float:
        fields = Path(f"/proc/{service.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def cost_s(requests: int = 10) -> float:
        before_s = used_s()
        for _ in range(requests):
            endpoint.get("/")
        return (used_s() - before_s) / requests

    each_s = median(cost_s() for _ in range(3))
    service.stop()
    return round(digits * math.sqrt(WORK_S / each_s))


def burner(shop: Shop, name: str, digits: int, request_cores: float) -> Workload:
    resources = f"requests: {{ cpu: {request_cores} }}, limits: {{ cpu: {LIMIT_CORES} }}"
    return Workload(shop, name, MIN_REPLICAS, f"--pi-digits={digits}", resources)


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
    model.write_text(json.dumps(twin["model"]))
    traffic.write_text("time_s\n" + "".join(f"{at_s:.6f}\n" for at_s in times_s))
    flags = (
        f"--concurrency {twin['slots']} --policy fixed:{STEADY_REPLICAS} --balancer random "
        f"--network 0ms --slo {OBJECTIVE_S}s --json"
    ).split()
    command = [str(SIMUSCALE), "backtest", str(traffic), f"--service-time={model}", *flags]
    runs = (json.loads(output(*command, f"--seed={seed}")) for seed in PREDICTION_SEEDS)
    return float(mean(run["policies"][0]["mean_ms"] for run in runs) / 1e3)


def keep_the_objective(shop: Shop, coordinator: Endpoint, folder: Path) -> None:
    # The node has two cores to promise, and other workloads.
    burn = burner(shop, "burn", digits_for_the_work(folder), LIMIT_CORES / 3)
    scale_on_latency(burn)
    outcome = ride(burn)
    say(f"the wave: {outcome}")
    check("no request of the wave fails", not failures(outcome.requests))
    claim = f"{outcome.slow_pct():.1f}% of them are slow, which keeps the objective"
    check(claim, outcome.slow_pct() <= 100 - TARGET_PCT)
    check("the count follows the wave", min(outcome.pods) < max(outcome.pods), outcome.pods)

    times_s = arrivals([(STEADY_RPS, STEADY_S)], seed=2)
    predicted_s = predicted_mean_s(coordinator, folder, times_s)
    coordinator.order("pin", "default_burn", str(STEADY_REPLICAS))
    burn.reaches("a pinned count is set", STEADY_REPLICAS)
    burn.wait_until_serving(STEADY_REPLICAS)
    time.sleep(3)
    live_s = mean(request.took_s for request in play(burn.address(), times_s))
    error = predicted_s / live_s - 1
    say(
        f"afterwards the twin says {predicted_mean_s(coordinator, folder, times_s):.3f}; {coordinator.api('services/default/default_burn')['capacity']}"
    )
    claim = (
        f"the twin predicts a mean of {predicted_s:.3f} s, and it is {live_s:.3f} ({error:+.0%})"
    )
    check(claim, abs(error) <= MEAN_TOLERANCE)
    burn.delete()
