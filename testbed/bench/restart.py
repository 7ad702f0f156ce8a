"""The API while a coordinator restarts with an hour of history for every service."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Event

from rig.roles import Role

from . import fleet, past
from .figure import Figure
from .synthetic import Shape

STORED_S = 20
PATIENCE_S = 300
# Missed decisions are fetched after the services have loaded.
CATCH_UP_S = 20
GREEN = {"met", "met-so-far", "no-traffic"}


def longest_wait_s(coordinator: Role, path: str, is_over: Event) -> float:
    """The first wait runs from the start of the process. A later failure ends the benchmark."""
    longest_s, asked_s, has_answered = 0.0, time.monotonic(), False
    while not is_over.is_set():
        try:
            coordinator.get(path)
        except OSError:
            if has_answered:
                raise
            time.sleep(0.01)
            continue
        longest_s, has_answered = max(longest_s, time.monotonic() - asked_s), True
        is_over.wait(0.1 if path == "/healthz" else 1)
        asked_s = time.monotonic()
    return longest_s if has_answered else time.monotonic() - asked_s


def watch_loading(coordinator: Role, services: int) -> tuple[float, int]:
    """The time until every account is back, and how often a service was green until then."""
    began_s, greens = time.monotonic(), 0
    while time.monotonic() < began_s + PATIENCE_S:
        time.sleep(1)
        views = json.loads(coordinator.get("/api/v1/services"))
        greens += sum(view["health"]["state"] in GREEN for view in views)
        if sum(view["account"] is not None for view in views) == services:
            break
    return time.monotonic() - began_s, greens


def measure(folder: Path, is_small: bool) -> list[Figure]:
    shape = Shape(20, 200, 1, clusters=2) if is_small else Shape(200, 2_000, 1, clusters=10)
    paths = ["/healthz", "/", "/api/v1/system", "/api/v1/services", "/api/v1/nodes"]
    with ExitStack() as stack:
        coordinator = fleet.start(stack, folder, shape, fleet.ON_REQUESTS).coordinator
        coordinator.stop()
        stopped_s = time.monotonic()
        with past.open_history(coordinator) as history:
            past.repeat(history, STORED_S, past.HOUR_S)
            # Every budget is overspent, so a service that shows green has not been read.
            past.add_account(history, 30, 0.5)
        is_over, threads = Event(), stack.enter_context(ThreadPoolExecutor(len(paths)))
        stack.callback(is_over.set)
        coordinator.start()
        away_s = time.monotonic() - stopped_s
        waits = [threads.submit(longest_wait_s, coordinator, path, is_over) for path in paths]
        loaded_s, greens = watch_loading(coordinator, shape.services)
        time.sleep(CATCH_UP_S)
        is_over.set()
        return [
            *(
                Figure(f"longest wait for {path}, s", wait.result(), at_most=2)
                for path, wait in zip(paths, waits, strict=True)
            ),
            Figure("services that showed green", greens, at_most=0),
            Figure(f"until {shape.services} services are loaded, s", loaded_s, at_most=PATIENCE_S),
            Figure("the coordinator was away for, s", away_s),
            Figure(
                "rows of history dropped", coordinator.metric("history_dropped_total"), at_most=0
            ),
        ]
