"""This project's side of speed.py: the trainer's own programs, compiled with no cache."""

import json
import sys
import time
import timeit
from typing import Any

import jax
import numpy as np
from speed_timing import report

from stylegan import runtime
from stylegan.config import keys
from stylegan.doctor.workload import Workload, without_data
from stylegan.inference.sampler import Sampler

_SIDE = 1024  # of the matrices that measure the machine's rate


def product_seconds(workload: Workload) -> float:
    """How long a step's arithmetic would take at the rate of a large matrix product."""
    square, x = jax.jit(lambda x: x @ x), jax.numpy.ones((_SIDE, _SIDE))
    rate = 2 * _SIDE**3 / min(timeit.repeat(lambda: square(x).block_until_ready(), number=1, repeat=20))
    counts = (program.lower(*arguments).cost_analysis()["flops"] for program, arguments in workload.programs())
    shares = (count / interval for count, interval in zip(counts, workload.intervals.values(), strict=True))
    return sum(shares) * jax.device_count() / rate


def main(settings: dict[str, Any]) -> None:
    overrides = {
        "data.resolution": settings["resolution"],
        "model": {key: settings[key] for key in ("mapping_layers", "channel_base", "channel_max")},
        "train": {key: settings[key] for key in ("batch", "mbstd_group")},
        "train.micro_batch": settings["micro_batch"] if settings["micro_batch"] < settings["batch"] else None,
        "train.precision": "auto" if settings["half"] else "float32",
        "train.formulation": "plain" if settings["plain"] else settings["formulation"],
        "augment.mode": "ada" if settings["ada"] else "none",
    }
    runtime.reuse_freed_memory()
    is_fast = settings["name"] == "fast"
    if is_fast and hasattr(runtime, "compile_sooner"):  # An earlier checkout may lack it.
        runtime.compile_sooner()
    runtime.start(groups=1 if is_fast else settings["batch"] // settings["mbstd_group"])
    if is_fast:  # Every checkout gets the same model, also one that lacks a key because it had no other value.
        widths = dict.fromkeys(("model.z_dim", "model.w_dim", "feature_d.width"), 64)
        overrides |= {"augment.mode": "ada"} | {key: width for key, width in widths.items() if key in keys.KEYS}
    workload = Workload(without_data("fast" if is_fast else "auto", overrides, accelerators=0))
    started = time.perf_counter()
    runtime.compile_ahead(workload.programs())
    compile_seconds = time.perf_counter() - started
    sampler, device = Sampler(workload.config.architecture, workload.config.compute), jax.local_devices()[0]

    def sample() -> None:
        z = np.random.default_rng(0).standard_normal((settings["samples"], workload.config.architecture.z_dim))
        sampler(workload.state.ema(), z, z[:, :0])

    report(
        settings,
        phases=workload.phases(),
        take_step=workload.take_step,
        sample=sample,
        wait=workload.wait,
        device_peak=None if device.platform == "cpu" else lambda: device.memory_stats()["peak_bytes_in_use"],
        compile_seconds=compile_seconds,
        product_seconds=product_seconds(workload) if device.platform == "cpu" else 0,
    )


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
