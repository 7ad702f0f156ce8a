#!/usr/bin/env python3
"""Measures the agent beside nginx and node_exporter, in one run.

Both proxies stand in front of the same upstream, an nginx that answers from memory. They take
turns over several rounds, and the median round counts. The agent reports to a real NATS server
throughout. Needs nginx, wrk and node_exporter (Debian: prometheus-node-exporter).
"""

import argparse
import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}
CONNECTIONS = 32

NGINX = """daemon off; master_process off; pid {name}.pid; error_log stderr;
events {{ worker_connections 1024; }}
http {{
    access_log off; keepalive_requests 1000000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    upstream app {{ server 127.0.0.1:{upstream}; keepalive 64; keepalive_requests 1000000000; }}
    server {{ listen 127.0.0.1:{port}; location / {{ {action} }} }}
}}
"""
ANSWER = 'return 200 "ok\\n";'
PROXY = """proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection "";
    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;"""


@dataclass
class Server:
    pid: int
    port: int

    def cpu_s(self) -> float:
        """Of all threads, ended ones included, from the process's CPU clock."""
        return time.clock_gettime((~self.pid << 3) | 2)

    def memory_mib(self, field: str) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(find(rf"{field}:\s+(\d+)", status)[1]) / 1024

    def get(self, path: str) -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.port}{path}", timeout=10) as response:
            return str(response.read().decode())


@dataclass
class Figure:
    name: str
    agent: float
    peer_name: str
    peer: float
    target: float


def find(pattern: str, text: str) -> re.Match[str]:
    return re.search(pattern, text) or sys.exit(f"expected {pattern} in:\n{text}")


