"""Adapting a source network's weights to other classes, other channels or a larger size, keeping its output."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from stylegan.data.phrases import listed
from stylegan.networks.architecture import Architecture

Weights = dict[str, np.ndarray]  # by paths such as G/synthesis/b8/conv0/weight
FIRST_MAPPING_LAYER = "G/mapping/fc0/weight"
_ALPHA = 3  # the channel's index


@dataclasses.dataclass(frozen=True)
class Refitting:
    """Adapts a source network's weights to the new run's classes, channels and size.

    A layer divides its weights by the square root of its fan-in, so weights are rescaled where the fan-in changes.
    """

    architecture: Architecture  # of the new run
    their_classes: Sequence[str]
    our_classes: Sequence[str]

    def array(self, path: str, theirs: np.ndarray, ours: np.ndarray) -> np.ndarray | None:
        """Adapt the source's array `theirs` to replace the random array `ours`. None if it cannot be adapted."""
        if path.endswith("/embed/weight") and self.their_classes and self.our_classes:
            return self._by_class(theirs, ours)
        if theirs.shape == ours.shape:
            return theirs
        if path.endswith(("/torgb/weight", "/torgb/bias")) and theirs.shape[:-1] == ours.shape[:-1]:
            return theirs @ _conversion(theirs.shape[-1], ours.shape[-1])
        if path.endswith("/fromrgb/weight") and theirs.shape[-1] == ours.shape[-1]:
            now, before = ours.shape[2], theirs.shape[2]
            return _conversion(now, before) @ theirs * math.sqrt(now / before)
        if path == FIRST_MAPPING_LAYER:
            # Only one of the two has labels. The latent's rows keep their effect, and a label starts with none.
            weight, z_dim = np.zeros_like(ours), self.architecture.z_dim
            weight[:z_dim] = theirs[:z_dim] * math.sqrt(len(ours) / len(theirs))
            return weight
        return None

    def completed(self, taken: Weights, fresh: Weights, offered: Weights) -> Weights:
        """All the initial weights: `taken`, those copied from the source, filled out with the random ones in `fresh`.

        Blocks above the source's resolution get zero toRGB weights, so they add nothing at first. A new alpha channel
        starts opaque.
        """
        weights, first = fresh | taken, "G/synthesis/b4/torgb/bias"
        if first not in taken:
            return weights
        for path in fresh.keys() - offered.keys():
            if path.endswith("/torgb/weight"):
                weights[path] = np.zeros_like(fresh[path])
        if len(offered[first]) <= _ALPHA < len(fresh[first]):
            last = f"G/synthesis/b{self.architecture.coarse.blocks[-1]}/torgb/bias"
            weights[last] = weights[last] + np.eye(4, dtype=np.float32)[_ALPHA]
        return weights

    def describe_classes(self) -> str | None:
        """A message that says which source class each class starts from. None if the lists match or one is empty."""
        if not (self.their_classes and self.our_classes) or list(self.their_classes) == list(self.our_classes):
            return None
        starts = {ours: self.their_classes[row] for ours, row in self._rows().items()}
        pairs = [f"{name} from {starts.get(name, 'random weights')}" for name in self.our_classes]
        return f"Classes begin from the source's class of the same name, or else from a spare one: {listed(pairs)}."

    def _rows(self) -> dict[str, int]:
        """Map each new class to a row of the source's class embedding.

        A class gets the row of the same name. Otherwise it gets the next unmatched row, while any is left.
        """
        theirs = {name: row for row, name in enumerate(self.their_classes)}
        named = {name: theirs[name] for name in self.our_classes if name in theirs}
        spare = (row for name, row in theirs.items() if name not in named)
        return named | dict(zip((name for name in self.our_classes if name not in named), spare, strict=False))

    def _by_class(self, theirs: np.ndarray, ours: np.ndarray) -> np.ndarray:
        rows, scaled = self._rows(), theirs * math.sqrt(len(ours) / len(theirs))
        return np.stack([scaled[rows[name]] if name in rows else ours[n] for n, name in enumerate(self.our_classes)])


def _conversion(inputs: int, outputs: int) -> np.ndarray:
    """The [inputs, outputs] matrix that converts between grey, RGB and RGBA. Alpha is dropped, or set to 0."""
    matrix = np.zeros((inputs, outputs), np.float32)
    colours = min(inputs, 3), min(outputs, 3)
    matrix[: colours[0], : colours[1]] = np.eye(3) if colours == (3, 3) else 1 / colours[0]
    return matrix
