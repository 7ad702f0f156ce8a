"""What ten times the trace, the nodes or the services costs."""

import time
from contextlib import ExitStack
from pathlib import Path

from . import fleet
from .backtest import backtest, trace
from .figure import Figure
from .simulator import wave
from .synthetic import Shape

SPAN_S = 20


def cpu_ms_a_second(folder: Path, shape: Shape) -> float:
    """Of the autoscaler and the coordinator together."""
    folder.mkdir()
    with ExitStack() as stack:
        running = fleet.start(stack, folder, shape)
        before_s = running.cpu_s()
        time.sleep(SPAN_S)
        after_s = running.cpu_s()
    used_s = sum(after_s[role] - before_s[role] for role in ("autoscaler", "coordinator"))
    return used_s * 1e3 / SPAN_S


def tenfold(name: str, large: float, small: float) -> Figure:
    return Figure(name, large, "a tenth", small, 12 * small)


def measure(folder: Path, is_small: bool) -> list[Figure]:
    scale = 1 if is_small else 10
    short, long = (
        backtest(wave(folder / "wave.csv", minutes * scale, 40), "auto") for minutes in (12, 120)
    )
    huge = backtest(trace(folder / "huge.csv", [1_000] * 1_000, 10 * scale), "auto", "--max=1000")
    nodes, services = 10 * scale, 2 * scale
    base_ms = cpu_ms_a_second(folder / "base", Shape(nodes, services, 10))
    nodes_ms = cpu_ms_a_second(folder / "nodes", Shape(10 * nodes, services, 100))
    services_ms = cpu_ms_a_second(folder / "services", Shape(nodes, 10 * services, 10))
    return [
        tenfold(f"a trace of {2 * scale} hours with auto, CPU s", long.cpu_s, short.cpu_s),
        tenfold(f"{10 * nodes:,} nodes, CPU in ms a second", nodes_ms, base_ms),
        tenfold(f"{10 * services} services, CPU in ms a second", services_ms, base_ms),
        Figure(f"peak memory for {huge.requests:,} requests, MiB", huge.peak_mib, at_most=200),
    ]
