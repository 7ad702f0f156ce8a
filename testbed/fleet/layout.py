"""What runs where, with the configurations that the project ships."""

import json
from pathlib import Path

from rig.hosts import SIMUSCALE, Daemon, output
from rig.nats import Site
from rig.roles import Role, Table, demo_process, example, write_config

from .network import SUBNET, Network

OBJECTIVE_S = 0.8
GATEWAY = "127.0.0.1:8080"
# How many replicas fit on each node.
NODES = {"edge-a": [2, 2, 2], "edge-b": [3, 3], "cloud": [8, 8]}


class Cluster:
    """A host named after it, with leaf, gateway and autoscalers, and nodes that run replicas."""

    def __init__(self, folder: Path, name: str, network: Network, site: Site) -> None:
        self.name, self._folder, self._site = name, folder, site
        self.broker = site.serve(name, name)
        self.gateway = self._agent(name, {}, {"listen": GATEWAY})
        runner = {"process": demo_process("lognormal:200ms:0.3")}
        self.nodes = []
        for number, room in enumerate(NODES[name], start=1):
            host = f"{name}-{number}"
            node = {"address": network.add_host(name, host), "max_replicas": room}
            self.nodes.append(self._agent(host, node, runner))
        self.autoscalers = [
            self._autoscaler(index) for index in range(2 if name == "edge-a" else 1)
        ]

    def _agent(self, host: str, node: Table, service: Table) -> Role:
        config = {
            "cluster": self.name,
            "bus": self._site.bus(self.name, "agent"),
            "node": {"name": host, "listen": "127.0.0.1:9091", **node},
            "service": [{"name": "api", **service}],
        }
        return Role(self._folder, f"agent-{host}", "agent", config, host)

    def _autoscaler(self, index: int) -> Role:
        config = example("autoscaler")
        config |= {"cluster": self.name, "bus": self._site.bus(self.name, "autoscaler")}
        config["autoscaler"]["listen"] = f"127.0.0.1:{9092 + index}"
        config["service"][0]["slo"] = {"latency": f"{OBJECTIVE_S}s"}
        config["service"][0]["replicas"] = {"min": 2, "max": 16}
        return Role(
            self._folder, f"autoscaler-{self.name}-{index}", "autoscaler", config, self.name
        )

    def ready_here(self) -> int:
        """The replicas that listen on its nodes, by the kernel's word and not the product's."""
        listening = ["ss", "--no-header", "--listening", "--tcp", "src", SUBNET]
        return sum(
            output("ip", "netns", "exec", str(node.host), *listening).count("\n")
            for node in self.nodes
        )


class Fleet:
    def __init__(self, folder: Path) -> None:
        self.network = Network(folder)
        addresses = {name: self.network.add_host(name, name) for name in NODES}
        site = Site(folder, {"hub": self.network.add_host("cloud", "hub"), **addresses})
        self.hub = site.serve("hub", "hub")
        config = example("coordinator") | {"bus": site.bus("hub", "coordinator")}
        self.coordinator = Role(folder, "coordinator", "coordinator", config, "hub")
        self.clusters = {name: Cluster(folder, name, self.network, site) for name in NODES}
        operator = write_config(folder / "operator.toml", {"bus": site.bus("hub", "operator")})
        self._watch = Daemon(
            folder / "statuses.jsonl",
            [SIMUSCALE, "watch", "--json", "--config", operator, "simuscale.decision.*.cluster"],
            "hub",
        )

    def guests(self) -> list[dict[str, int]]:
        """The replicas that each other cluster runs for edge-a, after each status on the hub."""
        timeline = [{"edge-b": 0, "cloud": 0}]
        for line in self._watch.said().split("\n")[:-1]:
            status = json.loads(line)["message"] if line.startswith("{") else None
            if status and status["cluster"] != "edge-a":
                guests = status["services"]["api"]["guests"]
                count = sum(
                    one["owner"] == "edge-a" and one["state"] != "draining" for one in guests
                )
                timeline.append(timeline[-1] | {status["cluster"]: count})
        return timeline

    def view(self, cluster: str) -> Table:
        view: Table = self.coordinator.api(f"services/{cluster}/api")
        return view

    def is_all_heard(self) -> bool:
        views = self.coordinator.api("services")
        return sum(view["age_s"] < 2 and view["rps"] is not None for view in views) == len(NODES)
