"""The settings of a training step: those compiled into it, and the hyperparameters passed to it as arguments."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import flax.linen as nn
import numpy as np

from stylegan.config import Config
from stylegan.config.feature_d import FeatureDConfig
from stylegan.config.small_data import AdaptConfig
from stylegan.features.network import fingerprint
from stylegan.gan.adversarial import LOGISTIC, AdversarialLoss
from stylegan.gan.discriminators import STYLEGAN2, DiscriminatorFactory, Params
from stylegan.gan.optimizers import OptimizerFactory
from stylegan.gan.recipe import Phase, Recipe
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.discriminator import block_layers
from stylegan.networks.generator import Generator, build_generator

ANCHORS = 16


class Hyperparameters(NamedTuple):
    """The settings passed to the compiled step as arguments. Runs that differ only in these share one compilation."""

    seed: Any  # uint32
    lr_G: Any
    lr_D: Any
    r1_gamma: Any

    @classmethod
    def from_config(cls, config: Config) -> Self:
        train = config.train
        return cls(np.uint32(config.seed), *np.array([train.lr, train.lr_d or train.lr, train.r1_gamma], np.float32))


class Ada(NamedTuple):
    target: float
    kimg: float


@dataclasses.dataclass(frozen=True)
class StepConfig:
    """The settings that are compiled into a training step. Most numbers come from the config's `train` section."""

    architecture: Architecture
    compute: Compute
    recipe: Recipe
    batch: int
    micro_batch: int | None
    mbstd_group: int
    r1_interval: int
    pl_weight: float
    pl_interval: int
    style_mixing: float
    ema_kimg: float
    ema_rampup: float | None
    deterministic: bool = False
    uses_r1: bool = True
    augment_groups: tuple[str, ...] = ()
    ada: Ada | None = None  # None keeps the augmentation probability fixed
    anchors: int = ANCHORS
    clears_transparent: bool = False  # whether the colour under transparent pixels is to be ignored
    freeze_d: int = 0
    noise_lr_multiplier: float = 1
    loss: AdversarialLoss = LOGISTIC
    optimizer: OptimizerFactory | None = None  # None leaves the choice to the recipe
    discriminator_factory: DiscriminatorFactory = STYLEGAN2
    # Sections of the config that only recipes read.
    adapt: AdaptConfig = dataclasses.field(default_factory=AdaptConfig)
    feature_d: FeatureDConfig = dataclasses.field(default_factory=FeatureDConfig)
    reconstruction: Any = None  # a ReconstructionConfig, with every key filled in when the recipe is `fast`

    @property
    def generator(self) -> Generator:
        return build_generator(self.architecture, self.compute)

    @property
    def discriminator(self) -> nn.Module:
        return self.discriminator_factory.build(self.architecture.coarse, self.compute, self.mbstd_group)

    @property
    def intervals(self) -> dict[Phase, int]:
        """Map each enabled phase to the number of steps between its updates."""
        return {phase: interval for phase in self.recipe.phases if (interval := phase.interval(self))}

    def frozen_weights(self) -> Params:
        """The pretrained weights of all the recipe's discriminators (its `judges`)."""
        return {name: part for judge in self.recipe.judges for name, part in judge.frozen_weights(self).items()}

    @functools.cached_property
    def backbone_hash(self) -> str | None:
        """The hash of the pretrained backbone, if there is one. A checkpoint stores it instead of the weights."""
        frozen = self.frozen_weights()
        return fingerprint(frozen["backbone"]) if "backbone" in frozen else None

    @property
    def frozen_layers(self) -> list[tuple[str, str]]:
        """The layers of the discriminator that FreezeD (Mo et al. 2020) leaves untrained."""
        return block_layers(self.architecture.coarse)[: self.freeze_d]
