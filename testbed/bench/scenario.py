"""What `simuscale simulate` costs with nearly as many services as it takes."""

from pathlib import Path

from .backtest import Cost, cost_of
from .figure import Figure

SERVICE = """
[[service]]
name = "s{number}"
slo = {{ latency = "600ms" }}
service_time = "lognormal:200ms:0.3"
[[service.traffic]]
rps = 10
"""


def simulate(path: Path, count: int, duration: str) -> Cost:
    services = (SERVICE.format(number=number) for number in range(count))
    path.write_text(f'duration = "{duration}"\n' + "".join(services))
    return cost_of("simulate", str(path))


def measure(folder: Path, is_small: bool) -> list[Figure]:
    count, path = 490 if is_small else 4_900, folder / "scenario.toml"
    many = simulate(path, count, "1m")
    # Controllers and tuners grow with their past, and all 4,900 for longer would take too long.
    young, older = (simulate(path, count // 10, span).peak_mib for span in ("1m", "5m"))
    return [
        Figure(f"{count:,} services with auto for a minute, MiB", many.peak_mib, at_most=500),
        Figure("CPU s", many.cpu_s),
        Figure("until the first estimate, s", many.silent_s, at_most=15),
        Figure(
            "each service's growth by the fifth minute, KiB", 1024 * (older - young) / (count // 10)
        ),
    ]