def program(*names: str) -> str:
    path = os.environ.get("PATH", "") + ":/usr/sbin"
    found = (shutil.which(name, path=path) for name in names)
    return next(filter(None, found), None) or sys.exit(f"install {names[0]}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Bench:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # The proxy under test has a core to itself; the client and the upstream share the rest.
        *others, last = sorted(os.sched_getaffinity(0))
        self.proxy_cores, self.other_cores = {last}, set(others) or {last}
        os.sched_setaffinity(0, self.other_cores)

    def start(self, command: list[str], port: int) -> Server:
        log = self.folder / f"{port}.log"
        with log.open("w") as output:
            child = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        self.stack.callback(child.wait)
        self.stack.callback(child.terminate)
        for _ in range(200):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return Server(child.pid, port)
            time.sleep(0.05)
        sys.exit(f"{command[0]} did not start:\n{log.read_text()}")

    def nginx(self, name: str, action: str, upstream: int) -> Server:
        port, config = free_port(), self.folder / f"{name}.conf"
        config.write_text(NGINX.format(name=name, port=port, action=action, upstream=upstream))
        command = [program("nginx"), "-e", "stderr", "-p", str(self.folder), "-c", str(config)]
        return self.start(command, port)

    def nats(self) -> str:
        script = Path(__file__).resolve().parent.parent / "get-nats.sh"
        binary, port = subprocess.check_output([script], text=True).strip(), free_port()
        self.start([binary, "-a", "127.0.0.1", "-p", str(port)], port)
        return f"nats://127.0.0.1:{port}"


def wrk(server: Server, connections: int, seconds: int) -> tuple[int, float]:
    """Returns the number of requests and their median latency in microseconds."""
    command = [program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--latency"]
    output = subprocess.check_output([*command, f"http://127.0.0.1:{server.port}/"], text=True)
    if "Non-2xx" in output or "Socket errors" in output:
        sys.exit(f"requests failed:\n{output}")
    median = find(r"50%\s+([\d.]+)(\w+)", output)
    return int(find(r"(\d+) requests in", output)[1]), float(median[1]) * MICROSECONDS[median[2]]


def expect_reports(metrics: Server) -> None:
    find(r"simuscale_bus_published_total [1-9]", metrics.get("/metrics"))


def at_rest(bench: Bench, agent: str, nats: str, seconds: int) -> list[Figure]:
    """A node's agent with one idle gateway, and a node_exporter that is scraped each second."""
    port = free_port()
    (bench.folder / "agent.toml").write_text(
        f"bus.url = '{nats}'\nnode.listen = '127.0.0.1:{port}'\n"
        f"[[service]]\nname = 'idle'\nlisten = '127.0.0.1:{free_port()}'\n"
    )
    ours = bench.start([agent, "--config", "agent.toml"], port)
    port, exporter = free_port(), program("prometheus-node-exporter", "node_exporter")
    peer = bench.start([exporter, f"--web.listen-address=127.0.0.1:{port}"], port)
    peer.get("/metrics")
    time.sleep(2)
    began, ours_before_s, peer_before_s = time.monotonic(), ours.cpu_s(), peer.cpu_s()
    for second in range(1, seconds + 1):
        peer.get("/metrics")
        time.sleep(max(0, began + second - time.monotonic()))
    ours_ms = (ours.cpu_s() - ours_before_s) * 1e3 / seconds
    peer_ms = (peer.cpu_s() - peer_before_s) * 1e3 / seconds
    expect_reports(ours)
    name, sizes = "node_exporter", [Path(path).stat().st_size / MIB for path in (agent, exporter)]
    return [
        Figure("CPU at rest, ms a second", ours_ms, name, peer_ms, peer_ms / 4),
        Figure("memory at rest, MiB", ours.memory_mib("VmRSS"), name, peer.memory_mib("VmRSS"), 8),
        Figure("binary, MiB", sizes[0], name, sizes[1], 8),
    ]


def under_load(bench: Bench, agent: str, nats: str, rounds: int, seconds: int) -> list[Figure]:
    upstream, port, metrics_port = bench.nginx("upstream", ANSWER, 1), free_port(), free_port()
    flags = f"--service bench --listen 127.0.0.1:{port} --upstream 127.0.0.1:{upstream.port}"
    flags += f" --nats {nats} --metrics-listen 127.0.0.1:{metrics_port}"
    os.sched_setaffinity(0, bench.proxy_cores)
    ours = bench.start([agent, "sidecar", *flags.split()], port)
    proxies = [ours, bench.nginx("proxy", PROXY, upstream.port)]
    os.sched_setaffinity(0, bench.other_cores)

    cpu_us: list[list[float]] = [[], []]
    added_us: list[list[float]] = [[], []]
    for number in range(rounds):
        direct_us = wrk(upstream, 1, seconds)[1]
        for index in (number % 2, 1 - number % 2):
            proxy = proxies[index]
            added_us[index].append(wrk(proxy, 1, seconds)[1] - direct_us)
            before_s = proxy.cpu_s()
            requests = wrk(proxy, CONNECTIONS, seconds)[0]
            cpu_us[index].append((proxy.cpu_s() - before_s) * 1e6 / requests)
    expect_reports(Server(ours.pid, metrics_port))
    cpu, added = ([statistics.median(one) for one in both] for both in (cpu_us, added_us))
    peaks = [proxy.memory_mib("VmHWM") for proxy in proxies]
    return [
        Figure("CPU per request, us", cpu[0], "nginx", cpu[1], cpu[1] * 1.2),
        Figure("added median latency, us", added[0], "nginx", added[1], added[1] * 1.5),
        Figure("peak memory under load, MiB", peaks[0], "nginx", peaks[1], 12),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", help="a release build of simuscale-agent")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2, help="of each wrk run")
    parser.add_argument("--rest-seconds", type=int, default=15)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if min(options.rounds, options.seconds, options.rest_seconds) < 1:
        parser.error("rounds and seconds begin at 1")
    agent = os.path.abspath(program(options.agent))
    with ExitStack() as stack:
        bench = Bench(stack)
        nats = bench.nats()
        figures = under_load(bench, agent, nats, options.rounds, options.seconds)
        figures += at_rest(bench, agent, nats, options.rest_seconds)
    if options.json:
        print(json.dumps([vars(figure) for figure in figures], indent=2))
    else:
        print(f"{'':28} {'agent':>7} {'peer':>22} {'ratio':>6} {'target':>7}")
        for one in figures:
            ratio = f"{one.agent / one.peer:.2f}" if one.peer > 0 else "-"
            verdict = "met" if one.agent <= one.target else "MISSED"
            measured = f"{one.name:28} {one.agent:7.1f} {one.peer_name:>14} {one.peer:7.1f}"
            print(f"{measured} {ratio:>6} {one.target:7.1f} {verdict}")
    return int(any(figure.agent > figure.target for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
