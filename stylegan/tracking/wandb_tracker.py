"""Weights & Biases. Only a `SubprocessTracker`'s process imports its client."""

import collections
import configparser
import contextlib
import itertools
import netrc
import os
import signal
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from stylegan.errors import TRY_AGAIN
from stylegan.locations import expand_home
from stylegan.tracking.history import Row
from stylegan.tracking.tracker import Start

_MOST_DELETED_RUNS = 100
_RESENT_SECONDS = 30  # wandb-core sends what it has at least this often.
_KILLED = 255  # what wandb takes for Ctrl-C


def mode_of(configured: str) -> str:
    """`log.wandb` turns wandb on. From there on its own variable decides, so that `offline` never uploads."""
    return configured if configured == "disabled" else os.environ.get("WANDB_MODE") or configured


class WandbTracker:
    def __init__(self, start: Start) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.pop("WANDB_SERVICE", None)  # That of a program which calls `stylegan.train`, and may end first.
        self._start, self._was_signalled = start, False
        self._recent: collections.deque[tuple[float, dict[str, Any]]] = collections.deque()
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_was_signalled", True))
        self._connect()

    def scalars(self, step: int, values: Row) -> None:
        self._log({**values, "step": step})

    def preview(self, step: int, path: str) -> None:
        self._log({"samples": path, "step": step})

    def close(self, exit_status: int) -> None:
        self._reconnect_if_signalled()
        if exit_status == TRY_AGAIN:
            self._run.mark_preempting()
        self._run.finish(exit_code=_KILLED if exit_status == 130 else exit_status)

    def _connect(self) -> None:
        import wandb

        first = os.environ.get("WANDB_RUN_ID") or self._start.run_id
        # The id of a run that was deleted on the server can never be used again. Each start tries the same others.
        for number in itertools.count(1):
            try:
                self._run = self._init(first if number == 1 else f"{first}-{number}")
                break
            except wandb.Error as error:
                if "deleted" not in str(error) or number > _MOST_DELETED_RUNS:
                    raise
        self._run.config.update(self._start.config, allow_val_change=True)
        # wandb drops a `log(step=…)` below the highest that it has seen, as a replayed step is. A metric may go back.
        self._run.define_metric("step")
        self._run.define_metric("*", step_metric="step")

    def _init(self, run_id: str) -> Any:
        import wandb

        start, mode = self._start, mode_of(self._start.config["log"]["wandb"])
        ours: dict[str, Any] = {
            "project": start.config["log"]["wandb_project"],
            "name": Path(start.run_dir).name,
            "resume": "allow" if mode == "online" else None,
            "dir": start.run_dir,
        }
        return wandb.init(
            mode=mode,  # type: ignore[arg-type]
            id=run_id,
            **{name: value for name, value in ours.items() if not os.environ.get(f"WANDB_{name.upper()}")},
            # This process's console, command line and load are not the trainer's, so wandb is to record none of them.
            settings=wandb.Settings(
                console="off",
                silent=True,
                disable_git=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
            ),
        )

    def _log(self, row: dict[str, Any]) -> None:
        self._reconnect_if_signalled()
        self._recent.append((time.monotonic(), row))
        while self._recent[0][0] < time.monotonic() - _RESENT_SECONDS:
            self._recent.popleft()
        try:
            self._send(row)
        except Exception:
            if not self._was_signalled:
                raise

    def _send(self, row: dict[str, Any]) -> None:
        import wandb

        picture = {"samples": wandb.Image(row["samples"], caption=f"step {row['step']}")} if "samples" in row else {}
        self._run.log(row | picture)

    def _reconnect_if_signalled(self) -> None:
        """A scheduler signals every process of a job. wandb-core cannot be made to ignore that, and dies unflushed."""
        import wandb

        if self._was_signalled:
            self._was_signalled = False
            with contextlib.suppress(Exception):
                wandb.teardown(exit_code=TRY_AGAIN)
            self._connect()
            for _, row in self._recent:
                self._send(row)


def is_logged_in() -> bool:
    """Look where the client looks for a key. Asking the client itself takes seconds, and may prompt or go online."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    settings = configparser.ConfigParser(interpolation=None)
    folder = Path(expand_home(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb"))
    with contextlib.suppress(configparser.Error, UnicodeError):
        settings.read([folder / "settings", "wandb/settings"])
    if settings.get("default", "api_key", fallback=None):
        return True
    server = os.environ.get("WANDB_BASE_URL") or settings.get("default", "base_url", fallback="https://api.wandb.ai")
    for path in [os.environ["NETRC"]] if os.environ.get("NETRC") else ["~/.netrc", "~/_netrc"]:
        with contextlib.suppress(OSError, netrc.NetrcParseError, ValueError):
            entry = netrc.netrc(expand_home(path)).authenticators(urlsplit(server).netloc)
            if entry and entry[2]:
                return True
    return False
