"""The example stack on real Keystone and Heat; the actuators' contract there and on processes."""

import json
import os
import time
from multiprocessing.pool import ThreadPool
from pathlib import Path

from rig import openstack
from rig.checks import check, eventually, suite, wait_for
from rig.contract import Contract
from rig.hosts import BINARIES, REPOSITORY, SIMUSCALE, Daemon, attempt
from rig.openstack import HEAT, KEYSTONE, PASSWORD, User
from rig.roles import Endpoint, Role, Table, example
from rig.traffic import Traffic

TOKEN_LIFE_S = 60
PATIENCE_S = 120
BUS = {"url": "nats://127.0.0.1:4222"}
COORDINATOR = Endpoint("127.0.0.1:9090")


# Takes the wait condition's properties, and lasts as long as a very quick machine's boot.
BOOT = """
heat_template_version: 2018-08-31
parameters: {handle: {type: string}, timeout: {type: number}}
resources: {boot: {type: OS::Heat::TestResource, properties: {action_wait_secs: {create: 3}}}}
outputs: {data: {value: none}}
"""


class Stack:
    """The shipped templates, with stand-ins for what needs other services or a machine's signal."""

    def __init__(self, user: User, name: str) -> None:
        self.user, self.name = user, name
        templates = REPOSITORY / "configs/heat"
        absent = ["OS::Nova::Server", "OS::Octavia::PoolMember", "OS::Heat::WaitConditionHandle"]
        registry = dict.fromkeys([*absent, "OS::Neutron::SecurityGroup"], "OS::Heat::None")
        body = {
            "stack_name": name,
            "template": (templates / "group.yaml").read_text(),
            "files": {"machine.yaml": (templates / "machine.yaml").read_text(), "boot.yaml": BOOT},
            "environment": {
                "resource_registry": {**registry, "OS::Heat::WaitCondition": "boot.yaml"}
            },
            "parameters": dict.fromkeys(["image", "flavor", "network", "pool"], "none")
            | {"nats_url": BUS["url"]},
        }
        stacks = f"{HEAT}/v1/{user.project_id}/stacks"
        self.url = f"{stacks}/{name}/{user.call('POST', stacks, body)['stack']['id']}"
        self.wait_until_complete()

    def shown(self) -> Table:
        return dict(self.user.call("GET", f"{self.url}?resolve_outputs=false")["stack"])

    def wait_until_complete(self) -> None:
        def has_ended() -> Table | None:
            time.sleep(1)
            return None if (stack := self.shown())["stack_status"].endswith("PROGRESS") else stack

        stack = wait_for(f"the stack {self.name} comes to rest", has_ended, PATIENCE_S)
        check(
            f"the stack {self.name} is {stack['stack_status']}",
            stack["stack_status"].endswith("COMPLETE"),
            stack,
        )

    def members(self) -> set[str]:
        listed = self.user.call("GET", f"{self.url}/resources?nested_depth=1")["resources"]
        return {
            it["physical_resource_id"] for it in listed if it.get("parent_resource") == "machines"
        }


def view(service: str) -> Table:
    return dict(COORDINATOR.api(f"services/{service}/{service}"))


def start_autoscaler(folder: Path, name: str, port: int, service: Table) -> Role:
    """Each in a cluster of its own name, so that one's restart leaves the others alone."""
    service = {"slo": {"latency": "2s"}, **service, "name": name, "policy": "demand"}
    config = {
        "cluster": name,
        "bus": BUS,
        "autoscaler": {"listen": f"127.0.0.1:{port}"},
        "service": [service],
    }
    return Role(folder, f"autoscaler-{name}", "autoscaler", config, log_level="debug")


def heat_service(stack: str, cloud: str | None) -> Table:
    (service,) = example("heat/autoscaler")["service"]
    heat = {**service["heat"], "stack": stack, "cloud": cloud}
    return {**service, "heat": {key: value for key, value in heat.items() if value}}


def restart(role: Role) -> None:
    role.kill()
    role.start()


def contract_on_processes(folder: Path) -> None:
    command = [str(SIMUSCALE), "demo-service", "--start-delay=3s"]
    service = {"name": "processes", "listen": "127.0.0.1:8080", "process": {"command": command}}
    config = {
        "cluster": "processes",
        "bus": BUS,
        "node": {"listen": "127.0.0.1:9091"},
        "service": [service],
    }
    agent = Role(folder, "agent", "agent", config)
    autoscaler = start_autoscaler(folder, "processes", 9092, service)

    def replicas() -> set[str]:
        return set(attempt("pgrep", "--parent", str(agent.process.pid)).stdout.split())

    Contract("process", COORDINATOR, "processes", replicas, lambda: restart(autoscaler)).verify()


