"""Measuring the error of half-precision gradients against float32, at a realistic resolution, batch size and R1 γ.

Small test networks cannot show this error: gradients underflow only where a loss is spread over many pixels and images.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from stylegan import parallel
from stylegan.config import Config
from stylegan.doctor.agreement import relative_error
from stylegan.doctor.workload import random_batch
from stylegan.gan import updates
from stylegan.gan.config import Hyperparameters
from stylegan.gan.from_config import step_config_of
from stylegan.gan.initialization import initial_state
from stylegan.gan.recipe import Phase


def gradient_errors(
    settings: Config, precisions: Sequence[str], images: int, phases: Sequence[str] | None = None
) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield each phase's name, and its gradient's error in each precision, relative to float32.

    It uses untrained networks on this host's first device. `images` is how many samples of the batch to compute. Each
    sample's loss is still divided by the full batch size, as in training.
    """
    config, numbers = step_config_of(settings, label_dim=0), Hyperparameters.from_config(settings)
    config = dataclasses.replace(config, mbstd_group=math.gcd(config.mbstd_group, images))
    state, batch = initial_state(config, seed=0), random_batch(config)
    labels = batch.labels[None, :images]
    inputs = {"reals": np.asarray(batch.images)[None, :images], "labels": labels, "fake_labels": labels}

    def gradient(phase: Phase, precision: str) -> np.ndarray:
        changed = dataclasses.replace(config, compute=dataclasses.replace(config.compute, precision=precision))
        program = parallel.on_one_device(functools.partial(updates.gradients, changed, phase), jax.local_devices()[0])
        return np.asarray(ravel_pytree(program(state, numbers, inputs)[0])[0])

    for phase in config.intervals:
        if phases is None or phase.name in phases:
            exact = gradient(phase, "float32")
            yield phase.name, {precision: relative_error(gradient(phase, precision), exact) for precision in precisions}
