"""Gives a stopped coordinator a long past, by repeating what it has really stored."""

import sqlite3
from contextlib import closing

from rig.roles import Role

MINUTE_S, HOUR_S, DAY_S = 60, 3_600, 86_400


def open_history(coordinator: Role) -> closing[sqlite3.Connection]:
    path = coordinator.state / "coordinator/history.sqlite"
    return closing(sqlite3.connect(path, isolation_level=None))


def repeat(history: sqlite3.Connection, last_s: int, span_s: int) -> None:
    """Fills the `span_s` before the last `last_s` with copies of those, in a file of version 2."""
    (end_ms,) = history.execute("SELECT max(unix_ms) FROM seconds").fetchone()
    from_ms, last_ms = end_ms - 1_000 * last_s, 1_000 * last_s
    history.executescript("""
        PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
        DROP TABLE minutes; PRAGMA user_version = 2;
        CREATE TEMP TABLE shifts (ms INTEGER);
    """)
    shifts = [(turn * last_ms,) for turn in range(span_s // last_s, 0, -1)]
    history.executemany("INSERT INTO shifts VALUES (?)", shifts)
    for table in ("seconds", "events", "twin_checks"):
        rest = [column[1] for column in history.execute(f"PRAGMA table_info({table})")][2:]
        history.executescript(f"""
            DELETE FROM {table} WHERE unix_ms <= {from_ms};
            CREATE TEMP TABLE stored AS SELECT * FROM {table};
            CREATE INDEX temp.by_time ON stored (service, unix_ms);
            INSERT INTO {table} SELECT service, unix_ms - ms, {", ".join(rest)}
                FROM services CROSS JOIN shifts CROSS JOIN stored ON service = id;
            DROP TABLE stored;
        """)


def add_account(history: sqlite3.Connection, days: int, slow_share: float) -> None:
    """The sums that so many days at 40 requests/s leave: every hour, and the last day's minutes."""
    for span_s, count in (MINUTE_S, DAY_S // MINUTE_S), (HOUR_S, 24 * days):
        history.execute(f"""
            WITH RECURSIVE back (spans) AS
                (SELECT {count} UNION ALL SELECT spans - 1 FROM back WHERE spans > 1)
            INSERT OR REPLACE INTO request_totals SELECT id, {span_s},
                (unixepoch() / {span_s} - spans) * {span_s * 1_000}, 0.6,
                {span_s}, {40 * span_s}, {round(40 * span_s * slow_share)}
            FROM services CROSS JOIN back
        """)
