"""A tracker in a process of its own, fed JSON lines through a pipe.

wandb's client replaces `sys.exit`, patches the console, sends its process SIGINT and waits for uploads at exit. In
another process it can do all that, hang or crash, and training goes on. If the trainer is killed, the pipe closes, and
the tracker still writes what it has been sent.
"""

import contextlib
import dataclasses
import json
import os
import pkgutil
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

from stylegan.errors import StyleGANError
from stylegan.tracking.history import Row
from stylegan.tracking.tracker import Start, Tracker

_MOST_WAITING = 100_000  # Messages.
_SECONDS_TO_FINISH = 120
_IGNORED = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP") if hasattr(signal, name)]


class SubprocessTracker:
    """Forwards calls to a tracker in another process, without waiting. Once that process has failed, calls raise."""

    def __init__(self, kind: type[Tracker], start: Start) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, f"{kind.__module__}:{kind.__name__}"],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)},
            start_new_session=True,  # Out of reach of Ctrl-C, and with no terminal to prompt on.
        )
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._feed, name="tracker", daemon=True).start()
        self._send(dataclasses.asdict(start))

    def scalars(self, step: int, values: Row) -> None:
        self._send(["scalars", step, values])

    def preview(self, step: int, path: str) -> None:
        self._send(["preview", step, path])

    def close(self, exit_status: int) -> None:
        self._waiting.put(json.dumps(["close", exit_status]).encode() + b"\n")
        self._waiting.put(b"")

    def wait(self, seconds: float) -> bool:
        """After `close`, wait up to `seconds` for the tracker's process to end, and return whether it has.

        If it has not, it is left running to finish its work.
        """
        with self._output:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
            self._check()
        return self._process.returncode == 0

    def _send(self, message: Any) -> None:
        self._check()
        if self._waiting.qsize() > _MOST_WAITING:
            raise StyleGANError("it has stopped reading")
        self._waiting.put(json.dumps(message).encode() + b"\n")

    def _check(self) -> None:
        if status := self._process.poll():
            self._output.seek(0)
            last_words = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise StyleGANError(last_words if last_words and status > 0 else f"its process ended with status {status}")

    def _feed(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            for line in iter(self._waiting.get, b""):
                pipe.write(line)
                pipe.flush()
        self._process.wait()


def _serve(kind: str) -> None:
    """The main function of the tracker's process: make the tracker, and call it for each line of standard input."""
    # A scheduler signals every process of a job, but this one has to receive the trainer's last row.
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)
    waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[waiting], daemon=True).start()
    try:
        messages = iter(waiting.get, None)
        tracker = pkgutil.resolve_name(kind)(Start(**next(messages)))
        for method, *arguments in messages:
            getattr(tracker, method)(*arguments)
            if method == "close":
                return
        tracker.close(1)
    except Exception as error:
        _give_up(getattr(error, "strerror", None) or str(error) or type(error).__name__)


def _listen(waiting: queue.SimpleQueue[Any]) -> None:
    """Move messages from the pipe to a queue. Once the trainer has gone, end the process even if the tracker hangs."""
    for line in sys.stdin.buffer:
        if waiting.qsize() > _MOST_WAITING:
            _give_up("it has fallen too far behind")
        if line.endswith(b"\n"):
            waiting.put(json.loads(line))
    waiting.put(None)
    time.sleep(_SECONDS_TO_FINISH)
    _give_up("it did not finish")


def _give_up(reason: str) -> NoReturn:
    with contextlib.suppress(OSError):
        print("\n" + " ".join(reason.split()), flush=True)
    os._exit(1)  # A client's exit hooks may wait for ever.


if __name__ == "__main__":
    _serve(sys.argv[1])
