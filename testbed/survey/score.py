"""Serves a cluster from a real Prometheus, surveys it, and scores that by `truth.csv`."""

import argparse
import csv
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from deployment import free_address
from rig.checks import check, say, suite, wait_for
from rig.hosts import BINARIES, SIMUSCALE, Daemon, output
from rig.roles import Endpoint

SHARED = Path(os.environ.get("SIMUSCALE_SHARED", "../shared")) / "data"
MOST_SPENT = 1.3


def rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def survey(cluster: Path, scratch: Path) -> Any:
    address = free_address()
    command = [sys.executable, SHARED / "cluster/serve.py", scratch, address.split(":")[1], cluster]
    server = Daemon(scratch.with_suffix(".log"), [str(word) for word in command])
    try:
        wait_for("Prometheus is ready", lambda: Endpoint(address).get("/-/ready"), 300)
        began_s, objectives = time.monotonic(), cluster / "objectives.csv"
        found = output(
            SIMUSCALE, "survey", "--prometheus", address, "--objectives", objectives, "--json"
        )
        say(f"{cluster}: surveyed in {time.monotonic() - began_s:.0f} s")
    finally:
        server.stop()
    return json.loads(found)


def check_what_ran(cluster: Path, found: Any) -> None:
    errors = []
    for service in found["services"]:
        minutes = rows(cluster / f"{service['name']}.csv")
        requests = sum(int(count) for minute in minutes for count in minute["buckets"].split())
        replicas = sum(int(minute["replicas"]) for minute in minutes) / len(minutes)
        errors += [service["requests"] / requests - 1, service["mean_replicas"] / replicas - 1]
    check("every service is found", len(found["services"]) == len(rows(cluster / "services.csv")))
    worst = max(map(abs, errors))
    check(f"requests and replicas are within 3%: {worst:.2%}", worst <= 0.03)


def score(cluster: Path, found: Any) -> tuple[int, float]:
    """How many services the advice leaves far over budget, and its share of the possible saving.

    A saving is possible where a cheaper target keeps the objective.
    Advice that overspends takes none.
    """
    over, taken, possible = 0, 0.0, 0.0
    for service in found["services"]:
        path, ran = f"{service['namespace']}/{service['name']}", service["mean_replicas"]
        truth = {
            int(row["hpa_target_pct"]): (float(row["mean_replicas"]), float(row["budget_spent"]))
            for row in rows(cluster / "truth.csv")
            if row["service"] == path and row["hpa_target_pct"] != "0"
        }
        best = min((replicas for replicas, spent in truth.values() if spent <= 1), default=None)
        target = (service["advice"] or {}).get("hpa_target_pct")
        replicas, spent = truth[target] if target else (ran, service["budget_spent"])
        over += spent > MOST_SPENT and (best is not None or target is not None)
        if best is not None and best < ran:
            possible += ran - best
            taken += ran - max(replicas, best) if spent <= MOST_SPENT else 0
        say(
            f"{path}: ran {ran:.1f}, best {best}; {target}% runs {replicas:.1f}, spends {spent:.2f}"
        )
    return over, taken / possible


def say_how_often_ranges_hold(cluster: Path, found: Any) -> None:
    truth = {(row["service"], row["hpa_target_pct"]): row for row in rows(cluster / "truth.csv")}
    advised = [
        (
            it["advice"],
            truth[f"{it['namespace']}/{it['name']}", str(it["advice"]["hpa_target_pct"])],
        )
        for it in found["services"]
        if it["advice"]
    ]
    for figure in ["mean_replicas", "budget_spent"]:
        # The truth has three decimals.
        held = sum(
            advice["low"][figure] - 1e-3 <= float(row[figure]) <= advice["high"][figure] + 1e-3
            for advice, row in advised
        )
        say(f"the range of {figure} holds the truth for {held} of {len(advised)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draw", type=int, metavar="SEED", help="score a drawn cluster instead")
    seed = parser.parse_args().draw
    with suite("survey-score") as folder:
        cluster = SHARED / "cluster" if seed is None else folder / "drawn"
        draw = [str(BINARIES / "examples/drawn_cluster"), str(cluster), f"--seed={seed}"]
        draw.append(f"--traces={SHARED / 'settings'}")
        if seed is not None:
            output(*draw)
        found = survey(cluster, folder / "prometheus")
        if seed is not None:
            (folder / "survey.json").write_text(json.dumps(found))
            output(*draw, "--survey", folder / "survey.json")
        check_what_ran(cluster, found)
        say_how_often_ranges_hold(cluster, found)
        over, share = score(cluster, found)
        check(f"at most one is left above {MOST_SPENT} times its budget: {over}", over <= 1)
        check(f"it takes at least a third of the possible saving: {share:.0%}", share >= 1 / 3)


if __name__ == "__main__":
    main()
