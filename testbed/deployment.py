"""SimuScale's roles as separate processes on a real NATS server, for the extras."""

import socket
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

SIMUSCALE = str(Path("target/debug/simuscale").absolute())
AGENT = str(Path("target/debug/simuscale-agent").absolute())
PATIENCE_S = 60

T = TypeVar("T")


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def get(url: str) -> str:
    with urllib.request.urlopen(url, timeout=10) as response:
        return str(response.read().decode())


def until(what: str, attempt: Callable[[], T | None]) -> T:
    """The first truthy result of `attempt`, which may fail to connect meanwhile."""
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := attempt():
                return result
        time.sleep(0.2)
    raise TimeoutError(f"gave up waiting for {what}")


def stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    process.wait()


class Deployment(ExitStack):
    """Starts NATS; whatever else it starts is stopped when the `with` block ends."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.coordinator = free_address()
        address = free_address()
        self.nats_url = f"nats://{address}"
        server = subprocess.check_output(["testbed/get-nats.sh"], text=True).strip()
        log = self.folder / "nats.log"
        self.start(server, "-a", "127.0.0.1", "-p", address.split(":")[1], "-l", str(log))
        until("NATS", lambda: "Server is ready" in log.read_text())

    def start(self, *command: str) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(command)
        self.callback(stop, process)
        return process

    def config(self, name: str, text: str) -> str:
        path = self.folder / f"{name}.toml"
        path.write_text(f'state_dir = "{name}"\nbus.url = "{self.nats_url}"\n{text}')
        return str(path)

    def start_coordinator(self, settings: str = "") -> subprocess.Popen[bytes]:
        config = self.config(
            "coordinator", f'[coordinator]\nlisten = "{self.coordinator}"\n{settings}'
        )
        return self.start(SIMUSCALE, "coordinator", "--config", config)

    def start_cluster(
        self, name: str, node_replicas: int, min_replicas: int, target: str | None = None
    ) -> dict[str, str]:
        """An autoscaler and one agent with the service `api`. Returns where each listens."""
        form = f'target = "{target}"' if target else "percentile = 95"
        addresses = {part: free_address() for part in ("autoscaler", "agent", "gateway")}
        config = self.config(
            name,
            f"""
            cluster = "{name}"
            autoscaler.listen = "{addresses["autoscaler"]}"
            [node]
            name = "{name}-1"
            listen = "{addresses["agent"]}"
            max_replicas = {node_replicas}
            labels = {{ zone = "a" }}
            [[service]]
            name = "api"
            listen = "{addresses["gateway"]}"
            slo = {{ latency = "600ms", {form} }}
            replicas = {{ min = {min_replicas}, max = 6 }}
            concurrency = 1
            drain_timeout = "3s"
            process.command = ["{SIMUSCALE}", "demo-service", "--service-time=lognormal:50ms:0.3"]
            """,
        )
        self.start(SIMUSCALE, "autoscaler", "--config", config)
        self.start(AGENT, "--config", config)
        return addresses

    def send_load(self, gateway: str) -> None:
        """One request after another, until the block ends."""
        ended = threading.Event()

        def send() -> None:
            while not ended.wait(0.02):
                with suppress(OSError):
                    get(f"http://{gateway}/")

        sender = threading.Thread(target=send)
        sender.start()
        self.callback(sender.join)
        self.callback(ended.set)

    def operate(self, *arguments: str) -> None:
        subprocess.run([SIMUSCALE, *arguments, "--coordinator", self.coordinator], check=True)
