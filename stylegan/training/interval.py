"""The means of the step's metrics over a logging interval. One batch alone says little."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from stylegan import parallel


class IntervalMeans:
    """The sums stay on the devices, so that adding a step does not wait for it.

    `saved` is what `to_dict` gave. With it, a resumed run logs the rows of an unbroken one.
    """

    def __init__(self, saved: Mapping[str, Any] | None = None) -> None:
        self._steps: int = saved["steps"] if saved else 0
        self._sums: dict[str, Any] = dict(saved["sums"]) if saved else {}

    def begin(self, statistics: dict[str, Any]) -> None:
        """Call this before the first step, with the state's metrics. It compiles."""
        if self._sums.keys() != statistics.keys():
            self._steps, self._sums = 0, dict.fromkeys(statistics, 0)
        self._zeros = parallel.replicate(dict.fromkeys(statistics, np.float32(0)))
        self._sums = parallel.replicate({name: np.float32(value) for name, value in self._sums.items()})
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
