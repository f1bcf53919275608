"""A trainer with a fake step, previews and feature network, for tests of what happens around them. All else is real.

`python -m tests.fake FLAGS` is `train.py FLAGS` with the fake step, and `faking()` does the same in this process.
"""

import contextlib
import functools
import sys
import time
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from stylegan import parallel
from stylegan.cli import main
from stylegan.gan.recipes.stylegan2 import DISCRIMINATOR
from stylegan.gan.step import TrainingStep
from stylegan.inference.generator_scorer import Scorer
from stylegan.metrics import set_scorer
from stylegan.training import evaluating, trainer
from stylegan.training.preview import Preview
from tests.metrics import cheap

STEP_SECONDS = 0.005  # so that a test can act between two steps, and an endless run does not fill the disk


class FakeStep(TrainingStep):
    """Every weight and metric follows from the seed, the learning rate and all batches so far, as in a real run.

    A learning rate above 1 blows the metrics up.
    """

    def __call__(self, state, batch, step):
        time.sleep(STEP_SECONDS)
        ((program, arguments),) = self.programs(state, batch)
        return jax.block_until_ready(program(*arguments))

    def programs(self, state, batch):
        inputs = self.inputs(DISCRIMINATOR, batch)["reals"]
        return [(_program(self.config.batch), (state, self.hyperparameters, inputs))]


@functools.cache
def _program(batch):
    def step(state, hyperparameters, reals):
        pixels = parallel.total(reals.astype(jnp.uint32).sum()) + hyperparameters.seed
        wander = (state.pl_mean + (pixels % 97 + 1) / 101) % 1
        params = jax.tree.map(lambda leaf: leaf, state.state_G.params)
        params["synthesis"]["b4"]["const"] += hyperparameters.lr_G * wander
        return state.replace(
            step=state.step + 1,
            images_seen=state.images_seen + batch,
            state_G=state.state_G.replace(params=params),
            params_ema_G=params,
            pl_mean=wander,
            statistics=dict.fromkeys(state.statistics, (1 + wander / 4) * jnp.where(hyperparameters.lr_G > 1, 1e5, 1)),
        )

    return parallel.on_devices(step, donate=(0,))


class FakePreview(Preview):
    def programs(self):
        return []

    def _fakes(self):
        return np.random.default_rng(self.run.step).integers(0, 256, self.reals.shape, np.uint8)

    def _augmented(self):
        return self.reals[:, ::-1]


class SlowScorer(Scorer):
    """It takes a second, so that a test can signal a process in the middle of an evaluation."""

    def score(self, weights, check):
        for _ in range(20):
            time.sleep(0.05)
            check()
        return super().score(weights, check)


@contextlib.contextmanager
def faking(step=FakeStep):
    with mock.patch.multiple(trainer, TrainingStep=step, Preview=FakePreview), cheap_features():
        yield


def cheap_features():
    return mock.patch.object(set_scorer, "load_features", cheap.load_features)


if __name__ == "__main__":
    sys.argv.insert(1, "train")
    with faking(), mock.patch.object(evaluating, "Scorer", SlowScorer):
        sys.exit(main())
