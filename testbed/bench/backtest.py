"""What one run of `simuscale backtest`, or of another offline command, costs."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig.hosts import SIMUSCALE

SERVICE_S, SERVICE_CV, NETWORK_S, OBJECTIVE_S = 0.2, 0.3, 0.02, 0.6


@dataclass
class Cost:
    result: dict[str, Any]
    cpu_s: float
    wall_s: float
    peak_mib: float
    # Until the first line that estimates the time left, or else until the end.
    silent_s: float

    @property
    def requests(self) -> int:
        return int(self.result["requests"])

    @property
    def mean_ms(self) -> float:
        return float(self.result["policies"][0]["mean_ms"])


def trace(path: Path, rates: list[float], step_s: int) -> Path:
    """The last row's rate lasts as long as the others."""
    path.write_text("time_s,rps\n" + "".join(f"{n * step_s},{r}\n" for n, r in enumerate(rates)))
    return path


def cost_of(*arguments: str, program: Path = SIMUSCALE) -> Cost:
    command, began_s = [str(program), *arguments, "--json"], time.monotonic()
    with (
        tempfile.TemporaryFile() as printed,
        subprocess.Popen(command, stdout=printed, stderr=subprocess.PIPE, text=True) as child,
    ):
        told = [(time.monotonic() - began_s, line) for line in child.stderr or []]
        _, status, usage = os.wait4(child.pid, 0)
        wall_s = time.monotonic() - began_s
        if status:
            raise RuntimeError(f"{command}: {''.join(line for _, line in told)}")
        printed.seek(0)
        result = json.load(printed)
    silent_s = next((at_s for at_s, line in told if " left" in line), wall_s)
    # Linux starts a child's peak at its parent's size, so this is an upper bound.
    return Cost(result, usage.ru_utime + usage.ru_stime, wall_s, usage.ru_maxrss / 1024, silent_s)


def compare(traffic: Path, *flags: str, program: Path = SIMUSCALE) -> Cost:
    """A backtest with the default policies, unless the flags name others."""
    model = f"lognormal:{SERVICE_S}s:{SERVICE_CV}"
    setting = f"--slo {OBJECTIVE_S}s --network {NETWORK_S}s --service-time {model}"
    return cost_of("backtest", str(traffic), *setting.split(), *flags, program=program)


def backtest(traffic: Path, policy: str, *flags: str) -> Cost:
    # A given start spares the warm-up, whose requests the result does not count.
    return compare(traffic, f"--policy={policy}", "--initial=12", "--exact", *flags)
