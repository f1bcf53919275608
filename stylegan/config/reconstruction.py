"""The section of the config for the hyperparameters of the `fast` recipe, and their defaults."""

import math
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from stylegan.config.section import Section, Size

Decay = Annotated[float, Field(ge=0, lt=1)]


class ReconstructionConfig(Section):
    """Hyperparameters of the `fast` recipe, which feature_d.reconstruct turns on. A run keeps its initial values."""

    early_kimg: Annotated[float, Field(ge=0, le=2_000_000)] | None = None
    """For this many thousand images, every fake reconstructs a real image. By default 2 × the first batch."""
    later_paired_every: Size | None = None
    """After that, one fake in this many does. By default 2."""
    later_heads_gain: NonNegativeFloat | None = None
    """After that, the heads' loss for the generator counts up to this many times as much. By default 3."""
    least_heads_gain: NonNegativeFloat | None = None
    """While the heads tell fakes from reals with ease, their gain falls, but not below this. By default 0.5."""
    colour_weight: NonNegativeFloat | None = None
    """Weight of the reconstruction's error in mean colours. By default 10."""
    feature_weight: NonNegativeFloat | None = None
    """Weight of the reconstruction's error in the backbone's features. By default 2."""
    colour_grid: Literal[4, 8, 16, 32] | None = None
    """Mean colours are taken in about this many cells a side. By default 8."""
    components: Size | None = None
    """How many numbers of a latent describe its real image. The rest stay random. By default 3 in 4."""
    features_to_colours: NonNegativeFloat | None = None
    """How much an image's features count in its latent, where its colours count 1. By default 1."""
    first_contrast: PositiveFloat | None = None
    """Scale of the first weights of the generator's output layers. By default 0.2."""
    lr_multiplier: PositiveFloat | None = None
    """The generator's weights learn at this multiple of train.lr. By default 2."""
    mapping_lr_multiplier: PositiveFloat | None = None
    """Its mapping network learns at this multiple instead. By default 20."""
    bias_lr_multiplier: PositiveFloat | None = None
    """Its other biases learn at this multiple instead. By default 0.4."""
    torgb_lr_factor: PositiveFloat | None = None
    """The rates of its output layers' weights and biases are further multiplied by this. By default 0.2."""
    heads_lr_multiplier: PositiveFloat | None = None
    """The feature discriminator learns at this multiple of the ordinary one's rate. By default 4."""
    beta1: Decay | None = None
    """Adam's momentum, for the generator. By default 0.5."""
    beta2: Decay | None = None
    """Adam's decay of squared gradients, for the generator. By default 0.99."""
    coarse_kimg: Annotated[float, Field(ge=0, le=2_000_000)] | None = None
    """The model.detail_blocks begin to train after this many thousand images. By default half of the run."""
    detail_weight: PositiveFloat | None = None
    """Weight of the losses on windows, where those on whole pictures have 1. By default 1."""
    agreement_weight: NonNegativeFloat | None = None
    """Weight of the difference between a window, reduced, and the coarse picture under it. By default 5."""
    enlargement_weight: NonNegativeFloat | None = None
    """Weight of a window's squared difference from the coarse picture, enlarged. By default 30."""
    edge_weight: NonNegativeFloat | None = None
    """Further weight of that difference at the edge of the whole picture. By default 2000."""
    gradient_smoothing: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of its finest pattern that the heads' gradient for a window loses. By default 0.8."""
    sharpening: NonNegativeFloat | None = None
    """The windows' ordinary discriminator sees their finest pattern added this many times. By default 3."""


def reconstruction_defaults(batch: int, z_dim: int) -> dict[str, float]:
    """The defaults of the `reconstruction` keys. A new run saves them, so a change here affects only later runs."""
    return {
        "reconstruction.early_kimg": 2 * batch,
        "reconstruction.later_paired_every": 2,
        "reconstruction.later_heads_gain": 3,
        "reconstruction.least_heads_gain": 0.5,
        "reconstruction.colour_weight": 10,
        "reconstruction.feature_weight": 2,
        "reconstruction.colour_grid": 8,
        "reconstruction.components": math.ceil(z_dim * 3 / 4),
        "reconstruction.features_to_colours": 1,
        "reconstruction.first_contrast": 0.2,
        "reconstruction.lr_multiplier": 2,
        "reconstruction.mapping_lr_multiplier": 20,
        "reconstruction.bias_lr_multiplier": 0.4,
        "reconstruction.torgb_lr_factor": 0.2,
        "reconstruction.heads_lr_multiplier": 4,
        "reconstruction.beta1": 0.5,
        "reconstruction.beta2": 0.99,
    }


def detail_defaults(kimg: float) -> dict[str, float]:
    """The defaults of the keys for `model.detail_blocks`, in a run of `kimg` thousand images."""
    return {
        "reconstruction.coarse_kimg": kimg / 2,
        "reconstruction.detail_weight": 1,
        "reconstruction.agreement_weight": 5,
        "reconstruction.enlargement_weight": 30,
        "reconstruction.edge_weight": 2000,
        "reconstruction.gradient_smoothing": 0.8,
        "reconstruction.sharpening": 3,
    }
