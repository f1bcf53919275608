"""`events.jsonl`: what a run remembers beside its metrics."""

import datetime
import json
from pathlib import Path
from typing import Any, Literal

from stylegan.tracking.lines import Lines

# A start has a `save` once it first saves, and a `stop` unless it is killed.
Kind = Literal["start", "save", "stop", "change", "warning", "diversity"]
Event = dict[str, Any]
_OF_A_START = "start", "save", "stop"


class Events(Lines):
    """The file only grows. A start at some step withdraws what was observed, or changed, from that step on."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._is_torn = False
        self._of_starts: list[Event] = []
        self._observed: list[Event] = []  # in the order of their steps

    def load(self) -> None:
        content = self.content()
        self._is_torn, self._of_starts, self._observed = content[-1:] not in (b"", b"\n"), [], []
        for line in content.splitlines():
            try:
                event = json.loads(line)
                self._remember(event | {"kind": str(event["kind"]), "step": int(event["step"])})
            except (ValueError, KeyError, TypeError):
                continue

    def add(self, kind: Kind, step: int, **details: Any) -> None:
        event = {"kind": kind, "step": step, "date": now(), **details}
        self._remember(event)
        line, self._is_torn = b"\n" * self._is_torn + json.dumps(event).encode() + b"\n", False
        self.write(line)

    def of(self, kind: Kind) -> list[Event]:
        events = self._of_starts if kind in _OF_A_START else self._observed
        return [event for event in events.copy() if event["kind"] == kind]

    def run_id(self) -> str | None:
        return next(filter(None, (start.get("run_id") for start in self.of("start")[::-1])), None)

    def has_never_saved(self) -> bool:
        """Whether that is certain. Version 0.1.0 recorded no saves, and its starts have no `format`."""
        starts = self.of("start")
        return bool(starts) and all("format" in start for start in starts) and not self.of("save")

    def fruitless_starts(self, step: int) -> int:
        """How many starts in a row, up to now, began at `step` and were killed."""
        count = 0
        for event in reversed(self._of_starts):
            if event["kind"] == "stop" or (event["kind"] == "start" and event["step"] != step):
                break
            count += event["kind"] == "start"
        return count

    def _remember(self, event: Event) -> None:
        while event["kind"] == "start" and self._observed and _comes_after(self._observed[-1], event["step"]):
            self._observed.pop()
        (self._of_starts if event["kind"] in _OF_A_START else self._observed).append(event)


def _comes_after(event: Event, step: int) -> bool:
    """A change takes effect after its step, and so a checkpoint of that step knows nothing of it."""
    return event["step"] + (event["kind"] == "change") > step


def now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
