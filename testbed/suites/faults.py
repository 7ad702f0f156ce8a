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
from rig.hosts import REPOSITORY, SIMUSCALE, Daemon, attempt, output
from rig.nats import serve
from rig.roles import Endpoint, Role, Table, demo_process, only_writer, writers
from rig.traffic import Traffic, failures, play
from rig.up import Up

KILL_ROUNDS = 6
REPLICA = REPOSITORY / "cli/tests/agent/replica.py"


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
    agent, autoscaler, coordinator = case.all_roles(case.service(), state_dir=disk)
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
    said = coordinator.order("pin", "api", "8")
    check("R13: the command warns of the unsaved order", "not survive a restart" in said, said)
    eventually("full disk: an order is followed", lambda: ready(agent) == 8)
    check("full disk: no request failed", not failures(traffic.finish()))
    (disk / "filler").unlink()
    eventually("full disk: history resumes", lambda: coordinator.api("system")["history_writable"])
    wait_for("R13: it is saved", lambda: not coordinator.api("services")[0]["orders_unsaved"])
    for role in (autoscaler, coordinator):
        role.kill()
    (disk / "autoscaler/state.json").unlink(missing_ok=True)
    for role in (autoscaler, coordinator):
        role.start()
    orders = wait_for("R13: the roles are back", lambda: coordinator.api("services"))[0]["orders"]
    check("R13: once there is room, the order survives a kill", orders["pin"], orders)
    said = coordinator.order("unpin", "api")
    check("R13: and the warning is gone", "warning" not in said, said)
    output("umount", "--lazy", disk)


def paused_restart(case: Case) -> None:
    with Up(case.folder, case.name, case.service(minimum=2)) as up:
        up.wait_until_ready(2)
        up.order("pin", "api", "6")
        up.order("pause", "api")
        up.order("unpin", "api")
        up.wait_until_ready(6)
        up.stop()
        up.start()
        eventually("D21: a pause keeps its count", lambda: up.service()["replicas"]["ready"] == 6)
        check("D21: and is still the reason", up.service()["reason"]["name"] == "Paused")


def damaged_state(case: Case) -> None:
    with Up(case.folder, case.name, case.service()) as up:
        up.wait_until_ready(1)
        up.order("pin", "api", "2")
        up.stop()
        forecast = up.state / "autoscaler/forecasts/api.json"
        if not forecast.exists():
            forecast.write_text('{"version": 1, "state": {}}')
        files = [*up.state.rglob("*.json"), up.state / "coordinator/history.sqlite"]
        check("R12: every kind of state file is there", len(files) == 6, files)
        halves = {path: path.read_bytes()[: path.stat().st_size // 2] for path in files}
        for path, half in halves.items():
            path.write_bytes(half)
        up.start()
        up.wait_until_ready(1)
        check("R12: traffic is served", not failures(play(case.gateway, [0, 0.1])))
        problems = up.doctor()
        for path, half in halves.items():
            (kept,) = path.parent.glob(f"{path.name}.damaged-*[0-9]")
            is_named = any(kept.name in problem for problem in problems)
            is_kept = kept.read_bytes() == half
            check(f"R12: {path.name} is kept, and doctor names it", is_kept and is_named, problems)
        check("R12: history is written again", up.api("system")["history_writable"])


def failing_starts(case: Case) -> None:
    """Starts fail while a file exists."""
    fault = case.folder / f"{case.name}.fault"
    service = case.service(replicas={"min": 1, "max": 3})
    start = ["sh", "-c", f'[ ! -e {fault} ] && exec "$@"', "sh"]
    service["process"]["command"] = start + service["process"]["command"]
    with Up(case.folder, case.name, service) as up:

        def is_raised() -> bool:
            return any(it["name"] == "FailingStarts" for it in up.service()["conditions"])

        up.wait_until_ready(1)
        fault.touch()
        up.order("pin", "api", "2")
        wait_for("D18: starts fail", is_raised)
        up.order("pin", "api", "1")
        wait_for("D18: no start is pending", lambda: up.service()["desired_replicas"] == 1)
        time.sleep(2)
        up.order("unpin", "api")
        fault.unlink()
        traffic = Traffic(case.gateway, 10)
        eventually("D18: it scales out again", lambda: up.service()["replicas"]["ready"] == 3)
        check("D18: and the condition is gone", not is_raised())
        traffic.finish()


def answers(gateway: str) -> set[str]:
    """What the replicas behind a gateway say: each its process id and its release."""
    return {Endpoint(gateway).get("/") for _ in range(12)}


def restarts(case: Case) -> None:
    """The command stays the same, and the code behind it changes."""
    script = case.folder / f"{case.name}.sh"

    def release(variables: str) -> None:
        script.write_text(f"{variables} exec python3 {REPLICA}")

    release("WORD=first")
    process = {"command": ["sh", script], "ready_path": "/0"}
    service = case.service(replicas={"min": 2, "max": 2}, process=process)
    with Up(case.folder, case.name, service) as up:
        up.wait_until_ready(2)
        release("WORD=second")
        traffic = Traffic(case.gateway, 10)
        up.order("restart", "api")
        check("restart: no request failed", not failures(traffic.finish()))
        good = answers(case.gateway)
        check("restart: all run the new code", [it.split()[1] for it in good] == ["second"] * 2)
        for fault, variables in {"answers 500": "FAULT=500", "crashes": "exit 3;"}.items():
            release(variables)
            traffic = Traffic(case.gateway, 10)
            done = attempt(SIMUSCALE, "restart", "api", "--coordinator", up.address)
            traffic.finish()
            has_stopped = done.returncode != 0 and "stopped with 2 to replace" in done.stderr
            check(f"restart: it stops at a release that {fault}", has_stopped, done)
            check("restart: the old replicas serve", answers(case.gateway) == good)
            check("restart: doctor says so", any("old ones stay" in it for it in up.doctor()))


def remote_outlier(case: Case) -> None:
    """The gateway is on one node, and the replicas on another."""
    case.brokers()
    process = {"command": ["python3", REPLICA], "dir": case.folder, "ready_path": "/0"}
    service = case.service(replicas={"min": 3, "max": 3}, process=process)
    for node, left_out in {"front": "process", "back": "listen"}.items():
        part = {key: value for key, value in service.items() if key != left_out}
        case.role("agent", [part], {"name": node})
    _, coordinator = (case.role(kind, [service]) for kind in ("autoscaler", "coordinator"))
    wait_for("R8: three serve", lambda: len(answers(case.gateway)) == 3)
    before = answers(case.gateway)
    victim = min(before)
    (case.folder / f"fault-{victim.strip()}").write_text("500")
    traffic = Traffic(case.gateway, 15)
    eventually(
        "R8: doctor names the replica",
        lambda: any("the replica at 127.0.0.1:" in text for text in coordinator.doctor()),
    )
    eventually("R8: its node stops it", lambda: not Path(f"/proc/{victim.strip()}").exists())
    traffic.finish()
    after = answers(case.gateway)
    check("R8: and has replaced it alone", len(after) == 3 and before - after == {victim}, after)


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
    cases += [paused_restart, damaged_state, failing_starts, restarts, remote_outlier]
    with suite("faults") as folder, ThreadPoolExecutor(len(cases)) as pool:
        runs = [
            pool.submit(run, Case(folder, run.__name__, f"127.0.0.{number}"))
            for number, run in enumerate(cases, start=2)
        ]
        for run in runs:
            run.result()


main()
