"""A real Kubernetes control plane, and a small client for it."""

import http.client
import json
import os
import re
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .hosts import REPOSITORY, output
from .roles import Table


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "control-plane"
        scripts = REPOSITORY / "testbed/kubernetes"
        output(scripts / "up.sh", self.folder, "--horizontal-pod-autoscaler-sync-period=2s")
        os.environ["PATH"] = f"{output(scripts / 'install.sh').strip()}:{os.environ['PATH']}"
        os.environ["KUBECONFIG"] = str(self.folder / "kubeconfig")
        os.environ["KUBECACHEDIR"] = str(self.folder / "cache")
        self.port = int(re.findall(r"127.0.0.1:(\d+)", (self.folder / "kubeconfig").read_text())[0])
        self._token = (self.folder / "tokens.csv").read_text().split(",")[0]
        self._trust = ssl.create_default_context(cafile=self.folder / "ca.crt")

    def _open(self, method: str, path: str, body: Table | None) -> http.client.HTTPResponse:
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._trust)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        connection.request(method, path, json.dumps(body) if body else None, headers)
        response = connection.getresponse()
        if response.status >= 300:
            raise OSError(f"{method} {path}: {response.status} {response.read()!r}")
        return response

    def call(self, method: str, path: str, body: Table | None = None) -> Any:
        with self._open(method, path, body) as response:
            return json.load(response)

    def watch(
        self, path: str, on_change: Callable[[Table], None] | None = None
    ) -> dict[str, Table]:
        """The objects of a list by uid, kept current in the background."""
        objects: dict[str, Table] = {}
        events = self._open("GET", f"{path}?watch=1&resourceVersion=0", None)

        def follow() -> None:
            for event in map(json.loads, events):
                changed = event["object"]
                if event["type"] == "DELETED":
                    objects.pop(changed["metadata"]["uid"], None)
                else:
                    objects[changed["metadata"]["uid"]] = changed
                if on_change:
                    on_change(changed)

        threading.Thread(target=follow, daemon=True).start()
        return objects
