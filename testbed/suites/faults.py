"""Faults on one host. The cases run side by side, each on a loopback address of its own."""

import json
import random
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from rig.checks import check, eventually, suite, wait_for
from rig.hosts import SIMUSCALE, Daemon, output
from rig.nats import serve
from rig.roles import Role, Table, demo_process, only_writer, writers
from rig.traffic import Traffic, failures

KILL_ROUNDS = 6


class Case:
    """Brokers and roles that share an address, and the prefix of their files."""

    def __init__(self, folder: Path, name: str, address: str) -> None:
        self.folder, self.name, self.address = folder, name, address
        self.gateway = f"{address}:8080"
        self._ports = iter(range(9090, 9200))
        self._urls: list[str] = []

    def brokers(self, count: int = 1) -> list[Daemon]:
        routes = [f"nats://{self.address}:{6222 + index}" for index in range(count)]
        servers = []
        for index in range(count):
            name, listen = f"{self.name}-nats-{index}", f"{self.address}:{4222 + index}"
            cluster = {"name": "c", "listen": f"{self.address}:{6222 + index}", "routes": routes}
            config = self.folder / f"{name}.conf"
            config.write_text(
                json.dumps({"listen": listen} | ({"cluster": cluster} if count > 1 else {}))
            )
            servers.append(serve(self.folder / f"{name}.log", config))
            self._urls.append(f"nats://{listen}")
        return servers

    def role(self, kind: str, services: list[Table], own: Table | None = None, **top: Path) -> Role:
        port = next(self._ports)
        table = {"listen": f"{self.address}:{port}", **(own or {})}
        config = {
            **top,
            "bus": {"url": ",".join(self._urls)},
            "node" if kind == "agent" else kind: table,
            "service": services,
        }
        return Role(self.folder, f"{self.name}-{kind}-{port}", kind, config)

    def service(self, name: str = "api", minimum: int = 1, **more: object) -> Table:
        return {
            "name": name,
            "listen": self.gateway,
            "slo": {"latency": "800ms"},
            "replicas": {"min": minimum, "max": 8},
            "concurrency": 1,
            "process": demo_process("constant:200ms"),
            **more,
        }

    def all_roles(self, service: Table, **top: Path) -> list[Role]:
        self.brokers()
        roles = [
            self.role(kind, [service], {}, **top) for kind in ("agent", "autoscaler", "coordinator")
        ]
        wait_for(f"{self.name}: the service is heard", lambda: roles[-1].api("services"))
        return roles


def ready(agent: Role, service: str = "api") -> float:
    return agent.metric("agent_replicas", service=service, state="ready")


def processes_of(agent: Role) -> int:
    """The replica processes that carry this agent's mark, whether it knows of them or not."""
    mark, count = f"SIMUSCALE_REPLICA_OF={agent.state}/agent".encode(), 0
    for variables in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            count += mark in variables.read_bytes().split(b"\0")
    return count


def kills(case: Case) -> None:
    """Each round gives an order, so that every role is writing its state when it is killed."""
    roles = agent, autoscaler, coordinator = case.all_roles(case.service())
    chance = random.Random(1)
    for pinned in [2, 4] * (KILL_ROUNDS // 2):
        coordinator.order("pin", "api", str(pinned))
        for role in chance.sample(roles, len(roles)):
            time.sleep(chance.uniform(0, 0.3))
            role.kill()
            role.start()
            if chance.random() < 0.5:
                time.sleep(chance.uniform(0, 0.1))
                role.kill()
                role.start()
        view = wait_for("kills: the roles are back", lambda: coordinator.api("services"))[0]
        pin = view["orders"]["pin"]
        check(
            f"kills: a pin of {pinned} survives", pin and pin["replicas"] == pinned, view["orders"]
        )
    eventually(
        "kills: no replica is lost or left over", lambda: ready(agent) == processes_of(agent) == 4
    )

    coordinator.kill()
    with closing(sqlite3.connect(coordinator.state / "coordinator/history.sqlite")) as history:
        check(
            "kills: history is whole",
            history.execute("PRAGMA integrity_check").fetchone() == ("ok",),
        )
    autoscaler.kill()
    autoscaler.start()
    watch = ["watch", "--json", "--count", "3", "--nats", f"nats://{case.address}:4222"]
    heard = output("timeout", "60", SIMUSCALE, *watch, "simuscale.decision.*.service.api")
    orders = json.loads(heard.splitlines()[-1])["message"]["orders"]
    check("kills: an autoscaler keeps its orders without a coordinator", orders["pin"], orders)


def full_disk(case: Case) -> None:
    disk = case.folder / "small-disk"
    disk.mkdir()
    output("mount", "-t", "tmpfs", "-o", "size=2m", "small", disk)
    agent, _, coordinator = case.all_roles(case.service(), state_dir=disk)
    wait_for("full disk: a replica runs", lambda: ready(agent) == 1)
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(4 << 20))
    traffic = Traffic(case.gateway, 2)
    eventually(
        "full disk: doctor says that history has stopped",
        lambda: any("history cannot be written" in text for text in coordinator.doctor()),
    )
    before, traffic.rps = ready(agent), 16
    eventually("full disk: the service scales out", lambda: ready(agent) > before)
    coordinator.order("pin", "api", "8")
    eventually("full disk: an order is followed", lambda: ready(agent) == 8)
    check("full disk: no request failed", not failures(traffic.finish()))
    (disk / "filler").unlink()
    eventually("full disk: history resumes", lambda: coordinator.api("system")["history_writable"])
    output("umount", "--lazy", disk)


