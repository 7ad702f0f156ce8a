"""Just enough of the NATS protocol to say what SimuScale's own roles never would."""

import json
import socket
import ssl

from .nats import Site


class Client:
    def __init__(self, site: Site, server: str, user: str, password: str | None = None) -> None:
        address = site.addresses[server]
        plain = socket.create_connection((address, 4222), timeout=30)
        with plain.makefile("rb", buffering=0) as greeting:
            greeting.readline()
        trust = ssl.create_default_context(cafile=site.folder / "ca.crt")
        self._socket = trust.wrap_socket(plain, server_hostname=address)
        self._lines = self._socket.makefile("rb")
        login = {"user": user, "pass": password or site.password(server, user), "verbose": False}
        self._socket.sendall(f"CONNECT {json.dumps(login)}\r\n".encode())

    def _ask(self, command: bytes) -> str:
        """The server's complaint about a command; empty if it has none."""
        self._socket.sendall(command + b"PING\r\n")
        complaint = ""
        while (line := self._lines.readline()) not in (b"PONG\r\n", b""):
            if line.startswith(b"-ERR"):
                complaint = line.decode()
            elif line == b"PING\r\n":
                self._socket.sendall(b"PONG\r\n")
        return complaint

    def publish(self, subject: str, payload: bytes) -> str:
        return self._ask(f"PUB {subject} {len(payload)}\r\n".encode() + payload + b"\r\n")

    def try_subscribing(self, subject: str) -> str:
        return self._ask(f"SUB {subject} 1\r\nUNSUB 1\r\n".encode())

    def next_message(self, subject: str) -> bytes:
        self._socket.sendall(f"SUB {subject} 2\r\nUNSUB 2 1\r\n".encode())
        while not (line := self._lines.readline()).startswith(b"MSG"):
            if line != b"PING\r\n" and not line.startswith(b"INFO"):
                raise OSError(f"{subject}: {line!r}")
            self._socket.sendall(b"PONG\r\n")
        return self._lines.read(int(line.split()[-1]) + 2)[:-2]
