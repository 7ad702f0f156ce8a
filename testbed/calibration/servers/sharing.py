"""A thread for each request, all on one core. Timers stand in for the core, so it uses no CPU."""

import argparse
import math
import os
import random
import threading
import time
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


class Core:
    """Processor sharing: each of n open requests advances at 1/n of full speed."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._open = 0
        # The work that a request would have had if it had always been open.
        self._progress_s = 0.0
        self._at_s = time.monotonic()

    def work(self, work_s: float) -> None:
        with self._changed:
            self._advance()
            done_s = self._progress_s + work_s
            self._open += 1
            while self._progress_s < done_s:
                self._changed.wait((done_s - self._progress_s) * self._open)
                self._advance()
            self._open -= 1
            # The others now end sooner than their timers say.
            self._changed.notify_all()

    def _advance(self) -> None:
        now_s = time.monotonic()
        self._progress_s += (now_s - self._at_s) / max(self._open, 1)
        self._at_s = now_s


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        core.work(arguments.mean_s * random.lognormvariate(-(sigma**2) / 2, sigma))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_request(self, *_: object, **__: object) -> None:
        pass


class Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mean_s", type=float, help="of a request's work, which is log-normal")
parser.add_argument("variation", type=float, help="its standard deviation over its mean")
parser.add_argument("start_s", type=float, help="the wait before the port opens")
arguments = parser.parse_args()
core, sigma = Core(), math.sqrt(math.log1p(arguments.variation**2))
time.sleep(arguments.start_s)
Server((os.environ["HOST"], int(os.environ["PORT"])), Handler).serve_forever()
