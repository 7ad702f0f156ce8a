"""One line of the benchmark's table."""

from dataclasses import dataclass

HEADING = f"{'':52} {'measured':>11} {'peer':>24} {'target':>14}"


@dataclass
class Figure:
    name: str
    measured: float
    peer_name: str = ""
    peer: float | None = None
    at_most: float | None = None
    at_least: float | None = None

    def is_met(self) -> bool:
        is_low_enough = self.at_most is None or self.measured <= self.at_most
        return is_low_enough and (self.at_least is None or self.measured >= self.at_least)

    def __str__(self) -> str:
        peer = "" if self.peer is None else f"{self.peer_name} {_number(self.peer)}"
        limits = [("<=", self.at_most), (">=", self.at_least)]
        target = " ".join(f"{sign} {_number(limit)}" for sign, limit in limits if limit is not None)
        verdict = target and ("met" if self.is_met() else "MISSED")
        line = f"{self.name:52} {_number(self.measured):>11} {peer:>24} {target:>14} {verdict}"
        return line.rstrip()


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
