"""The losses are the papers', and another recipe, discriminator, optimiser or loss takes one line that names it."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import stylegan
from stylegan.checkpoint import read_checkpoint
from stylegan.config import keys
from stylegan.config.choices import DISCRIMINATORS, LOSSES, OPTIMIZERS, RECIPES
from stylegan.config.derive import derive
from stylegan.gan.adversarial import Logistic, loss_at_chance
from stylegan.gan.discriminators import DiscriminatorFactory
from stylegan.gan.from_config import step_config_of
from stylegan.gan.initialization import initial_state
from tests.tiny import CONFIG, Workplace, leaves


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
    """Its last term shows the frozen weight in the logits."""

    @nn.compact
    def __call__(self, images, labels):
        x = nn.LayerNorm()(nn.Dense(32)(images.reshape(len(images), -1)))
        return jnp.tanh(x[:, 0]) / 10 + self.get_variable("frozen", "level")


class Shifted(Logistic):
    def generator(self, real, fake):
        return super().generator(real, fake) + 7


STOCK = DiscriminatorFactory(lambda *_: Stock(), lambda: {"level": np.float32(3)})
SHIFTED = Shifted()
ADDED = {"train.recipe": "pulled", "model.discriminator": "stock", "train.optimizer": "sgd", "train.loss": "shifted"}
PLAIN = {"train.pl_weight": 0, "train.r1_gamma": 0, "augment.mode": "none", "augment.p": None, "train.steps": 6}


def sgd(penalty_interval):
    return optax.inject_hyperparams(optax.sgd)(learning_rate=0.5)


@pytest.fixture(scope="module", autouse=True)
def named():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(RECIPES, "pulled", "tests.gan.pulled_recipe:RECIPE")
        patch.setitem(DISCRIMINATORS, "stock", STOCK)
        patch.setitem(OPTIMIZERS, "sgd", sgd)
        patch.setitem(LOSSES, "shifted", SHIFTED)
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    place = Workplace(tmp_path_factory.mktemp("seams"))
    place.train_here(ADDED | PLAIN)
    return place


def step_config(changes):
    config = stylegan.load_config("auto", keys.flatten(CONFIG) | {"data.channels": 3} | changes)
    return step_config_of(derive(config, 1), label_dim=2)


def test_an_added_recipe_trains_and_resumes_bit_for_bit(trained, workplace):
    workplace.train_here(ADDED | PLAIN | {"train.steps": 3})
    workplace.train_here(ADDED | PLAIN)
    assert leaves(workplace.checkpoint(6)) == leaves(trained.checkpoint(6)) and workplace.rows() == trained.rows()
    saved, pulls = read_checkpoint(trained.run), [row["loss/pull"] for row in trained.rows()[::2]]
    assert saved["state_G"]["step"] == 6 + 3 and 0 < pulls[0] < pulls[-1]
    assert saved["pulled"] == pytest.approx(sum(pulls))


def test_an_added_discriminator_learns_but_its_frozen_weights_are_neither_trained_nor_saved(trained):
    first, saved = initial_state(step_config(ADDED | PLAIN), seed=0).state_D.params, read_checkpoint(trained.run)
    assert first["Dense_0"]["kernel"].std() == pytest.approx(192**-0.5, rel=0.05)  # from its own initialiser
    assert (first["LayerNorm_0"]["scale"] == 1).all() and not first["Dense_0"]["bias"].any()
    assert (saved["state_D"]["params"]["Dense_0"]["kernel"] != first["Dense_0"]["kernel"]).mean() > 0.5
    assert all(row["logits/real"] == pytest.approx(3, abs=0.1) for row in trained.rows())
    assert not any("level" in path for path in leaves(trained.checkpoint(6)))


def test_an_added_optimiser_and_loss_are_the_ones_used(trained):
    saved = read_checkpoint(trained.run)
    states = [saved[network]["opt_state"] for network in ("state_G", "state_D")]
    assert [(state["count"], state["hyperparams"]["learning_rate"]) for state in states] == [(9, 0.5), (6, 0.5)]
    assert all(7 < row["loss/G"] < 7.1 for row in trained.rows())


def test_fast_scales_the_updates_of_a_named_optimiser():
    config = step_config({"feature_d.enabled": True, "feature_d.reconstruct": True, "train.optimizer": "sgd"})
    optimizer, gradient = config.recipe.optimizer_G(config), {"b4": {"weight": np.float32(3)}}
    assert jax.tree.leaves(optimizer.update(gradient, optimizer.init(gradient))[0]) == [-3 * 0.5 * 2]


@pytest.mark.parametrize("key", ADDED)
def test_a_name_that_nobody_added_is_refused_with_the_choices(key):
    with pytest.raises(stylegan.InputError, match=f"{key}: 'mine' is not a choice. Use one of: .*{ADDED[key]}"):
        step_config({key: "mine"})


def test_a_built_in_recipe_is_not_named_against_its_switches():
    with pytest.raises(stylegan.InputError, match=r"train\.recipe is fast, which needs feature_d\.enabled"):
        step_config({"train.recipe": "fast"})
