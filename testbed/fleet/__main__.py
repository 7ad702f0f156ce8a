"""Builds two edge clusters and a cloud, plays traffic, injects faults and prints a JSON report."""

import argparse
import json

from rig.checks import check, eventually, suite
from rig.hosts import SIMUSCALE

from .layout import Fleet
from .scenario import Scenario


def main() -> None:
    parser = argparse.ArgumentParser(
        "testbed/fleet/run",
        description=__doc__,
        epilog="SIMUSCALE_BIN names the folder of the binaries [default: target/debug].",
    )
    parser.add_argument(
        "--minutes", type=float, default=10, help="0 goes as fast as the fleet reacts [default: 10]"
    )
    minutes = parser.parse_args().minutes
    if not 0 <= minutes <= 180:
        parser.error("--minutes: give 0 to 180")
    if not SIMUSCALE.exists():
        parser.error(f"{SIMUSCALE} is missing; run `cargo build`, or set SIMUSCALE_BIN")

    with suite("fleet") as folder:
        fleet = Fleet(folder)
        eventually("the coordinator hears three clusters", fleet.is_all_heard)
        near_ms, far_ms = (fleet.network.round_trip_ms("edge-a", to) for to in ("edge-b", "cloud"))
        check(f"round trips take {near_ms:.0f} and {far_ms:.0f} ms", near_ms > 24 and far_ms > 48)
        scenario = Scenario(fleet, 60 * minutes)
        scenario.report["round_trip_ms"] = {"edge": near_ms, "cloud": far_ms}
        try:
            scenario.control_faults()
            scenario.replica_faults()
        finally:
            rounded = json.loads(json.dumps(scenario.report), parse_float=_to_one_decimal)
            print(json.dumps(rounded, indent=2))


def _to_one_decimal(text: str) -> float:
    return round(float(text), 1)


main()
