"""The generators that the explorer can draw with: a single network file, or every saved step of a run."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

from stylegan.errors import StyleGANError
from stylegan.inference.generator import TrainedGenerator, load, model_of
from stylegan.inference.runs import newest_healthy_step, run_of, step_captions, steps_of
from stylegan.io.download import is_download, public_url

Step = int | None  # None for a network that is one file
_LOADED_GENERATORS = 6


class Network(NamedTuple):
    name: str  # as `--network` takes it
    generator: TrainedGenerator


class Snapshots:
    def __init__(self, network: str, first: TrainedGenerator) -> None:
        """`network` is the name that the user gave, and `first` is the generator already loaded from it."""
        self.first, self.run = first, run_of(network)
        self.title = self.run or (public_url(network) if is_download(network) else network)
        self._is_pinned = self.run != network
        self._load = functools.lru_cache(_LOADED_GENERATORS)(
            functools.partial(load, precision=model_of(first).precision)
        )
        self._listed: set[int] = set()

    @property
    def identity(self) -> str:
        """A canonical name for the network or its run: the real path if it is local, or else its URL or name."""
        return os.path.realpath(self.title) if Path(self.title).exists() else self.title

    def captions(self) -> dict[int, str]:
        """A caption for each of the run's currently saved steps. It gives the step's score, and marks the best step."""
        captions = step_captions(self.run) if self.run else {}
        if self._listed - captions.keys():  # If the run rolls back, a step can reappear with other weights.
            self._load.cache_clear()
        self._listed = set(captions)
        return captions

    def opening_step(self) -> Step:
        """The step that a new page shows: the one the user named, a diverged run's last healthy one, or the newest."""
        if not self.run:
            return None
        if self._is_pinned:
            return self._nearest(self.first.step)
        return newest_healthy_step(self.run) or self.first.step

    def at(self, step: Step) -> Network:
        """The generator saved at `step`. If training has just deleted that step, the nearest saved step is used."""
        if step is None:
            return Network(self.title, self.first)
        try:
            return self.named(f"{self.run}:{step}")
        except StyleGANError:
            return self.named(f"{self.run}:{self._nearest(step)}")

    def named(self, name: str) -> Network:
        return Network(name, self._load(name))

    def _nearest(self, step: Step) -> Step:
        return min(steps_of(self.run or ""), key=lambda other: abs(other - (step or 0)), default=step)
