"""Checks plans against expected totals, CP-SAT's answers and the real helm."""

import csv
import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from command import PLAN, output, plan

CHART = "planner/tests/extras/chart"


def rows(path: Path) -> list[dict[str, str]]:
    found = list(csv.DictReader(path.read_text().splitlines()))
    assert found, f"{path} is empty"
    return found


def check_totals(apps: Path, nodes: Path) -> None:
    for row in rows(apps / "expected.csv"):
        name = row.pop("file")
        started = time.monotonic()
        result = plan(apps / name, nodes, "--solver", "greedy")
        elapsed_ms = 1000 * (time.monotonic() - started)
        found = {key: result[key] for key in ("pods", "cpu_millicores", "memory_mib")}
        found["daemonsets"] = result["daemonsets"]["workloads"]
        found["workloads"] = len(result["workloads"]) - found["daemonsets"]
        found["job_pods"] = result["jobs"]["pods"]
        for key in ("cpu_millicores", "memory_mib"):
            found[f"daemonset_{key}"] = result["daemonsets"][key]
            found[f"job_{key}"] = result["jobs"][key]
        assert found == {key: int(value) for key, value in row.items()}, (name, found)
        assert result["status"] == "feasible", (name, result["unplaced"])
        print(f"{name}: totals match, {elapsed_ms:.0f} ms")


def check_placements(cases: Path) -> None:
    for row in rows(cases / "answers.csv"):
        case = cases / row["case"]
        started = time.monotonic()
        result = plan(case / "app.yaml", case / "nodes.yaml", "--time-limit", "10s")
        status, used = result["status"], result["nodes_used"]
        print(
            f"case {row['case']}: {status}, {used} nodes, {time.monotonic() - started:.2f} s"
            f" (CP-SAT: {row['status']} {row['nodes_used']})"
        )
        assert (status == "infeasible") == (row["status"] == "INFEASIBLE")
        if status != "infeasible":
            assert sum(each["replicas"] for each in result["placements"]) == result["pods"]
            assert int(row["bound"]) <= used <= int(row["nodes_used"] or row["nodes"])


def check_interrupt(case: Path) -> None:
    """Ctrl-C ends a search that would run for an hour, and keeps its plan."""
    command = [*PLAN, f"{case}/app.yaml", "--nodes", f"{case}/nodes.yaml", "--json"]
    command += ["--objective", "most-idle-both", "--time-limit", "1h"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as search:
        try:
            assert search.stderr and "best so far" in search.stderr.readline()
            search.send_signal(signal.SIGINT)
            printed, _ = search.communicate(timeout=60)
        finally:
            search.kill()
    assert search.returncode == 0 and json.loads(printed)["status"] == "feasible"
    print("Ctrl-C keeps the best plan")


def check_helm(scratch: Path, nodes: Path) -> None:
    values = scratch / "values.yaml"
    values.write_text("replicas: 5\n")
    output("helm", "package", CHART, "--destination", str(scratch))
    archive = scratch / "web-1.0.0.tgz"
    for result, expected in [
        (plan(CHART, nodes), (2, 500)),
        (plan(archive, nodes, "--values", str(values)), (5, 1250)),
        (plan(CHART, nodes, "--values", str(values), "--set", "cpu=1"), (5, 5000)),
        (plan("-", nodes, stdin=output("helm", "template", CHART)), (2, 500)),
    ]:
        assert (result["pods"], result["cpu_millicores"]) == expected, result
    print("helm: folder, archive, values and rendered")


def main() -> None:
    data = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        nodes = Path(folder, "nodes.yaml")
        nodes.write_text(
            "resources: [{name: a, cpu: 8, memory: 16Gi}, {name: b, cpu: 4, memory: 8Gi}]"
        )
        check_totals(data / "apps", nodes)
        check_helm(Path(folder), nodes)
    check_placements(data / "placement")
    check_interrupt(data / "placement" / "18")


if __name__ == "__main__":
    main()
