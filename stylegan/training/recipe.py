"""What a training step computes, with every default settled."""

import dataclasses
from typing import Any

import optax

from stylegan.config import Config
from stylegan.config.sizes import parse_size
from stylegan.config.small_data import AdaptConfig, AugmentConfig
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.discriminator import Discriminator
from stylegan.networks.generator import Generator


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The numbers are those of the config's `train` section."""

    architecture: Architecture
    compute: Compute
    seed: int
    batch: int
    micro_batch: int | None
    mbstd_group: int
    lr: float
    r1_gamma: float
    r1_interval: int
    pl_weight: float
    pl_interval: int
    style_mixing: float
    ema_kimg: float
    ema_rampup: float | None
    augment: AugmentConfig = dataclasses.field(default_factory=lambda: AugmentConfig(mode="none"))
    adapt: AdaptConfig = dataclasses.field(default_factory=AdaptConfig)
    freeze_d: int = 0

    @classmethod
    def from_config(cls, config: Config, label_dim: int) -> "Recipe":
        """`config` has had its defaults derived."""
        assert config.data.resolution is not None and config.data.channels is not None
        width, height = parse_size(config.data.resolution)
        architecture = Architecture(width, height, config.data.channels, label_dim, **config.model.model_dump())
        numbers: dict[str, Any] = config.train.model_dump(include={field.name for field in dataclasses.fields(cls)})
        numbers |= {"augment": config.augment, "adapt": config.adapt, "freeze_d": config.init.freeze_d or 0}
        return cls(architecture, Compute.for_device(config.train.precision, config.train.remat), config.seed, **numbers)

    @property
    def generator(self) -> Generator:
        return Generator(self.architecture, self.compute)

    @property
    def discriminator(self) -> Discriminator:
        return Discriminator(self.architecture, self.compute, self.mbstd_group)

    @property
    def pl_batch(self) -> int:
        return max(self.batch // 2, 1)

    def optimiser(self, penalty_interval: int) -> optax.GradientTransformation:
        """Adam with β = (0, 0.99), slowed to make up for the extra update of a lazy penalty (StyleGAN2, appendix B).

        With β₁ = 0 Adam is RMSProp with bias correction, which keeps one copy of the weights fewer.
        """
        c = penalty_interval / (penalty_interval + 1)
        return optax.rmsprop(self.lr * c, decay=0.99**c, eps=1e-8, eps_in_sqrt=False, bias_correction=True)
