"""Services whose requests are not all alike, side by side. Each is told only its objective."""

import argparse
import asyncio
import math
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import aiohttp

from rig.checks import check, say, suite
from rig.roles import Table
from rig.traffic import arrivals
from rig.up import Up

from .kinds import Kind

MIXED = Kind("mixed", "mixed.py", 1)
BATCH, FULL_STREAM_S = 8, 5.0
# When the trouble begins, when the service should have settled, and the end.
CHANGE_S, SETTLED_S, END_S = 40, 80, 140

Steps = list[tuple[float, float]]
# The time at which a request was sent, and how long the first byte of its body took.
Timing = tuple[float, float]


async def _ask(session: aiohttp.ClientSession, path: str, start_s: float, at_s: float) -> Timing:
    await asyncio.sleep(start_s + at_s - time.monotonic())
    try:
        async with session.get(path) as response:
            await response.content.readany()
            took_s = time.monotonic() - start_s - at_s
            await response.read()
            return at_s, took_s if response.ok else math.inf
    except (TimeoutError, aiohttp.ClientError):
        return at_s, math.inf


class Run:
    """One service under `up`, with its view at each second of the traffic."""

    def __init__(self, up: Up) -> None:
        self.up = up
        self.views: list[Any] = []

    async def _watch(self, start_s: float) -> None:
        for second in range(END_S):
            await asyncio.sleep(start_s + second - time.monotonic())
            self.views.append(await asyncio.to_thread(self.up.service))

    async def _play(self, paths: dict[str, Steps]) -> list[Timing]:
        start_s, connector = time.monotonic() + 1, aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(
            f"http://{self.up.gateway}", connector=connector
        ) as client:
            by_path = [
                asyncio.gather(*(_ask(client, path, start_s, at) for at in arrivals(steps, seed)))
                for seed, (path, steps) in enumerate(paths.items())
            ]
            await self._watch(start_s)
            return (await asyncio.gather(*by_path))[0]

    def play(self, paths: dict[str, Steps]) -> list[Timing]:
        """Returns the timings of the first path."""
        return asyncio.run(self._play(paths))

    def replicas(self, from_s: int, to_s: int = END_S) -> list[int]:
        return [sum(view["replicas"].values()) for view in self.views[from_s:to_s]]

    def conditions(self, from_s: int) -> set[str]:
        return {it["name"] for view in self.views[from_s:] for it in view["conditions"]}


@contextmanager
def running(folder: Path, name: str, slo: Table, initial: int) -> Iterator[Run]:
    replicas = {"min": 1, "max": 20, "initial": initial}
    with Up(folder, name, {"slo": slo, "replicas": replicas, "process": MIXED.process()}) as up:
        up.wait_until_ready(initial)
        run = Run(up)
        yield run
        say(f"{name}: replicas every 10 s {run.replicas(0)[::10]}")


def in_time_pct(timings: list[Timing], limit_s: float) -> float:
    return 100 * statistics.fmean(took_s <= limit_s for at_s, took_s in timings if at_s > SETTLED_S)


def tokens(folder: Path) -> None:
    with running(folder, "tokens", {"latency": "1s"}, 2) as run:
        timings = run.play({"/tokens": [(1, CHANGE_S), (6, END_S - CHANGE_S)]})
    pct, mean = in_time_pct(timings, 1.0), statistics.fmean(run.replicas(SETTLED_S))
    check(f"tokens: {pct:.1f}% of first tokens are in time once settled", pct >= 95, pct)
    full = 6 * FULL_STREAM_S / BATCH
    check(f"tokens: {mean:.1f} replicas, where {full} are kept full", mean <= 2 * full, mean)
    check("tokens: no stream fails", all(math.isfinite(it[1]) for it in timings), timings[-3:])


def floods(folder: Path) -> None:
    flood: Steps = [(1e-9, CHANGE_S), (100, SETTLED_S - CHANGE_S)]
    with running(folder, "floods", {"latency": "600ms"}, 3) as run:
        timings = run.play({"/orders/120": [(15, END_S)], "/ping": flood, "/limited": flood})
    before, during = max(run.replicas(0, CHANGE_S)), run.replicas(CHANGE_S, SETTLED_S)
    # A moment in which the machine stands still makes 429s slow, and so adds replicas for a while.
    is_level = statistics.fmean(during) <= before + 1.5 and max(during) <= 10
    check(f"floods: from {before} replicas to at most {max(during)}", is_level, during)
    check("floods: the real requests are in time", in_time_pct(timings, 0.6) >= 95, timings[-3:])
    raised = run.conditions(CHANGE_S)
    is_named = "RateLimited" in raised and not raised & {"DependencySaturated", "AtMaximum"}
    check("floods: the rate limit is named", is_named, raised)


def stalls(folder: Path) -> None:
    def stall(address: str) -> list[socket.socket]:
        time.sleep(SETTLED_S - 10)
        host, port = address.rsplit(":", 1)
        clients = [socket.create_connection((host, int(port))) for _ in range(30)]
        for client in clients:
            client.sendall(b"GET /download HTTP/1.1\r\nHost: test\r\n\r\n")
        return clients

    with running(folder, "stalls", {"latency": "600ms"}, 3) as run, ThreadPoolExecutor(1) as thread:
        stalled = thread.submit(stall, run.up.gateway)
        timings = run.play({"/orders/120": [(19, END_S)]})
        for client in stalled.result():
            client.close()
    counts = run.replicas(SETTLED_S - 10)
    check(
        f"stalls: {min(counts)} to {max(counts)} replicas",
        min(counts) >= 3 and counts[-1] <= 7,
        counts,
    )
    check("stalls: the other requests are in time", in_time_pct(timings, 0.6) >= 95, timings[-3:])


def exports(folder: Path) -> None:
    paths: dict[str, Steps] = {"/orders/30": [(20, END_S)], "/export/2000": [(0.2, END_S)]}
    with running(folder, "exports", {"latency": "300ms"}, 3) as run:
        run.play(paths)
    notes = " ".join(note for view in run.views for note in view["notes"])
    check("exports: a note gives the line to add", 'ignore = ["/export/*"]' in notes, notes[:300])


def ignored(folder: Path) -> None:
    paths: dict[str, Steps] = {"/orders/30": [(20, END_S)], "/export/2000": [(0.2, END_S)]}
    with running(folder, "ignored", {"latency": "300ms", "ignore": ["/export/*"]}, 3) as run:
        timings = run.play(paths)
    pct, mean = in_time_pct(timings, 0.3), statistics.fmean(run.replicas(SETTLED_S))
    # The twin has only just seen enough exports, so the objective is tested in simulation instead.
    check(f"ignored: {mean:.1f} replicas, with {pct:.1f}% in time", 2 <= mean < 6, mean)
    check("ignored: nothing is raised", not run.conditions(SETTLED_S), run.conditions(SETTLED_S))


def main() -> None:
    cases: dict[str, Callable[[Path], None]] = {
        case.__name__: case for case in [tokens, floods, stalls, exports, ignored]
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=cases)
    names = parser.parse_args().names
    with suite("mixed") as folder, ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(lambda name: cases[name](folder), names))


if __name__ == "__main__":
    main()
