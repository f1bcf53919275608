"""The losses are the papers', and another discriminator or optimiser needs no change elsewhere."""

import dataclasses
import math

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from stylegan.gan.adversarial import LOSSES, loss_at_chance
from stylegan.gan.discriminators import DiscriminatorFactory
from stylegan.gan.initialization import initial_state
from tests.tiny import tiny_step


def log_sigmoid(x):
    return -math.log1p(math.exp(-x))


@pytest.mark.parametrize(
    ("name", "of_G", "of_D", "at_chance"),
    [
        ("logistic", -log_sigmoid(-0.5), -log_sigmoid(2) - log_sigmoid(0.5), 2 * math.log(2)),
        ("hinge", 0.5, 0.5, 2),
        ("relativistic", -log_sigmoid(-2.5), -log_sigmoid(2.5), math.log(2)),
    ],
)
def test_each_loss_for_a_real_logit_of_2_and_a_fake_one_of_minus_a_half(name, of_G, of_D, at_chance):
    loss = LOSSES[name]
    found = loss.generator(2.0, -0.5), loss.discriminator(2.0, -0.5), loss_at_chance(loss)
    np.testing.assert_allclose(found, [of_G, of_D, at_chance], rtol=1e-6)


class Stock(nn.Module):
    @nn.compact
    def __call__(self, images, labels):
        x = images.reshape(len(images), -1) * self.get_variable("frozen", "gain")
        return nn.LayerNorm()(nn.Dense(32)(x)).sum(axis=1)


@pytest.fixture(scope="module")
def state():
    config = dataclasses.replace(
        tiny_step()[0],
        discriminator_factory=DiscriminatorFactory(lambda *_: Stock(), lambda: {"gain": np.float32(3)}),
        optimizer=lambda _: optax.inject_hyperparams(optax.sgd)(learning_rate=0.5),
    )
    return initial_state(config, seed=0)


def test_stock_layers_start_from_their_own_initialisers(state):
    params = state.state_D.params
    assert params["Dense_0"]["kernel"].std() == pytest.approx(192**-0.5, rel=0.05)
    assert (params["LayerNorm_0"]["scale"] == 1).all() and not params["Dense_0"]["bias"].any()


def test_frozen_weights_are_neither_trained_nor_saved(state):
    assert state.frozen_D == {"gain": 3}
    assert "gain" not in str(jax.tree.structure(state.entries()))


def test_an_optimiser_starts_from_its_own_state(state):
    assert state.state_G.opt_state.hyperparams["learning_rate"] == 0.5
