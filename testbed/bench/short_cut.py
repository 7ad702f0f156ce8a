"""How far the backtest's short cut is from the exact run, on the 24 settings."""

import csv
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .backtest import cost_of
from .figure import Figure

SETTINGS = Path(os.environ.get("SIMUSCALE_SHARED", "../shared")) / "data" / "settings"
MOST_REPLICAS_PCT, MOST_BUDGETS = 2, 0.2
Measures = dict[str, Any]


def policies(case: dict[str, str]) -> list[str]:
    fixed = f"fixed:{float(case['best_fixed']):.0f}"
    return ["auto", fixed, f"latency:{case['slo_ms']}ms", "hpa:70%", "kpa:70%"]


def run(case: dict[str, str], policy: str, *flags: str) -> Measures:
    objective = f"--target {case['percentile']}%"
    if case["budget_pct"]:
        objective = f"--percentile {case['percentile']} --budget {case['budget_pct']}%"
    setting = (
        f"--slo {case['slo_ms']}ms {objective} --network 0s --policy {policy} "
        f"--service-time lognormal:{case['service_ms']}ms:{case['cv']} "
        f"--concurrency {case['concurrency']} --balancer {case['balancer']} "
        f"--cold-start {case['cold_start_s']}s --min 2 --max {case['max']} "
        f"--initial {case['initial']} {case['cores'] and '--cores ' + case['cores']}"
    )
    traffic = str(SETTINGS / f"{case['case']}.csv")
    result = cost_of("backtest", traffic, *setting.split(), *flags).result
    return {**result["policies"][0], "sample_too_small": result["sample_too_small"]}


def distance(run: Measures, exact: Measures) -> tuple[float, float]:
    """In percent of the replicas, and in budgets."""
    replicas_pct = 100 * abs(run["mean_replicas"] / exact["mean_replicas"] - 1)
    return replicas_pct, abs(run["budget_spent"] - exact["budget_spent"])


def is_near(run: Measures, exact: Measures) -> bool:
    replicas_pct, budgets = distance(run, exact)
    return replicas_pct <= MOST_REPLICAS_PCT and budgets <= MOST_BUDGETS


def compare(case: dict[str, str], policy: str) -> tuple[bool, bool, bool, bool]:
    """Whether the short cut is near, another seed is, the sample is trusted, and rightly so."""
    exact = run(case, policy, "--exact")
    quick, by_chance = run(case, policy, "--short-cut"), run(case, policy, "--exact", "--seed=2")
    near, is_trusted = is_near(quick, exact), not quick["sample_too_small"]
    return near, is_near(by_chance, exact), is_trusted, is_trusted and near


def measure(_folder: Path, is_small: bool) -> list[Figure]:
    """These settings are too short to take the short cut unasked."""
    if not SETTINGS.is_dir():
        sys.exit(f"{SETTINGS} is missing; set SIMUSCALE_SHARED")
    with (SETTINGS / "cases.csv").open() as file:
        cases = list(csv.DictReader(file))[:: 10 if is_small else 1]
    figures = []
    for named in zip(*map(policies, cases), strict=True):
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            counts = map(sum, zip(*threads.map(compare, cases, named), strict=True))
        near, by_chance, trusted, trusted_and_near = counts
        name = f"{named[0].split(':')[0]}: near the exact run, of {len(cases)}"
        figures += [
            Figure(name, near, "another seed", by_chance, at_least=len(cases)),
            Figure("  where its sample is large enough", trusted_and_near, at_least=trusted),
        ]
    return figures
