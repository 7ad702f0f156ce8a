"""A replica for tests: GET /MS sleeps that long, then answers with the process id and $WORD."""

import os
import subprocess
import time
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = os.environ.get("PROTOCOL", "HTTP/1.0")

    def do_GET(self) -> None:
        time.sleep(int(self.path[1:] or os.environ.get("SLEEP_MS", "0")) / 1000)
        body = f"{os.getpid()} {WORD}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


WORD = os.environ.get("WORD", "")
if "CHILD" in os.environ:
    WORD = str(subprocess.Popen(["sleep", "600"]).pid)
time.sleep(int(os.environ.get("START_MS", "0")) / 1000)
server = HTTPServer if "SERIAL" in os.environ else ThreadingHTTPServer
server((os.environ["HOST"], int(os.environ["PORT"])), Handler).serve_forever()
