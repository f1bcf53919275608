"""How a generator that must reconstruct images starts and learns. Its layers, and what its weights mean, stay the same.

Each number of its latent now has a meaning, which the mapping network has to pass on whole and soon make use of.
"""

import math
from typing import Any

import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from stylegan.gan.discriminators import Params
from stylegan.gan.optimizers import Path, scaling

_FIRST_CONTRAST = 0.2  # Otherwise the first images lie far outside [-1, 1].
_RATE, _MAPPING_RATE, _BIAS_RATE = 2, 20, 0.4  # as multiples of the usual rates


def as_decoder(params: Params) -> dict[str, Any]:
    """A new generator's weights, with an orthogonal mapping network and fainter images."""

    def changed(path: Path, leaf: np.ndarray) -> np.ndarray:
        if path[-2:] == ("torgb", "weight"):
            return leaf * _FIRST_CONTRAST
        if not (_is_mapping_layer(path) and path[-1] == "weight"):
            return leaf
        left, values, right = np.linalg.svd(leaf, full_matrices=False)
        return left @ right * math.sqrt(np.square(values).mean())

    return unflatten_dict({path: changed(path, leaf) for path, leaf in flatten_dict(params).items()})


def decoder_optimizer() -> optax.GradientTransformation:
    """Adam with some momentum, for a learning rate of 1."""

    def rate(path: Path) -> float:
        return _MAPPING_RATE if _is_mapping_layer(path) else _BIAS_RATE if path[-1] == "bias" else _RATE

    return scaling(optax.adam(1, b1=0.5, b2=0.99), rate)


def _is_mapping_layer(path: Path) -> bool:
    return path[0] == "mapping" and path[1] != "embed"
