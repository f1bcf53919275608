"""`events.jsonl`: what happened in a run, other than its metrics. Each line is an object with a `kind` and a `step`."""

import datetime
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from stylegan.tracking.lines import Lines

# There is a `diversity` event for each preview, with the fields of `Variety`.
Kind = Literal["start", "save", "stop", "change", "warning", "diversity", "diverged"]
Event = dict[str, Any]
# Each launch of the trainer adds a `start`, a `save` at its first checkpoint, and a `stop` unless it is killed.
_OF_A_START = "start", "save", "stop"


class Events(Lines):
    """A run's append-only log of events.

    When the run resumes from a step, the warnings, changes and measurements after that step are obsolete. They stay in
    the file, but `of` leaves them out. Starts, saves and stops are never left out.
    """

    def __init__(self, path: Path, check_folder: Callable[[], None] = lambda: None) -> None:
        super().__init__(path, check_folder)
        self._is_torn = False  # A kill has left the last line unfinished.
        self._of_starts: list[Event] = []
        self._observed: list[Event] = []  # all other kinds, in the order of their steps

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
        """The events of one kind, oldest first, without those that a resume from an earlier step made obsolete."""
        events = self._of_starts if kind in _OF_A_START else self._observed
        return [event for event in events.copy() if event["kind"] == kind]

    def diverged(self) -> Event | None:
        """The run's latest `diverged` event. None if there is none, or if a later preview was healthy.

        The event has the `cause`, the last `healthy_step` and the `message` that was printed. It also says how to
        recover: `go_back_to` is the step to return to, and `values` are the config values to set.
        """
        recovered = max((event["step"] for event in self.of("diversity") if event.get("healthy")), default=-1)
        return next((event for event in self.of("diverged")[::-1] if event["step"] >= recovered), None)

    def fruitless_starts(self, step: int) -> int:
        """Count the latest consecutive launches of the trainer that began at `step` and were killed."""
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
    """Whether the event happened after the checkpoint of `step` was saved.

    A config change recorded at `step` itself did, because it first applies to the next step.
    """
    return event["step"] + (event["kind"] == "change") > step


def now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
