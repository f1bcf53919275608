"""Real images get latents like random ones, from which the generator learns to draw them."""

import dataclasses
import types

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from stylegan import InputError
from stylegan.config.data import DataConfig
from stylegan.config.feature_d import FeatureDConfig
from stylegan.config.loading import FROM_PYTHON
from stylegan.config.reconstruction import ReconstructionConfig, reconstruction_defaults
from stylegan.data.in_memory import dataset_from
from stylegan.gan.initialization import initial_state
from stylegan.gan.recipe import Labelled, MicroBatch
from stylegan.gan.recipes import fast
from stylegan.gan.recipes.fast.heads import feature_maps
from stylegan.gan.recipes.fast.joint_loss import Emphasis, draw_pairs, emphasis_at, joint_loss
from stylegan.gan.recipes.fast.latents import encode, fit_encoder
from stylegan.gan.recipes.stylegan2 import DISCRIMINATOR, GENERATOR
from stylegan.gan.rng import random_draws
from stylegan.images import from_pixels, to_pixels
from tests.tiny import slow, tiny_step


def settings(backbone):
    return {"enabled": True, "weights": backbone, "resolution": 32, "reconstruct": True}


def step_config(backbone, **architecture):
    config = tiny_step()[0]
    changes = {"architecture": dataclasses.replace(config.architecture, **architecture), "augment_groups": ()}
    defaults = reconstruction_defaults(batch=8, z_dim=64)
    numbers = ReconstructionConfig(**{key.split(".")[1]: value for key, value in defaults.items()})
    changes |= {"recipe": fast.RECIPE, "reconstruction": numbers}
    return dataclasses.replace(config, feature_d=FeatureDConfig(**settings(backbone), width=64), **changes)


def after(images, heads_loss):
    return types.SimpleNamespace(images_seen=images, statistics={"loss/heads": heads_loss})


def latents(backbone, pixels, classes, z):
    """Those of `pixels` from an encoder fitted to them, and which of their numbers stay random."""
    _, height, width, channels = pixels.shape
    config = step_config(backbone, height=height, width=width, channels=channels)
    dataset = dataset_from((pixels, classes), DataConfig(path=FROM_PYTHON, resolution=f"{width}x{height}"))
    encoder, everything = fit_encoder(config, dataset, mirror=False), np.arange(len(pixels))
    images = from_pixels(dataset.images(everything))
    maps = jax.jit(feature_maps, static_argnums=0)(config, config.frozen_weights(), images)
    return np.asarray(encode(config, encoder, Labelled(images, dataset.labels(everything)), maps, z)), encoder["free"]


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


@pytest.mark.parametrize(("images", "is_paired", "gain"), [(15_999, [True] * 4, 1), (16_000, [True, False] * 2, 3)])
def test_later_only_every_other_fake_is_paired_and_the_heads_count_more(backbone, images, is_paired, gain):
    emphasis = emphasis_at(step_config(backbone), after(images, heads_loss=1.5), np.arange(4))
    assert (emphasis.is_paired.tolist(), emphasis.heads_gain) == (is_paired, gain)


@pytest.mark.parametrize(("images", "loss", "gain"), [(0, 0, 0.5), (0, 0.9, 0.81), (1e5, 0.5, 0.75), (1e5, 0.2, 0.5)])
def test_heads_that_win_with_ease_count_less(backbone, images, loss, gain):
    assert emphasis_at(step_config(backbone), after(images, loss), np.arange(4)).heads_gain == pytest.approx(gain)


def test_the_mapping_starts_orthogonal_at_the_usual_scale_and_learns_faster(backbone):
    config = step_config(backbone)
    weight = np.random.default_rng(0).normal(0, 100, (16, 8))
    params = {"mapping": {"fc0": {"weight": weight}, "embed": {"weight": weight}}, "b4": {"bias": np.ones(1)}}
    first, embed = (fast.RECIPE.first_weights(config, params)["mapping"][layer]["weight"] for layer in ("fc0", "embed"))
    np.testing.assert_allclose(first.T @ first / 16 / np.square(weight).mean(), np.eye(8), atol=1e-9)
    np.testing.assert_array_equal(embed, weight)
    optimizer = fast.RECIPE.optimizer_G(config)
    updates, _ = jax.jit(optimizer.update)(params, optimizer.init(params))
    assert [abs(leaf).max() for leaf in jax.tree.leaves(updates)] == pytest.approx([0.4, 2, 20], rel=1e-3)


