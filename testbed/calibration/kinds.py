"""The servers, and what is true of them. SimuScale is told only their commands."""

import sys
from dataclasses import dataclass
from pathlib import Path

from rig.roles import Table


@dataclass(frozen=True)
class Kind:
    name: str
    python_arguments: str
    slots: int
    utilisations: tuple[float, ...] = (0.5, 0.8)

    def process(self) -> Table:
        command = ["sh", "-c", f'exec "$0" -B {self.python_arguments}', sys.executable]
        return {"command": command, "dir": Path(__file__).with_name("servers")}


_GUNICORN = "-m gunicorn --no-control-socket --bind $HOST:$PORT"

SINGLE = Kind("single", "single.py", 1)
POOL = Kind("pool", f"{_GUNICORN} --workers 4 pooled:waiting", 4)
# It has no limit, so its utilisation is counted against 16 requests at once.
ASYNCHRONOUS = Kind("asynchronous", "asynchronous.py", 16)
# Three replicas at 50% take one and a half cores.
CPU_BOUND = Kind("cpu-bound", f"{_GUNICORN} --workers 1 pooled:hashing", 1, (0.25, 0.5))
