"""The trainer's own step on random images, for timing it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from stylegan import parallel, runtime
from stylegan.config import Config, load_config
from stylegan.config.derive import derive
from stylegan.data import Batch
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.initialization import initial_state
from stylegan.gan.step import TrainingStep

EMA = "EMA"


def without_data(config: str, overrides: Mapping[str, Any], accelerators: int = 1) -> Config:
    """A preset or a file, with defaults derived as for unlabelled images. Those are RGB at 256 px unless it says."""
    given = load_config(config, {"run_dir": "unused", "data.path": "unused", **overrides})
    shape = {"resolution": given.data.resolution or 256, "channels": given.data.channels or 3}
    return derive(given.model_copy(update={"data": given.data.model_copy(update=shape)}), accelerators)


def random_batch(config: StepConfig) -> Batch:
    architecture, no_labels = config.architecture, np.zeros((config.batch, 3, 0), np.float32)
    shape = config.batch, architecture.height, architecture.width, architecture.channels
    return Batch(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), no_labels[:, 0], no_labels)


class Workload:
    """If the config augments, it does so at p = 0.5."""

    def __init__(self, settings: Config) -> None:
        self.config = StepConfig.from_config(settings, label_dim=0)
        self._step = TrainingStep(self.config, Hyperparameters.from_config(settings))
        self._batch, state = random_batch(self.config), initial_state(self.config, seed=0)
        self.state = parallel.replicate(state.replace(augment=state.augment | {"p": np.float32(0.5)}))
        self.intervals = {phase.name: interval for phase, interval in self._step.intervals.items()} | {EMA: 1}

    def programs(self) -> list[runtime.Program]:
        return self._step.programs(self.state, self._batch)

    def take_step(self, step: int) -> None:
        self.state = self._step(self.state, self._batch, step)

    def phases(self) -> dict[str, Callable[[], None]]:
        """A function that starts each phase, and the EMA's update, by the names in `intervals`."""
        return {
            name: functools.partial(self._run, program, inputs)
            for name, (program, (_, *inputs)) in zip(self.intervals, self.programs(), strict=True)
        }

    def wait(self) -> None:
        jax.block_until_ready(self.state)

    def _run(self, program: Callable[..., Any], inputs: list[Any]) -> None:
        result = program(self.state, *inputs)
        self.state = result[0] if inputs else result
