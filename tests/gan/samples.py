"""Inputs for a step or for one of its losses."""

import jax
import numpy as np

from stylegan.data import Batch
from stylegan.gan import rng as gan_rng
from stylegan.gan.recipe import MicroBatch
from tests.metrics import seeded
from tests.tiny import tiny_step

random_draws = jax.jit(gan_rng.random_draws, static_argnums=(0, 5))  # Otherwise each operation compiles by itself.


def batch_of(size, side=8):
    rng = np.random.default_rng(0)
    labels = np.eye(2, dtype=np.float32)[rng.integers(2, size=(size, 4))]
    return Batch(rng.integers(256, size=(size, side, side, 3), dtype=np.uint8), labels[:, 0], labels[:, 1:])


def timm_image():
    """45×56, so that odd sides are halved too."""
    return seeded.image("wide")[:, ::5, ::7][:, :45, :56].astype(np.float32)


def loss_of(config, phase):
    """A phase's loss and metrics for four samples, as a function of the state."""
    batch, hyperparameters = batch_of(4, config.architecture.width), tiny_step()[1]
    inputs = {"reals": batch.images, "labels": batch.labels, "fake_labels": batch.labels}

    @jax.jit
    def loss(state):
        def draw(indices):
            return random_draws(config, 0, state.step, phase.id, indices)

        return phase.loss(config, state, hyperparameters, MicroBatch(np.arange(4), np.ones(4), draw, inputs))

    return loss
