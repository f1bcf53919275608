"""A whole training step, as the host drives it: which phases run, on which data."""

import functools
import math

import jax
import numpy as np

from stylegan import parallel
from stylegan.data import Batch
from stylegan.runtime import Program
from stylegan.training.draws import Draw, Phase, random_draws
from stylegan.training.phases import Phases
from stylegan.training.recipe import Recipe
from stylegan.training.state import State


class TrainingStep:
    """Each phase is one compiled program, which overwrites the replicated state in place."""

    def __init__(self, recipe: Recipe, draw: Draw = random_draws) -> None:
        self._recipe = recipe
        phases = Phases(recipe, draw)
        self._intervals = phases.intervals
        self._updates = {
            phase: parallel.on_devices(functools.partial(phases.update, phase), donate=(0,))
            for phase in self._intervals
        }
        self._finish = parallel.on_devices(phases.finish, donate=(0,))

    def __call__(self, state: State, batch: Batch, step: int) -> State:
        """Take the step after `step` finished ones. `state` cannot be read afterward."""
        finite = {}
        for phase, interval in self._intervals.items():
            if step % interval == 0:
                state, finite[phase] = self._updates[phase](state, self.inputs(phase, batch))
        state = self._finish(state)
        # The devices still have the later phases to work on, and the host is never more than a step ahead of them.
        jax.block_until_ready(finite[Phase.GENERATOR])
        return state

    @property
    def places(self) -> np.ndarray:
        """The samples of each batch that this host loads."""
        return parallel.own_places(*self._rounds_and_size(Phase.DISCRIMINATOR))

    def inputs(self, phase: Phase, batch: Batch) -> dict[str, np.ndarray]:
        """What a phase needs of the batch, as [devices, rounds, size, ...]."""
        rounds, size = self._rounds_and_size(phase)
        inputs: dict[str, np.ndarray] = {} if phase.trains_G else {"reals": batch.images, "labels": batch.labels}
        if phase != Phase.R1:
            inputs["fake_labels"] = batch.fake_labels[parallel.own_places(rounds, size), phase]
        return parallel.shard(inputs, rounds)

    def programs(self, state: State, batch: Batch) -> list[Program]:
        """Every compiled function of a step, for compiling ahead of time on batches like this one."""
        updates = [(update, (state, self.inputs(phase, batch))) for phase, update in self._updates.items()]
        return [*updates, (self._finish, (state,))]

    def _rounds_and_size(self, phase: Phase) -> tuple[int, int]:
        recipe, devices = self._recipe, parallel.device_count()
        size, count = min(recipe.micro_batch or recipe.batch, recipe.batch // devices), recipe.batch
        if phase == Phase.PATH_LENGTH:
            size, count = math.ceil(size / 2), recipe.pl_batch
        return math.ceil(count / (size * devices)), size
