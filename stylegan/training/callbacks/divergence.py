"""Telling a lone bad gradient from a run that has diverged."""

import logging

from stylegan import parallel
from stylegan.errors import StyleGANError
from stylegan.gan.phases import DISCRIMINATOR, GENERATOR
from stylegan.training.callbacks import Callback
from stylegan.training.run import Run

log = logging.getLogger(__name__)

MOST_SKIPS_IN_A_ROW = 8


class Divergence(Callback):
    def __init__(self, run: Run) -> None:
        self.run = run

    def on_start(self, step: int) -> None:
        self._skipped: float = int(parallel.unreplicate(self.run.state.skipped_updates))

    def on_log(self, step: int, metrics: dict[str, float]) -> None:
        self.check()
        if (skipped := metrics["skipped_updates"]) > self._skipped:
            log.warning("By step %d, %d update(s) were skipped for gradients that were not finite.", step, skipped)
        self._skipped = skipped

    def in_doubt(self) -> bool:
        """Whether a main update of the last step was skipped. If the weights are past saving, both always are."""
        skips = parallel.unreplicate(self.run.state.skipped_in_a_row)
        return bool(skips[GENERATOR.id] or skips[DISCRIMINATOR.id])

    def check(self) -> None:
        if (skips := parallel.unreplicate(self.run.state.skipped_in_a_row).max()) >= MOST_SKIPS_IN_A_ROW:
            raise StyleGANError(
                f"Training has diverged: by step {self.run.step}, {skips} updates in a row had gradients that were not "
                "finite. That state was not saved. Try a lower train.lr, a higher train.r1_gamma, or train.precision "
                "float32. If the newest checkpoint diverges at once, pass --go-back-to with an earlier step from "
                "`stylegan inspect`."
            )
