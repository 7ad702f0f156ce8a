"""Hosts as network namespaces, on one bridge for each site, with delay between the sites."""

import socket
import time
from ipaddress import IPv4Network
from pathlib import Path

from rig.checks import wait_for
from rig.hosts import Daemon, on_host, output

SUBNET = "192.0.2.0/24"
# One way, from each site to the core: round trips are 30 ms between edges and 60 ms to the cloud.
DELAY_MS = {"edge-a": 7.5, "edge-b": 7.5, "cloud": 22.5}
# A real wire does not wait for the CPU.
_FIRST = ["nice", "-n", "-15"]


def _ip(*commands: str) -> None:
    output("ip", "-batch", "-", stdin="\n".join(commands))


class Network:
    """Must be made in a private mount and network namespace, which holds its bridges."""

    def __init__(self, folder: Path) -> None:
        self.addresses: dict[str, str] = {}
        Path("/run/netns").mkdir(exist_ok=True)
        output("mount", "-t", "tmpfs", "netns", "/run/netns")
        _ip("link add core up type bridge")
        self._wires = [self._add_site(folder, site) for site in DELAY_MS]

    @staticmethod
    def _add_site(folder: Path, site: str) -> list[Daemon]:
        """The delay is in user space, since not every kernel has netem."""
        near, far, switch = f"{site}-near", f"{site}-far", folder / f"{site}.vde"
        _ip(
            f"link add {site} up type bridge",
            f"tuntap add {near} mode tap",
            f"tuntap add {far} mode tap",
            f"link set {near} master {site} up",
            f"link set {far} master core up",
        )
        log = folder / f"wire-{site}.log"
        hub = Daemon(log, [*_FIRST, "vde_switch", "--hub", "--tap", near, "--sock", switch])
        wait_for("vde_switch starts", (switch / "ctl").exists)
        ends = f"{switch}:tap://{far}"
        return [hub, Daemon(log, [*_FIRST, "wirefilter", "-v", ends, "-d", str(DELAY_MS[site])])]

    def add_host(self, site: str, host: str) -> str:
        address = self.addresses[host] = str(IPv4Network(SUBNET)[len(self.addresses) + 1])
        _ip(
            f"netns add {host}",
            f"link add to-{host} up master {site} type veth peer name eth0 netns {host}",
        )
        with on_host(host):
            _ip("link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up")
        return address

    def round_trip_ms(self, source: str, target: str) -> float:
        """The quickest of a few TCP handshakes."""
        with on_host(target):
            listener = socket.create_server((self.addresses[target], 0))
        times_ms = []
        with listener, on_host(source):
            for _ in range(7):
                began_s = time.monotonic()
                socket.create_connection(listener.getsockname(), timeout=20).close()
                times_ms.append(1e3 * (time.monotonic() - began_s))
        return min(times_ms)

    def partition(self, host: str, other: str) -> None:
        """Drops every packet between two hosts, without telling either."""
        address = self.addresses[other]
        rules = f"""table ip partition {{
            chain in {{ type filter hook input priority 0; ip saddr {address} drop; }}
        }}"""
        with on_host(host):
            output("nft", "-f", "-", stdin=rules)
        with on_host(other):
            output("nft", "-f", "-", stdin=rules.replace(address, self.addresses[host]))

    @staticmethod
    def heal(*hosts: str) -> None:
        for host in hosts:
            with on_host(host):
                output("nft", "delete", "table", "ip", "partition")

    @staticmethod
    def unplug(host: str) -> None:
        _ip(f"link set to-{host} nomaster")

    @staticmethod
    def process_ids(host: str) -> list[int]:
        return [int(pid) for pid in output("ip", "netns", "pids", host).split()]
