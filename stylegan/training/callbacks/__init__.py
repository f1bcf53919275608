"""What happens around the steps of a run. The built-in behaviour is callbacks too, a file each."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np

    from stylegan.training.run import Run

Outcome = Literal["finished", "stopped", "failed"]


class Callback:
    """Override any of these hooks, which do nothing. They run between steps, and with several hosts only on host 0.

    From `on_start` on, `self.run` has `config`, `step`, `last_step`, `generator()` and `request_stop()`.
    If a hook raises, the run saves and then lets the exception through.
    """

    run: "Run"

    def on_start(self, step: int) -> None:
        """The state is new or restored, and is about to be compiled for."""

    def on_step(self, step: int) -> None:
        """After every step, while the devices may still be at work on it."""

    def on_log(self, step: int, metrics: dict[str, float]) -> None:
        """Before a row is logged. A number that you add to `metrics` reaches metrics.jsonl and every tracker."""

    def on_preview(self, step: int, images: "np.ndarray", path: Path) -> None:
        """`images`, uint8 [N, H, W, C], have been written to `path` as a grid."""

    def on_evaluation(self, step: int, scores: dict[str, float]) -> None:
        """Before an evaluation is logged. You may add to `scores`."""

    def on_save(self, step: int, path: str) -> None:
        """A checkpoint is stored. Overriding this makes training wait for each save, so that the file is there."""

    def on_end(self, step: int, outcome: Outcome) -> None:
        """This start of the run is over."""
