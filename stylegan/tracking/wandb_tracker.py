"""Logging to Weights & Biases. Only a `SubprocessTracker`'s process imports its client."""

import itertools
import os
from pathlib import Path
from typing import Any

from stylegan.errors import TRY_AGAIN
from stylegan.tracking.history import Row
from stylegan.tracking.tracker import Start, reduced_preview

_MOST_DELETED_RUNS = 100
_KILLED = 255  # what wandb takes for Ctrl-C


def mode_of(configured: str) -> str:
    """The mode to run wandb in. WANDB_MODE overrides `log.wandb`, unless that is `disabled`."""
    return configured if configured == "disabled" else os.environ.get("WANDB_MODE") or configured


class WandbTracker:
    def __init__(self, start: Start) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.pop("WANDB_SERVICE", None)  # The service of a program that calls `train` may end before we do.
        self._start = start
        self._connect()

    def scalars(self, step: int, values: Row) -> None:
        self._run.log({**values, "step": step})

    def preview(self, step: int, path: str) -> None:
        import wandb

        if picture := reduced_preview(path):
            self._run.log({"samples": wandb.Image(picture, caption=f"step {step}"), "step": step})

    def close(self, exit_status: int) -> None:
        if exit_status == TRY_AGAIN:
            self._run.mark_preempting()
        self._run.finish(exit_code=_KILLED if exit_status == 130 else exit_status)

    def _connect(self) -> None:
        import wandb

        first = os.environ.get("WANDB_RUN_ID") or self._start.run_id
        # The server refuses the id of a deleted run. Every start tries ID-2, ID-3, … and so finds the same new run.
        for number in itertools.count(1):
            try:
                self._run = self._init(first if number == 1 else f"{first}-{number}")
                break
            except wandb.Error as error:
                if "deleted" not in str(error) or number > _MOST_DELETED_RUNS:
                    raise
        self._run.config.update(self._start.config, allow_val_change=True)
        # A resume repeats steps, and wandb drops a `log(step=…)` that goes back. So the step is logged as a metric.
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
