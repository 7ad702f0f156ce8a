"""One cluster with more nodes than a message holds."""

import time
from contextlib import ExitStack
from pathlib import Path

from . import fleet
from .figure import Figure
from .synthetic import Shape

SPAN_S = 20


def measure(folder: Path, is_small: bool) -> list[Figure]:
    shape = Shape(4_000, 10, 10) if is_small else Shape(10_000, 100, 10)
    with ExitStack() as stack:
        running = fleet.start(stack, folder, shape)
        before_s = running.cpu_s()
        time.sleep(SPAN_S)
        after_s = running.cpu_s()
        fresh = sum(node["age_s"] < 5 for node in running.coordinator.api("nodes"))
        return [
            Figure("nodes that the coordinator hears", fresh, at_least=shape.nodes),
            Figure("dropped or refused anywhere", running.dropped(), at_most=0),
            *(
                Figure(f"{role}: CPU, ms a second", (after_s[role] - before_s[role]) * 1e3 / SPAN_S)
                for role in ("autoscaler", "coordinator")
            ),
        ]
