"""Release 0.1, as a peer."""

import os
import subprocess
from pathlib import Path

from rig.hosts import REPOSITORY

COMMIT = "7246a23"


def released_program() -> Path:
    """It is built once, from the repository's history. Its release profile was what shipped."""
    folder = Path(os.environ.get("SIMUSCALE_TOOLS", REPOSITORY / "target/tools")) / COMMIT
    program = folder / "target/release/simuscale"
    if not program.exists():
        folder.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=REPOSITORY)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        build = "cargo build --locked --release --bin simuscale --target-dir target"
        subprocess.run(build.split(), cwd=folder, check=True)
    return program
