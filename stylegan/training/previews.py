"""Grids of the same latents through the averaged generator, so that a run's pictures can be compared."""

from typing import Any

import numpy as np

from stylegan import images, parallel, runtime
from stylegan.data import Dataset
from stylegan.inference.generator import WEIGHTS, Sampler
from stylegan.training.recipe import Recipe
from stylegan.training.state import State

_MOST_CELLS_A_SIDE = 10
_MOST_PIXELS_A_SIDE = 2048


class Previews:
    def __init__(self, recipe: Recipe, dataset: Dataset, state: State) -> None:
        info = dataset.info
        rows, self._columns = (
            min(max(_MOST_PIXELS_A_SIDE // side, 2), _MOST_CELLS_A_SIDE) for side in (info.height, info.width)
        )
        cells = np.arange(rows * self._columns)
        self._reals = cells * len(dataset) // len(cells)
        self._dataset, self._sampler = dataset, Sampler(recipe.architecture, recipe.compute)
        self._z = np.asarray(parallel.unreplicate(state.z_preview))[cells]
        if info.class_names:
            class_of_row = np.arange(rows) * min(info.label_dim, rows) // rows
            self._labels = class_of_row.repeat(self._columns)[:, None] == np.arange(info.label_dim)
        else:
            self._labels = dataset.labels(self._reals)

    def program(self, state: State) -> runtime.Program:
        return self._sampler.program(_weights(state))

    def fakes(self, state: State) -> np.ndarray:
        """With classes, each row shows one."""
        return images.grid(self._sampler(_weights(state), self._z, self._labels), self._columns)

    def reals(self) -> np.ndarray:
        """Training images as the networks get them, from all through the data set."""
        return images.grid(self._dataset.images(self._reals), self._columns)


def _weights(state: State) -> dict[str, Any]:
    return {name: getattr(state, name) for name in WEIGHTS}
