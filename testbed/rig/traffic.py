"""Open-loop traffic: Poisson arrivals that do not wait for earlier answers."""

import http.client
import math
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from .hosts import on_host

_TIMEOUT_S = 45
_MAX_DURATION_S = 4 * 3600
_MAX_OPEN = 2000


@dataclass(frozen=True)
class Request:
    sent_s: float
    ended_s: float
    error: str | None

    @property
    def took_s(self) -> float:
        """A failed request is too slow for any objective."""
        return math.inf if self.error else self.ended_s - self.sent_s


def _send(address: str, method: str) -> Request:
    sent_s = time.monotonic()
    connection = http.client.HTTPConnection(address, timeout=_TIMEOUT_S)
    try:
        connection.request(method, "/")
        response = connection.getresponse()
        body = response.read()
        error = None if response.status == 200 else f"{response.status} {body!r}"
    except (OSError, http.client.HTTPException) as failure:
        error = repr(failure)
    connection.close()
    return Request(sent_s, time.monotonic(), error)


def arrivals(steps: list[tuple[float, float]], seed: int) -> list[float]:
    """Poisson arrival times for steps of (requests a second, seconds)."""
    draw, times_s, start_s = random.Random(seed), [], 0.0
    for rps, span_s in steps:
        at_s = start_s
        start_s += span_s
        while (at_s := at_s + draw.expovariate(rps)) < start_s:
            times_s.append(at_s)
    return times_s


def play(address: str, times_s: list[float]) -> list[Request]:
    """Sends a GET at each of these times from now, and waits for the answers."""
    start_s, sent = time.monotonic(), []
    with ThreadPoolExecutor(_MAX_OPEN) as senders:
        for at_s in times_s:
            time.sleep(max(0, start_s + at_s - time.monotonic()))
            sent.append(senders.submit(_send, address, "GET"))
    return [request.result() for request in sent]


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
        self.requests.append(_send(self._address, method))

    def finish(self) -> list[Request]:
        """Stops sending, and waits for the answers."""
        self._is_over.set()
        self._sender.join()
        return self.requests


def failures(requests: list[Request]) -> list[Request]:
    return [request for request in requests if request.error]


def p95(values: list[float]) -> float:
    """By nearest rank."""
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]


def violation_pct(requests: list[Request], p95_s: float) -> float:
    """The share of one-second windows whose p95 is too slow. A failed request is too slow."""
    windows = defaultdict(list)
    for request in requests:
        windows[int(request.sent_s)].append(request.took_s)
    slow = [p95(times) > p95_s for times in windows.values()]
    return 100 * sum(slow) / len(slow)
