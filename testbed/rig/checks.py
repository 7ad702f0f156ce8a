"""Checks that print as they pass, and a folder that is kept when one fails."""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_STARTED = time.monotonic()
_POLL_S = 0.2
_passed: list[str] = []


class CheckFailed(Exception):
    """The product did not do what a check asks."""


def say(text: str) -> None:
    print(f"{time.monotonic() - _STARTED:6.1f}s  {text}", file=sys.stderr)


def check(claim: str, holds: object, seen: object = "") -> None:
    if not holds:
        raise CheckFailed(f"{claim} {seen}")
    _passed.append(claim)
    say(f"ok  {claim}")


def wait_for(claim: str, probe: Callable[[], T | None], within_s: float = 60) -> T:
    """The probe's first true answer. A server that is not up yet counts as no."""
    deadline = time.monotonic() + within_s
    while True:
        try:
            answer, seen = probe(), ""
        except OSError as error:
            answer, seen = None, f": {error}"
        if answer:
            return answer
        if time.monotonic() > deadline:
            raise CheckFailed(f"{claim}, within {within_s:.0f} s{seen}")
        time.sleep(_POLL_S)


def eventually(claim: str, probe: Callable[[], T | None], within_s: float = 60) -> T:
    """Like `wait_for`, and counts as a check."""
    answer = wait_for(claim, probe, within_s)
    check(claim, answer)
    return answer


@contextmanager
def suite(name: str) -> Iterator[Path]:
    """Gives a folder to work in, and ends with the count of checks."""
    folder = Path(tempfile.mkdtemp(prefix=f"simuscale-{name}-"))
    try:
        yield folder
    except BaseException as error:
        for log in sorted(folder.glob("*.log")):
            tail = log.read_text(errors="replace").splitlines()[-6:]
            print(f"--- {log.name}", *(line[:240] for line in tail), sep="\n", file=sys.stderr)
        say(f"FAILED {error}; the logs are in {folder}")
        print(f"{len(_passed)} passed, 1 failed", file=sys.stderr)
        if isinstance(error, CheckFailed):
            sys.exit(1)
        raise
    # Servers are still writing; they end with the namespace.
    shutil.rmtree(folder, ignore_errors=True)
    print(f"{len(_passed)} passed, 0 failed", file=sys.stderr)
