"""Averaging the training metrics over a logging interval, since those of one batch are noisy."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from stylegan import parallel


class IntervalMeans:
    """Running sums of the metrics. They stay on the devices, so that adding a step does not wait for its result.

    `saved` is what `to_dict` gave before a stop. With it, a resumed run logs the same means as an unbroken one.
    """

    def __init__(self, saved: Mapping[str, Any] | None = None) -> None:
        self._steps: int = saved["steps"] if saved else 0
        self._sums: dict[str, Any] = dict(saved["sums"]) if saved else {}

    def begin(self, statistics: dict[str, Any]) -> None:
        """Put the sums on the devices, and compile the addition. Call this before the first step."""
        if not statistics.keys() <= self._sums.keys():
            self._steps, self._sums = 0, dict.fromkeys(statistics, 0)
        self._zeros = parallel.replicate(dict.fromkeys(statistics, np.float32(0)))
        self._sums = parallel.replicate({name: np.float32(self._sums[name]) for name in statistics})
        _adding()(self._zeros, statistics)

    def add(self, statistics: dict[str, Any]) -> None:
        self._steps, self._sums = self._steps + 1, _adding()(self._sums, statistics)

    def means(self) -> dict[str, float]:
        return {name: total / self._steps for name, total in self.to_dict()["sums"].items()}

    def reset(self) -> None:
        self._steps, self._sums = 0, self._zeros

    def to_dict(self) -> dict[str, Any]:
        sums = parallel.unreplicate(self._sums)
        return {"steps": self._steps, "sums": {name: float(total) for name, total in sums.items()}}


@functools.cache
def _adding() -> Any:
    return parallel.on_local_devices(functools.partial(jax.tree.map, operator.add))
