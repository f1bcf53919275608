"""Networks of any shape, with random weights."""

import dataclasses
from pathlib import Path

import jax
import numpy as np

from stylegan.checkpoint import Checkpointer, read_checkpoint
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.convolution import Convolutions
from stylegan.networks.generator import Generator
from stylegan.networks.initial import declared_values, initial_parameters

TRAINED = Path(__file__).parents[1] / "fixtures" / "format1" / "run"  # 8×8 RGB, with the classes daisy and rose


def save_untrained(folder, class_names=(), **fields):
    architecture = dataclasses.replace(Architecture(**read_checkpoint(TRAINED)["architecture"]), **fields)
    rng = np.random.default_rng(0)
    noise = [rng.standard_normal((1, *shape), np.float32) for shape in architecture.noise_shapes]
    inputs = np.zeros((1, architecture.z_dim)), np.zeros((1, architecture.label_dim)), noise
    init = jax.jit(lambda: Generator(architecture, Compute(Convolutions())).init(jax.random.key(0), *inputs))
    declared = jax.tree.map(np.array, jax.jit(lambda: declared_values(init()))())
    params = initial_parameters(jax.eval_shape(init)["params"], declared, rng)
    for block in params["synthesis"].values():  # Let the noise show, and keep most pixels within range.
        block["conv1"]["noise_strength"] += 0.1
        block["torgb"]["weight"] *= 0.25
    entries = {"params_ema_G": params, "w_avg": np.zeros(architecture.w_dim, np.float32), "noise_const": noise}
    with Checkpointer(folder) as checkpointer:
        checkpointer.save(
            0,
            entries | {"architecture": dataclasses.asdict(architecture), "dataset": {"class_names": list(class_names)}},
        )
    return folder
