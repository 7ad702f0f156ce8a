"""Real NATS servers, among them the hub and leaves of configs/nats."""

import os
from pathlib import Path

from .hosts import REPOSITORY, Daemon, output
from .roles import Table


def serve(log: Path, config: Path, host: str | None = None) -> Daemon:
    server = Daemon(log, [os.environ["NATS_SERVER"], "-c", config], host, cwd=config.parent)
    server.wait_until_it_says("Server is ready")
    return server


class Site:
    """What new-site.sh makes for the hub and the clusters at these addresses."""

    def __init__(self, folder: Path, addresses: dict[str, str]) -> None:
        self.folder, self.addresses = folder / "site", addresses
        arguments = [f"{name}={address}" for name, address in addresses.items()]
        output(REPOSITORY / "configs/nats/new-site.sh", self.folder, *arguments)

    def serve(self, name: str, host: str | None = None) -> Daemon:
        return serve(
            self.folder.parent / f"nats-{name}.log", self.folder / name / "nats.conf", host
        )

    def password(self, server: str, user: str) -> str:
        return (self.folder / server / f"{user}.password").read_text().strip()

    def tls(self, server: str) -> Table:
        """A `[bus]` table without a login."""
        return {"url": f"tls://{self.addresses[server]}:4222", "ca_file": self.folder / "ca.crt"}

    def bus(self, server: str, user: str) -> Table:
        password_file = self.folder / server / f"{user}.password"
        return {**self.tls(server), "user": user, "password_file": password_file}
