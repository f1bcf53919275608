"""Real images get latents like random ones, from which the generator learns to draw them."""

import dataclasses

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from stylegan import InputError
from stylegan.checkpoint import read_checkpoint
from stylegan.config.data import DataConfig
from stylegan.config.feature_d import FeatureDConfig
from stylegan.config.loading import FROM_PYTHON
from stylegan.data.in_memory import dataset_from
from stylegan.gan import losses
from stylegan.gan.decoder import as_decoder, decoder_optimizer
from stylegan.gan.discriminators import AugmentedDiscriminator
from stylegan.gan.encoder import encode, fit_encoder
from stylegan.gan.initialization import initial_state
from stylegan.gan.reconstruction import Emphasis, emphasis_at, joint_loss
from stylegan.gan.rng import random_draws
from stylegan.images import from_pixels
from tests.tiny import Workplace, leaves, slow, tiny_step


def settings(backbone):
    return {"enabled": True, "weights": backbone, "resolution": 32, "reconstruct": True}


def step_config(backbone, **architecture):
    config = tiny_step()[0]
    changes = {"architecture": dataclasses.replace(config.architecture, **architecture), "augment_groups": ()}
    return dataclasses.replace(config, feature_d=FeatureDConfig(**settings(backbone)), **changes)


def latents(backbone, pixels, classes, z):
    """Those of `pixels` from an encoder fitted to them, and which of their numbers stay random."""
    _, height, width, channels = pixels.shape
    config = step_config(backbone, height=height, width=width, channels=channels)
    dataset = dataset_from((pixels, classes), DataConfig(path=FROM_PYTHON, resolution=f"{width}x{height}"))
    encoder, everything = fit_encoder(config, dataset, mirror=False), np.arange(len(pixels))
    images = from_pixels(dataset.images(everything))
    maps = jax.jit(config.feature_discriminator.maps)(config.frozen_weights(), images)
    return np.asarray(encode(config, encoder, images, maps, dataset.labels(everything), z)), encoder["free"]


@pytest.mark.parametrize("shape", [(8, 8, 3), slow((24, 40, 1)), slow((16, 16, 4))])
def test_the_latents_of_real_images_are_white_and_do_not_tell_the_label(backbone, shape):
    classes = np.arange(40) % 2
    pixels = np.random.default_rng(0).integers(0, 128, (40, *shape)) + 100 * classes[:, None, None, None]
    z, _ = latents(backbone, pixels.astype(np.uint8), classes, np.zeros((40, 8)))
    np.testing.assert_allclose(z.T @ z / 40, np.eye(8), atol=1e-3)
    np.testing.assert_allclose([z[::2].mean(axis=0), z[1::2].mean(axis=0)], 0, atol=1e-3)