def test_the_output_layers_learn_more_slowly_and_the_heads_faster(backbone):
    def rates(optimizer, params):
        updates, _ = jax.jit(optimizer.update)(params, optimizer.init(params))
        return np.abs(jax.tree.leaves(updates))

    config, layer = step_config(backbone), {"bias": 1.0, "weight": 1.0}
    of_G = rates(fast.RECIPE.optimizer_G(config), {"b4": {"torgb": {"affine": layer, **layer}}})
    assert of_G == pytest.approx([0.4, 2, 0.08, 0.4], rel=1e-3)
    of_D = rates(fast.RECIPE.optimizer_D(config), {"b4": 1.0, "detail": {"b4": 1.0, "heads": 1.0}, "heads": 1.0})
    assert of_D / of_D[0] == pytest.approx([1, 1, 4, 4])


def test_an_encoder_for_fine_tuning_gives_the_sources_pictures_latents_like_their_own(backbone):
    config, rng = step_config(backbone), np.random.default_rng(0)
    source, classes = initial_state(config, 0), np.arange(128) % 2
    z, labels = rng.standard_normal((128, 8), np.float32), np.eye(2, dtype=np.float32)[classes]
    images = jax.jit(config.generator.apply)({"params": source.state_G.params}, z, labels, source.noise_const)
    dataset = dataset_from((np.asarray(to_pixels(images)), classes), DataConfig(path=FROM_PYTHON, resolution=8))
    reals = Labelled(from_pixels(dataset.images(np.arange(128))), labels)
    maps = jax.jit(feature_maps, static_argnums=0)(config, source.frozen_D, reals.images)
    plain, aligned = (
        encode(config, fit_encoder(config, dataset, False, given), reals, maps, z) for given in (None, source)
    )
    np.testing.assert_allclose(aligned.T @ aligned / 128, np.eye(8), atol=1e-3)
    assert abs(np.mean(plain * z)) < 0.2 and np.mean(aligned * z) > 0.4


@pytest.mark.slow
def test_each_network_gets_the_gradient_of_its_own_loss_and_the_generator_that_of_the_error_too(backbone):
    config = step_config(backbone)
    state, labels = initial_state(config, 0), np.eye(2)[[0, 1, 1, 0]]
    inputs = {"reals": np.random.default_rng(0).uniform(0, 255, (4, 8, 8, 3)), "labels": labels, "fake_labels": labels}
    draws, params = random_draws(config, 0, 0, 0, np.arange(4)), (state.state_G.params, state.state_D.params)

    batch = MicroBatch(np.arange(4), np.ones(4), lambda _: draws, inputs)

    def state_with(G, D):
        return state.replace(state_G=state.state_G.replace(params=G), state_D=state.state_D.replace(params=D))

    @jax.jit
    def joint(is_paired):
        """The encoder is still blank, so pairing leaves the latents as they are."""

        def total(G, D):
            drawing = draw_pairs(config, state_with(G, D), draws, batch.reals, is_paired)
            loss, metrics = joint_loss(config, state_with(G, D), draws, drawing, Emphasis(is_paired, 3))
            return loss.sum(), metrics["loss/reconstruction"]

        gradients, errors = jax.grad(total, (0, 1), has_aux=True)(*params)
        return *(ravel_pytree(gradient)[0] for gradient in gradients), errors

    def apart(phase, network):
        tripled = dataclasses.replace(config, feature_d=config.feature_d.model_copy(update={"loss_weight": 3}))
        total = jax.grad(lambda G, D: phase.loss(tripled, state_with(G, D), None, batch)[0].sum(), network)
        return ravel_pytree(jax.jit(total)(*params))[0]

    def distance(found, expected):
        return np.linalg.norm(found - expected) / np.linalg.norm(expected)

    of_G, of_D, _ = joint(np.zeros(4, bool))
    assert distance(of_G, apart(GENERATOR, 0)) < 1e-4
    assert distance(of_D, apart(DISCRIMINATOR, 1)) < 1e-4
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
