"""The initial weights and the optimiser of the `fast` recipe's generator. Its layers are still StyleGAN2's.

This generator reconstructs a real image from a latent in which every component carries information. So the mapping
network starts orthogonal, to lose no component, and has a high learning rate, to make use of them early.
"""

import math

import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from stylegan.gan.config import StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.optimizers import Path, scaling


def first_weights(config: StepConfig, params: Params) -> Params:
    """Adjust a new generator's weights: make the mapping layers orthogonal, and scale down the toRGB weights.

    Those of the detail blocks become zero, so that the picture is the coarse one, enlarged, until they are trained.
    """
    coarse_blocks = [f"b{block}" for block in config.architecture.coarse.blocks]

    def changed(path: Path, leaf: np.ndarray) -> np.ndarray:
        if path[-2:] == ("torgb", "weight"):
            return leaf * (config.reconstruction.first_contrast if path[1] in coarse_blocks else 0)
        if not (_is_mapping_layer(path) and path[-1] == "weight"):
            return leaf
        left, values, right = np.linalg.svd(leaf, full_matrices=False)
        return left @ right * math.sqrt(np.square(values).mean())

    return unflatten_dict({path: changed(path, leaf) for path, leaf in flatten_dict(params).items()})


def optimizer(config: StepConfig) -> optax.GradientTransformation:
    """The generator's optimiser: Adam with momentum, or `train.optimizer`, with a rate for each kind of parameter."""
    settings = config.reconstruction

    def rate(path: Path) -> float:
        if _is_mapping_layer(path):
            return settings.mapping_lr_multiplier
        multiplier = settings.bias_lr_multiplier if path[-1] == "bias" else settings.lr_multiplier
        # The toRGB weights are small and not demodulated, so steps of the usual size would make the colours flicker.
        return multiplier * (settings.torgb_lr_factor if path[-2] == "torgb" else 1)

    adam = optax.adam(1, b1=settings.beta1, b2=settings.beta2)
    return scaling(config.optimizer(config.pl_interval) if config.optimizer else adam, rate)


def _is_mapping_layer(path: Path) -> bool:
    return path[0] == "mapping" and path[1] != "embed"