def two_autoscalers(case: Case) -> None:
    """They disagree, so that the count shows whose word holds."""
    case.brokers()
    agent = case.role("agent", [case.service()])
    fixed = {
        case.role("autoscaler", [case.service(replicas={"min": count, "max": count})]): count
        for count in (2, 3)
    }
    writer = only_writer(list(fixed))
    eventually("two autoscalers: one writes", lambda: ready(agent) == fixed[writer])
    check("two autoscalers: and goes on alone", writers(list(fixed), over_s=7) == [writer])
    writer.kill()
    (other,) = (autoscaler for autoscaler in fixed if autoscaler is not writer)
    eventually("two autoscalers: the other takes over", lambda: ready(agent) == fixed[other])


def zero_and_back(case: Case) -> None:
    service = case.service(replicas={"min": 0, "max": 8, "initial": 1})
    service["process"]["command"] += ["--start-delay", "2s"]
    case.brokers()
    agent, _ = (case.role(kind, [service]) for kind in ("agent", "autoscaler"))
    wait_for("zero: a replica runs", lambda: ready(agent) == 1)
    eventually("zero: an idle service has no process", lambda: not processes_of(agent), 120)
    traffic = Traffic(case.gateway, 10)
    wait_for("zero: a replica answers", lambda: traffic.requests)
    requests = traffic.finish()
    is_served = requests and not failures(requests)
    check(f"zero: all {len(requests)} requests are held and served", is_served, requests)


def two_coordinators(case: Case) -> None:
    servers = case.brokers(3)
    names = ["api", "search", "checkout"]
    services = [
        case.service(name, listen=f"{case.address}:{8080 + index}")
        for index, name in enumerate(names)
    ]
    agent, _ = (case.role(kind, services) for kind in ("agent", "autoscaler"))
    coordinators = [case.role("coordinator", [], {"shard": shard, "shards": 2}) for shard in (0, 1)]

    def shares() -> list[list[str]] | None:
        views = [coordinator.api("services") for coordinator in coordinators]
        heard = [[view["service"] for view in own if view["age_s"] < 2] for own in views]
        return heard if all(heard) and sorted(heard[0] + heard[1]) == sorted(names) else None

    first = eventually("shards: two coordinators share the services, each service once", shares)
    traffic = Traffic(case.gateway, 2)
    # Clients pick a server at random, so each has its turn.
    for count, server in enumerate(servers, start=2):
        server.kill()
        time.sleep(2)
        wait_for("shards: both hear their share", lambda: shares() == first)
        for coordinator, share in zip(coordinators, first, strict=True):
            coordinator.order("pin", share[0], str(count))
        eventually(
            f"shards: both are obeyed without {server.log.stem}",
            _all_have(agent, [share[0] for share in first], count),
        )
        server.start()
    check("shards: no request failed", not failures(traffic.finish()))


def _all_have(agent: Role, services: list[str], count: int) -> Callable[[], bool]:
    return lambda: all(ready(agent, service) == count for service in services)


def main() -> None:
    cases = [zero_and_back, kills, full_disk, two_autoscalers, two_coordinators]
    with suite("faults") as folder, ThreadPoolExecutor(len(cases)) as pool:
        runs = [
            pool.submit(run, Case(folder, run.__name__, f"127.0.0.{number}"))
            for number, run in enumerate(cases, start=2)
        ]
        for run in runs:
            run.result()


main()
