"""Estimating how long a run will take: roughly before compiling, and later from its measured training speed.

The rough estimate divides the multiply-adds of the networks' convolutions by this machine's measured rate.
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

# Passes through each network for one image of a step. A gradient counts as two more: for the inputs and the weights.
_G_PASSES, _D_PASSES = 4, 8
_MEMORY_CHANNELS = 100  # Moving a layer's activations costs about as much as this many more input channels would.
_ACCELERATOR_SHORTFALL = 3.5  # An accelerator's matrix units are much further ahead of its memory.
_LEAST_STEP_SECONDS = 0.008  # However small the networks, a step launches thousands of operations.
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
    def of(cls, config: StepConfig, steps: int, images_seen: int = 0) -> Self:
        on_cpu = jax.default_backend() == "cpu"
        work = ordinary_steps(config, steps, images_seen) * config.batch * work_per_image(config.architecture.coarse)
        if work < _SLIGHT_WORK:
            return cls(steps, 0, on_cpu)
        seconds = work / (_measured_rate(config.compute.precision) * parallel.host_count())
        return cls(steps, max(seconds * (1 if on_cpu else _ACCELERATOR_SHORTFALL), steps * _LEAST_STEP_SECONDS), on_cpu)

    def __str__(self) -> str:
        return f"about {duration(self.seconds + _COMPILING_SECONDS)} for {self.steps:,} steps on this machine"

    def warn_if_hopeless(self, config: Config, images_seen: int) -> None:
        """Warn if the run would take over a day on a CPU or a month on accelerators, and say how to shorten it."""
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
    """Estimates the time left from the run's speed over the last minute or two."""

    def __init__(self, step: float, seconds: float) -> None:
        self._marks = collections.deque([(step, seconds)])

    def add(self, step: float, seconds: float) -> None:
        self._marks.append((step, seconds))
        while self._marks[1][1] < seconds - _RECENT_SECONDS:
            self._marks.popleft()

    def seconds_for(self, steps: float) -> float:
        (first_step, first_seconds), (step, seconds) = self._marks[0], self._marks[-1]
        return steps * (seconds - first_seconds) / (step - first_step)


def ordinary_steps(config: StepConfig, steps: int, images_seen: int) -> float:
    """How many ordinary steps take as long as the `steps` after `images_seen`. Some may be in a slower stage."""
    end = images_seen + steps * config.batch
    stages = ((phase.extra_work, phase.stage(config)) for phase in config.intervals)
    extra = sum(work * len(range(max(stage.start, images_seen), min(stage.stop, end))) for work, stage in stages)
    return steps + extra / config.batch


def work_per_image(architecture: Architecture) -> float:
    """The estimated multiply-adds that a training step spends on one image, in both networks."""
    of_G, of_D = (_one_pass(architecture, features) for features in (architecture.features, architecture.d_features))
    return _G_PASSES * of_G + _D_PASSES * of_D


def duration(seconds: float) -> str:
    """Format a duration as words, such as "3 hours". It is rounded up, in the largest unit that fits at least twice."""
    name, size = next(((name, size) for name, size in _UNITS.items() if seconds >= 2 * size), ("minute", 60))
    count = max(math.ceil(seconds / size), 1)
    return f"{count:,} {name}{'s' * (count > 1)}"


def _one_pass(architecture: Architecture, features: Callable[[int], int]) -> float:
    """The multiply-adds of one forward pass through a network whose blocks have `features` channels."""
    work = 0.0
    for block in architecture.blocks:
        pixels, channels = math.prod(architecture.grid(block)), features(block)
        inputs = channels + features(block // 2) / 4  # The resampling layer has 1/4 of the pixels.
        work += pixels * channels * 9 * (inputs + _MEMORY_CHANNELS)
    return work


@functools.cache
def _measured_rate(precision: str) -> float:
    """Measure the total multiply-adds per second of this host's devices, by timing matrix products for 1/3 s."""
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
    """The command that trains the `fast` preset on the same images, with the same data settings."""
    flags = {"config": "fast", "run_dir": f"{config.run_dir.rstrip('/')}-fast"}
    for key, value in keys.values_of(config).items():
        is_derived = key in _OF_THE_PRESET or (key == "data.labels" and value)
        if key.startswith("data.") and not is_derived and value != keys.KEYS[key].default:
            flags[key] = keys.shown(value)
    return shlex.join(["stylegan", "train", *(word for key, value in flags.items() for word in (f"--{key}", value))])
