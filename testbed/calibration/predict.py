"""Calibrates the twin on one replica, lets it predict three, and then runs that very load."""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from rig.checks import wait_for
from rig.hosts import SIMUSCALE, output
from rig.traffic import arrivals, p95, play
from rig.up import Up

from .kinds import ASYNCHRONOUS, CPU_BOUND, POOL, SINGLE, Kind

KINDS = {kind.name: kind for kind in (SINGLE, POOL, ASYNCHRONOUS, CPU_BOUND)}
CALIBRATION_UTILISATION = 0.35
CALIBRATION_S = 60
LOAD_S = 45
REPLICAS = 3
PREDICTION_SEEDS = range(1, 6)
MEAN_TOLERANCE, P95_TOLERANCE = 0.10, 0.15


@dataclass
class Latency:
    mean_ms: float
    p95_ms: float


@dataclass
class Comparison:
    setting: str
    predicted: Latency
    live: Latency

    def errors(self) -> tuple[float, float]:
        predicted, live = self.predicted, self.live
        return predicted.mean_ms / live.mean_ms - 1, predicted.p95_ms / live.p95_ms - 1

    def is_met(self) -> bool:
        mean_error, p95_error = self.errors()
        return abs(mean_error) <= MEAN_TOLERANCE and abs(p95_error) <= P95_TOLERANCE

    def __str__(self) -> str:
        predicted, live, (mean_error, p95_error) = self.predicted, self.live, self.errors()
        return (
            f"{self.setting}: "
            f"mean {predicted.mean_ms:.0f} ms, live {live.mean_ms:.0f} ({mean_error:+.1%}); "
            f"p95 {predicted.p95_ms:.0f} ms, live {live.p95_ms:.0f} ({p95_error:+.1%}); "
            f"{'met' if self.is_met() else 'MISSED'}"
        )


def pin(up: Up, replicas: int) -> None:
    up.order("pin", "api", str(replicas))
    up.wait_until_ready(replicas)
    # A replica's port is open before its workers have loaded.
    time.sleep(5)


def calibrate(up: Up, kind: Kind) -> tuple[Any, float]:
    """The twin, and the rate that one replica can carry, as the client sees it."""
    pin(up, 1)
    capacity_rps = kind.slots / mean(play(up.gateway, [0])[0].took_s for _ in range(30))
    times_s = arrivals([(CALIBRATION_UTILISATION * capacity_rps, CALIBRATION_S)], seed=1)
    burst_s = [CALIBRATION_S / 3] * (3 * kind.slots)
    play(up.gateway, sorted(times_s + burst_s))
    return wait_for("there is a twin", lambda: up.api("services/default/api/twin")), capacity_rps


def predict(folder: Path, twin: Any, times_s: list[float]) -> Latency:
    model, traffic = folder / "model.json", folder / "traffic.csv"
    model.write_text(json.dumps(twin["model"]))
    traffic.write_text("time_s\n" + "".join(f"{at_s:.6f}\n" for at_s in times_s))
    flags = f"--concurrency {twin['slots']} --policy fixed:{REPLICAS} --network 0ms --slo 2s --json"
    command = [str(SIMUSCALE), "backtest", str(traffic), f"--service-time={model}", *flags.split()]
    runs = [
        json.loads(output(*command, f"--seed={seed}"))["policies"][0] for seed in PREDICTION_SEEDS
    ]
    return Latency(mean(run["mean_ms"] for run in runs), mean(run["p95_ms"] for run in runs))


def ninths(values: list[float]) -> list[list[float]]:
    return [values[len(values) * n // 9 : len(values) * (n + 1) // 9] for n in range(9)]


def compare(kind: Kind) -> list[Comparison]:
    service = {"slo": {"latency": "2s"}, "process": kind.process()}
    comparisons = []
    with tempfile.TemporaryDirectory() as name, Up(Path(name), kind.name, service) as up:
        up.wait_until_ready(1)
        twin, capacity_rps = calibrate(up, kind)
        print(kind.name, "learned", up.service()["capacity"], file=sys.stderr)
        pin(up, REPLICAS)
        for utilisation in kind.utilisations:
            rps = utilisation * REPLICAS * capacity_rps
            times_s = arrivals([(rps, LOAD_S)], seed=2)
            predicted = predict(Path(name), twin, times_s)
            took_ms = [request.took_s * 1e3 for request in play(up.gateway, times_s)]
            setting = f"{kind.name}, {twin['slots']} slots, {utilisation:.0%}, {rps:.0f} a second"
            comparisons.append(Comparison(setting, predicted, Latency(mean(took_ms), p95(took_ms))))
            print(comparisons[-1])
            course_ms = [round(mean(part)) for part in ninths(took_ms)]
            load = f"load average {os.getloadavg()[0]:.0f}"
            print(f"  the live mean as it went on: {course_ms}; {load}", file=sys.stderr)
    return comparisons


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=KINDS, help="those named run side by side")
    with ThreadPoolExecutor(len(KINDS)) as threads:
        results = threads.map(compare, [KINDS[name] for name in parser.parse_args().kinds])
    return int(not all(one.is_met() for comparisons in results for one in comparisons))


if __name__ == "__main__":
    sys.exit(main())
