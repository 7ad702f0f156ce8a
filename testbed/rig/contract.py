"""What every actuator must do, as seen from the coordinator's API and from the platform itself."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from .checks import check, eventually, wait_for
from .roles import Endpoint, Table

_QUIET_S = 5
_PATIENCE_S = 120


@dataclass
class Contract:
    """For an idle service with bounds of 1 and at least 3, whose replicas take seconds to start."""

    platform: str
    coordinator: Endpoint
    service: str
    # Asks the platform for the replicas that exist and are not being stopped.
    replicas: Callable[[], set[str]]
    # Returns once no autoscaler that was running is left.
    restart_autoscaler: Callable[[], None]

    def verify(self) -> None:
        self._order("pin", "1")
        self._settle(1)
        self._order("pin", "3")
        self._eventually("starting replicas are told from ready ones", self._is_starting)
        three = self._settle(3)
        check(f"{self.platform}: a pinned count is reached", len(three) == 3, three)

        self._order("pin", "3")
        self._stays("repeating it changes nothing", three)

        self._order("pin", "2")
        two = self._settle(2)
        check(f"{self.platform}: it scales in, and replaces nothing", two < three, (three, two))

        # Paused, an autoscaler has no count but the one that it finds.
        self._order("pause")
        self._order("unpin")
        self.restart_autoscaler()
        restarted = time.monotonic()
        wait_for(
            "a new autoscaler decides",
            lambda: (
                (view := self._view())["age_s"] < time.monotonic() - restarted - 1
                and view["acknowledged"]
                and view["writes"]
            ),
            _PATIENCE_S,
        )
        self._stays("a restarted autoscaler adopts the count", two)
        self._order("resume")

    def _view(self) -> Table:
        for view in self.coordinator.api("services"):
            if view["service"] == self.service:
                return dict(view)
        raise OSError(f"the coordinator has not heard of {self.service}")

    def _order(self, command: str, *arguments: str) -> None:
        wait_for("the service is known", self._view, _PATIENCE_S)
        self.coordinator.order(command, self.service, *arguments)
        wait_for(f"{command} is acknowledged", lambda: self._view()["acknowledged"], _PATIENCE_S)

    def _eventually(self, claim: str, probe: Callable[[], bool]) -> None:
        eventually(f"{self.platform}: {claim}", probe, _PATIENCE_S)

    def _is_starting(self) -> bool:
        counts = self._view()["replicas"]
        return bool(counts["starting"] and counts["ready"] + counts["starting"] == 3)

    def _settle(self, count: int) -> set[str]:
        def settled() -> set[str] | None:
            counts = self._view()["replicas"]
            if counts["ready"] == sum(counts.values()) == count:
                return found if len(found := self.replicas()) == count else None
            return None

        return wait_for(f"{self.platform}: {count} ready and no others", settled, _PATIENCE_S)

    def _stays(self, claim: str, replicas: set[str]) -> None:
        time.sleep(_QUIET_S)
        seen = (self.replicas(), self._view()["desired_replicas"])
        check(f"{self.platform}: {claim}", seen == (replicas, len(replicas)), seen)
