"""A TCP relay that stands in for kube-proxy, and whose connections a test can cut."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from .hosts import on_host

Address = tuple[str, int]


class Relay:
    """Listens on loopback in `host`, and connects from here to wherever `choose` says."""

    def __init__(self, choose: Callable[[], Address | None], host: str | None = None) -> None:
        self._choose = choose
        self._open: set[socket.socket] = set()
        with on_host(host):
            self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            if (address := self._choose()) is None:
                return
            with socket.create_connection(address) as server:
                self._open |= {client, server}
                back = threading.Thread(target=_copy, args=[server, client], daemon=True)
                back.start()
                _copy(client, server)
                back.join()
                self._open -= {client, server}


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(65536):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
