"""What a training step computes: the part that is compiled in, and the numbers that are its arguments."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import flax.linen as nn
import numpy as np

from stylegan.config import Config
from stylegan.config.feature_d import FeatureDConfig
from stylegan.config.sizes import parse_size
from stylegan.config.small_data import AdaptConfig
from stylegan.features.network import fingerprint
from stylegan.gan.adversarial import LOSSES, AdversarialLoss
from stylegan.gan.discriminators import DISCRIMINATORS, DiscriminatorFactory, Params
from stylegan.gan.feature_discriminator import FeatureDiscriminator, frozen_weights
from stylegan.gan.optimizers import OptimizerFactory, lazy_adam
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.discriminator import block_layers
from stylegan.networks.generator import Generator


class Hyperparameters(NamedTuple):
    """Arguments of the compiled programs, so that runs which differ only in these share one compilation."""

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
    """All that is compiled in. The numbers are those of the config's `train` section."""

    architecture: Architecture
    compute: Compute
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
    ada: Ada | None = None  # None keeps p as it is
    adapt: AdaptConfig = dataclasses.field(default_factory=AdaptConfig)
    feature_d: FeatureDConfig = dataclasses.field(default_factory=FeatureDConfig)
    freeze_d: int = 0
    noise_lr_multiplier: float = 1
    loss: AdversarialLoss = LOSSES["logistic"]
    optimizer: OptimizerFactory = lazy_adam
    discriminator_factory: DiscriminatorFactory = DISCRIMINATORS["resnet"]

    @classmethod
    def from_config(cls, config: Config, label_dim: int, compute: Compute | None = None) -> Self:
        """`config` has had its defaults derived. `compute` is by default what suits it on this machine."""
        data, train, augment = config.data, config.train, config.augment
        assert data.resolution and data.channels and augment.kimg
        return cls(
            Architecture(*parse_size(data.resolution), data.channels, label_dim, **config.model.model_dump()),
            compute or Compute.for_device(train.precision, train.remat, train.formulation),
            **train.model_dump(include={field.name for field in dataclasses.fields(cls)} - {"loss"}),
            uses_r1=bool(train.r1_gamma),
            augment_groups=() if augment.mode == "none" else tuple(augment.groups),
            ada=Ada(augment.target, augment.kimg) if augment.mode == "ada" else None,
            adapt=config.adapt,
            feature_d=config.feature_d,
            freeze_d=config.init.freeze_d or 0,
            loss=LOSSES[train.loss],
            discriminator_factory=DISCRIMINATORS[config.model.discriminator],
        )

    @property
    def generator(self) -> Generator:
        return Generator(self.architecture, self.compute)

    @property
    def discriminator(self) -> nn.Module:
        return self.discriminator_factory.build(self.architecture, self.compute, self.mbstd_group)

    @property
    def feature_discriminator(self) -> FeatureDiscriminator | None:
        return FeatureDiscriminator(self.feature_d, self.compute) if self.feature_d.enabled else None

    @property
    def reconstructs(self) -> bool:
        return self.feature_d.enabled and bool(self.feature_d.reconstruct)

    def frozen_weights(self) -> Params:
        """Those of both discriminators that are neither trained nor saved."""
        pretrained = frozen_weights(self.feature_d.backbone, self.feature_d.weights) if self.feature_d.enabled else {}
        return {**self.discriminator_factory.frozen_weights(), **pretrained}

    @functools.cached_property
    def backbone_hash(self) -> str | None:
        """A checkpoint holds this in place of the backbone's weights."""
        return fingerprint(self.frozen_weights()["backbone"]) if self.feature_d.enabled else None

    @property
    def frozen_layers(self) -> list[tuple[str, str]]:
        """Those of the discriminator that FreezeD (Mo et al. 2020) leaves untrained."""
        return block_layers(self.architecture)[: self.freeze_d]
