"""SimuScale's roles as daemons, and what they answer over HTTP."""

import http.client
import json
import os
import time
import tomllib
from pathlib import Path
from typing import Any

from .checks import wait_for
from .hosts import BINARIES, REPOSITORY, SIMUSCALE, Daemon, attempt, on_host, output

Table = dict[str, Any]


def example(name: str) -> Table:
    """One of the configurations that the project ships."""
    return tomllib.loads((REPOSITORY / f"configs/{name}.toml").read_text())


def demo_process(service_time: str) -> Table:
    command = [str(SIMUSCALE), "demo-service", "--service-time", service_time]
    return {"command": command, "ready_path": "/healthz"}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return (
            "{ "
            + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items() if item is not None)
            + " }"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, default=str)


def write_config(path: Path, config: Table) -> Path:
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in config.items()))
    return path


class Endpoint:
    """Where a role serves `/metrics` and, if it is the coordinator, the API."""

    def __init__(self, address: str, host: str | None = None) -> None:
        self.address, self.host = address, host

    def get(self, path: str) -> str:
        token = os.environ.get("SIMUSCALE_TOKEN", "")
        connection = http.client.HTTPConnection(self.address, timeout=20)
        try:
            with on_host(self.host):
                connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            if response.status != 200:
                raise OSError(f"{path}: {response.status} {response.read()!r}")
            return response.read().decode()
        finally:
            connection.close()

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels."""
        total = 0.0
        for line in self.get("/metrics").splitlines():
            series, _, value = line.rpartition(" ")
            is_named = series.partition("{")[0] == f"simuscale_{name}"
            if is_named and all(f'{key}="{text}"' in series for key, text in labels.items()):
                total += float(value)
        return total

    def api(self, path: str) -> Any:
        return json.loads(self.get(f"/api/v1/{path}"))

    def order(self, *arguments: str) -> str:
        """Runs one of the operator's commands against this coordinator."""
        with on_host(self.host):
            return output(SIMUSCALE, *arguments, "--coordinator", f"http://{self.address}")

    def doctor(self) -> list[str]:
        """The problems that `simuscale doctor` finds."""
        with on_host(self.host):
            done = attempt(SIMUSCALE, "doctor", "--json", "--coordinator", f"http://{self.address}")
        return [finding["text"] for finding in json.loads(done.stdout) if not finding["ok"]]


class Role(Daemon, Endpoint):
    """An agent, autoscaler or coordinator, with its files in `folder` under `name`."""

    def __init__(
        self,
        folder: Path,
        name: str,
        kind: str,
        config: Table,
        host: str | None = None,
        log_level: str = "info",
    ) -> None:
        self.state = Path(config.get("state_dir", folder / f"{name}.state"))
        path = write_config(folder / f"{name}.toml", {**config, "state_dir": self.state})
        program = [f"{BINARIES}/simuscale-agent"] if kind == "agent" else [str(SIMUSCALE), kind]
        Endpoint.__init__(self, config["node" if kind == "agent" else kind]["listen"], host)
        Daemon.__init__(
            self,
            folder / f"{name}.log",
            [*program, "--config", path],
            host,
            variables={"SIMUSCALE_LOG": log_level},
        )


def writers(autoscalers: list[Role], over_s: float = 2.5) -> list[Role]:
    """Those that publish anything over a span. A standby publishes nothing."""
    before = [autoscaler.metric("bus_published_total") for autoscaler in autoscalers]
    time.sleep(over_s)
    return [
        autoscaler
        for autoscaler, count in zip(autoscalers, before, strict=True)
        if autoscaler.metric("bus_published_total") > count
    ]


def only_writer(autoscalers: list[Role]) -> Role:
    def probe() -> Role | None:
        found = writers(autoscalers)
        return found[0] if len(found) == 1 else None

    return wait_for("exactly one autoscaler writes", probe)
