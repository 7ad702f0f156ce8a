"""A 98% target on replicas whose requests share a core, live and then in a backtest."""

import argparse
import json
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from rig.checks import check, say, suite
from rig.hosts import SIMUSCALE, output
from rig.traffic import Request, arrivals, failures, play
from rig.up import Up

from .kinds import Kind

WORK_S, VARIATION, START_S = 0.1, 0.6, 3
SERVER = Kind("sharing", f"sharing.py {WORK_S} {VARIATION} {START_S}", 1)
OBJECTIVE_S, TARGET_PCT = 0.7, 98
REPLICAS = {"min": 2, "max": 40, "initial": 12}
MEAN_RPS, SWING_RPS, WAVE_S = 50, 20, 260
# The cost of a short run moves by about 5% with chance, live or simulated, so means are compared.
RUNS, BACKTESTS_PER_RUN = 3, 3
REPLICAS_TOLERANCE = 0.10


@dataclass
class Live:
    requests: list[Request]
    # Starting and draining ones included, second by second.
    replicas: list[int]
    # What the API said of the service as the traffic ended.
    service: Any


def wave(duration_s: int, seed: int) -> list[float]:
    """Arrival times at a rate that begins at its lowest."""
    phases = (2 * math.pi * at_s / WAVE_S for at_s in range(duration_s))
    return arrivals([(MEAN_RPS - SWING_RPS * math.cos(phase), 1) for phase in phases], seed)


def run_live(folder: Path, seed: int, times_s: list[float]) -> Live:
    service = {
        "slo": {"latency": f"{OBJECTIVE_S}s", "target": f"{TARGET_PCT}%"},
        "balancer": "random",
        "replicas": REPLICAS,
        "process": SERVER.process(),
    }
    # On one address, two agents could give out the same port before either replica has opened it.
    node = {"address": f"127.0.0.{seed}"}
    with Up(folder, f"run-{seed}", service, node=node) as up, ThreadPoolExecutor(1) as thread:
        up.wait_until_ready(REPLICAS["initial"])
        playing, start_s, seen = thread.submit(play, up.gateway, times_s), time.monotonic(), []
        for at_s in range(math.ceil(times_s[-1])):
            time.sleep(max(0, start_s + at_s - time.monotonic()))
            latest = up.service()
            seen.append(sum(latest["replicas"].values()))
        return Live(playing.result(), seen, latest)


def backtests(folder: Path, seed: int, times_s: list[float], cold_start_s: float) -> list[Any]:
    traffic = folder / f"run-{seed}.csv"
    traffic.write_text("time_s\n" + "".join(f"{at_s:.6f}\n" for at_s in times_s))
    flags = (
        f"--slo {OBJECTIVE_S}s --target {TARGET_PCT}% --cores 1 --concurrency 200 "
        f"--balancer random --network 0ms --service-time lognormal:{WORK_S}s:{VARIATION} "
        f"--cold-start {cold_start_s:.3f}s --policy auto --json"
    ).split() + [f"--{key}={count}" for key, count in REPLICAS.items()]
    seeds = range(seed * BACKTESTS_PER_RUN, (seed + 1) * BACKTESTS_PER_RUN)
    results = (output(SIMUSCALE, "backtest", traffic, *flags, f"--seed={n}") for n in seeds)
    return [json.loads(result)["policies"][0] for result in results]


def run_both(folder: Path, seed: int, duration_s: int) -> tuple[Live, list[Any]]:
    times_s = wave(duration_s, seed)
    live = run_live(folder, seed, times_s)
    simulated = backtests(folder, seed, times_s, live.service["capacity"]["startup_s"])
    costs = [round(result["mean_replicas"], 2) for result in simulated]
    course = live.replicas[:: math.ceil(duration_s / 18)]
    say(f"run {seed}: {mean(live.replicas):.2f} replicas, going {course}; backtests {costs}")
    return live, simulated


def slow_pct(requests: list[Request]) -> float:
    return 100 * mean(request.took_s > OBJECTIVE_S for request in requests)


def check_run(name: str, live: Live) -> None:
    failed, slow = failures(live.requests), slow_pct(live.requests)
    capacity, thresholds = live.service["capacity"], live.service["thresholds"]
    check(f"{name}: no request fails", not failed, failed[:3])
    check(f"{name}: {slow:.2f}% are slow, which is within budget", slow <= 100 - TARGET_PCT)
    check(f"{name}: the start is measured", capacity["is_startup_measured"], capacity)
    is_one_core = capacity["shares_cores"] and capacity["slots"] == 1
    check(f"{name}: it learns that requests share one core", is_one_core, capacity)
    check(f"{name}: the thresholds are a ladder", thresholds and thresholds["rungs"], thresholds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=int, default=WAVE_S, help="seconds of traffic")
    parser.add_argument("--runs", type=int, default=RUNS, choices=range(1, 9), help="side by side")
    parser.add_argument(
        "--tolerance", type=float, default=REPLICAS_TOLERANCE, help="in replicas, as a share"
    )
    arguments = parser.parse_args()
    if arguments.duration < 1:
        parser.error("--duration must be at least 1")
    with suite("shared-core") as folder, ThreadPoolExecutor(arguments.runs) as threads:
        running = [
            threads.submit(run_both, folder, seed, arguments.duration)
            for seed in range(1, arguments.runs + 1)
        ]
        lives = [run.result()[0] for run in running]
        simulated = [result for run in running for result in run.result()[1]]
        requests = [request for live in lives for request in live.requests]
        replicas = mean(mean(live.replicas) for live in lives)
        expected = mean(result["mean_replicas"] for result in simulated)
        error = replicas / expected - 1
        print(
            f"{arguments.runs} x {arguments.duration} s, {len(requests)} requests, "
            f"{len(failures(requests))} failed; slow {slow_pct(requests):.2f}%, "
            f"backtest {mean(result['slow_pct'] for result in simulated):.2f}%; "
            f"replicas {replicas:.2f}, backtest {expected:.2f} ({error:+.1%}); "
            f"start {mean(live.service['capacity']['startup_s'] for live in lives):.1f} s; "
            f"load average {os.getloadavg()[1]:.1f}"
        )
        for seed, live in enumerate(lives, start=1):
            check_run(f"run {seed}", live)
        claim = f"replicas are within {arguments.tolerance:.0%} of the backtests'"
        check(claim, abs(error) <= arguments.tolerance, f"{error:+.1%}")


if __name__ == "__main__":
    main()