def contract_by_password(folder: Path) -> None:
    """The login comes from the OS_ variables."""
    stack = Stack(User("demo"), "by-password")
    autoscaler = start_autoscaler(folder, "password", 9093, heat_service(stack.name, None))
    Contract("Heat", COORDINATOR, "password", stack.members, lambda: restart(autoscaler)).verify()
    check("its other parameters are kept", stack.shown()["parameters"]["image"] == "none")
    check("no password is logged", PASSWORD not in autoscaler.said())
    autoscaler.stop()


def load_across_an_expiry(folder: Path) -> None:
    """The login is an application credential in clouds.yaml."""
    user = User("demo")
    stack = Stack(user, "by-credential")
    url = f"{KEYSTONE}/users/{user.id}/application_credentials"
    made = user.call("POST", url, {"application_credential": {"name": "scaler"}})[
        "application_credential"
    ]
    auth = {
        "auth_url": KEYSTONE,
        **{f"application_credential_{key}": made[key] for key in ["id", "secret"]},
    }
    cloud = {"auth_type": "v3applicationcredential", "auth": auth, "region_name": "RegionOne"}
    (folder / "clouds.yaml").write_text(json.dumps({"clouds": {"lab": cloud}}))
    service = heat_service(stack.name, "lab") | {"replicas": {"min": 1, "max": 2}}
    autoscaler = start_autoscaler(folder, "credential", 9094, service)
    autoscaler.wait_until_it_says("logged in")
    # Issued after the autoscaler's first, so it expires after that one.
    witness = User("demo").token

    (member,) = stack.members()
    Daemon(folder / "machine.log", [SIMUSCALE, "demo-service", "--port=8000"])
    sidecar = (
        f"sidecar --service credential --cluster credential --node {member} --nats {BUS['url']}"
    )
    sidecar += " --listen 127.0.0.1:8081 --upstream 127.0.0.1:8000"
    Daemon(folder / "sidecar.log", [BINARIES / "simuscale-agent", *sidecar.split()])
    traffic = Traffic("127.0.0.1:8081", 7)
    eventually(
        "load at a member's sidecar scales the stack out",
        lambda: view("credential")["replicas"]["ready"] == 2,
        PATIENCE_S,
    )
    traffic.finish()
    stack.wait_until_complete()
    check("Heat has two members", len(stack.members()) == 2)

    def is_refused() -> bool:
        time.sleep(2)
        try:
            openstack.request("GET", stack.url, witness)
        except OSError as error:
            return ": 401 " in str(error)
        return False

    eventually("the first token expires", is_refused, PATIENCE_S)
    COORDINATOR.order("pin", "credential", "1")
    eventually(
        "and the stack is scaled in after that",
        lambda: sum(view("credential")["replicas"].values()) == 1,
        PATIENCE_S,
    )
    stack.wait_until_complete()
    check("Heat has one member", len(stack.members()) == 1)
    check("with no error between", "TargetUnavailable" not in autoscaler.said(), autoscaler.said())

    user.call("PATCH", stack.url, {"parameters": {"desired_capacity": 0}})
    eventually(
        "a person's 0 is respected", lambda: view("credential")["reason"]["name"] == "SetToZero"
    )
    user.call("DELETE", f"{url}/{made['id']}")
    eventually(
        "a revoked credential is reported",
        lambda: any("Keystone answered" in note for note in view("credential")["notes"]),
        PATIENCE_S,
    )


def main() -> None:
    with suite("heat") as folder:
        Daemon(folder / "nats.log", [os.environ["NATS_SERVER"], "-a", "127.0.0.1"])
        Role(
            folder,
            "coordinator",
            "coordinator",
            {"bus": BUS, "coordinator": {"listen": COORDINATOR.address}},
        )
        pool = ThreadPool(3)
        on_processes = pool.apply_async(contract_on_processes, [folder])
        for variable in [name for name in os.environ if name.startswith("OS_")]:
            del os.environ[variable]
        openstack.start(folder, TOKEN_LIFE_S)
        login = {
            "AUTH_URL": KEYSTONE,
            "USERNAME": "demo",
            "PASSWORD": PASSWORD,
            "PROJECT_NAME": "demo",
        }
        login["CLIENT_CONFIG_FILE"] = str(folder / "clouds.yaml")
        os.environ.update({f"OS_{key}": value for key, value in login.items()})
        on_heat = [contract_by_password, load_across_an_expiry]
        list(pool.imap_unordered(lambda run: run(folder), on_heat))
        on_processes.get()


main()
