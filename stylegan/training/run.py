"""The state of a running training, which the loop and the callbacks share."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import Any, cast

import jax

from stylegan import parallel
from stylegan.config import Config
from stylegan.config.schema import Precision
from stylegan.data import Dataset
from stylegan.gan.config import StepConfig
from stylegan.gan.state import State
from stylegan.inference.device_weights import DeviceWeights, shared_sampler
from stylegan.inference.generator import TrainedGenerator
from stylegan.inference.sampler import Sampler
from stylegan.training.callback_guard import Guard
from stylegan.training.callbacks import Callback
from stylegan.training.command import Command
from stylegan.training.interval import IntervalMeans
from stylegan.training.protection import Protection
from stylegan.training.run_dir import RunDir


class Clock:
    """Seconds of training, summed over all of a run's starts, and how many of them were spent waiting for saves."""

    def __init__(self, seconds: float = 0, seconds_saving: float = 0) -> None:
        self._zero, self.seconds_saving = time.monotonic() - seconds, seconds_saving

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._zero

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self._zero += time.monotonic() - started


@dataclasses.dataclass(eq=False)
class Run:
    """A run in progress. Callbacks may use `config`, `step`, `last_step`, `generator` and `request_stop`."""

    config: Config  # with every default resolved
    dataset: Dataset
    step_config: StepConfig
    dir: RunDir
    state: State  # Replicated from `on_start` on. Each step overwrites it.
    step: int
    last_step: int
    evaluation: dict[str, Any]  # what evaluating has found so far, which is saved beside the state
    custom_loss: str | None  # the name of a loss from Python
    run_id: str | None = None  # on host 0
    parent: dict[str, Any] | None = None  # on host 0, the run or network that this one began from
    changes: dict[str, tuple[Any, Any]] = dataclasses.field(default_factory=dict)  # of this start: old and new values
    protection: Protection = dataclasses.field(default_factory=Protection)  # on host 0
    command: Command = dataclasses.field(default_factory=Command)
    exit_status: int = 1  # of this start, once it is over
    clock: Clock = dataclasses.field(default_factory=Clock)
    interval: IntervalMeans = dataclasses.field(default_factory=IntervalMeans)  # on host 0
    guards: list[Guard] = dataclasses.field(default_factory=list)  # of the user's callbacks
    callbacks: list[Callback] = dataclasses.field(default_factory=list)  # the built-in ones
    stop_request: str | None = None

    def generator(self) -> TrainedGenerator:
        """A copy of the averaged generator as it is now, like one from `stylegan.load`."""
        entries = {"step": self.step, **self.descriptions(), **parallel.unreplicate(self.state.ema())}
        return TrainedGenerator(DeviceWeights(entries, cast(Precision, self.step_config.compute.precision)))

    def descriptions(self) -> dict[str, Any]:
        """The config, architecture and dataset entries that a checkpoint or snapshot needs to rebuild its generator."""
        info = self.dataset.info
        return {
            "config": self.config.model_dump(),
            "architecture": dataclasses.asdict(self.step_config.architecture),
            "dataset": info.to_dict(),
            **({} if info.label_sample is None else {"label_sample": info.label_sample}),
        }

    def request_stop(self, reason: str = "a callback") -> None:
        """Save after this step, and return from `train`. Several hosts may take a few more steps to agree."""
        self.stop_request = self.stop_request or reason

    @parallel.first_host_only
    def emit(self, hook: str, *arguments: Any, step: int | None = None) -> None:
        """Call the method named `hook` on every callback. User callbacks run first, so metrics they add are logged."""
        step = self.step if step is None else step
        for guard in self.guards:
            guard.call(hook, step, *arguments)
        for callback in self.callbacks:
            getattr(callback, hook)(step, *arguments)

    @property
    def sampler(self) -> Sampler:
        return shared_sampler(self.step_config.architecture, self.step_config.compute)

    @property
    def platform(self) -> str:
        """The devices, the precision and the version of JAX. A resume is bit for bit only if they are unchanged."""
        devices = f"{parallel.device_count()} × {jax.local_devices()[0].device_kind}"
        hosts = f" on {parallel.host_count()} hosts" if parallel.host_count() > 1 else ""
        return f"{devices}{hosts} in {self.step_config.compute.precision} with JAX {jax.__version__}"

    @property
    def evaluation_is_due(self) -> bool:
        settings = self.config.eval
        return evaluation_is_due(settings.every_steps, settings.copy_check, self.evaluation, self.step, self.last_step)

    @property
    def is_finished(self) -> bool:
        return self.step >= self.last_step and not self.evaluation_is_due


def evaluation_is_due(every: int | None, copy_check: bool, record: dict[str, Any], step: int, last_step: int) -> bool:
    """Whether an evaluation is scheduled for `step`, and `record`, the run's evaluation state, shows it not done."""
    is_periodic = every is not None and step % every == 0
    is_final = step >= last_step and (every is not None or copy_check)
    return (is_periodic or is_final) and step != record.get("step", 0)
