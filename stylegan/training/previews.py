"""Grids of the same latents through the averaged generator, and of real images, so that pictures can be compared."""

import functools

import jax
import numpy as np
from jax import Array

from stylegan import images, parallel, runtime
from stylegan.augment import UNIFORMS, augment
from stylegan.data import Dataset
from stylegan.gan.config import StepConfig
from stylegan.gan.state import State
from stylegan.inference.sampler import Sampler

_MOST_CELLS_A_SIDE = 10
_MOST_PIXELS_A_SIDE = 2048


class Previews:
    """Each picture is uint8 [cells, H, W, C], until `grid` lays it out."""

    def __init__(self, recipe: StepConfig, dataset: Dataset, seed: int) -> None:
        info = dataset.info
        rows, self._columns = (
            min(max(_MOST_PIXELS_A_SIDE // side, 2), _MOST_CELLS_A_SIDE) for side in (info.height, info.width)
        )
        self._cells = rows * self._columns
        chosen = np.arange(self._cells) * len(dataset) // self._cells
        self.reals = dataset.images(chosen)  # as the networks get them, from all through the data set
        self.sampler = Sampler(recipe.architecture, recipe.compute)
        self.augments = bool(recipe.augment_groups)
        self._augment = jax.jit(functools.partial(_augmented, recipe.augment_groups))
        self._uniforms = np.random.default_rng(seed).random((self._cells, UNIFORMS), np.float32)
        if info.class_names:
            class_of_row = np.arange(rows) * min(info.label_dim, rows) // rows
            self._labels = class_of_row.repeat(self._columns)[:, None] == np.arange(info.label_dim)
        else:
            self._labels = dataset.labels(chosen)

    def programs(self, state: State) -> list[runtime.Program]:
        augmenting = self._augment, (self.reals[: self._columns], self._uniforms[: self._columns], np.float32(0))
        return [self.sampler.program(state.ema()), *([augmenting] if self.augments else [])]

    def fakes(self, state: State) -> np.ndarray:
        """With classes, each row shows one."""
        z = np.asarray(parallel.unreplicate(state.z_preview))[: self._cells]
        return self.sampler(state.ema(), z, self._labels)

    def augmented(self, state: State) -> np.ndarray:
        """The reals as the discriminator sees them at the present p."""
        p = np.float32(parallel.unreplicate(state.augment["p"]))
        rows = (slice(start, start + self._columns) for start in range(0, self._cells, self._columns))
        return np.concatenate([self._augment(self.reals[row], self._uniforms[row], p) for row in rows])

    def grid(self, cells: np.ndarray) -> np.ndarray:
        return images.grid(cells, self._columns)


def _augmented(groups: tuple[str, ...], pixels: Array, uniforms: Array, p: Array) -> Array:
    return images.to_pixels(augment(images.from_pixels(pixels), uniforms, p, groups))
