"""Grids of the same latents through the averaged generator, and of real images, so that pictures can be compared."""

import functools
from pathlib import Path

import jax
import numpy as np
from jax import Array

from stylegan import images, parallel, runtime
from stylegan.augment import UNIFORMS, augment
from stylegan.training.callbacks import Callback
from stylegan.training.run import Run

_MOST_CELLS_A_SIDE = 10
_MOST_PIXELS_A_SIDE = 2048


class Preview(Callback):
    """Each picture is uint8 [cells, H, W, C], until it is written as a grid."""

    def __init__(self, run: Run) -> None:
        self.run, self._groups = run, run.step_config.augment_groups
        dataset, info = run.dataset, run.dataset.info
        rows, self._columns = (
            min(max(_MOST_PIXELS_A_SIDE // side, 2), _MOST_CELLS_A_SIDE) for side in (info.height, info.width)
        )
        self._cells = rows * self._columns
        chosen = np.arange(self._cells) * len(dataset) // self._cells
        self.reals = dataset.images(chosen)  # as the networks get them, from all through the data set
        self._uniforms = np.random.default_rng(run.config.seed).random((self._cells, UNIFORMS), np.float32)
        if info.class_names:
            class_of_row = np.arange(rows) * min(info.label_dim, rows) // rows
            self._labels = class_of_row.repeat(self._columns)[:, None] == np.arange(info.label_dim)
        else:
            self._labels = dataset.labels(chosen)

    def programs(self) -> list[runtime.Program]:
        one_row = self._groups, self.reals[: self._columns], self._uniforms[: self._columns], np.float32(0)
        return [self.run.sampler.program(self.run.state.ema()), *([(_augment, one_row)] if self._groups else [])]

    def write_reals(self) -> None:
        self._write(self.run.dir.samples / "reals.png", self.reals)

    def on_step(self, step: int) -> None:
        run = self.run
        if step % run.config.log.preview_steps and step != run.last_step:
            return
        if self._groups:
            self._write(run.dir.samples / "augmented.png", self._augmented())
        if self._write(path := run.dir.preview(step), fakes := self._fakes()):
            run.emit("on_preview", fakes, path)
        else:
            for callback in run.callbacks:  # Unlike a user's, these do not need the file.
                callback.on_preview(step, fakes, path)

    def _fakes(self) -> np.ndarray:
        """With classes, each row shows one."""
        z = np.asarray(parallel.unreplicate(self.run.state.z_preview))[: self._cells]
        return self.run.sampler(self.run.state.ema(), z, self._labels)

    def _augmented(self) -> np.ndarray:
        """The reals as the discriminator sees them at the present p."""
        p = np.float32(parallel.unreplicate(self.run.state.augment["p"]))
        rows = (slice(start, start + self._columns) for start in range(0, self._cells, self._columns))
        return np.concatenate([_augment(self._groups, self.reals[row], self._uniforms[row], p) for row in rows])

    def _write(self, path: Path, cells: np.ndarray) -> bool:
        return self.run.dir.record.write_picture(path, images.encode_png(images.grid(cells, self._columns)))


@functools.partial(jax.jit, static_argnums=0)
def _augment(groups: tuple[str, ...], pixels: Array, uniforms: Array, p: Array) -> Array:
    return images.to_pixels(augment(images.from_pixels(pixels), uniforms, p, groups))
