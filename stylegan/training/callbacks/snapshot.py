"""Keeping the generator of each preview, so that a picture chosen by eye can be sampled afterward."""

from pathlib import Path

import numpy as np

from stylegan.training.callbacks import Callback
from stylegan.training.run import Run


class Snapshot(Callback):
    def __init__(self, run: Run) -> None:
        self.run = run

    def on_preview(self, step: int, images: np.ndarray, path: Path) -> None:
        run = self.run
        run.dir.checkpoints.save_snapshot(step, run.descriptions() | run.state.ema(), {"run_id": run.run_id})
