"""Reads docs/subjects.md as a schema, and holds real messages against it."""

import re
from pathlib import Path
from typing import Any

from client import Message

SCALARS: dict[str, type] = {"int": int, "float": float, "bool": bool, "string": str}


class Reference:
    def __init__(self, page: Path) -> None:
        text = page.read_text()
        self.subjects: dict[str, str] = {
            name: subject
            for subject, name in re.findall(
                r"^\| `(simuscale\.\S+)` \| \[(\w+)\]", text, re.MULTILINE
            )
        }
        self.tables: dict[str, dict[str, str]] = {
            section.split()[0]: dict(
                re.findall(r"^\| `(\w+)` \| `(\S+)` \|", section, re.MULTILINE)
            )
            for section in text.split("\n### ")[1:]
        }
        self.unseen = {f"{name}.{field}" for name, table in self.tables.items() for field in table}
        self.faults: set[str] = set()

    def compare(self, message: Message) -> None:
        name = message.kind.title().replace("-", "")
        tokens = message.fields | message.fields.get("status", {}) | message.fields.get("share", {})
        subject = re.sub("[A-Z]+", lambda token: str(tokens[token[0].lower()]), self.subjects[name])
        if subject != message.subject:
            self.faults.add(f"{name} came on {message.subject}, not {subject}")
        self._compare(
            {field: value for field, value in message.fields.items() if field != "v"}, name, name
        )

    def _compare(self, value: Any, expected: str, where: str) -> None:
        if expected.endswith("?"):
            if value is not None:
                self._compare(value, expected[:-1], where)
        elif expected == "Sketch":
            self._compare(value, "[[int]]", where)
        elif expected.startswith("[") and isinstance(value, list):
            for item in value:
                self._compare(item, expected[1:-1], where)
        elif expected.startswith("{") and isinstance(value, dict):
            for item in value.values():
                self._compare(item, expected[1:-1], where)
        elif expected in self.tables and isinstance(value, dict):
            for field, item in value.items():
                self.unseen.discard(f"{expected}.{field}")
                self._compare(
                    item, self.tables[expected].get(field, "nothing"), f"{expected}.{field}"
                )
        elif type(value) is not SCALARS.get(expected):
            self.faults.add(f"{where} is a {type(value).__name__}, and the page says {expected}")
