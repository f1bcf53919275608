"""The trainer of `soak.py`: a process that can be signalled, killed and started again.

Tracing the step is most of the cost of a start. So a process that has stopped by itself, or for a signal, stays and
calls `stylegan.train` again when it is asked to, as a notebook would. That call restores the run from its files.
"""

import contextlib
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

import stylegan

STOPPING = {signal.SIGTERM: 75, signal.SIGUSR1: 75, signal.SIGHUP: 75, signal.SIGINT: 130}  # with the status of each
SETTINGS = {
    "data": {"path": "fashion-mnist-2k", "resolution": 8},
    "model": {"z_dim": 8, "w_dim": 8, "mapping_layers": 1, "channel_base": 64, "channel_max": 8},
    "train": {"batch": 8},  # R1, path length and style mixing are on, as by default.
    "augment": {"mode": "ada", "p": 0.3, "kimg": 10},
    "checkpoint": {"every_steps": 11, "timeout_seconds": 3, "snapshots": 5},
    "log": {"every_steps": 1, "preview_steps": 25},
}
PLAIN = {"train": {"batch": 8, "r1_gamma": 0, "pl_weight": 0, "style_mixing": 0}, "augment": {"mode": "none"}}
_RUNNING = -1000
# Trainers are forked from a process that has done the imports, but has not started JAX.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["__main__", "stylegan.training.trainer", "s3fs"])


class Trainer:
    def __init__(self, log: Path, *, is_plain: bool) -> None:
        self._settings = SETTINGS | PLAIN if is_plain else SETTINGS
        self.log = log.open("ab", buffering=0)
        self.processes, self.cpu_seconds = 0, 0.0  # of those that have been killed
        self._reached, self._status = _PROCESSES.RawValue("i", 0), _PROCESSES.RawValue("i", 0)
        self._process: Any = None
        reader, self._console = _PROCESSES.Pipe(duplex=False)  # A file would be full along with the disk.
        threading.Thread(target=self._copy_console, args=(reader,), daemon=True).start()

    @property
    def step(self) -> int:
        """The last that this start has taken, or 0."""
        return self._reached.value

    @property
    def status(self) -> int | None:
        """The exit status of the last start, or None while it runs."""
        if self._status.value == _RUNNING and self._process:
            return self._process.exitcode
        return self._status.value

    def start(self, settings: dict[str, Any], pause: float) -> None:
        """`pause` is the seconds to wait after each step."""
        settings = self._settings | settings
        self._reached.value, self._status.value = 0, _RUNNING
        if self._process:
            self._orders.send((settings, pause))
            if self._orders.recv():
                return
            self.kill()
        self._orders, theirs = _PROCESSES.Pipe()
        self._process = _PROCESSES.Process(target=_serve, args=(theirs, self._reached, self._status, self._console))
        self._process.start()
        self.processes += 1
        self._status.value = _RUNNING
        self._orders.send((settings, pause))
        self._orders.recv()

    def wait(self, seconds: float = float("inf")) -> int | None:
        deadline = time.monotonic() + seconds
        while self.status is None and time.monotonic() < deadline:
            time.sleep(0.02)
        return self.status

    def send_signal(self, number: int) -> None:
        os.kill(self._process.pid, number)

    def kill(self) -> None:
        if self._process:
            with contextlib.suppress(OSError):
                ticks = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
                self.cpu_seconds += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
            self._process.kill()
            self._process.join()
        self._process, self._status.value = None, -signal.SIGKILL

    def limit_files(self, size: int) -> None:
        """Let no file grow past `size`, which is how a full disk is imitated."""
        if self._process:
            resource.prlimit(self._process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def _copy_console(self, reader: Any) -> None:
        while text := os.read(reader.fileno(), 2**16):
            self.log.write(text)


class _Pace(stylegan.Callback):
    def __init__(self, reached: Any, pause: float) -> None:
        self.reached, self.pause = reached, pause

    def on_step(self, step: int) -> None:
        self.reached.value = step
        time.sleep(self.pause)


def _serve(orders: Any, reached: Any, status: Any, console: Any) -> None:
    os.dup2(console.fileno(), 2)
    sys.dont_write_bytecode = True  # On a full disk, Python would leave it cut short.
    for number in STOPPING:
        signal.signal(number, lambda *_: None)
    while True:
        settings, pause = orders.recv()
        # A call to the store that has timed out may still land. A process that had really ended would make none.
        is_fit = not any(thread.name in ("store call", "checkpoint sender") for thread in threading.enumerate())
        orders.send(is_fit)
        if is_fit:
            status.value = _train(settings, _Pace(reached, pause))


def _train(settings: dict[str, Any], pace: _Pace) -> int:
    try:
        stylegan.train(stylegan.load_config("auto", settings), callbacks=[pace])
    except stylegan.Stopped as stop:
        return stop.code
    except stylegan.StyleGANError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_status
    return 0
