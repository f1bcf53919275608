"""Factories for the main discriminator. The config key `model.discriminator` chooses one."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn

from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.discriminator import Discriminator

Params = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class DiscriminatorFactory:
    """How to build one kind of discriminator, and how to load its pretrained weights if it has any.

    `build(architecture, compute, mbstd_group)` returns a module that maps images and labels to logits, [N] or [N,
    patches]. For few-shot adaptation, the module also needs a `logits` method like that of `Discriminator`.

    `frozen_weights()` returns float32 weights that are neither trained nor saved. The module receives them in the Flax
    collection `frozen`.
    """

    build: Callable[[Architecture, Compute, int], nn.Module]
    frozen_weights: Callable[[], Params] = dict


STYLEGAN2 = DiscriminatorFactory(Discriminator)  # It reads `resnet` or `orig` from the architecture.
