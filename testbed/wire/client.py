"""Reads SimuScale's messages from NATS, knowing only what docs/subjects.md says.

Run by itself, it prints each service's p95: python client.py nats://127.0.0.1:4222
"""

import asyncio
import json
import math
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import msgpack  # type: ignore[import-untyped]
import nats

WIRE_VERSION = 1
# By the second and the fourth token of the subject.
KINDS = {
    ("telemetry", "service"): "report",
    ("telemetry", "node"): "node-report",
    ("decision", "service"): "decision",
    ("decision", "backfill"): "backfill",
    ("decision", "cluster"): "cluster-status",
    ("decision", "share"): "status-share",
    ("control", "replicas"): "assignment",
    ("control", "thresholds"): "thresholds",
    ("control", "overrides"): "overrides",
    ("control", "grant"): "grant",
    ("control", "resend"): "resend",
}


@dataclass(frozen=True)
class Message:
    subject: str
    kind: str
    fields: dict[str, Any]


def decode(subject: str, payload: bytes) -> Message:
    fields = json.loads(payload) if payload.startswith(b"{") else msgpack.unpackb(payload)
    if fields["v"] > WIRE_VERSION:
        raise ValueError(f"{subject} has wire version {fields['v']}")
    tokens = subject.split(".")
    return Message(subject, KINDS[tokens[1], tokens[3]], fields)


def bucket_start_s(bucket: int) -> float:
    return math.ldexp(1 + bucket % 32 / 32, bucket // 32) / 1e6


def quantile_s(sketch: list[list[int]], share: float) -> float | None:
    """The nearest-rank quantile; `None` for an empty sketch."""
    rank = max(1, math.ceil(share * sum(count for _, count in sketch) - 1e-9))
    for bucket, count in sketch:
        if rank <= count:
            start_s, end_s = bucket_start_s(bucket), bucket_start_s(bucket + 1)
            return start_s + (end_s - start_s) * (rank - 0.5) / count
        rank -= count
    return None


async def messages(url: str, subject: str = "simuscale.>") -> AsyncIterator[Message]:
    async with await nats.connect(url) as connection:
        subscription = await connection.subscribe(subject)
        async for delivery in subscription.messages:
            yield decode(delivery.subject, delivery.data)


async def print_latencies(url: str) -> None:
    async for message in messages(url, "simuscale.decision.*.service.*"):
        print(
            message.subject,
            quantile_s(message.fields["step"]["observation"]["latency"], 0.95),
            flush=True,
        )


if __name__ == "__main__":
    asyncio.run(print_latencies(sys.argv[1]))
