"""The frozen weights of the feature discriminator: a pretrained ResNet, and random projections of its layers."""

import functools
import math
from typing import Any

import numpy as np

from stylegan.features.resnet import RESNETS, Moments
from stylegan.features.weights import Shapes, Tensors, read_weights

RANDOM = "<random>"  # in place of a file: untrained weights, for checks and timings that must need no download


@functools.lru_cache(maxsize=1)
def frozen_weights(backbone: str, file: str | None, width: int) -> dict[str, Any]:
    """Load the feature discriminator's frozen weights: a ResNet, and a random projection of each stage's output.

    Each projection has `width` channels. The ResNet is downloaded once, unless `file` holds its weights.
    """
    network = RESNETS[backbone]
    if file == RANDOM:
        tensors = _random_tensors(network.shapes())
    else:
        tensors = read_weights(backbone, network.published, network.shapes(), file, given_as="feature_d.weights")
    rng = np.random.RandomState(0)  # Its draws are the same in every version of NumPy.
    return {
        "backbone": network.convert(tensors),
        "projections": [_projection(moments, width, rng) for moments in network.moments(tensors)],
    }


def _random_tensors(shapes: Shapes) -> Tensors:
    """Random kernels that keep the activations' size, and batch norms that change nothing."""
    rng = np.random.default_rng(0)

    def tensor(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) > 1:
            return rng.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))
        return np.full(shape, name.endswith(("weight", "running_var")), np.float32)

    return {name: tensor(name, shape) for name, shape in shapes.items()}


def _projection(tap: Moments, width: int, rng: np.random.RandomState) -> dict[str, np.ndarray]:
    """A random linear layer that standardises a stage's channels and mixes them into `width` outputs.

    A floor on the variance keeps a channel that hardly varies from being magnified.
    """
    deviation = np.sqrt(tap.variance + 0.05 * tap.variance.mean())
    kernel = rng.standard_normal((len(deviation), width)) / math.sqrt(len(deviation)) / deviation[:, None]
    bias = -(tap.mean[:, None] * kernel).sum(axis=0)
    return {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}
