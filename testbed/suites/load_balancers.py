"""A load step up and down behind nginx and behind HAProxy, while their logs are rotated."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from deployment import free_address
from rig.checks import check, eventually, say, suite, wait_for
from rig.hosts import Daemon, output
from rig.roles import Endpoint, Table, demo_process
from rig.traffic import Traffic, failures, p95
from rig.up import Up

OBJECTIVE_S, PEAK_RPS = 0.6, 30
# Neither repeats a request on another replica, which would hide one that was stopped too soon.
NGINX = """
daemon off; user root; worker_processes 2; pid nginx.pid;
events {{}}
http {{
    log_format timed '$remote_addr - $remote_user [$time_local] "$request" $status '
                     '$body_bytes_sent "$http_referer" "$http_user_agent" $request_time';
    access_log requests timed;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    include replicas;
    server {{
        listen {address};
        location / {{
            proxy_pass http://api;
            proxy_next_upstream off;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
        }}
    }}
}}
"""
HAPROXY = """
global
    log stdout format raw local0
    stats socket unix@admin.sock expose-fd listeners
defaults
    mode http
    log global
    option httplog
    retries 0
    timeout connect 5s
    timeout client 30s
    timeout server 30s
frontend web
    bind {address}
    default_backend api
"""


def start(kind: str, home: Path, address: str) -> Daemon:
    if kind == "nginx":
        (home / "main").write_text(NGINX.format(address=address))
        return Daemon(home.with_suffix(".proxy.log"), [*nginx(home)])
    (home / "main").write_text(HAPROXY.format(address=address))
    command = "exec haproxy -W -p haproxy.pid -f main -f replicas >>requests"
    return Daemon(home.with_suffix(".proxy.log"), ["sh", "-c", command], cwd=home)


def nginx(home: Path) -> list[str]:
    return ["nginx", "-p", str(home), "-c", "main", "-e", "stderr"]


def rotate(kind: str, home: Path) -> None:
    reopen = f"create\npostrotate\n{' '.join(nginx(home))} -s reopen\nendscript"
    how = reopen if kind == "nginx" else "copytruncate"
    (home / "rotation").write_text(f"{home}/requests {{\nrotate 9\n{how}\n}}\n")
    output("logrotate", "--force", "--state", home / "rotated", home / "rotation")


def take_step(folder: Path, kind: str, first_port: int) -> None:
    home, address = folder / kind, free_address()
    home.mkdir(mode=0o700)
    balancer: Table = {"kind": kind, "file": home / "replicas"}
    if kind == "nginx":
        balancer |= {"reload": [*nginx(home), "-s", "reload"], "options": ["keepalive 16"]}
    else:
        balancer |= {"reload": ["sh", "-c", f"kill -USR2 $(cat {home}/haproxy.pid)"]}
    service: Table = {
        "listen": None,
        "slo": {"latency": f"{OBJECTIVE_S}s", "percentile": 95, "budget": "5%"},
        "replicas": {"min": 1, "max": 12},
        "concurrency": 1,
        "service_time": "constant:100ms",
        "process": demo_process("constant:100ms"),
        "ports": f"{first_port}-{first_port + 29}",
        "access_log": {"path": home / "requests", "format": kind},
        "load_balancer": balancer,
    }

    def listed() -> list[int]:
        text = (home / "replicas").read_text()
        return [int(port) for port in re.findall(r":(\d{4,5})(?:;|$)", text, re.MULTILINE)]

    with Up(folder, kind, service) as up:
        # Until the proxy runs, the reloads fail and are tried again.
        wait_for(f"{kind}: a replica is listed", listed)
        proxy = start(kind, home, address)
        wait_for(f"{kind}: it answers", lambda: Endpoint(address).get("/healthz") or True)
        wait_for(f"{kind}: the agent sees", lambda: "NoData" not in str(up.service()["conditions"]))
        traffic = Traffic(address, 4)
        time.sleep(3)
        traffic.rps = PEAK_RPS
        eventually(f"{kind}: it scales out", lambda: len(listed()) >= 4)
        ports = listed()
        check(f"{kind}: ports are in range", all(0 <= p - first_port < 30 for p in ports), ports)
        rotate(kind, home)
        eventually(
            f"{kind}: the objective is kept again",
            lambda: p95([request.took_s for request in traffic.requests[-150:]]) <= OBJECTIVE_S,
        )
        peak = len(listed())
        traffic.rps = 8
        rotate(kind, home)
        eventually(
            f"{kind}: replicas are drained and stopped under load",
            lambda: sum(up.service()["replicas"].values()) < peak,
            120,
        )
        requests = traffic.finish()
        say(f"{kind}: {peak} replicas at the peak, and {len(listed())} now")
        failed = failures(requests)
        check(f"{kind}: none of {len(requests)} requests fails", not failed, failed[:3])
        # A truncation takes the lines that were not read yet. Each may take a second's.
        most_lost = 0 if kind == "nginx" else 2 * PEAK_RPS

        def lost() -> float:
            return len(requests) - up.metric("service_judged_requests_total")

        wait_for(f"{kind}: the log is followed through two rotations", lambda: lost() <= most_lost)
        time.sleep(2)
        # The one request to /healthz may count too.
        check(f"{kind}: no request counts twice", lost() >= -1, lost())
    check(f"{kind}: a stopped agent leaves no replica listed", not listed(), listed())
    proxy.stop()


def main() -> None:
    with suite("load-balancers") as folder, ThreadPoolExecutor(2) as threads:
        list(threads.map(take_step, [folder] * 2, ["nginx", "haproxy"], [20_000, 21_000]))


if __name__ == "__main__":
    main()
