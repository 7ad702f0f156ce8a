"""Provokes every kind of message on real NATS, and checks the client and the reference."""

import asyncio
import json
import math
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from client import KINDS, Message, decode, messages, quantile_s
from reference import Reference

from deployment import Deployment, get, stop, until

LINK = 'link = [{ between = ["edge", "cloud"], latency = "10ms" }]'
# This run uses `auto`, and its load is too light for a clump, or to be sure of a ladder.
NOT_PROVOKED = (
    "ClusterStatus.unlisted_nodes",
    "Report.suspects",
    "Assignment.suspects",
    "Suspect.",
    "Orders.paused_at",
    "Tuning.threshold_s",
    "Observation.clumps",
    "Clump.",
    "Tuning.ladder",
    "Ladder.",
    "Rung.",
    # Of services with streams, probes, refusals or a mix of routes.
    *("Report.finishing", "Assignment.finishing"),
    *(f"Traffic.{field}" for field in ["refusals", "weightless", "streaming", "work"]),
    *(f"RouteTraffic.{field}" for field in ["refused", "longest_gaps", "broken"]),
    *(f"Observation.{field}" for field in ["weightless_", "refused_rps", "mix_ratio", "work"]),
    *(f"ServiceSpec.{field}" for field in ["ignore", "chunk_gap_s", "max_connections"]),
    *(f"TunedFor.{field}" for field in ["ignore", "chunk_gap_s"]),
    *("Capacity.pace", "Capacity.answer_s", "Weightless.", "StreamTraffic.", "Work.", "Pace."),
)
# Only shards and very large clusters send these, so their frozen samples stand in.
SAMPLED = ["status-share", "resend-with-share"]


def sample(name: str) -> Message:
    frozen = json.loads(Path(f"common/samples/wire-v1/{name}.json").read_text())
    return decode(frozen["subject"], json.dumps(frozen["message"]).encode())


def record(deployment: Deployment) -> list[Message]:
    """A list that grows with every message, until the deployment ends."""
    heard: list[Message] = []

    async def listen() -> None:
        async for message in messages(deployment.nats_url):
            heard.append(message)

    loop = asyncio.new_event_loop()
    listening = loop.create_task(listen())
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([listening])])
    thread.start()
    deployment.callback(thread.join)
    deployment.callback(lambda: loop.call_soon_threadsafe(listening.cancel))
    return heard


def provoke(deployment: Deployment) -> list[Message]:
    heard = record(deployment)

    def await_message(kind: str, is_wanted: Callable[[dict[str, Any]], Any] = bool) -> None:
        since = len(heard)
        until(
            kind,
            lambda: any(
                message.kind == kind and is_wanted(message.fields) for message in heard[since:]
            ),
        )

    coordinator = deployment.start_coordinator(LINK)
    # The edge has room for one of its two replicas, so the cloud is granted the other.
    edge = deployment.start_cluster("edge", node_replicas=1, min_replicas=2, target="95%")
    deployment.start_cluster("cloud", node_replicas=4, min_replicas=1)
    deployment.send_load(edge["gateway"])
    await_message("grant", lambda grant: grant["remote"])
    until("the service", lambda: get(f"http://{deployment.coordinator}/api/v1/services/edge/api"))
    deployment.operate("thresholds", "pin", "edge/api", "--headroom=1.5", "--hold=30s")
    deployment.operate("schedule", "edge/api", "mon-fri 08:00-18:00 Europe/Vienna 2")
    deployment.operate("pin", "edge/api", "2")

    # A coordinator that was away asks for the decisions that it missed.
    stop(coordinator)
    for _ in range(3):
        await_message("decision", lambda decision: decision["cluster"] == "edge")
    deployment.start_coordinator(LINK)
    await_message(
        "backfill", lambda backfill: backfill["cluster"] == "edge" and backfill["digests"]
    )
    return list(heard)


def check_quantiles(heard: list[Message]) -> int:
    """Our quantile of a decision's sketch is the one that the autoscaler put in its digest."""
    sketches = {
        (message.fields["cluster"], message.fields["stamp"]["sequence"]): message.fields["step"][
            "observation"
        ]["latency"]
        for message in heard
        if message.kind == "decision"
    }
    pairs = [
        (
            quantile_s(sketches[message.fields["cluster"], digest["sequence"]], 0.95),
            digest["percentile_s"],
        )
        for message in heard
        if message.kind == "backfill"
        for digest in message.fields["digests"]
        if digest["percentile_s"] is not None
    ]
    assert pairs and all(ours and math.isclose(ours, theirs) for ours, theirs in pairs), pairs
    return len(pairs)


def save_samples(heard: list[Message], folder: Path) -> None:
    """The fullest message of each kind."""
    folder.mkdir(parents=True, exist_ok=True)
    for kind in KINDS.values():
        of_kind = [
            {"subject": message.subject, "message": message.fields}
            for message in heard
            if message.kind == kind
        ]
        fullest = max(map(json.dumps, of_kind), key=lambda text: (text.count(":"), len(text)))
        (folder / f"{kind}.json").write_text(fullest + "\n")


def main() -> None:
    with Deployment() as deployment:
        heard = provoke(deployment) + [sample(name) for name in SAMPLED]
    reference = Reference(Path("docs/subjects.md"))
    for message in heard:
        reference.compare(message)
    assert {message.kind for message in heard} == set(KINDS.values())
    assert len(reference.subjects) == len(KINDS), reference.subjects
    assert not reference.faults, sorted(reference.faults)
    missing = sorted(field for field in reference.unseen if not field.startswith(NOT_PROVOKED))
    assert not missing, f"on the page, but in no message: {missing}"
    quantiles = check_quantiles(heard)
    if sys.argv[1:]:
        save_samples(heard, Path(sys.argv[1]))
    fields = sum(map(len, reference.tables.values())) - len(reference.unseen)
    print(f"{len(heard)} messages match {fields} fields of the page; {quantiles} quantiles agree")


if __name__ == "__main__":
    main()
