"""The trainer's own step on random images, for timing it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from stylegan import parallel, runtime
from stylegan.config import Config, keys, load_config
from stylegan.config.derive import derive, fill
from stylegan.config.fast import ON_A_CPU, ON_ACCELERATORS, fast_defaults
from stylegan.data import Batch
from stylegan.features.backbone import RANDOM
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.from_config import step_config_of
from stylegan.gan.initialization import initial_state
from stylegan.gan.step import TrainingStep

EMA = "EMA"


def without_data(config: str, overrides: Mapping[str, Any], accelerators: int = 1) -> Config:
    """Load a preset or config file and derive its defaults without opening a data set.

    It assumes unlabelled RGB images at 256 px, unless the config sets the resolution or the channels. A backbone has
    random weights, unless `overrides` sets `feature_d.weights`. `accelerators` is 0 for a CPU.
    """
    unused = {"run_dir": "unused", "data.path": "unused", "feature_d.weights": RANDOM}
    given, devices = keys.values_of(load_config(config, {**unused, **overrides})), max(accelerators, 1)
    values = fill(given, {"data.resolution": 256, "data.channels": 3})
    if values["defaults"] == "fast":
        values = fill(values, fast_defaults(values, ON_ACCELERATORS if accelerators else ON_A_CPU, devices, images=0))
    return derive(keys.build(values), devices)


def random_batch(config: StepConfig) -> Batch:
    architecture, no_labels = config.architecture, np.zeros((config.batch, 3, 0), np.float32)
    shape = config.batch, architecture.height, architecture.width, architecture.channels
    return Batch(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), no_labels[:, 0], no_labels)


class Workload:
    """A training step with a new state and a random batch, for timing.

    It is a step of the recipe's last stage, and any augmentation runs at p = 0.5.
    """

    def __init__(self, settings: Config) -> None:
        self.config = step_config_of(settings, label_dim=0)
        self._step = TrainingStep(self.config, Hyperparameters.from_config(settings))
        self._batch, state = random_batch(self.config), initial_state(self.config, 0)
        self.state = parallel.replicate(state.replace(augment=state.augment | {"p": np.float32(0.5)}))
        self._step.start_at(0, late := max(phase.stage(self.config).start for phase in self._step.intervals))
        due = (phase for phase in self._step.intervals if late in phase.stage(self.config))
        self.intervals = {phase.name: self._step.intervals[phase] for phase in due} | {EMA: 1}

    def programs(self) -> list[runtime.Program]:
        return self._step.programs(self.state, self._batch)

    def take_step(self, step: int) -> None:
        self.state = self._step(self.state, self._batch, step)

    def phases(self) -> dict[str, Callable[[], None]]:
        """For each phase and the EMA update, by name, a function that queues it on the devices without waiting."""
        return {
            name: functools.partial(self._run, program, inputs)
            for name, (program, (_, *inputs)) in zip(self.intervals, self.programs(), strict=True)
        }

    def wait(self) -> None:
        jax.block_until_ready(self.state)

    def _run(self, program: Callable[..., Any], inputs: list[Any]) -> None:
        result = program(self.state, *inputs)
        self.state = result[0] if inputs else result
