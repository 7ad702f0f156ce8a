"""What one run of `simuscale backtest` costs."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from rig.hosts import SIMUSCALE

SERVICE_S, SERVICE_CV, NETWORK_S, OBJECTIVE_S = 0.2, 0.3, 0.02, 0.6


@dataclass
class Cost:
    requests: int
    mean_ms: float
    cpu_s: float
    peak_mib: float


def trace(path: Path, rates: list[float], step_s: int) -> Path:
    """The last row's rate lasts as long as the others."""
    path.write_text("time_s,rps\n" + "".join(f"{n * step_s},{r}\n" for n, r in enumerate(rates)))
    return path


def backtest(traffic: Path, policy: str, *flags: str) -> Cost:
    model = f"lognormal:{SERVICE_S}s:{SERVICE_CV}"
    setting = f"--slo {OBJECTIVE_S}s --network {NETWORK_S}s --service-time {model} --json"
    # A given start spares the warm-up, whose requests the result does not count.
    setting += " --initial 12"
    command = [str(SIMUSCALE), "backtest", str(traffic), f"--policy={policy}", *setting.split()]
    printed = traffic.with_name("printed.json")
    with printed.open("w") as file, subprocess.Popen([*command, *flags], stdout=file) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    result = json.loads(printed.read_text())
    cpu_s, mean_ms = usage.ru_utime + usage.ru_stime, result["policies"][0]["mean_ms"]
    # Linux starts a child's peak at its parent's size, so this is an upper bound.
    return Cost(result["requests"], mean_ms, cpu_s, usage.ru_maxrss / 1024)
