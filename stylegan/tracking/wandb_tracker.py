"""Weights & Biases. Only a `SubprocessTracker`'s process imports its client."""

import configparser
import contextlib
import netrc
import os
from pathlib import Path
from urllib.parse import urlsplit

from stylegan.locations import expand_home
from stylegan.tracking.history import Row
from stylegan.tracking.tracker import Start


class WandbTracker:
    def __init__(self, start: Start) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.pop("WANDB_SERVICE", None)  # That of a program which calls `stylegan.train`, and may end first.
        import wandb

        mode = start.config["log"]["wandb"]
        self._image = wandb.Image
        self._run = wandb.init(
            mode=mode,
            project=start.config["log"]["wandb_project"],
            id=start.run_id,
            name=os.environ.get("WANDB_NAME") or Path(start.run_dir).name,
            resume="allow" if mode == "online" else None,
            dir=start.run_dir,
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
        self._run.config.update(start.config, allow_val_change=True)
        # wandb drops a `log(step=…)` below the highest that it has seen, as a replayed step is. A metric may go back.
        self._run.define_metric("step")
        self._run.define_metric("*", step_metric="step")

    def scalars(self, step: int, values: Row) -> None:
        self._run.log({**values, "step": step})

    def preview(self, step: int, path: str) -> None:
        self._run.log({"samples": self._image(path, caption=f"step {step}"), "step": step})

    def close(self) -> None:
        self._run.finish()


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
