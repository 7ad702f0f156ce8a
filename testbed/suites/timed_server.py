#!/usr/bin/env python3
"""A server with one worker and 100 ms of work, which keeps a histogram of its own latency."""

import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORK_S = 0.1
EDGES = ["0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10", "+Inf"]
METRIC = "http_server_request_duration_seconds"
STATUS = 'http_response_status_code="200"'
INGRESS = "nginx_ingress_controller_request_duration_seconds"
ROUTED = 'exported_namespace="shop",exported_service="api",status="200"'

worker = threading.Lock()
latencies_s: list[float] = []


def metrics() -> str:
    seen_s = latencies_s.copy()
    lines = [
        f'{METRIC}_bucket{{{STATUS},le="{edge}"}} {sum(each <= float(edge) for each in seen_s)}'
        for edge in EDGES
    ]
    lines += [
        f"{METRIC}_sum{{{STATUS}}} {sum(seen_s)}",
        f"{METRIC}_count{{{STATUS}}} {len(seen_s)}",
        # A timer as Spring has it by default.
        f"bare_seconds_sum {sum(seen_s)}",
        f"bare_seconds_count {len(seen_s)}",
        # An ingress that comes earlier among the conventions, and sees none of the requests.
        f'{INGRESS}_bucket{{{ROUTED},le="1"}} 0',
        f"{INGRESS}_sum{{{ROUTED}}} 0",
        f"{INGRESS}_count{{{ROUTED}}} 0",
        # As cAdvisor and kube-state-metrics would have it, if the work were that of a CPU.
        f'container_cpu_usage_seconds_total{{container="app"}} {WORK_S * len(seen_s)}',
        'kube_pod_container_resource_limits{container="app",resource="cpu"} 1',
    ]
    return "\n".join(lines) + "\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/":
            began_s = time.monotonic()
            with worker:
                time.sleep(WORK_S)
            latencies_s.append(time.monotonic() - began_s)
        body = metrics().encode() if self.path == "/metrics" else b""
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


Server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
