"""`events.jsonl`: what a run remembers beside its metrics. That is its starts, its warnings and its diversity."""

import datetime
import json
from pathlib import Path
from typing import Any, Literal

from stylegan.tracking.history import append_line

Kind = Literal["start", "warning", "diversity"]
Event = dict[str, Any]


class Events:
    """The file only grows. A start at some step withdraws what was observed after that step."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_torn = path, False
        self._events: list[Event] = []

    def load(self) -> None:
        content = self._path.read_bytes() if self._path.is_file() else b""
        self._is_torn = content[-1:] not in (b"", b"\n")
        for line in content.splitlines():
            try:
                event = json.loads(line)
                self._remember(event | {"kind": str(event["kind"]), "step": int(event["step"])})
            except (ValueError, KeyError, TypeError):
                continue

    def add(self, kind: Kind, step: int, **details: Any) -> None:
        """The event is remembered even if it cannot be written."""
        event = {"kind": kind, "step": step, "date": now(), **details}
        self._remember(event)
        append_line(self._path, b"\n" * self._is_torn + json.dumps(event).encode())
        self._is_torn = False

    def of(self, kind: Kind) -> list[Event]:
        return [event for event in self._events if event["kind"] == kind]

    def _remember(self, event: Event) -> None:
        if event["kind"] == "start":
            self._events = [old for old in self._events if old["kind"] == "start" or old["step"] <= event["step"]]
        self._events.append(event)


def now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
