"""The Debian package, with its units and configuration as shipped, under a real systemd."""

import json
import re
import shutil
import time
from pathlib import Path

from rig.checks import check, eventually, suite, wait_for
from rig.contract import Contract
from rig.hosts import BINARIES, REPOSITORY, attempt, output
from rig.nats import Site
from rig.roles import Endpoint
from rig.systemd import Machine, boot
from rig.traffic import Traffic, failures

ROLES = ["coordinator", "autoscaler", "agent"]
AGENT = "simuscale-agent"
REPLICAS = "simuscale-replica-demo@*"
GATEWAY = "127.0.0.1:8080"
MAX_EXPOSURE = 3.0
SITES = {"hub": "127.0.0.2", "edge-a": "127.0.0.3", "edge-b": "127.0.0.4", "cloud": "127.0.0.5"}
COORDINATOR, AGENT_METRICS = Endpoint("127.0.0.1:9090"), Endpoint("127.0.0.1:9091")


def unpack(folder: Path) -> Path:
    package, build = folder / "package", REPOSITORY / "systemd/build-deb.sh"
    deb = output("env", "DPKG_DEB_COMPRESSOR_TYPE=none", build, BINARIES, folder).strip()
    output("dpkg-deb", "--raw-extract", deb, package)
    kept = (package / "DEBIAN/conffiles").read_text().split()
    check(
        "each role's file is a conffile", {f"/etc/simuscale/{r}.toml" for r in ROLES} <= set(kept)
    )
    completion = (package / "usr/share/bash-completion/completions/simuscale").read_text()
    check("completions are packed", "autoscaler" in completion)
    return package


def examine_units(machine: Machine) -> None:
    for name in [*ROLES, "replica-demo@8000"]:
        unit = f"simuscale-{name}.service"
        done = machine.attempt(
            *["env", "SYSTEMD_UNIT_PATH=/etc/systemd/system", "systemd-analyze", "verify"],
            *["--man=no", "--recursive-errors=no", unit],
        )
        check(f"{unit} verifies", done.returncode == 0, done.stderr)
        rating = machine.run("systemd-analyze", "security", unit)
        exposure = float(re.findall(r"Overall exposure level for \S+ ([\d.]+)", rating)[0])
        check(f"its exposure is {exposure}", exposure <= MAX_EXPOSURE)


def install(machine: Machine, folder: Path) -> None:
    """As the manual says, with the example's host names on loopback."""
    machine.run("sh", "/logs/package/DEBIAN/postinst", "configure")
    site = Site(folder, {name: f"{name}.example.net" for name in SITES})
    hosts = machine.etc / "hosts"
    hosts.write_text("".join(f"{ip} {site.addresses[name]}\n" for name, ip in SITES.items()))
    output("mount", "--bind", hosts, "/etc/hosts")
    site.serve("hub")
    site.serve("edge-a")
    shutil.copyfile(site.folder / "ca.crt", machine.etc / "simuscale/ca.crt")
    for role in ROLES:
        password = f"/logs/site/{'hub' if role == 'coordinator' else 'edge-a'}/{role}.password"
        machine.run("install", "-m", "640", "-g", f"simuscale-{role}", password, "/etc/simuscale")


def start_roles(machine: Machine) -> None:
    for role in ROLES:
        done = machine.attempt("systemctl", "enable", "--now", f"simuscale-{role}")
        check(f"the {role} starts and says so", done.returncode == 0, done.stderr)
    eventually(
        "the minimum runs as a template instance", lambda: len(machine.running(REPLICAS)) == 1
    )
    eventually("doctor finds nothing wrong", lambda: not COORDINATOR.doctor())
    for role in ROLES:
        check_watchdog(machine, f"simuscale-{role}")


def check_watchdog(machine: Machine, unit: str) -> None:
    fed = machine.show(unit, "WatchdogTimestampMonotonic")
    eventually(
        f"{unit} feeds its watchdog",
        lambda: machine.show(unit, "WatchdogTimestampMonotonic") != fed,
        within_s=20,
    )


def privileges(machine: Machine) -> None:
    as_agent = ["setpriv", f"--reuid={AGENT}", f"--regid={AGENT}", "--clear-groups"]
    replica = next(iter(machine.running(REPLICAS)))
    for command in [
        ["systemctl", "stop", "simuscale-autoscaler"],
        ["systemctl", "set-property", "--runtime", replica, "CPUWeight=5"],
        ["systemd-run", "--unit=simuscale-replica-x@1.service", "true"],
        ["cat", "/etc/simuscale/autoscaler.password"],
    ]:
        said = machine.attempt(*as_agent, *command).stderr
        is_denied = "denied" in said or "authentication required" in said
        check(f"the agent's user may not {' '.join(command[:2])}", is_denied, said)


def has_ready(machine: Machine, count: int) -> bool:
    ready = AGENT_METRICS.metric("agent_replicas", state="ready")
    return ready == len(machine.running(REPLICAS)) == count


