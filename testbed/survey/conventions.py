"""Surveys the made-up cluster as a user would, and checks the result against its formulas."""

import json
import math
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from deployment import free_address
from rig.checks import check, suite
from rig.hosts import BINARIES, SIMUSCALE, Daemon, attempt, output

from . import pitfalls
from .made_up import (
    MINUTES,
    REPLICAS,
    SERVICE_S,
    History,
    of_each_convention,
    requests,
    utilisation,
)

LIMIT_S = 0.5
# The hash is bcrypt's, of the password "test".
WEB = """
tls_server_config: { cert_file: server.pem, key_file: key.pem }
basic_auth_users: { me: $2b$04$abcdefghijklmnopqrstuuoD8yw7MmybLKVooaTGGZAt3HXugv2.a }
"""
OWN_CONVENTION = """
[[convention]]
name = "ours"
histogram = "rpc_micros"
unit = "us"
workload = { app = "{namespace}/{name}" }
"""
PLAIN = ["envoy", "istio", "linkerd", "nginx", "otel", "otel-2", "own", "spring", "traefik"]


def serve(folder: Path, address: str, history_until: Callable[[int], History]) -> Daemon:
    (folder / "history").write_text(history_until(int(time.time()) // 60 * 60 - 60).text())
    (folder / "web.yml").write_text(WEB)
    (folder / "prometheus.yml").write_text("")
    for command in [
        "promtool tsdb create-blocks-from openmetrics -q --max-block-duration=500h history data",
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out server.pem -subj /CN=test"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE",
    ]:
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    flags = [f"--web.listen-address={address}", f"--web.external-url=https://{address}/metrics/a"]
    flags += ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command_line = ["prometheus", "--web.config.file=web.yml", *flags]
    server = Daemon(folder / "prometheus.log", command_line, cwd=folder)
    server.wait_until_it_says("Server is ready")
    return server


def check_figures(found: Any) -> None:
    services = {service["name"]: service for service in found["services"]}
    check("it finds each convention", sorted(services) == sorted([*PLAIN, "changed", "flat"]))
    total = sum(map(requests, range(MINUTES)))
    slow = sum(
        requests(minute) * math.exp(-LIMIT_S * (1 - utilisation(minute)) / SERVICE_S)
        for minute in range(MINUTES)
    )
    for name in PLAIN:
        service, twin = services[name], services[name]["twin"]
        ratios = [
            service["requests"] / total,
            service["mean_replicas"] / REPLICAS,
            service["slow_pct"] / (100 * slow / total),
            service["cost"] / (REPLICAS * MINUTES / 60 * (0.03 + 2 * 0.005)),
            twin["replica_rps"]["value"] * SERVICE_S,
        ]
        is_right = all(abs(ratio - 1) < 0.02 for ratio in ratios)
        check(f"{name}: requests, replicas, slow share, cost and capacity", is_right, ratios)
        # At a steady 63%, 1% of its requests are slow. An HPA rounds up, and lags.
        check(
            f"{name}: the target",
            55 <= service["advice"]["hpa_target_pct"] <= 70,
            service["advice"],
        )
    flat, changed = services["flat"], services["changed"]
    check("a flat latency shows no capacity", not flat["twin"]["is_capacity_known"], flat["twin"])
    least = REPLICAS * 0.35 / (1.4 * 0.55)
    advised = flat["advice"]["mean_replicas"]
    check("so it says so", any("does not show" in note for note in flat["notes"]), flat["notes"])
    check("and advises at most 1.4 times the load that was seen", advised >= least, advised)
    check("a service that changed fails its check", not changed["twin"]["check"]["passed"])
    advised = (changed["advice"] or changed)["mean_replicas"]
    check("and is promised no saving", advised >= REPLICAS and not changed["auto"], advised)
    reasons = {left["service"]: left["reason"] for left in found["left_out"]}
    check("it names what it left out", sorted(reasons) == ["shop/timer", "shop/worker"], reasons)
    check("and why", "no buckets" in reasons["shop/timer"], reasons)


def check_files(folder: Path, advice: Any) -> None:
    check("the report has charts", "<svg" in (folder / "report.html").read_text())
    script, policy = folder / "out/shop/istio/backtest.sh", f"hpa:{advice['hpa_target_pct']}%"
    path = f"PATH={BINARIES}:/usr/bin:/bin"
    run = json.loads(output("env", path, "sh", script, "--policy", policy, "--json"))["policies"][0]
    is_within = advice["low"]["mean_replicas"] <= run["mean_replicas"]
    is_within &= run["mean_replicas"] <= advice["high"]["mean_replicas"]
    check("a backtest of the files agrees", is_within and run["budget_spent"] <= 1.3, (run, advice))


def survey_pitfalls(folder: Path) -> Any:
    folder.mkdir()
    address = free_address()
    flags = [f"--prometheus=https://{address}/metrics/a", f"--ca-file={folder}/server.pem"]
    flags += ["--user=me", "--password=test", "--since=3h", f"--slo={LIMIT_S}s", "--cpu-price=1"]
    flags += [f"--out={folder}/out", f"--report={folder}/report.html", "--json"]
    server = serve(folder, address, pitfalls.history_until)
    try:
        return json.loads(output(SIMUSCALE, "survey", *flags))
    finally:
        server.stop()


def main() -> None:
    with suite("survey") as folder:
        address = free_address()
        (folder / "ours.toml").write_text(OWN_CONVENTION)
        trust, login = f"--ca-file={folder}/server.pem", ["--user=me", "--password=test"]
        survey = [str(SIMUSCALE), "survey", "--since=9d", f"--prometheus=https://{address}"]
        prefixed = [*survey[:-1], survey[-1] + "/metrics/a"]
        server = serve(folder, address, of_each_convention)
        try:
            for command, remedy in [
                ([*prefixed, *login], "CA file"),
                ([*prefixed, trust], "a user and a password"),
                ([*survey, trust, *login], "path prefix"),
                ([*prefixed, trust, *login, '--namespace="} or up{'], "Check --namespace"),
            ]:
                done = attempt(*command)
                check(
                    f"it asks for {remedy}", done.returncode and remedy in done.stderr, done.stderr
                )
            flags = [f"--slo={LIMIT_S}s", "--cpu-price=0.03", "--memory-price=0.005", "--json"]
            flags += [f"--conventions={folder}/ours.toml", f"--report={folder}/report.html"]
            found = json.loads(output(*prefixed, trust, *login, *flags, f"--out={folder}/out"))
        finally:
            server.stop()
        check_figures(found)
        check_files(folder, next(it["advice"] for it in found["services"] if it["name"] == "istio"))
        pitfalls.check_all(folder / "pitfalls", survey_pitfalls(folder / "pitfalls"))


if __name__ == "__main__":
    main()
