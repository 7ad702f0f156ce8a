"""What each of four shards receives, as a share of what a lone coordinator would."""

import asyncio
import json
from contextlib import ExitStack
from pathlib import Path

from . import fleet
from .figure import Figure
from .machine import Broker
from .synthetic import Shape

SHARDS = 4
# A hash shares names out only about evenly, and a shard reads two whole statuses in 30.
MOST_PCT = 30


def bytes_delivered(broker: Broker) -> list[int]:
    """To each coordinator, in the order in which they connected."""
    connections = json.loads(broker.monitor.get("/connz?sort=cid"))["connections"]
    return [one["out_bytes"] for one in connections if one["name"] == "simuscale-coordinator"]


def measure(folder: Path, is_small: bool) -> list[Figure]:
    shape = Shape(1_000, 200, 1, clusters=2) if is_small else Shape(2_000, 400, 2, clusters=4)
    settings = [{"shard": shard, "shards": SHARDS} for shard in range(SHARDS)]
    with ExitStack() as stack:
        running = fleet.start(stack, folder, shape, coordinators=settings)
        span_s, before = 30 if is_small else 60, bytes_delivered(running.broker)
        sent = asyncio.run(fleet.bytes_a_second(running.broker.url, "simuscale.decision.>", span_s))
        after = bytes_delivered(running.broker)
        # Shares are sent only because there are shards.
        whole = span_s * sum(rate for kind, rate in sent.items() if kind != "decision.share")
        shares = [end - start for start, end in zip(before, after, strict=True)]
        figures = [
            Figure(f"shard {shard}: % of all bytes", 100 * share / whole, at_most=MOST_PCT)
            for shard, share in enumerate(shares)
        ]
        shards = running.coordinators
        for kind, key, due in (
            ("services", "service", shape.services),
            ("nodes", "name", shape.nodes),
        ):
            fresh = [one[key] for shard in shards for one in shard.api(kind) if one["age_s"] < 5]
            figures += [
                Figure(f"{kind} that some shard hears", len(set(fresh)), at_least=due),
                Figure(f"{kind} that two shards keep", len(fresh) - len(set(fresh)), at_most=0),
            ]
    return figures
