"""What a backtest with the default policies costs at 1,000 requests/s."""

import math
import random
from pathlib import Path

from .backtest import backtest, compare, trace
from .figure import Figure

MEAN_RPS, MINUTES_PER_DAY = 1_000, 1_440


def days(path: Path, count: int) -> Path:
    """Half the mean either way each day, and each minute off that by 3% at random."""
    draw = random.Random(1)
    phases = (math.tau * minute / MINUTES_PER_DAY for minute in range(count * MINUTES_PER_DAY))
    rates = [MEAN_RPS * (1 - math.cos(at) / 2) * draw.gauss(1, 0.03) for at in phases]
    return trace(path, rates, 60)


def measure(folder: Path, is_small: bool) -> list[Figure]:
    day, length = days(folder / "day.csv", 1), 3 if is_small else 30
    ours = compare(day, "--max=1000")
    once_s = backtest(day, ours.result["policies"][1]["policy"]).cpu_s
    month = compare(days(folder / "month.csv", length), "--max=1000")
    return [
        Figure("a day, CPU s", ours.cpu_s, "each request once", once_s, 3 * once_s),
        Figure(f"{length} days, CPU s", month.cpu_s, at_most=3 * length * once_s),
        Figure(f"{length} days, s", month.wall_s),
        Figure(f"{length} days, peak memory, MiB", month.peak_mib),
        Figure("until the first estimate, s", month.silent_s, at_most=1),
    ]
