"""A real systemd, D-Bus and polkit in a sandbox. It shares our network, and runs no stock unit."""

import json
import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import CompletedProcess

from .checks import wait_for
from .hosts import Daemon, attempt, output

_UNITS = {
    "default.target": "[Unit]\nWants=dbus.socket dbus.service polkit.service",
    "sysinit.target": "[Unit]",
    "basic.target": "[Unit]",
    "shutdown.target": "[Unit]",
    "multi-user.target": "[Unit]",
    "dbus.socket": "[Socket]\nListenStream=/run/dbus/system_bus_socket",
    "dbus.service": "[Unit]\nRequires=dbus.socket\n[Service]\n"
    "ExecStart=/usr/bin/dbus-daemon --system --address=systemd: --nofork --nopidfile",
    "polkit.service": "[Service]\nType=dbus\nBusName=org.freedesktop.PolicyKit1\n"
    "ExecStart=/usr/lib/polkit-1/polkitd",
    # There is no journal.
    "service.d/log.conf": "[Service]\nStandardOutput=append:/logs/%p.log\nStandardError=inherit",
}
_USERS = {"root": 0, "messagebus": 101, "polkitd": 102, "nobody": 65534}
_SANDBOX = """
    --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup --as-pid-1 --new-session
    --cap-drop CAP_SYS_TIME --cap-drop CAP_SYS_MODULE --cap-drop CAP_SYS_BOOT --cap-drop CAP_SYSLOG
    --symlink usr/bin /bin --symlink usr/sbin /sbin --symlink usr/lib /lib
    --proc /proc --ro-bind /proc/sys /proc/sys --dev /dev --ro-bind /sys /sys
    --tmpfs /tmp --tmpfs /var --dir /var/tmp --dir /var/lib --tmpfs /run --dir /run/dbus
    --symlink usr/lib64 /lib64 --symlink ../run /var/run
    --clearenv --setenv container test --setenv SYSTEMD_UNIT_PATH /etc/systemd/system
    --setenv SYSTEMD_GENERATOR_PATH /none --setenv SYSTEMD_ENVIRONMENT_GENERATOR_PATH /none
"""


class Machine:
    def __init__(self, init_pid: int, etc: Path) -> None:
        self.etc = etc
        self._enter = ["nsenter", "-t", str(init_pid), "-m", "-p", "-C", "-r", "-w"]

    def run(self, *command: str) -> str:
        return output(*self._enter, *command)

    def attempt(self, *command: str) -> CompletedProcess[str]:
        return attempt(*self._enter, *command)

    def show(self, unit: str, name: str) -> str:
        return self.run("systemctl", "show", "--value", "--property", name, unit).strip()

    def running(self, pattern: str) -> dict[str, str]:
        """Each running unit with its main process."""
        listed = self.run("systemctl", "list-units", "--output=json", "--state=running", pattern)
        return {unit["unit"]: self.show(unit["unit"], "MainPID") for unit in json.loads(listed)}


def _make_etc(etc: Path, package: Path) -> None:
    shutil.copytree(package / "etc", etc)
    shutil.copytree(package / "usr/lib/systemd/system", etc / "systemd/system")
    files = {
        "passwd": "\n".join(f"{name}:x:{uid}:{uid}::/:/bin/false" for name, uid in _USERS.items()),
        "group": "\n".join(f"{name}:x:{uid}:" for name, uid in _USERS.items()),
        "machine-id": os.urandom(16).hex(),
        **{f"systemd/system/{name}": text for name, text in _UNITS.items()},
    }
    for name, text in files.items():
        (etc / name).parent.mkdir(exist_ok=True)
        (etc / name).write_text(text + "\n")


@contextmanager
def boot(folder: Path, package: Path) -> Iterator[Machine]:
    """Boots with an unpacked package laid over this machine's /usr. Units log into `folder`."""
    etc, usr = folder / "etc", folder / "usr"
    _make_etc(etc, package)
    usr.mkdir()
    output("mount", "-t", "overlay", "-o", f"ro,lowerdir={package}/usr:/usr", "usr", usr)
    cgroups = output("findmnt", "-n", "-t", "cgroup2", "-o", "TARGET").split()[0]
    cgroup = Path(cgroups) / folder.name
    cgroup.mkdir()
    mounts: list[str | Path] = ["--ro-bind", usr, "/usr", "--bind", etc, "/etc"]
    mounts += ["--bind", folder, "/logs", "--bind", cgroup, "/sys/fs/cgroup"]
    join_cgroup = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(cgroup)]
    init = ["/lib/systemd/systemd", "--system", "--log-target=console"]
    sandbox = Daemon(
        folder / "init.log", [*join_cgroup, "bwrap", *_SANDBOX.split(), *mounts, *init]
    )
    try:
        scope = cgroup / "init.scope/cgroup.procs"
        init_pid = int(wait_for("systemd starts", lambda: scope.read_text().split())[-1])
        machine = Machine(init_pid, etc)
        wait_for(
            "D-Bus and polkit start",
            lambda: machine.attempt("systemctl", "is-active", "polkit").returncode == 0,
        )
        yield machine
    finally:
        wait_for("the sandbox ends", lambda: _remove(cgroup))
        sandbox.kill()
        output("umount", "--lazy", usr)


def _remove(cgroup: Path) -> bool:
    """Kills what is in our cgroups and removes them, since they outlast any namespace."""
    for members in sorted(cgroup.rglob("cgroup.procs"), key=lambda path: -len(path.parts)):
        for pid in filter(None, map(int, members.read_text().split())):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with suppress(OSError):
            members.parent.rmdir()
    return not cgroup.exists()
