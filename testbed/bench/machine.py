"""What processes cost, and the NATS server that they report to."""

import os
import time
from contextlib import ExitStack
from pathlib import Path

from deployment import free_address
from rig import nats
from rig.hosts import Daemon
from rig.roles import Endpoint


def cpu_s(pid: int) -> float:
    """Of all threads, ended ones included, from the process's CPU clock."""
    return time.clock_gettime((~pid << 3) | 2)


def memory_mib(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


class Broker:
    def __init__(self, stack: ExitStack, folder: Path) -> None:
        address, self.monitor = free_address(), Endpoint(free_address())
        self.url, config = f"nats://{address}", folder / "nats.conf"
        config.write_text(f'listen: "{address}"\nhttp: "{self.monitor.address}"\n')
        self.daemon: Daemon = nats.serve(config.with_name(f"nats-{address}.log"), config)
        stack.callback(self.daemon.stop)
