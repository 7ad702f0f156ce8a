"""A pod without a container runtime: a network namespace, and for each container a read-only root
that holds this machine's /usr, our binaries and the pod's volumes."""

import base64
import http.client
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from .hosts import BINARIES, Daemon, output
from .kube import Cluster
from .relay import Address, Relay
from .roles import Table

BRIDGE = "pods"
_NOBODY = 65534
_ENTER = """set -e; cd "$1"; user=$2; shift 2
mount --all --fstab fstab; exec chroot --userspec="$user:$user" . "$@"
"""


class Sandbox:
    def __init__(
        self,
        cluster: Cluster,
        pod: Table,
        number: int,
        folder: Path,
        api_server: Callable[[], Address | None],
    ) -> None:
        self._cluster, self._pod, self._logs = cluster, pod, folder
        self.name, self.namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        self.ip, self._host = f"10.0.{1 + number // 250}.{1 + number % 250}", f"pod{number}"
        self._folder = folder / "pods" / self._host
        host = self._host
        outside = (
            f"netns add {host}\nlink add {host} up master {BRIDGE} type veth peer eth0 netns {host}"
        )
        output("ip", "-batch", "-", stdin=outside)
        inside = f"link set lo up\nlink set eth0 up\naddress add {self.ip}/16 dev eth0"
        output("ip", "-netns", host, "-batch", "-", stdin=inside)
        self.api = Relay(api_server, host)

    def start(self, container: Table) -> Daemon:
        root = self._folder / container["name"]
        root.mkdir(parents=True)
        for name in ["bin", "lib", "lib64"]:
            (root / name).symlink_to(f"usr/{name}")
        mounts = {f"/{name}": BINARIES / name for name in ["simuscale", "simuscale-agent"]}
        mounts |= {path: Path(path) for path in ["/usr", "/proc", "/dev"]}
        mounts |= {
            "/etc/hosts": self._logs / "hosts",
            "/nats-server": Path(os.environ["NATS_SERVER"]),
        }
        mounts |= {
            it["mountPath"]: self._volume(it["name"]) for it in container.get("volumeMounts", [])
        }
        for inside, outside in mounts.items():
            point = root / inside.lstrip("/")
            point.parent.mkdir(parents=True, exist_ok=True)
            (point.mkdir if outside.is_dir() else point.touch)()
        table = [f"{source} {root}{inside} none rbind\n" for inside, source in mounts.items()]
        (root / "fstab").write_text("".join(table))

        variables = {
            "HOSTNAME": self.name,
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.api.port),
            **{entry["name"]: self._value(entry) for entry in container.get("env", [])},
        }
        # Only the NATS image is run by its entry point.
        words = [*container.get("command", ["/nats-server"]), *container.get("args", [])]
        words = [re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], word) for word in words]
        security = self._pod["spec"]["securityContext"] | container.get("securityContext", {})
        enter = ["unshare", "--mount", "sh", "-c", _ENTER, "sh", str(root)]
        enter += [str(security.get("runAsUser", _NOBODY)), "env", "-i"]
        enter += [f"{name}={value}" for name, value in variables.items()]
        return Daemon(
            self._logs / f"{self.name}.{container['name']}.log", [*enter, *words], self._host
        )

    def answers(self, container: Table, handler: Table, within_s: float) -> bool:
        """Runs a probe or a hook."""
        action = handler.get("httpGet") or handler["tcpSocket"]
        named = {port.get("name"): port["containerPort"] for port in container.get("ports", [])}
        port = named.get(action["port"], action["port"])
        connection = http.client.HTTPConnection(self.ip, port, timeout=within_s)
        try:
            connection.connect()
            if "path" not in action:
                return True
            connection.request("GET", action["path"])
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    def _get(self, kind: str, name: str) -> dict[str, str]:
        return dict(
            self._cluster.call("GET", f"/api/v1/namespaces/{self.namespace}/{kind}/{name}")["data"]
        )

    def _value(self, variable: Table) -> str:
        source = variable.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            return base64.b64decode(self._get("secrets", secret["name"])[secret["key"]]).decode()
        if field := source.get("fieldRef"):
            if field["fieldPath"] == "status.podIP":
                return self.ip
            section, key = field["fieldPath"].split(".")
            return str(self._pod[section][key])
        return str(variable["value"])

    def _volume(self, name: str) -> Path:
        folder = self._folder / f"volume-{name}"
        if folder.exists():
            return folder
        folder.mkdir()
        volume = next(it for it in self._pod["spec"]["volumes"] if it["name"] == name)
        if "configMap" in volume:
            for file, text in self._get("configmaps", volume["configMap"]["name"]).items():
                (folder / file).write_text(text)
        elif "projected" in volume:
            account = f"serviceaccounts/{self._pod['spec']['serviceAccountName']}"
            path = f"/api/v1/namespaces/{self.namespace}/{account}/token"
            (folder / "token").write_text(
                self._cluster.call("POST", path, {"spec": {}})["status"]["token"]
            )
            (folder / "namespace").write_text(self.namespace)
            shutil.copyfile(self._cluster.folder / "ca.crt", folder / "ca.crt")
        else:
            folder.chmod(0o777)
        return folder
