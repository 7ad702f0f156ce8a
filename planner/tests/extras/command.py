"""Runs `simuscale plan` for the extras."""

import json
import subprocess
from pathlib import Path
from typing import Any

PLAN = ["target/debug/simuscale", "plan"]


def plan(app: Path | str, nodes: Path, *flags: str, stdin: str = "") -> Any:
    """The plan as JSON, after checking that the exit status agrees with it."""
    command = [*PLAN, str(app), "--nodes", str(nodes), "--json", *flags]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert (done.returncode == 0) == (result["status"] in ("optimal", "feasible")), done.stderr
    return result


def output(*command: str, stdin: str = "") -> str:
    """What a command prints; it must succeed."""
    return subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
