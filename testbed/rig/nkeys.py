"""NATS nkeys and credentials files, signed by openssl."""

import base64
import binascii
import json
import os
import subprocess
import time
from pathlib import Path

from .roles import Table

_PKCS8_ED25519 = bytes.fromhex("302e020100300506032b657004220420")


def _prefix(letter: str) -> int:
    return (ord(letter) - ord("A")) << 3


def _with_checksum(raw: bytes) -> str:
    checksum = binascii.crc_hqx(raw, 0).to_bytes(2, "little")
    return base64.b32encode(raw + checksum).decode().rstrip("=")


def _base64(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


class Nkey:
    """A new key pair. `kind` is O for an operator, A for an account or U for a user."""

    def __init__(self, folder: Path, kind: str) -> None:
        secret, prefix = os.urandom(32), _prefix(kind)
        self._file = folder / f"{os.urandom(4).hex()}.der"
        self._file.write_bytes(_PKCS8_ED25519 + secret)
        public = self._openssl("pkey", "-pubout", "-outform", "DER", "-inform", "DER", "-in")[-32:]
        self.public = _with_checksum(bytes([prefix]) + public)
        self.seed = _with_checksum(bytes([_prefix("S") | prefix >> 5, (prefix & 31) << 3]) + secret)

    def _openssl(self, *arguments: str | Path) -> bytes:
        return subprocess.check_output(["openssl", *arguments, self._file])

    def issue(self, subject: "Nkey", claims: Table) -> str:
        """A JWT about `subject`."""
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        body = {"iat": int(time.time()), "iss": self.public, "sub": subject.public}
        parts = (header, {**body, "nats": {**claims, "version": 2}})
        signed = ".".join(_base64(json.dumps(part).encode()) for part in parts)
        text = self._file.with_suffix(".txt")
        text.write_text(signed)
        signature = self._openssl("pkeyutl", "-sign", "-rawin", "-in", text, "-inkey")
        return f"{signed}.{_base64(signature)}"

    def credentials(self, jwt: str) -> str:
        blocks = [("NATS USER JWT", jwt), ("USER NKEY SEED", self.seed)]
        return "\n".join(
            f"-----BEGIN {name}-----\n{text}\n------END {name}------\n" for name, text in blocks
        )
