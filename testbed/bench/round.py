"""The CPU of one tuning round: a backtest of `auto`, less the same policy with no tuner."""

from pathlib import Path

from .backtest import SERVICE_S, backtest
from .figure import Figure
from .simulator import wave

ROUND_S = 10


def round_ms(folder: Path, rps: int, minutes: int) -> float:
    traffic, busy = wave(folder / "wave.csv", minutes, rps), round(rps * SERVICE_S)
    flags = [f"--initial={2 * busy}", f"--max={10 * busy}"]
    runs = [[backtest(traffic, one, *flags).cpu_s for one in ("auto", "demand")] for _ in range(3)]
    # Other work on the machine only ever adds, so the least of each counts.
    tuned, untuned = map(min, zip(*runs, strict=True))
    return float(tuned - untuned) * 1e3 / (minutes * 60 / ROUND_S)


def measure(folder: Path, is_small: bool) -> list[Figure]:
    light_ms, heavy_ms = (round_ms(folder, rps, 12 if is_small else 60) for rps in (40, 4_000))
    # Below zero, noise has drowned the difference.
    return [
        Figure("CPU at 40 requests/s, ms", light_ms, at_most=20, at_least=0),
        Figure("CPU at 4,000 requests/s, ms", heavy_ms, "at 40", light_ms, 10 * light_ms, 0),
    ]
