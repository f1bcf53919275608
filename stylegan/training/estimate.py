"""How long a run will take here, known before anything large is compiled: its work, over the devices' measured rate.

Work is counted in multiply-adds of a large matrix product. The costs below are fitted to speeds measured on CPUs.
"""

import collections
import dataclasses
import functools
import logging
import math
import shlex
import time
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from stylegan import parallel
from stylegan.config import Config, keys
from stylegan.config.loading import FROM_PYTHON
from stylegan.gan.config import StepConfig
from stylegan.networks.architecture import Architecture

log = logging.getLogger(__name__)

_A_MULTIPLY_ADD, _AN_ACTIVATION = 1.5, 700  # in a convolution, and in all that comes between two of them
_A_BACKBONE_PIXEL = {"timm/resnet18.a1_in1k": 250_000, "timm/resnet50.a1_in1k": 710_000}  # in a step, with the heads
_A_WARPED_PIXEL = 60_000
# Through a network, for each image. A gradient counts one more for the inputs, and another for the weights.
_G_PASSES, _D_PASSES, _PATH_LENGTH_PASSES, _R1_PASSES = 4, 8, 4, 7
# An accelerator's matrix units are much further ahead of its memory, and a step is thousands of launches.
_ACCELERATOR_SHORTFALL, _ACCELERATOR_STEP_SECONDS = 3.5, 0.008
_COMPILING_SECONDS, _RECENT_SECONDS = 120, 90
_SLIGHT_WORK = 1e11  # less than a minute on any machine
_HOUR, _DAY = 3600, 86_400
_UNITS = {"year": 365 * _DAY, "day": _DAY, "hour": _HOUR, "minute": 60}
_OF_THE_PRESET = "data.resolution", "data.max_resolution", "data.channels", "data.mirror"


@dataclasses.dataclass(frozen=True)
class Estimate:
    steps: int
    seconds: float  # without compiling
    on_cpu: bool

    @classmethod
    def of(cls, config: StepConfig, steps: int) -> Self:
        on_cpu, work = jax.default_backend() == "cpu", steps * config.batch * work_per_image(config)
        if work < _SLIGHT_WORK:
            return cls(steps, 0, on_cpu)
        seconds = work / (_measured_rate(config.compute.precision) * parallel.host_count())
        if not on_cpu:
            seconds = max(seconds * _ACCELERATOR_SHORTFALL, steps * _ACCELERATOR_STEP_SECONDS)
        return cls(steps, seconds, on_cpu)

    def __str__(self) -> str:
        return f"about {duration(self.seconds + _COMPILING_SECONDS)} for {self.steps:,} steps on this machine"

    def warn_if_hopeless(self, config: Config, images_seen: int) -> None:
        """Beyond a day on a CPU or a month on accelerators, give a command that ends sooner."""
        if self.seconds < (_DAY if self.on_cpu else 30 * _DAY):
            return
        assert config.train.batch
        if config.defaults == "fast" or config.init.source or config.data.path == FROM_PYTHON:
            kimg = math.ceil((images_seen + self.steps * config.train.batch * 12 * _HOUR / self.seconds) / 1000)
            advice = f"To end in about 12 hours, add --train.kimg {kimg}. A lower data.resolution is far quicker."
        else:
            advice = f"For a far shorter run, sized to it, use this instead:\n  {_fast_command(config)}"
        lacking = ", which has no accelerator that JAX can use" if self.on_cpu else ""
        log.warning("This run would take %s on this machine%s. %s", f"about {duration(self.seconds)}", lacking, advice)


class RecentPace:
    """The speed of the last minute or two of a run, from its steps and the seconds at which they ended."""

    def __init__(self, step: int, seconds: float) -> None:
        self._marks = collections.deque([(step, seconds)])

    def add(self, step: int, seconds: float) -> None:
        self._marks.append((step, seconds))
        while self._marks[1][1] < seconds - _RECENT_SECONDS:
            self._marks.popleft()

    def seconds_for(self, steps: int) -> float:
        (first_step, first_seconds), (step, seconds) = self._marks[0], self._marks[-1]
        return steps * (seconds - first_seconds) / (step - first_step)


def work_per_image(config: StepConfig) -> float:
    architecture, features = config.architecture, config.feature_d
    of_G = _G_PASSES + bool(config.pl_weight) * _PATH_LENGTH_PASSES / config.pl_interval
    of_D = _D_PASSES + config.uses_r1 * _R1_PASSES / config.r1_interval
    # Reconstruction's two losses share a pass through the generator, the discriminator and the backbone.
    shared = config.reconstructs
    of_G, of_D, of_backbone = of_G - shared, of_D - shared, 1 - shared / 4
    work = of_G * _one_pass(architecture, architecture.features) + of_D * _one_pass(
        architecture, architecture.d_features
    )
    if {"blit", "geometry"} & set(config.augment_groups):
        work += _A_WARPED_PIXEL * architecture.width * architecture.height
    if features.enabled and features.resolution:
        work += of_backbone * _A_BACKBONE_PIXEL[features.backbone] * features.resolution**2
    return work


def duration(seconds: float) -> str:
    """In words, rounded up in the largest unit of which there are two."""
    name, size = next(((name, size) for name, size in _UNITS.items() if seconds >= 2 * size), ("minute", 60))
    count = max(math.ceil(seconds / size), 1)
    return f"{count:,} {name}{'s' * (count > 1)}"


def _one_pass(architecture: Architecture, features: Callable[[int], int]) -> float:
    """Forward through a network with so many channels in each block."""
    work = 0.0
    for block in architecture.blocks:
        pixels, channels = math.prod(architecture.grid(block)), features(block)
        inputs = channels + features(block // 2) / 4  # The resampling convolution has a quarter's pixels.
        work += pixels * channels * (9 * inputs * _A_MULTIPLY_ADD + 2 * _AN_ACTIVATION)
    return work


@functools.cache
def _measured_rate(precision: str) -> float:
    """Multiply-adds a second on all of this host's devices together, timed for a third of a second."""
    on_cpu, devices = jax.default_backend() == "cpu", parallel.local_device_count()
    side, dtype = (512, "float32") if on_cpu else (4096, precision)
    square = parallel.on_local_devices(lambda x: x @ x / side)
    x = jax.block_until_ready(square(np.ones((devices, side, side), jnp.dtype(dtype))))
    x = jax.block_until_ready(square(x))
    started, products = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < 1 / 3:
        x, products = jax.block_until_ready(square(x)), products + devices
    return products * side**3 / seconds


def _fast_command(config: Config) -> str:
    """With the keys that say how to read the images."""
    flags = {"config": "fast", "run_dir": f"{config.run_dir.rstrip('/')}-fast"}
    for key, value in keys.values_of(config).items():
        is_derived = key in _OF_THE_PRESET or (key == "data.labels" and value)
        if key.startswith("data.") and not is_derived and value != keys.KEYS[key].default:
            flags[key] = keys.shown(value)
    return shlex.join(["stylegan", "train", *(word for key, value in flags.items() for word in (f"--{key}", value))])