@pytest.mark.parametrize(("distinct", "decided"), [(1, 0), (5, 4)])
def test_what_few_images_cannot_decide_stays_random(backbone, distinct, decided):
    rng = np.random.default_rng(0)
    pixels, random = rng.integers(0, 256, (distinct, 8, 8, 3), np.uint8)[np.arange(40) % distinct], rng.random((40, 8))
    z, free = latents(backbone, pixels, np.arange(40) // 20, random)
    assert free.tolist() == [0] * decided + [1] * (8 - decided)
    np.testing.assert_allclose(z[:, decided:], random[:, decided:], rtol=1e-6)


@pytest.mark.parametrize(("step", "is_paired", "gain"), [(1999, [True] * 4, 1), (2000, [True, False] * 2, 3)])
def test_later_only_every_other_fake_is_paired_and_the_heads_count_more(step, is_paired, gain):
    emphasis = emphasis_at(step, np.arange(4))
    assert (emphasis.is_paired.tolist(), emphasis.heads_gain) == (is_paired, gain)


def test_a_decoder_starts_with_an_orthogonal_mapping_of_the_usual_scale_which_learns_faster():
    weight = np.random.default_rng(0).normal(0, 100, (16, 8))
    params = {"mapping": {"fc0": {"weight": weight}, "embed": {"weight": weight}}, "b4": {"bias": np.ones(1)}}
    first, embed = (as_decoder(params)["mapping"][layer]["weight"] for layer in ("fc0", "embed"))
    np.testing.assert_allclose(first.T @ first / 16 / np.square(weight).mean(), np.eye(8), atol=1e-9)
    np.testing.assert_array_equal(embed, weight)
    optimizer = decoder_optimizer()
    updates, _ = jax.jit(optimizer.update)(params, optimizer.init(params))
    assert [abs(leaf).max() for leaf in jax.tree.leaves(updates)] == pytest.approx([0.4, 2, 20], rel=1e-3)


@pytest.mark.slow
def test_each_network_gets_the_gradient_of_its_own_loss_and_the_generator_that_of_the_error_too(backbone):
    config = step_config(backbone)
    state, labels = initial_state(config, 0), np.eye(2)[[0, 1, 1, 0]]
    reals = losses.Reals(np.random.default_rng(0).uniform(-1, 1, (4, 8, 8, 3)), labels)
    draws, params = random_draws(config, 0, 0, 0, np.arange(4)), (state.state_G.params, state.state_D.params)

    def judge(params):
        variables = {"params": params, "frozen": state.frozen_D}
        return AugmentedDiscriminator(config.discriminator, variables, (), 0, None, heads=config.feature_discriminator)

    @jax.jit
    def joint(is_paired):
        """The encoder is still blank, so pairing leaves the latents as they are."""

        def total(G, D):
            loss, metrics = joint_loss(config, G, judge(D), state.encoder, draws, reals, Emphasis(is_paired, 3))
            return loss.sum(), metrics["loss/reconstruction"]

        gradients, errors = jax.grad(total, (0, 1), has_aux=True)(*params)
        return *(ravel_pytree(gradient)[0] for gradient in gradients), errors

    def apart(loss, network):
        tripled = dataclasses.replace(config, feature_d=config.feature_d.model_copy(update={"loss_weight": 3}))
        total = jax.grad(lambda G, D: loss(tripled, G, judge(D), draws, labels, reals)[0].sum(), network)
        return ravel_pytree(jax.jit(total)(*params))[0]

    def distance(found, expected):
        return np.linalg.norm(found - expected) / np.linalg.norm(expected)

    of_G, of_D, _ = joint(np.zeros(4, bool))
    assert distance(of_G, apart(losses.generator_loss, 0)) < 1e-4
    assert distance(of_D, apart(losses.discriminator_loss, 1)) < 1e-4
    paired_G, paired_D, errors = joint(np.array([True, False, False, True]))
    assert distance(paired_D, of_D) == 0 and distance(paired_G, of_G) > 0.1
    assert (errors > 0).tolist() == [True, False, False, True]


def test_it_is_refused_in_adaptation_and_cannot_be_turned_off_during_a_run(fake_workplace, backbone):
    place, overrides = fake_workplace, {"feature_d": settings(backbone), "train.steps": 2}
    with pytest.raises(InputError, match="both choose the latents"):
        place.train_here(overrides | {"adapt.enabled": True, "init.source": "demo"})
    place.train_here(overrides)
    with pytest.raises(InputError, match=r"feature_d\.reconstruct: true in the checkpoint, false now"):
        place.train_here({"feature_d": settings(backbone) | {"reconstruct": False}})


@pytest.mark.slow
def test_the_error_falls_and_a_resume_is_exact(tmp_path, backbone):
    overrides = {"feature_d": settings(backbone), "augment.groups": "diffaugment", "train.lr": 0.0075}
    overrides |= {"train.pl_weight": 0, "train.r1_gamma": 0, "train.style_mixing": 0, "train.steps": 100}
    colours = np.random.default_rng(0).integers(0, 256, (22, 1, 1, 3), np.uint8)
    data = np.tile(colours, (1, 8, 8, 1)), np.arange(22) % 2
    unbroken, stopped = Workplace(tmp_path / "unbroken"), Workplace(tmp_path / "stopped")
    unbroken.train_here(overrides | {"checkpoint.every_steps": 10, "checkpoint.keep_period": 10}, data=data)
    for steps in (3, 10):
        stopped.train_here(overrides | {"train.steps": steps}, data=data)
    assert leaves(stopped.checkpoint(10)) == leaves(unbroken.checkpoint(10)) and stopped.rows() == unbroken.rows()[:10]
    assert not read_checkpoint(stopped.run)["encoder"]["free"].any()
    errors = [row["loss/reconstruction"] for row in unbroken.rows()]
    assert sum(errors[-10:]) < sum(errors[:10]) / 2