def scale_and_reload(machine: Machine) -> None:
    traffic = Traffic(GATEWAY, 12)
    eventually("load scales it out", lambda: len(machine.running(REPLICAS)) >= 3)
    COORDINATOR.order("pin", "api", "6")
    wait_for("six replicas are ready", lambda: has_ready(machine, 6))
    file, pid = machine.etc / "simuscale/agent.toml", machine.show(AGENT, "MainPID")
    shipped = file.read_text()
    file.write_text(shipped + "timeout = 20\n")
    check("a bad file fails the reload", machine.attempt("systemctl", "reload", AGENT).returncode)
    other = '[[service]]\nname = "other"\nlisten = "127.0.0.1:8081"\nupstream = "127.0.0.1:9091"\n'
    file.write_text(f'{shipped}timeout = "20s"\n{other}')
    for role in ROLES * 3:
        machine.run("systemctl", "reload", f"simuscale-{role}")
        time.sleep(0.3)
    eventually("a reload takes effect", lambda: Endpoint("127.0.0.1:8081").get("/healthz"))
    check("in the same process", machine.show(AGENT, "MainPID") == pid)
    COORDINATOR.order("pin", "api", "3")
    eventually("it scales in, and the units stop", lambda: has_ready(machine, 3))
    requests = traffic.finish()
    failed = failures(requests)
    check(f"none of {len(requests)} requests failed meanwhile", not failed, failed[:5])


def outlive_the_agent(machine: Machine) -> None:
    replicas = machine.running(REPLICAS)
    for what, command in [("restart", ["restart"]), ("kill -9", ["kill", "--signal=KILL"])]:
        machine.run("systemctl", *command, AGENT)
        time.sleep(4)
        wait_for(
            "the gateway is back", lambda: has_ready(machine, 3) and Endpoint(GATEWAY).get("/")
        )
        now = machine.running(REPLICAS)
        check(
            f"replicas outlive the agent's {what}, and are adopted",
            now == replicas,
            (replicas, now),
        )
    victim = next(iter(replicas))
    machine.run("systemctl", "kill", "--signal=KILL", victim)
    eventually(
        "a killed replica is replaced",
        lambda: victim not in machine.running(REPLICAS) and has_ready(machine, 3),
    )
    restarts = [machine.show(f"simuscale-{role}", "NRestarts") for role in ROLES]
    check("no role has crashed by itself", restarts == ["0", "0", "1"], restarts)


def processes_on_port_80(machine: Machine) -> None:
    drop_in = machine.etc / f"systemd/system/{AGENT}.service.d/port.conf"
    drop_in.parent.mkdir()
    lines = [
        f"{key}=CAP_NET_BIND_SERVICE" for key in ("AmbientCapabilities", "CapabilityBoundingSet")
    ]
    drop_in.write_text("\n".join(["[Service]", *lines]))
    with (machine.etc / "simuscale/agent.toml").open("a") as file:
        file.write('[[service]]\nname = "web"\nlisten = "127.0.0.1:80"\n')
        file.write('process = { command = ["simuscale", "demo-service"] }\n')
    machine.run("systemctl", "daemon-reload")
    machine.run("systemctl", "restart", AGENT)
    eventually(
        "a drop-in opens port 80, and child processes serve it",
        lambda: Endpoint("127.0.0.1:80").get("/"),
    )


def keep_the_contract(machine: Machine) -> None:
    drop_in = machine.etc / "systemd/system/simuscale-replica-demo@.service.d/slow.conf"
    drop_in.parent.mkdir()
    slow = "/usr/bin/simuscale demo-service --start-delay=3s"
    drop_in.write_text(f"[Service]\nExecStart=\nExecStart={slow}\n")
    machine.run("systemctl", "daemon-reload")

    def restart() -> None:
        machine.run("systemctl", "restart", "simuscale-autoscaler")

    Contract(
        "systemd", COORDINATOR, "api", lambda: set(machine.running(REPLICAS)), restart
    ).verify()


def remove(machine: Machine) -> None:
    machine.run("sh", "/logs/package/DEBIAN/prerm", "remove")
    states = {machine.show(f"simuscale-{role}", "ActiveState") for role in ROLES}
    check("removing the package stops the roles cleanly", states == {"inactive"}, states)


def run_demo(package: Path) -> None:
    demo = [f"{package}/usr/bin/simuscale", "demo", "--duration", "8s", "--json"]
    done = attempt("env", "-i", "-C", package.parent, *demo)
    check("the packaged demo runs away from the checkout", done.returncode == 0, done.stderr)
    summary = json.loads(done.stdout)
    check("and fails no request", summary["requests"] and not summary["failed"], summary)


def main() -> None:
    with suite("systemd") as folder:
        package = unpack(folder)
        with boot(folder, package) as machine:
            install(machine, folder)
            examine_units(machine)
            start_roles(machine)
            privileges(machine)
            scale_and_reload(machine)
            outlive_the_agent(machine)
            keep_the_contract(machine)
            processes_on_port_80(machine)
            remove(machine)
        run_demo(package)


main()
