"""What one service's tuning round costs."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from . import fleet
from .backtest import backtest
from .figure import Figure
from .simulator import wave
from .synthetic import Shape

ROUND_S = 10


def simulated_cpu_ms(folder: Path, minutes: int) -> float:
    """A backtest of `auto`, less the same policy with no tuner."""
    traffic = wave(folder / "wave.csv", minutes, 40)
    tuned_s, untuned_s = (backtest(traffic, policy).cpu_s for policy in ("auto", "demand"))
    return (tuned_s - untuned_s) * 1e3 / (minutes * 60 / ROUND_S)


def live_ms(folder: Path, rps: int, rounds: int) -> float:
    """The median by a coordinator's clock. A busy backtest's noise would drown the difference."""
    folder.mkdir()
    with ExitStack() as stack:
        coordinator = fleet.start(stack, folder, Shape(1, 1, 1, rps)).coordinator
        took_ms, before_s = [], coordinator.metric("tuning_seconds_total")
        for _ in range(rounds * ROUND_S):
            time.sleep(1)
            if (total_s := coordinator.metric("tuning_seconds_total")) > before_s:
                took_ms.append((total_s - before_s) * 1e3)
                before_s = total_s
        if coordinator.metric("tuning_rounds_total") < rounds:
            sys.exit(f"the coordinator skipped rounds at {rps} requests/s")
    return median(took_ms)


def measure(folder: Path, is_small: bool) -> list[Figure]:
    cpu_ms, rounds = simulated_cpu_ms(folder, 12 if is_small else 120), 3 if is_small else 12
    with ThreadPoolExecutor(2) as threads:
        light, heavy = threads.map(lambda rps: live_ms(folder / str(rps), rps, rounds), (40, 4_000))
    return [
        Figure("CPU at 40 requests/s in a backtest, ms", cpu_ms, at_most=20),
        Figure("live at 40 requests/s, ms", light, at_most=20),
        Figure("live at 4,000 requests/s, ms", heavy, "at 40", light, 10 * light),
    ]
