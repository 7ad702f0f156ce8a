"""Checks the offline commands on public data. Arguments: the data folder and the program."""

import csv
import json
import math
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

DATA, PROGRAM = Path(sys.argv[1]), sys.argv[2]
misses: list[str] = []


def run(*arguments: object, stdin: str | None = None) -> Any:
    command = [PROGRAM, *map(str, arguments), "--json"]
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout)


def check(holds: bool, finding: str) -> None:
    print("ok  " if holds else "MISS", finding, flush=True)
    if not holds:
        misses.append(finding)


def check_memory() -> None:
    """Runs first, since the figure is the highest of all children so far."""
    service = ["--slo", "600ms", "--service-time", "lognormal:5ms:0.3", "--policy", "fixed:70"]
    result = run("backtest", "-", *service, "--exact", stdin="time_s,rps\n0,10010\n5000,10010\n")
    peak_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    requests = result["requests"]
    check(requests >= 1e8 and peak_mib < 200, f"{requests} requests in {peak_mib:.0f} MiB")


def check_logs() -> None:
    for log in sorted((DATA / "logs").iterdir()):
        timed = ["--service-time", "constant:50ms"] if "apache" in log.name else []
        result = run("backtest", log, "--slo", "600ms", "--policy", "fixed:2", *timed)
        lines = len(log.read_text().splitlines())
        check(result["requests"] == lines, f"{log.name}: {result['requests']} of {lines} lines")


def check_faults() -> None:
    """Each log has 600 requests of 200 ms in a minute, and each rate file 10 a second."""
    folder, service = DATA / "faults", ["--slo", "600ms", "--policy", "fixed:4"]
    for log in [*sorted(folder.glob("*.log")), folder / "jmeter-transactions.csv"]:
        unit = ["--latency-unit", "ms"] if "tomcat" in log.name else []
        result = run("backtest", log, *service, *unit)
        found = (result["requests"], round(result["service_mean_ms"]))
        span_s = result["duration_s"]
        check(found == (600, 200) and 60 <= span_s <= 61, f"{log.name}: {found} in {span_s} s")
    for rates in sorted([*folder.glob("grafana-*"), *folder.glob("prometheus-*")]):
        result = run("backtest", rates, *service, "--service-time", "constant:200ms")
        rps, span_s = result["requests"] / result["duration_s"], result["duration_s"]
        holds = abs(rps - 10) < 0.4 and span_s == (1200 if "gap" in rates.name else 600)
        check(holds, f"{rates.name}: {rps:.1f} a second for {span_s} s")


def check_report() -> None:
    with tempfile.TemporaryDirectory() as folder:
        trace, page, timeline = (Path(folder, name) for name in ["<b>.csv", "r.html", "t.csv"])
        trace.write_text("time_s,rps\n0,10\n60,30\n")
        service = ["--slo", "600ms", "--service-time", "constant:200ms"]
        run("backtest", trace, *service, "--report", page, "--timeline", timeline)
        html = page.read_text()
        check(html.count("<svg") == 4 and "<b>" not in html, "the report has its four charts")
        check(len(timeline.read_text().splitlines()) == 121, "the timeline has a row a second")


def check_fits() -> None:
    for path in sorted((DATA / "timings").iterdir()):
        rows = [row[-1] for row in csv.reader(path.read_text().splitlines())]
        values = rows[1:] if rows[0][0].isalpha() else rows
        fitted = run("fit", "-", "--unit", "s", stdin="\n".join(values[::2]))
        deciles = statistics.quantiles([1e3 * float(value) for value in values[1::2]], n=10)
        pairs = [("p10", deciles[0]), ("p50", deciles[4]), ("p90", deciles[8])]
        worst = max(abs(fitted["quantiles_ms"][name] / held - 1) for name, held in pairs)
        check(worst <= 0.05, f"{path.name}: {fitted['family']}, quantiles within {worst:.1%}")
    stem = DATA / "timings" / "kubetwin-sep"
    services = [f"--service={name}={stem}-{name}.csv" for name in ["ms1", "ms2"]]
    distance = run("infer", f"{stem}-e2e.csv", "--unit", "s", *services)["wasserstein_pct_of_mean"]
    check(distance <= 3, f"the chain is matched within {distance:.2f}% of its mean")


def check_benchmark() -> None:
    table = DATA / "bench-peers.csv"
    result = run("benchmark", DATA / "bench", "--peers", table)
    rows = csv.DictReader(table.read_text().splitlines())
    theirs = {(row["trace"], int(row["cold_start_s"])): row for row in rows}
    check(len(result["cases"]) == len(theirs), f"the benchmark gives {result['summary']}")
    for summary, most in zip(result["summary"], [0.85, 1.0], strict=True):
        is_met = summary["cost"] <= most and summary["within_budget"] == summary["traces"]
        check(is_met, f"at a cost of at most {most}, every trace is within budget: {summary}")
    ratio = statistics.geometric_mean(
        case["hpa70"]["mean_replicas"]
        / float(theirs[case["trace"], case["cold_start_s"]]["hpa70_replicas"])
        for case in result["cases"]
    )
    check(math.isclose(ratio, 1, abs_tol=0.05), f"our hpa:70% costs {ratio:.3f} of the table's")


def check_settings() -> None:
    """The cases of up to 4 hours. The whole suite takes an optimised build."""
    header, *rows = (DATA / "settings" / "cases.csv").read_text().splitlines()
    short = [row for row in rows if float(row.split(",")[1]) <= 4]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cases.csv").write_text("\n".join([header, *short]))
        for name in (row.split(",")[0] + ".csv" for row in short):
            Path(folder, name).symlink_to((DATA / "settings" / name).resolve())
        summary = run("benchmark", folder)["summary"]
    check(summary["within_budget"] == len(short), f"each setting is within budget: {summary}")
    check(summary["cost"] <= 1.05, "they cost at most 5% more than the best peer in hindsight")


def check_clumps() -> None:
    flags = ["--slo=600ms", "--policy=auto"]
    auto = run("backtest", DATA / "faults" / "cron-bursts.csv", *flags)["policies"][0]
    check(auto["budget_spent"] <= 1 and auto["mean_replicas"] <= 1.2 * 11, f"cron bursts: {auto}")


def check_streams() -> None:
    flags = "--slo=1s --target=95% --stream=150ms:25ms:4% --service-time=lognormal:4s:0.5"
    flags += " --concurrency=8 --cold-start=120s --policy=auto"
    trace = DATA / "traces" / "azure-llm-2023-conv.csv"
    auto = run("backtest", trace, *flags.split())["policies"][0]
    check(auto["budget_spent"] <= 1 and auto["mean_replicas"] < 7, f"LLM streams: {auto}")


def check_papers() -> None:
    claims = run("experiment", "simuscale", "--runs=1", "--traces", DATA / "traces")["claims"]
    for claim in claims[1:]:
        check(claim["ours_pct"] >= claim["paper_pct"], f"{claim['ours_pct']:.0f}% {claim['claim']}")


parts = [check_memory, check_logs, check_faults, check_report, check_fits]
for part in [*parts, check_benchmark, check_settings, check_clumps, check_streams, check_papers]:
    part()
sys.exit(1 if misses else 0)
