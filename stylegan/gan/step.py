"""The host's side of a training step: it chooses which phases run, and gives each its data."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from stylegan import parallel
from stylegan.data import Batch
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.recipe import Phase
from stylegan.gan.rng import random_draws
from stylegan.gan.state import State
from stylegan.gan.updates import Draw, finish, update
from stylegan.runtime import Program


class TrainingStep:
    """The compiled training step. Each phase is one program, which updates the replicated state in place."""

    def __init__(self, config: StepConfig, hyperparameters: Hyperparameters, draw: Draw = random_draws) -> None:
        self.config, self.intervals = config, config.intervals
        self.hyperparameters = parallel.replicate(hyperparameters)
        self._updates, self._finish = _on_devices(config, draw)
        self._latest: Any = None  # a result of the latest update, to wait for
        self._start = 0, 0

    def start_at(self, step: int, images_seen: int) -> None:
        """Say where a resumed run stands, so that the host can tell each step's stage without asking the devices."""
        self._start = step, images_seen

    def __call__(self, state: State, batch: Batch, step: int) -> State:
        """Run one training step.

        `step` is the number of steps already finished. `state` is donated, so do not use it afterward.
        """
        of_the_step_before, (first_step, first_images) = self._latest, self._start
        images_seen = first_images + (step - first_step) * self.config.batch
        for phase, interval in self.intervals.items():
            if step % interval == 0 and images_seen in phase.stage(self.config):
                state, self._latest = self._updates[phase](state, self.hyperparameters, self.inputs(phase, batch))
        state = self._finish(state)
        # Wait for the previous step only, so that the host prepares the next batch while the devices run this one.
        jax.block_until_ready(of_the_step_before)
        return state

    @property
    def host_indices(self) -> np.ndarray:
        """The indices in the global batch of the samples that this host loads."""
        return parallel.host_indices(*self._accumulation())

    def inputs(self, phase: Phase, batch: Batch) -> dict[str, np.ndarray]:
        """The images and labels of `batch` that `phase` needs, as [devices, accumulation steps, micro-batch, ...]."""
        steps, size = self._accumulation(phase.batch_shrink)
        inputs: dict[str, np.ndarray] = {}
        if phase.needs_reals(self.config):
            inputs |= {"reals": batch.images, "labels": batch.labels}
        if phase.needs_fake_labels:
            column = phase.id % batch.fake_labels.shape[1]
            inputs["fake_labels"] = batch.fake_labels[parallel.host_indices(steps, size), column]
        return parallel.shard(inputs, steps)

    def programs(self, state: State, batch: Batch) -> list[Program]:
        """The programs of this stage and later ones, with example arguments, for compiling ahead of time."""
        updates = [
            (program, (state, self.hyperparameters, self.inputs(phase, batch)))
            for phase, program in self._updates.items()
            if self._start[1] < phase.stage(self.config).stop
        ]
        return [*updates, (self._finish, (state,))]

    def _accumulation(self, shrink: int = 1) -> tuple[int, int]:
        """The number of micro-batches on a device, and their size, when the batch size is divided by `shrink`."""
        config, devices = self.config, parallel.device_count()
        size = math.ceil(min(config.micro_batch or config.batch, config.batch // devices) / shrink)
        return math.ceil(max(config.batch // shrink, 1) / (size * devices)), size


@functools.lru_cache(maxsize=16)
def _on_devices(config: StepConfig, draw: Draw) -> tuple[dict[Phase, Callable[..., Any]], Callable[..., Any]]:
    """Build the step's programs: an update for each phase, and `finish`.

    They are cached, so that the runs of a sweep in one process need no new tracing.
    """
    compiled = functools.partial(parallel.on_devices, donate=(0,), deterministic=config.deterministic)
    updates = {phase: compiled(functools.partial(update, config, phase, draw=draw)) for phase in config.intervals}
    return updates, compiled(functools.partial(finish, config))
