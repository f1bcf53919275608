"""Running the checks and timings of `stylegan doctor` in order, and printing each result."""

import dataclasses
import importlib.metadata
import platform
import re
import time
from typing import Any

import jax

from stylegan import hardware, parallel, runtime
from stylegan.config import Config
from stylegan.console import console
from stylegan.doctor import timing
from stylegan.doctor.agreement import LIMITS, check_agreement
from stylegan.doctor.half_precision import gradient_errors
from stylegan.doctor.resuming import differences_after_resume
from stylegan.doctor.workload import without_data
from stylegan.errors import StyleGANError

_PACKAGES = re.compile(r"stylegan2-flax|jax|jaxlib|jax.cuda.*|flax|optax|numpy|libtpu|nvidia.(cudnn|cublas|nccl).*")
_FOR_A_CPU = {"data.resolution": 32, "model.channel_base": 1024, "model.channel_max": 128, "train.batch": 16}
_IMAGES_AN_ACCELERATOR = 16
_MEMORY_ADVICE = "Time a smaller model with --config."


class Examination:
    """One run of `stylegan doctor`. `report` grows as it goes, so it keeps its findings if a later part fails."""

    def __init__(self, config: str | None, minutes: float) -> None:
        self._config, self._deadline = config, time.monotonic() + 60 * minutes
        self._settings = without_data(config, {}, 0) if config else None  # A bad one is refused before any work.
        self.problems: list[str] = []
        self.report: dict[str, Any] = {"problems": self.problems}

    def run(self) -> None:
        self._name_versions()
        self._check_resume()
        if (chosen := jax.config.values["jax_platforms"]) and "cpu" not in chosen:
            jax.config.update("jax_platforms", f"{chosen},cpu")  # for the values to compare with
        runtime.reuse_freed_memory()
        runtime.start(groups=self._groups())
        runtime.cache_compilations()
        self._name_devices()
        self._check_and_time()

    def _name_versions(self) -> None:
        installed = ((package.name, package.version) for package in importlib.metadata.distributions())
        versions = {name: version for name, version in sorted(installed) if _PACKAGES.fullmatch(name)}
        self.report["versions"] = versions = {"Python": platform.python_version(), **versions}
        self.report["system"] = platform.platform()
        console.print(", ".join(f"{name} {version}" for name, version in versions.items()))

    def _name_devices(self) -> None:
        devices, gpus = jax.local_devices(), hardware.nvidia_gpus()
        self.report["devices"] = [{"platform": device.platform, "kind": device.device_kind} for device in devices]
        self.report |= {"cores": runtime.cores(), "nvidia_gpus": [gpu._asdict() for gpu in gpus]}
        driver = f", NVIDIA's driver {gpus[0].driver}" if gpus else ""
        console.print(f"Devices: {len(devices)} × {devices[0].device_kind}, {runtime.cores()} cores{driver}")
        if problem := runtime.unused_accelerator():
            self._found(problem)

    def _check_resume(self) -> None:
        console.print("Training a small model twice, to check a resume.")
        self.report["exact_resume"] = False
        try:
            if differing := differences_after_resume():
                self._found(f"A resumed run differs from an unbroken one in {', '.join(differing)}.")
                return
        except StyleGANError as error:
            self._found(str(error))
            return
        self.report["exact_resume"] = True
        console.print("The resumed run ends in the same bits.")

    def _check_and_time(self) -> None:
        """Check and time the default formulation and precision, and then the others while there is time."""
        settings, waiting = self._timed_settings(), timing.choices()
        shape = {"resolution": settings.data.resolution, "batch": settings.train.batch}
        self.report |= {"workload": shape | settings.model.model_dump(), "agreement": [], "timings": []}
        # Half precision's limits are wide, so only float32 would show a small fault in the default formulation.
        first = list(dict.fromkeys([(waiting[0][0], "float32"), waiting[0]]))
        self._check(first)
        if (precision := waiting[0][1]) != "float32":
            self._check_real_scale(precision)
        longest = 0.0
        while waiting and (not longest or time.monotonic() + longest < self._deadline):
            started, choice = time.monotonic(), waiting.pop(0)
            try:
                if choice not in first:
                    self._check([choice])
                self._time(settings, *choice)
            except jax.errors.JaxRuntimeError as error:
                self._found(f"{', '.join(choice)} does not run here: {str(error).splitlines()[0]}")
            longest = max(longest, time.monotonic() - started)
        self.report["not_reached"] = [{"formulation": name, "precision": precision} for name, precision in waiting]
        if waiting:
            console.print(f"No time was left for {'; '.join(map(', '.join, waiting))}. Raise --minutes for those.")
        if timings := self.report["timings"]:
            best = max(timings, key=lambda result: result["images_a_second"])
            console.print("Fastest: --train.formulation {formulation} --train.precision {precision}".format(**best))

    def _check(self, choices: list[tuple[str, str]]) -> None:
        for result in check_agreement(choices):
            self.report["agreement"].append(dataclasses.asdict(result) | {"passed": result.passed})
            errors = ", ".join(f"{name} {error:.0e}" for name, error in result.errors.items())
            if result.passed:
                console.print(f"{result.formulation}, {result.precision}: agrees with the CPU. Errors: {errors}")
            else:
                self._found(f"{result.formulation}, {result.precision} does not agree with the CPU. Errors: {errors}")

    def _check_real_scale(self, precision: str) -> None:
        """Compare half-precision gradients with float32 ones, at a realistic resolution, batch size and R1 γ."""
        self.report["gradient_errors"] = found = {}
        models = {"": self._timed_settings()}
        if self._config != "fast":
            models["fast's "] = without_data("fast", {}, parallel.device_count())
        for prefix, settings in models.items():
            for phase, errors in gradient_errors(settings, [precision], images=4):
                found[prefix + phase] = error = errors[precision]
                say = self._found if error > LIMITS[precision][1] else console.print
                say(f"{prefix}{phase}: the gradient in {precision} is {error:.1%} from that in float32.")

    def _time(self, settings: Config, formulation: str, precision: str) -> None:
        try:
            with runtime.explaining_out_of_memory(_MEMORY_ADVICE):
                result = timing.time_phases(settings, formulation, precision)
        except StyleGANError as error:
            console.print(f"{formulation}, {precision}: not timed. {error}")
            return
        self.report["timings"].append(dataclasses.asdict(result))
        phases = ", ".join(f"{name} {value:.1f} ms" for name, value in result.milliseconds.items())
        console.print(f"{formulation}, {precision}: {result.images_a_second:.1f} images/s. {phases}")

    def _groups(self) -> int:
        train = (self._settings or without_data("auto", _FOR_A_CPU)).train
        assert train.batch and train.mbstd_group
        return train.batch // train.mbstd_group

    def _timed_settings(self) -> Config:
        if jax.default_backend() == "cpu":
            return self._settings or without_data("auto", _FOR_A_CPU)
        devices = parallel.device_count()
        batch = {} if self._config else {"train.batch": _IMAGES_AN_ACCELERATOR * devices}
        return without_data(self._config or "paper256", batch, devices)

    def _found(self, problem: str) -> None:
        self.problems.append(problem)
        console.print(problem, style="red")
