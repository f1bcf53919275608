"""The keys of the config. The docstring under a key is its help text."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
    model_validator,
)

from stylegan.config.choices import DISCRIMINATORS, LOSSES, OPTIMIZERS, RECIPES
from stylegan.config.data import DataConfig
from stylegan.config.evaluation import EvalConfig
from stylegan.config.feature_d import FeatureDConfig
from stylegan.config.log import LogConfig
from stylegan.config.reconstruction import ReconstructionConfig
from stylegan.config.section import Location, Section, Size, Steps
from stylegan.config.small_data import AdaptConfig, AugmentConfig, InitConfig

Precision = Literal["auto", "float32", "bfloat16", "float16"]


class ModelConfig(Section):
    """The architecture. It cannot change once a run has started."""

    z_dim: Size | Literal["auto"] = 512
    """Length of a latent z. auto leaves it to `defaults`."""
    w_dim: Size | Literal["auto"] = 512
    """Length of a style w. auto leaves it to `defaults`."""
    mapping_layers: Annotated[int, Field(gt=0, le=256)] = 2
    """Depth of the generator's mapping network."""
    channel_base: Annotated[int, Field(gt=0, le=2**26)] | None = None
    """A block of resolution r has channel_base / r channels. By default 32768 from 512 px, and 16384 below."""
    channel_max: Size | Literal["auto"] = 512
    """No block has more channels than this. auto leaves it to `defaults`."""
    conv_clamp: PositiveFloat | None = 256
    """Limit on each convolution's output, which keeps half precision in range; null for none."""
    discriminator: Annotated[str, AfterValidator(DISCRIMINATORS.check)] = "resnet"
    """resnet has residual connections, and orig has none."""
    d_channel_base: Annotated[int, Field(gt=0, le=2**26)] | None = None
    """The discriminator's channel_base. By default the generator's."""
    d_channel_max: Size | None = None
    """The discriminator's channel_max. By default the generator's."""
    d_dense_features: Size | None = None
    """Width of the discriminator's dense layers. By default that of its last convolution."""
    d_mapping_layers: int = Field(default=8, ge=0, le=256)
    """Depth of the discriminator's mapping of labels."""
    detail_blocks: Annotated[int, Field(ge=0, le=4)] | None = None
    """How many of the generator's last blocks fast trains later, on windows. By default up to two above 64 px."""


class TrainConfig(Section):
    """How to train, and for how long."""

    steps: Steps | None = None
    """Length of the run in steps. Raise it to continue a finished run."""
    kimg: Annotated[float, Field(gt=0, le=2_000_000)] | Literal["auto"] | None = None
    """Length of the run in thousands of real images, in place of steps. By default 25000, or less in fast."""
    max_minutes: PositiveFloat | None = None
    """Save and exit with status 75 this long after each start."""
    batch: Size | None = None
    """Images per step, over all devices. By default min(4096 / resolution, 32) per accelerator, up to 64 in all."""
    micro_batch: Size | None = None
    """Images on a device at a time. A smaller one saves memory by accumulating gradients."""
    mbstd_group: Size | None = None
    """Images in a minibatch standard deviation group. By default 4, or the batch if that is less."""
    lr: PositiveFloat | None = None
    """Learning rate. By default 0.0025, or 0.002 from 1024 px up. For fast, see also reconstruction.lr_multiplier."""
    lr_d: PositiveFloat | None = None
    """Learning rate of the discriminator, in place of train.lr."""
    noise_lr_multiplier: PositiveFloat = 1
    """The noise strengths learn at this share of train.lr. At a high rate they would speckle the images."""
    recipe: Annotated[str, AfterValidator(RECIPES.check)] | None = None
    """The training method. By default stylegan2, or adapt with adapt.enabled, or fast with feature_d.reconstruct."""
    optimizer: Annotated[str, AfterValidator(OPTIMIZERS.check)] | None = None
    """The optimiser of both networks. By default the recipe's: lazy_adam, but Adam with momentum for fast's G."""
    loss: Annotated[str, AfterValidator(LOSSES.check)] = "logistic"
    """The adversarial loss: logistic, hinge or relativistic."""
    r1_gamma: NonNegativeFloat | None = None
    """Weight of the R1 penalty, and the first key to tune. By default 0.0002 × pixels / batch."""
    r1_interval: Steps = 16
    """Steps between R1 penalties."""
    pl_weight: NonNegativeFloat = 2
    """Weight of the path length penalty; 0 turns it off."""
    pl_interval: Steps = 4
    """Steps between path length penalties."""
    style_mixing: float = Field(default=0.9, ge=0, le=1)
    """Probability that a sample mixes the styles of two latents."""
    ema_kimg: PositiveFloat | None = None
    """Half-life of the generator's moving average, in thousands of images. By default batch × 10 / 32."""
    ema_rampup: PositiveFloat | Literal["auto"] | None = "auto"
    """The half-life is at most this share of the images seen; null for no limit. auto is 0.05, or null to fine-tune."""
    precision: Precision = "auto"
    """Arithmetic of the four highest resolutions. auto is float32 on a CPU and half precision elsewhere."""
    formulation: Literal["auto", "plain", "winograd", "filtered", "mixed", "folded"] = "auto"
    """How the convolutions are computed, which changes only rounding. `stylegan doctor` times each."""
    remat: bool = False
    """Recompute activations in the backward pass, which takes more time and less memory."""
    stop_on_divergence: bool = True
    """Stop when the losses or logits blow up, or the samples collapse to one picture. Otherwise only warn."""
    deterministic: bool = False
    """Use only deterministic GPU kernels, which a bit-for-bit resume on a GPU needs."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps is not None and self.kimg is not None:
            raise ValueError(f"steps ({self.steps}) and kimg ({self.kimg}) both set the run's length. Keep one.")
        return self


class CheckpointConfig(Section):
    """When and where to save. The last step is always saved."""

    every_steps: Steps | None = None
    """Save at multiples of this step."""
    every_minutes: PositiveFloat | None = 10
    """Save when this long has passed since the last save."""
    keep: Steps = 2
    """How many of the newest checkpoints stay. A run remembers this and the next four keys if they are left out."""
    keep_period: Steps | None = None
    """Multiples of this step are saved, and stay for good."""
    keep_minutes: PositiveFloat | None = None
    """A checkpoint stays until the one after it is this old. Set it for a folder that uploads later, as Drive does."""
    snapshots: Annotated[int, Field(ge=0, le=10_000)] = 20
    """How many previews keep their generator, to sample as RUN:STEP. They thin out toward the past."""
    snapshot_gb: PositiveFloat = 2
    """Those snapshots take at most this many gigabytes together."""
    background: bool = True
    """Write the file while training goes on."""
    dir: Location | None = None
    """A folder, or an s3:// or gs:// location. By default `checkpoints` in the run folder."""
    timeout_seconds: Annotated[float, Field(gt=0, le=86_400)] = 30
    """How long one call to checkpoint.dir may take. A call moves at most 8 MB."""
    resume_from: Location | None = None
    """An Orbax export, or a checkpoint of ours or flaxmodels', to continue from while the run has none of its own."""


