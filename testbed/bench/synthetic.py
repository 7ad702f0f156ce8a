"""The size of a made-up fleet, and the processes that stand in for its agents."""

from dataclasses import dataclass
from pathlib import Path

from deployment import free_address
from rig.hosts import BINARIES, Daemon
from rig.roles import Endpoint


@dataclass(frozen=True)
class Shape:
    """Nodes and services are those of all clusters together."""

    nodes: int
    services: int
    nodes_per_service: int
    mean_rps: int = 40
    clusters: int = 1

    def messages_a_second(self) -> int:
        return self.nodes + self.services * self.nodes_per_service

    def service_numbers(self, cluster: int) -> range:
        each = self.services // self.clusters
        return range(cluster * each, (cluster + 1) * each)


class Agents(Daemon, Endpoint):
    """All of one cluster, on one connection."""

    def __init__(self, folder: Path, url: str, shape: Shape, cluster: int) -> None:
        Endpoint.__init__(self, free_address())
        services = shape.service_numbers(cluster)
        options = {
            "nats": url,
            "listen": self.address,
            "cluster": f"c{cluster}",
            "nodes": shape.nodes // shape.clusters,
            "first-service": services.start,
            "services": len(services),
            "nodes-per-service": shape.nodes_per_service,
            "mean-rps": shape.mean_rps,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        program = f"{BINARIES}/synthetic-cluster"
        Daemon.__init__(self, folder / f"agents-{cluster}.log", [program, *flags])
