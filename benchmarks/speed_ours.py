"""This project's side of speed.py: the trainer's own programs, compiled with no cache."""

import json
import sys
import time
from typing import Any

import jax
import numpy as np
from speed_timing import report

from stylegan import runtime
from stylegan.doctor.workload import Workload, without_data
from stylegan.inference.sampler import Sampler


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
    runtime.start(groups=settings["batch"] // settings["mbstd_group"])
    workload = Workload(without_data("auto", overrides))
    started = time.perf_counter()
    runtime.compile_ahead(workload.programs())
    compile_seconds = time.perf_counter() - started
    sampler, device = Sampler(workload.config.architecture, workload.config.compute), jax.local_devices()[0]

    def sample() -> None:
        z = np.random.default_rng(0).standard_normal((settings["samples"], 512))
        sampler(workload.state.ema(), z, z[:, :0])

    report(
        settings,
        phases=workload.phases(),
        take_step=workload.take_step,
        sample=sample,
        wait=workload.wait,
        device_peak=None if device.platform == "cpu" else lambda: device.memory_stats()["peak_bytes_in_use"],
        compile_seconds=compile_seconds,
    )


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
