"""A whole training step, as the host drives it: which phases run, on which data."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from stylegan import parallel
from stylegan.data import Batch
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.phases import DISCRIMINATOR, Phase, intervals
from stylegan.gan.rng import random_draws
from stylegan.gan.state import State
from stylegan.gan.updates import Draw, finish, update
from stylegan.runtime import Program


class TrainingStep:
    """Each phase is one compiled program, which overwrites the replicated state in place."""

    def __init__(self, config: StepConfig, hyperparameters: Hyperparameters, draw: Draw = random_draws) -> None:
        self.config, self.intervals = config, intervals(config)
        self.hyperparameters = parallel.replicate(hyperparameters)
        self._updates, self._finish = _on_devices(config, tuple(self.intervals), draw)

    def __call__(self, state: State, batch: Batch, step: int) -> State:
        """Take the step after `step` finished ones. `state` cannot be read afterward."""
        finite = []
        for phase, interval in self.intervals.items():
            if step % interval == 0:
                state, is_finite = self._updates[phase](state, self.hyperparameters, self.inputs(phase, batch))
                finite.append(is_finite)
        state = self._finish(state)
        # The devices still have the later phases to work on, and the host is never more than a step ahead of them.
        jax.block_until_ready(finite[0])
        return state

    @property
    def host_indices(self) -> np.ndarray:
        """The samples of each batch that this host loads."""
        return parallel.host_indices(*self._accumulation(DISCRIMINATOR))

    def inputs(self, phase: Phase, batch: Batch) -> dict[str, np.ndarray]:
        """What a phase needs of the batch, as [devices, accumulation steps, micro-batch, ...]."""
        steps, size = self._accumulation(phase)
        inputs: dict[str, np.ndarray] = {}
        if phase.needs_reals(self.config):
            inputs |= {"reals": batch.images, "labels": batch.labels}
        if phase.needs_fake_labels:
            column = phase.id % batch.fake_labels.shape[1]
            inputs["fake_labels"] = batch.fake_labels[parallel.host_indices(steps, size), column]
        return parallel.shard(inputs, steps)

    def programs(self, state: State, batch: Batch) -> list[Program]:
        """Every compiled function of a step, for compiling ahead of time on batches like this one."""
        updates = [
            (program, (state, self.hyperparameters, self.inputs(phase, batch)))
            for phase, program in self._updates.items()
        ]
        return [*updates, (self._finish, (state,))]

    def _accumulation(self, phase: Phase) -> tuple[int, int]:
        """The number of micro-batches on a device, and their size."""
        config, devices = self.config, parallel.device_count()
        size = math.ceil(min(config.micro_batch or config.batch, config.batch // devices) / phase.batch_shrink)
        return math.ceil(phase.batch(config) / (size * devices)), size


@functools.lru_cache(maxsize=16)
def _on_devices(
    config: StepConfig, phases: tuple[Phase, ...], draw: Draw
) -> tuple[dict[Phase, Callable[..., Any]], Callable[..., Any]]:
    """Cached, so that the runs of a sweep in one process are not even traced again."""
    compiled = functools.partial(parallel.on_devices, donate=(0,), deterministic=config.deterministic)
    updates = {phase: compiled(functools.partial(update, config, phase, draw=draw)) for phase in phases}
    return updates, compiled(functools.partial(finish, config))
