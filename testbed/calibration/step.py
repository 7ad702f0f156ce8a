"""A step from 4 to 40 requests a second, for the named services side by side."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rig.checks import check, say, suite
from rig.roles import Table
from rig.traffic import Request, arrivals, failures, p95, play
from rig.up import Up

from .kinds import ASYNCHRONOUS, SINGLE

BEFORE_S, AFTER_S, RECOVERY_S = 15, 45, 25
OBJECTIVE_S = 0.4
MOST_REPLICAS = 20


@dataclass
class Outcome:
    requests: list[Request]
    step_s: float
    replicas: list[int]

    def p95_s(self, from_s: float, to_s: float) -> float:
        """Of the requests sent in a span that is counted from the step."""
        return p95([r.took_s for r in self.requests if from_s <= r.sent_s - self.step_s < to_s])


def take_step(folder: Path, name: str, service: Table) -> Outcome:
    with Up(folder, name, service) as up, ThreadPoolExecutor(1) as thread:
        up.wait_until_ready(1)
        times_s = arrivals([(4, BEFORE_S), (40, AFTER_S)], seed=1)
        step_s, replicas = time.monotonic() + BEFORE_S, []
        playing = thread.submit(play, up.gateway, times_s)
        while not playing.done():
            replicas.append(sum(up.service()["replicas"].values()))
            time.sleep(0.5)
    outcome = Outcome(playing.result(), step_s, replicas)
    course_ms = [round(1e3 * outcome.p95_s(at_s, at_s + 5)) for at_s in range(0, AFTER_S, 5)]
    say(f"{name}: p95 by 5 s {course_ms} ms; {max(replicas)} replicas, {replicas[-1]} at the end")
    return outcome


def main() -> None:
    plain = {
        "slo": {"latency": f"{OBJECTIVE_S}s", "percentile": 95, "budget": "5%"},
        "replicas": {"min": 1, "max": 30},
        "process": SINGLE.process(),
    }
    services = {
        "told": {**plain, "concurrency": 1},
        "learned": plain,
        # It ends with 16 requests open at once, each of about 400 ms.
        "asynchronous": {**plain, "slo": {"latency": "1600ms"}, "process": ASYNCHRONOUS.process()},
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=services)
    names = parser.parse_args().names
    with suite("step") as folder, ThreadPoolExecutor(len(names)) as threads:
        outcomes = list(threads.map(lambda name: take_step(folder, name, services[name]), names))
        for name, outcome in zip(names, outcomes, strict=True):
            failed, peak = failures(outcome.requests), max(outcome.replicas)
            check(f"{name}: none of {len(outcome.requests)} requests fails", not failed, failed[:3])
            if name == "asynchronous":
                check(f"{name}: it stays at one replica", peak == 1, peak)
                continue
            late_s = outcome.p95_s(RECOVERY_S, AFTER_S)
            check(f"{name}: p95 is back within {RECOVERY_S} s", late_s <= OBJECTIVE_S, late_s)
            check(f"{name}: at most {MOST_REPLICAS} replicas", peak <= MOST_REPLICAS, peak)


if __name__ == "__main__":
    main()
