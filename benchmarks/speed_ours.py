"""This project's side of speed.py: the trainer's own programs, compiled with no cache."""

import dataclasses
import functools
import json
import sys
import time
from typing import Any

import jax
import numpy as np
from speed_timing import report

from stylegan import load_config, parallel, runtime
from stylegan.config.derive import derive
from stylegan.data import Batch
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.initialization import initial_state
from stylegan.gan.step import TrainingStep
from stylegan.inference.sampler import Sampler
from stylegan.networks.compute import Compute
from stylegan.networks.convolution import Convolutions


def main(settings: dict[str, Any]) -> None:
    size, side = settings["batch"], settings["resolution"]
    overrides = {
        "run_dir": "unused",
        "data": {"path": "unused", "resolution": side, "channels": 3},
        "model": {key: settings[key] for key in ("channel_base", "channel_max")},
        "train": {"batch": size, "precision": "auto" if settings["half"] else "float32"},
        "augment": {"mode": "ada" if settings["ada"] else "none"},
    }
    runtime.reuse_freed_memory()
    runtime.start(groups=size // 4)
    settled = derive(load_config("auto", overrides), accelerators=1)
    config = StepConfig.from_config(settled, label_dim=0)
    if settings["plain"]:
        config = dataclasses.replace(config, compute=Compute(Convolutions(), config.compute.precision))
    rng = np.random.default_rng(0)
    no_labels = np.zeros((size, 3, 0), np.float32)
    batch = Batch(rng.integers(256, size=(size, side, side, 3), dtype=np.uint8), no_labels[:, 0], no_labels)
    state = initial_state(config, seed=0)
    state = parallel.replicate(state.replace(augment=state.augment | {"p": np.float32(0.5)}))
    take_step = TrainingStep(config, Hyperparameters.from_config(settled))
    programs = take_step.programs(state, batch)
    started = time.perf_counter()
    runtime.compile_ahead(programs)
    compile_seconds = time.perf_counter() - started

    def run(program: Any, inputs: list[Any]) -> None:
        nonlocal state
        result = jax.block_until_ready(program(state, *inputs))
        state = result[0] if inputs else result

    def sample() -> None:
        z = rng.standard_normal((settings["samples"], 512))
        sampler(state.ema(), z, z[:, :0])

    sampler = Sampler(config.architecture, config.compute)
    names = [phase.name for phase in take_step.intervals] + ["average"]
    jobs = {
        name: functools.partial(run, program, inputs)
        for name, (program, (_, *inputs)) in zip(names, programs, strict=True)
    }
    statistics = jax.local_devices()[0].memory_stats
    report(
        {**jobs, "sampling": sample},
        settings["repeats"],
        compile_seconds,
        lambda: (statistics() or {}).get("peak_bytes_in_use"),
    )


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
