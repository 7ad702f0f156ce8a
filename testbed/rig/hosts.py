"""Commands and daemons, here or in another network namespace."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from .checks import CheckFailed, wait_for

REPOSITORY = Path(__file__).resolve().parents[2]
BINARIES = Path(os.environ.get("SIMUSCALE_BIN", REPOSITORY / "target/debug")).resolve()
SIMUSCALE = BINARIES / "simuscale"

_CLONE_NEWNET = 0x4000_0000


def output(*command: str | Path, stdin: str = "") -> str:
    """What a command prints; it must succeed."""
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout


def attempt(*command: str | Path, stdin: str | None = None) -> subprocess.CompletedProcess[str]:
    """Runs a command that may fail."""
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, check=False, timeout=90
    )


def _join(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, _CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns")


@contextmanager
def on_host(host: str | None) -> Iterator[None]:
    """Puts the sockets, threads and processes that this thread makes in a named namespace."""
    if host is None:
        yield
        return
    with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{host}") as away:
        _join(away.fileno())
        try:
            yield
        finally:
            _join(home.fileno())


class Daemon:
    """A running process that can be killed and started again. All its runs share one log."""

    def __init__(
        self,
        log: Path,
        command: Sequence[str | Path],
        host: str | None = None,
        cwd: Path | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.log, self.host = log, host
        self._command, self._cwd = command, cwd
        self._variables = {**os.environ, "NO_COLOR": "1", **(variables or {})}
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log, on_host(self.host):
            # Some tools end when their input does, so it is a pipe that stays open.
            self.process = subprocess.Popen(
                self._command,
                cwd=self._cwd,
                env=self._variables,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        self.process.send_signal(how)
        self.process.communicate(timeout=60)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def is_running(self) -> bool:
        return self.process.poll() is None

    def said(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_until_it_says(self, text: str) -> None:
        claim = f"{self.log.name} has {text!r}"
        wait_for(claim, lambda: text in self.said() or not self.is_running())
        if text not in self.said():
            raise CheckFailed(f"{claim}, but the process has ended")
