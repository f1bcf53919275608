"""Timing each phase of a training step, in each formulation and precision."""

import dataclasses
import time
from collections.abc import Callable

import jax

from stylegan import runtime
from stylegan.config import Config
from stylegan.doctor.workload import Workload
from stylegan.networks.compute import FORMULATIONS, fastest_precision, usual_formulation

PRECISIONS = "float32", "bfloat16", "float16"
_SECONDS_A_PHASE = 0.3


@dataclasses.dataclass(frozen=True)
class Timing:
    formulation: str
    precision: str
    milliseconds: dict[str, float]  # of each phase
    images_a_second: float
    compile_seconds: float


def choices() -> list[tuple[str, str]]:
    """The (formulation, precision) pairs to time on this device: first the default, then those most like it."""
    device = jax.local_devices()[0]
    usual = usual_formulation(device), fastest_precision(device)
    formulations = ["winograd", "plain"] if device.platform == "cpu" else [f for f in FORMULATIONS if f != "winograd"]
    pairs = [(formulation, precision) for precision in PRECISIONS for formulation in formulations]
    return sorted(pairs, key=lambda pair: (pair[1] != usual[1], pair[0] != usual[0], pair[0] == "plain"))


def time_phases(settings: Config, formulation: str, precision: str) -> Timing:
    train = settings.train.model_copy(update={"formulation": formulation, "precision": precision})
    workload = Workload(settings.model_copy(update={"train": train}))
    started = time.perf_counter()
    runtime.compile_ahead(workload.programs())
    compile_seconds = time.perf_counter() - started
    seconds = {name: _seconds(phase, workload.wait) for name, phase in workload.phases().items()}
    step = sum(seconds[name] / interval for name, interval in workload.intervals.items())
    milliseconds = {name: 1000 * value for name, value in seconds.items()}
    return Timing(formulation, precision, milliseconds, workload.config.batch / step, compile_seconds)


def _seconds(start: Callable[[], None], wait: Callable[[], None]) -> float:
    """The mean seconds per call of `start`, which queues work on the devices.

    As in training, the calls are queued back to back. `wait` blocks until they have all finished.
    """

    def mean_of(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            start()
        wait()
        return (time.perf_counter() - started) / calls

    mean_of(1)  # The first call loads the kernels.
    once = mean_of(1)
    return mean_of(calls) if (calls := int(_SECONDS_A_PHASE / once)) > 1 else once
