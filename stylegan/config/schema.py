"""Every key of the config. The docstring under a key is its help text."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from stylegan.config.data import DataConfig
from stylegan.config.section import Section
from stylegan.locations import expand_home

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Location = Annotated[str, Field(min_length=1), AfterValidator(expand_home)]


class ModelConfig(Section):
    """The architecture. It cannot change once a run has started."""

    z_dim: PositiveInt = 512
    """Length of a latent z."""
    w_dim: PositiveInt = 512
    """Length of a style w."""
    mapping_layers: PositiveInt = 2
    """Depth of the generator's mapping network."""
    channel_base: PositiveInt | None = None
    """A block of resolution r has channel_base / r channels. By default 32768 from 512 px, and 16384 below."""
    channel_max: PositiveInt = 512
    """No block has more channels than this."""
    conv_clamp: PositiveFloat | None = 256
    """Limit on each convolution's output, which keeps half precision in range; null for none."""
    discriminator: Literal["resnet", "orig"] = "resnet"
    """A discriminator with residual connections, or without."""


class TrainConfig(Section):
    """How to train, and for how long."""

    steps: Annotated[int, Field(gt=0, le=2_000_000_000)] | None = None
    """Length of the run in steps. Raise it to continue a finished run."""
    kimg: Annotated[float, Field(gt=0, le=2_000_000)] | None = None
    """Length of the run in thousands of real images, in place of steps. With neither, 25000."""
    max_minutes: PositiveFloat | None = None
    """Save and exit with status 75 this long after each start."""
    batch: PositiveInt | None = None
    """Images a step, over all devices. By default min(4096 / resolution, 32) an accelerator, and at most 64."""
    micro_batch: PositiveInt | None = None
    """Images on a device at a time. A smaller one saves memory by accumulating gradients."""
    mbstd_group: PositiveInt | None = None
    """Images in a minibatch standard deviation group. By default 4, or the batch if that is less."""
    lr: PositiveFloat | None = None
    """Learning rate of both networks. By default 0.002 from 1024 px, and 0.0025 below."""
    r1_gamma: NonNegativeFloat | None = None
    """Weight of the R1 penalty, and the first key to tune. By default 0.0002 × pixels / batch."""
    r1_interval: PositiveInt = 16
    """Steps between R1 penalties."""
    pl_weight: NonNegativeFloat = 2
    """Weight of the path length penalty; 0 turns it off."""
    pl_interval: PositiveInt = 4
    """Steps between path length penalties."""
    style_mixing: float = Field(default=0.9, ge=0, le=1)
    """Probability that a sample mixes the styles of two latents."""
    ema_kimg: PositiveFloat | None = None
    """Half-life of the generator's moving average, in thousands of images. By default batch × 10 / 32."""
    ema_rampup: PositiveFloat | None = 0.05
    """The half-life is at most this share of the images seen; null for no ramp-up."""
    precision: Precision = "auto"
    """Arithmetic of the four highest resolutions. auto is float32 on a CPU and half precision elsewhere."""
    remat: bool = False
    """Recompute activations in the backward pass, which takes more time and less memory."""
    deterministic: bool = False
    """Use only deterministic GPU kernels, which a bit-for-bit resume on a GPU needs."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps is not None and self.kimg is not None:
            raise ValueError(f"steps ({self.steps}) and kimg ({self.kimg:g}) both set the run's length. Keep one.")
        return self


class AugmentConfig(Section):
    """Augmentation of the discriminator's inputs."""

    mode: Literal["none"] = "none"
    """This version trains without augmentation."""


class CheckpointConfig(Section):
    """When and where to save. The last step is always saved."""

    every_steps: PositiveInt | None = None
    """Save at multiples of this step."""
    every_minutes: PositiveFloat | None = 10
    """Save when this long has passed since the last save."""
    keep: PositiveInt = 2
    """How many of the newest checkpoints stay."""
    keep_period: PositiveInt | None = None
    """Multiples of this step are saved, and stay for good."""
    background: bool = True
    """Write the file while training goes on."""
    dir: Location | None = None
    """A folder, or an s3:// or gs:// location. By default `checkpoints` in the run folder."""


class InitConfig(Section):
    """Where the first weights come from."""

    source: None = None
    """This version starts from random weights."""


class AdaptConfig(Section):
    """Few-shot adaptation."""

    enabled: bool = False
    """This version has no adaptation."""

    @model_validator(mode="after")
    def _unavailable(self) -> Self:
        if self.enabled:
            raise ValueError("This version has no few-shot adaptation. Set enabled to false.")
        return self


class LogConfig(Section):
    """What to report."""

    every_steps: PositiveInt = 10
    """Steps between lines of metrics.jsonl."""
    preview_steps: PositiveInt = 250
    """Steps between preview grids."""
    wandb: Literal["disabled"] = "disabled"
    """This version does not report to wandb."""


class DistributedConfig(Section):
    """Several hosts. This version uses the devices of one."""

    coordinator: None = None
    """Address of the first host."""
    processes: Literal[1] = 1
    """Number of hosts."""
    rank: Literal[0] = 0
    """This host's number."""


class Config(Section):
    """A training run."""

    run_dir: Location
    """The folder for checkpoints, previews and metrics. A run resumes from what it holds."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Decides the first weights, the order of the data and every random draw."""
    data: DataConfig
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    augment: AugmentConfig = AugmentConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    init: InitConfig = InitConfig()
    adapt: AdaptConfig = AdaptConfig()
    log: LogConfig = LogConfig()
    distributed: DistributedConfig = DistributedConfig()

    @field_validator("run_dir")
    @classmethod
    def _on_a_disk(cls, path: str) -> str:
        if "://" in path:
            raise ValueError(f"{path} is not a folder on a disk. To save to an object store, set checkpoint.dir.")
        return path
