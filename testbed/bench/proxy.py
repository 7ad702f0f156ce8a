"""Measures the agent beside nginx and node_exporter, in one run.

Both proxies stand in front of the same upstream, an nginx that answers from memory. They take
turns over several rounds, and the median round counts. The agent reports to a real NATS server
throughout. Needs nginx, wrk and node_exporter (Debian: prometheus-node-exporter).
"""

import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from deployment import free_address
from rig.hosts import BINARIES
from rig.roles import Endpoint

from .figure import Figure
from .machine import Broker, cpu_s, memory_mib

AGENT = str(BINARIES / "simuscale-agent")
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


class Server(Endpoint):
    def __init__(self, pid: int, port: int) -> None:
        super().__init__(f"127.0.0.1:{port}")
        self.pid, self.port = pid, port


def find(pattern: str, text: str) -> re.Match[str]:
    return re.search(pattern, text) or sys.exit(f"expected {pattern} in:\n{text}")


def program(*names: str) -> str:
    path = os.environ.get("PATH", "") + ":/usr/sbin"
    found = (shutil.which(name, path=path) for name in names)
    return next(filter(None, found), None) or sys.exit(f"install {names[0]}")


def free_port() -> int:
    return int(free_address().rpartition(":")[2])


class Bench:
    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self.stack, self.folder = stack, folder
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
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


def at_rest(bench: Bench, nats: str, seconds: int) -> list[Figure]:
    """A node's agent with one idle gateway, and a node_exporter that is scraped each second."""
    port = free_port()
    (bench.folder / "agent.toml").write_text(
        f"bus.url = '{nats}'\nnode.listen = '127.0.0.1:{port}'\n"
        f"[[service]]\nname = 'idle'\nlisten = '127.0.0.1:{free_port()}'\n"
    )
    ours = bench.start([AGENT, "--config", "agent.toml"], port)
    port, exporter = free_port(), program("prometheus-node-exporter", "node_exporter")
    peer = bench.start([exporter, f"--web.listen-address=127.0.0.1:{port}"], port)
    peer.get("/metrics")
    time.sleep(2)
    began, ours_before_s, peer_before_s = time.monotonic(), cpu_s(ours.pid), cpu_s(peer.pid)
    for second in range(1, seconds + 1):
        peer.get("/metrics")
        time.sleep(max(0, began + second - time.monotonic()))
    ours_ms = (cpu_s(ours.pid) - ours_before_s) * 1e3 / seconds
    peer_ms = (cpu_s(peer.pid) - peer_before_s) * 1e3 / seconds
    expect_reports(ours)
    name, sizes = "node_exporter", [Path(path).stat().st_size / MIB for path in (AGENT, exporter)]
    memory = [memory_mib(server.pid, "VmRSS") for server in (ours, peer)]
    return [
        Figure("CPU at rest, ms a second", ours_ms, name, peer_ms, peer_ms / 4),
        Figure("memory at rest, MiB", memory[0], name, memory[1], 8),
        Figure("binary, MiB", sizes[0], name, sizes[1], 8),
    ]


def under_load(bench: Bench, nats: str, rounds: int, seconds: int) -> list[Figure]:
    upstream, port, metrics_port = bench.nginx("upstream", ANSWER, 1), free_port(), free_port()
    flags = f"--service bench --listen 127.0.0.1:{port} --upstream 127.0.0.1:{upstream.port}"
    flags += f" --nats {nats} --metrics-listen 127.0.0.1:{metrics_port}"
    os.sched_setaffinity(0, bench.proxy_cores)
    ours = bench.start([AGENT, "sidecar", *flags.split()], port)
    proxies = [ours, bench.nginx("proxy", PROXY, upstream.port)]
    os.sched_setaffinity(0, bench.other_cores)

    cpu_us: list[list[float]] = [[], []]
    added_us: list[list[float]] = [[], []]
    for number in range(rounds):
        direct_us = wrk(upstream, 1, seconds)[1]
        for index in (number % 2, 1 - number % 2):
            proxy = proxies[index]
            added_us[index].append(wrk(proxy, 1, seconds)[1] - direct_us)
            before_s = cpu_s(proxy.pid)
            requests = wrk(proxy, CONNECTIONS, seconds)[0]
            cpu_us[index].append((cpu_s(proxy.pid) - before_s) * 1e6 / requests)
    expect_reports(Server(ours.pid, metrics_port))
    cpu, added = ([statistics.median(one) for one in both] for both in (cpu_us, added_us))
    peaks = [memory_mib(proxy.pid, "VmHWM") for proxy in proxies]
    return [
        Figure("CPU per request, us", cpu[0], "nginx", cpu[1], cpu[1] * 0.95),
        Figure("added median latency, us", added[0], "nginx", added[1], added[1] * 1.5),
        Figure("peak memory under load, MiB", peaks[0], "nginx", peaks[1], 12),
    ]


def measure(folder: Path, is_small: bool) -> list[Figure]:
    rounds, seconds, rest_s = (1, 1, 3) if is_small else (5, 2, 15)
    with ExitStack() as stack:
        bench = Bench(stack, folder)
        nats = Broker(stack, folder).url
        return under_load(bench, nats, rounds, seconds) + at_rest(bench, nats, rest_s)
