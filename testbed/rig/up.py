"""`simuscale up` on free loopback ports, for as long as a `with` block lasts."""

import signal
from pathlib import Path
from typing import Any, Self

from deployment import free_address

from .checks import wait_for
from .hosts import SIMUSCALE, Daemon
from .roles import Endpoint, Table, write_config


class Up(Daemon, Endpoint):
    """Runs the service `api`, whose table is `service`. `settings` are the rest of the file."""

    def __init__(self, folder: Path, name: str, service: Table, **settings: Table) -> None:
        Endpoint.__init__(self, free_address())
        self.gateway, self.state = free_address(), folder / f"{name}.state"
        self.config: Table = {
            **settings,
            "state_dir": self.state,
            "coordinator": {**settings.get("coordinator", {}), "listen": self.address},
            "service": [{"name": "api", "listen": self.gateway, **service}],
        }
        self._path = write_config(folder / f"{name}.toml", self.config)
        Daemon.__init__(self, folder / f"{name}.log", [SIMUSCALE, "up", self._path])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def reload(self) -> None:
        """Applies changes to `config`."""
        write_config(self._path, self.config)
        self.process.send_signal(signal.SIGHUP)

    def service(self) -> Any:
        return self.api("services/default/api")

    def wait_until_ready(self, replicas: int) -> None:
        wait_for(f"{replicas} are ready", lambda: self.service()["replicas"]["ready"] == replicas)
