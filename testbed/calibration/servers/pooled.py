"""Applications for gunicorn's synchronous workers."""

import hashlib
import random
import time
from wsgiref.types import StartResponse, WSGIEnvironment


def waiting(_: WSGIEnvironment, respond: StartResponse) -> list[bytes]:
    time.sleep(0.2 * random.gammavariate(9, 1 / 9))
    respond("200 OK", [("Content-Length", "0")])
    return []


def hashing(_: WSGIEnvironment, respond: StartResponse) -> list[bytes]:
    key = hashlib.pbkdf2_hmac("sha256", b"password", b"salt", 100_000)
    respond("200 OK", [("Content-Length", str(len(key)))])
    return [key]