class DistributedConfig(Section):
    """Training on several hosts, each of which runs the same command."""

    coordinator: str | None = None
    """HOST:PORT, where the host of rank 0 listens for the others."""
    processes: Size = 1
    """The number of hosts."""
    rank: NonNegativeInt = 0
    """This host's number, from 0."""
    detect: bool = False
    """Have JAX find those three from Slurm, a TPU pod or Open MPI."""
    timeout_seconds: Annotated[int, Field(ge=5, le=86_400)] = 300
    """How long to wait for a host that has not arrived or has gone silent."""

    @field_validator("coordinator")
    @classmethod
    def _host_and_port(cls, address: str | None) -> str | None:
        match = re.fullmatch(r"(?:\[[0-9A-Fa-f:.]+\]|[\w.-]+):([0-9]{1,5})", address or "")
        if address is not None and not (match and 0 < int(match[1]) < 2**16):
            raise ValueError(f"{address!r} is not an address. Write a host and a port, as in node1:29500.")
        return address

    @model_validator(mode="after")
    def _whole_cluster(self) -> Self:
        if self.detect and (self.processes, self.rank) != (1, 0):
            raise ValueError("detect finds processes and rank itself. Leave them out, or set detect to false.")
        if self.rank >= self.processes:
            raise ValueError(f"rank is {self.rank}, but processes is {self.processes}. Ranks count from 0.")
        if self.processes > 1 and not self.coordinator:
            raise ValueError(f"{self.processes} processes need a coordinator: the HOST:PORT of rank 0.")
        return self


class Config(Section):
    """A training run."""

    run_dir: Location
    """The folder for checkpoints, previews and metrics. A run resumes from what it holds."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Decides the first weights, the order of the data and every random draw."""
    defaults: Literal["ada", "fast"] = "ada"
    """The rules for keys that are unset or auto: those of the ADA paper, or a small, short run to suit the hardware."""
    data: DataConfig
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    augment: AugmentConfig = AugmentConfig()
    feature_d: FeatureDConfig = FeatureDConfig()
    reconstruction: ReconstructionConfig = ReconstructionConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    init: InitConfig = InitConfig()
    adapt: AdaptConfig = AdaptConfig()
    log: LogConfig = LogConfig()
    eval: EvalConfig = EvalConfig()
    distributed: DistributedConfig = DistributedConfig()

    @field_validator("run_dir")
    @classmethod
    def _on_a_disk(cls, path: str) -> str:
        if "://" in path or path.startswith(("s3:/", "gs:/")):
            raise ValueError(f"{path} is not a folder on a disk. To save to an object store, set checkpoint.dir.")
        return path
