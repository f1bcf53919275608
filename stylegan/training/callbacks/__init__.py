"""The hooks that a run calls between its steps. Logging is built on them too, in `log.py`."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np

    from stylegan.training.run import Run

Outcome = Literal["finished", "stopped", "failed"]


class Callback:
    """The base class for hooks into training. Override any of its methods, which do nothing by default.

    They run between steps, and with several hosts only on host 0.
    From `on_start` on, `self.run` has `config`, `step`, `last_step`, `generator()` and `request_stop()`.
    If a hook raises, the run saves and then lets the exception through.
    """

    run: "Run"

    def on_start(self, step: int) -> None:
        """Called once the state has been created or restored, before the training step is compiled."""

    def on_step(self, step: int) -> None:
        """Called after every step. The devices may still be computing that step."""

    def on_log(self, step: int, metrics: dict[str, float]) -> None:
        """Called before a row is logged. A number that you add to `metrics` reaches metrics.jsonl and every tracker."""

    def on_preview(self, step: int, images: "np.ndarray", path: Path) -> None:
        """Called once a preview has been written to `path` as a grid. `images` are its samples, uint8 [N, H, W, C]."""

    def on_evaluation(self, step: int, scores: dict[str, float]) -> None:
        """Called before an evaluation's scores are logged. You may add to `scores`."""

    def on_save(self, step: int, path: str) -> None:
        """Called once a checkpoint is stored at `path`.

        Overriding this makes training wait for each save, so that the file exists when the hook runs.
        """

    def on_end(self, step: int, outcome: Outcome) -> None:
        """Called when training ends, whether the run finished, was stopped or failed."""
