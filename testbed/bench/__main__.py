"""Measures each of SimuScale's costs beside its peer and its target. Exits 1 if one is missed."""

import argparse
import importlib
import json
import os
import sys
import tempfile
from pathlib import Path

from .figure import HEADING

NAMES = [
    "proxy",
    "simulator",
    "month",
    "short_cut",
    "scenario",
    "round",
    "fleet",
    "cluster",
    "shards",
    "restart",
    "history",
    "growth",
    "soak",
]


def main() -> int:
    parser = argparse.ArgumentParser(prog="testbed/bench/run BIN_DIR", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)}; else all")
    parser.add_argument("--small", action="store_true", help="a trial at about a tenth of the size")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no benchmark is called {min(unknown)}; choose from {', '.join(NAMES)}")

    table = sys.stderr if options.json else sys.stdout
    print(f"{HEADING}\nload average {os.getloadavg()[0]:.1f}, {os.cpu_count()} cores", file=table)
    results = {}
    for name in options.names or NAMES:
        benchmark = importlib.import_module(f"bench.{name}")
        with tempfile.TemporaryDirectory() as folder:
            results[name] = benchmark.measure(Path(folder), options.small)
        print(f"\n{name}", *results[name], sep="\n", file=table, flush=True)
    if options.json:
        print(json.dumps(results, default=vars, indent=2))
    return int(not all(figure.is_met() for figures in results.values() for figure in figures))


sys.exit(main())
