"""A recording of NVIDIA's implementation, in this project's names and layouts."""

import json
from pathlib import Path

import flax.traverse_util
import jax.numpy as jnp
import numpy as np

from stylegan.data import Batch
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.initialization import initial_state
from stylegan.gan.recipes.stylegan2 import RECIPE
from stylegan.gan.rng import Draws
from stylegan.networks.architecture import Architecture

BATCH = 8


def error(actual, expected):
    """Relative L2 distance."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class Recording:
    def __init__(self, name):
        self.arrays = dict(np.load(Path(__file__).with_name(f"{name}.npz")))
        self.spec = spec = json.loads(str(self["spec"]))
        self.architecture = Architecture(
            width=spec["resolution"],
            height=spec["resolution"],
            label_dim=spec["c_dim"],
            discriminator=spec["d_architecture"],
            **{k: spec[k] for k in ("channels", "z_dim", "w_dim", "mapping_layers", "channel_base", "channel_max")},
            conv_clamp=spec["conv_clamp"],
        )
        self.hyperparameters = Hyperparameters(np.uint32(0), *np.float32([spec["lr"], spec["lr"], spec["r1_gamma"]]))
        self.labels = (self["in/labels"][:, None] == np.arange(spec["c_dim"])).astype(np.float32)
        layers = ["b4.conv1"] + [f"b{block}.conv{n}" for block in self.architecture.blocks[1:] for n in (0, 1)]
        self.noise = [self[f"G/synthesis.{layer}.noise_const"][None] for layer in layers]
        # NVIDIA's groups are strided, and ours are consecutive. This order puts the same samples together.
        self.order = np.arange(BATCH).reshape(spec["mbstd_group"], -1).T.reshape(-1)

    def __getitem__(self, key):
        return self.arrays[key]

    def images(self, key):
        return self[key].transpose(0, 2, 3, 1)

    def parameters(self, prefix):
        axes = {4: (2, 3, 1, 0), 3: (1, 2, 0), 2: (1, 0)}
        flat = {
            key.removeprefix(prefix): value.transpose(axes.get(value.ndim))
            for key, value in self.arrays.items()
            if key.startswith(prefix) and not key.endswith(("noise_const", "w_avg"))
        }
        return flax.traverse_util.unflatten_dict(flat, sep=".")

    def config(self, compute, micro_batch=None):
        spec = self.spec
        return StepConfig(
            self.architecture, compute, RECIPE, batch=BATCH, micro_batch=micro_batch, mbstd_group=spec["mbstd_group"],
            r1_interval=16, pl_weight=2, pl_interval=4, style_mixing=0,
            ema_kimg=spec["ema_images"] / 1000, ema_rampup=None,
        )  # fmt: skip

    def state(self, config):
        state, params_G = initial_state(config, seed=0), self.parameters("G/")
        return state.replace(
            state_G=state.state_G.replace(params=params_G),
            state_D=state.state_D.replace(params=self.parameters("D/")),
            params_ema_G=params_G,
            w_avg=self["G/mapping.w_avg"],
            noise_const=self.noise,
        )

    def batch(self):
        """The recorded images lie between the grey levels, so these pixels are floats."""
        labels = self.labels[self.order]
        pixels = (self.images("in/real")[self.order] + 1) * 127.5
        return Batch(pixels, labels, np.stack([labels, self.labels, labels], axis=1))

    def draw(self, latents):
        """Recorded draws in place of random ones. `latents` is [steps, 3 phases, batch, z_dim]."""

        def recorded(config, seed, step, phase, indices, is_path_length):
            z = jnp.asarray(latents)[step, phase, indices if is_path_length else jnp.asarray(self.order)[indices]]
            direction = jnp.asarray(self.images("in/pl_noise"))[indices] if is_path_length else None
            return Draws(z, z, None, self.noise, direction)

        return recorded
