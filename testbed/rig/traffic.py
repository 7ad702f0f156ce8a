"""Open-loop traffic: Poisson arrivals that do not wait for earlier answers."""

import http.client
import math
import random
import threading
import time
from collections import defaultdict
from dataclasses import dataclass

from .hosts import on_host

_TIMEOUT_S = 45
_MAX_DURATION_S = 4 * 3600


@dataclass(frozen=True)
class Request:
    sent_s: float
    ended_s: float
    error: str | None


class Traffic:
    """Sends from when it is made until `finish`. Set `rps` to change the rate."""

    def __init__(self, address: str, rps: float, host: str | None = None, seed: int = 1) -> None:
        self.rps = rps
        self.requests: list[Request] = []
        self._address, self._random = address, random.Random(seed)
        self._is_over = threading.Event()
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        with on_host(host):
            self._sender.start()

    def _send_all(self) -> None:
        due_s = time.monotonic()
        last_s = due_s + _MAX_DURATION_S
        open_requests: list[threading.Thread] = []
        while due_s < last_s and not self._is_over.wait(due_s - time.monotonic()):
            open_requests = [thread for thread in open_requests if thread.is_alive()]
            # A gateway may repeat a GET, which would hide a fault that a POST shows.
            method = self._random.choice(["GET", "POST"])
            open_requests.append(threading.Thread(target=self._send, args=[method], daemon=True))
            open_requests[-1].start()
            due_s += self._random.expovariate(self.rps)
        for thread in open_requests:
            thread.join()

    def _send(self, method: str) -> None:
        sent_s = time.monotonic()
        connection = http.client.HTTPConnection(self._address, timeout=_TIMEOUT_S)
        try:
            connection.request(method, "/")
            response = connection.getresponse()
            body = response.read()
            error = None if response.status == 200 else f"{response.status} {body!r}"
        except (OSError, http.client.HTTPException) as failure:
            error = repr(failure)
        connection.close()
        self.requests.append(Request(sent_s, time.monotonic(), error))

    def finish(self) -> list[Request]:
        """Stops sending, and waits for the answers."""
        self._is_over.set()
        self._sender.join()
        return self.requests


def failures(requests: list[Request]) -> list[Request]:
    return [request for request in requests if request.error]


def violation_pct(requests: list[Request], p95_s: float) -> float:
    """The share of one-second windows whose p95 is too slow. A failed request is too slow."""
    windows = defaultdict(list)
    for request in requests:
        took_s = math.inf if request.error else request.ended_s - request.sent_s
        windows[int(request.sent_s)].append(took_s)
    slow = [sorted(times)[math.ceil(0.95 * len(times)) - 1] > p95_s for times in windows.values()]
    return 100 * sum(slow) / len(slow)
