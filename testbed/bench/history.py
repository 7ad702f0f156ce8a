"""Whether the default size holds 30 days of 200 services: a few, in their share of that size."""

import time
from contextlib import ExitStack
from pathlib import Path

from rig.checks import wait_for
from rig.roles import Role

from . import fleet, past
from .figure import Figure
from .past import DAY_S
from .synthetic import Shape

DEFAULT_BYTES, SERVICES, DAYS = 2 << 30, 200, 30
# One whole wave of the synthetic load.
WAVE_S = 300


def days_shown(coordinator: Role) -> float:
    """The time in which the first service's longest chart has judged seconds."""
    series = coordinator.api(f"services/c0/s0/history?span_s={DAYS * DAY_S}&limit=2000")
    return float(sum(series["bucket_s"] for count in series["judged_seconds"] if count) / DAY_S)


def measure(folder: Path, is_small: bool) -> list[Figure]:
    services, stored_s = (1, 30) if is_small else (3, WAVE_S)
    max_bytes = DEFAULT_BYTES * services // SERVICES
    settings = {"max_history_size": f"{max_bytes >> 10}Ki"}
    with ExitStack() as stack:
        shape = Shape(10, services, 10)
        coordinator = fleet.start(stack, folder, shape, fleet.ON_REQUESTS, [settings]).coordinator
        time.sleep(stored_s)
        coordinator.stop()
        with past.open_history(coordinator) as history:
            past.repeat(history, stored_s, DAYS * DAY_S)
            past.add_account(history, 366, 0.005)
            (entries,) = history.execute("SELECT count(*) FROM events").fetchone()
        before_bytes = (coordinator.state / "coordinator/history.sqlite").stat().st_size
        coordinator.start()
        wait_for("it fits", lambda: 0 < coordinator.metric("history_bytes") <= max_bytes, 900)
        used_bytes, days = coordinator.metric("history_bytes"), days_shown(coordinator)
        account = coordinator.api("services/c0/s0")["account"]
        with past.open_history(coordinator) as history:
            oldest_s = {
                table: history.execute(f"SELECT min(unix_ms) / 1e3 FROM {table}").fetchone()[0]
                for table in ("seconds", "events")
            }
            minutes_bytes, minutes = history.execute("""
                SELECT sum(pgsize), (SELECT count(*) FROM minutes)
                FROM dbstat WHERE name = 'minutes'
            """).fetchone()
    gib = SERVICES / services / 2**30
    return [
        Figure("200 services, GiB", used_bytes * gib, "unrolled", before_bytes * gib, at_most=2),
        Figure("days in the charts", days, at_least=DAYS - 0.1),
        Figure("days in the budget's account", account["seen_s"] / DAY_S, at_least=DAYS - 0.1),
        Figure("hours of single seconds", (time.time() - oldest_s["seconds"]) / 3_600, at_least=2),
        Figure("days in the decision log", (time.time() - oldest_s["events"]) / DAY_S),
        Figure("entries in a service's log a minute", entries / services / DAYS / 1_440),
        Figure("bytes for a rolled-up minute", minutes_bytes / minutes),
    ]
