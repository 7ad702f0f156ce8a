"""A replica for tests: GET /MS sleeps that long, then answers with the process id and $WORD.

It fails as $FAULT says, or the file fault-PID or fault-all: "500", which spares /0, or "hang".
"""

import os
import subprocess
import time
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from pathlib import Path


def fault() -> str:
    files = [Path(f"fault-{whose}") for whose in (os.getpid(), "all")]
    return next((file.read_text() for file in files if file.exists()), FAULT)


class Handler(BaseHTTPRequestHandler):
    protocol_version = os.environ.get("PROTOCOL", "HTTP/1.0")

    def do_GET(self) -> None:
        while fault() == "hang":
            time.sleep(0.5)
        fails = fault() == "500" and self.path != "/0"
        time.sleep(0 if fails else int(self.path[1:] or os.environ.get("SLEEP_MS", "0")) / 1000)
        body = f"{os.getpid()} {WORD}".encode()
        self.send_response(500 if fails else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.do_GET()


FAULT = os.environ.get("FAULT", "")
WORD = os.environ.get("WORD", "")
if "CHILD" in os.environ:
    WORD = str(subprocess.Popen(["sleep", "600"]).pid)
time.sleep(int(os.environ.get("START_MS", "0")) / 1000)
server = HTTPServer if "SERIAL" in os.environ else ThreadingHTTPServer
server((os.environ["HOST"], int(os.environ["PORT"])), Handler).serve_forever()
