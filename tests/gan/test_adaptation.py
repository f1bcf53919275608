"""Few-shot adaptation: anchors, two heads, and a loss that keeps the source's distances."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict
from scipy.special import softmax

from stylegan.checkpoint import read_checkpoint
from stylegan.gan.initialization import initial_state
from stylegan.gan.recipe import Labelled
from stylegan.gan.recipes import adapt
from stylegan.gan.recipes.adapt import DISCRIMINATOR, GENERATOR
from stylegan.gan.recipes.stylegan2 import R1
from tests.gan.samples import loss_of, random_draws
from tests.tiny import Workplace, leaves, tiny_step

CONFIG = tiny_step()[0]


def adapting(size):
    architecture = dataclasses.replace(CONFIG.architecture, width=size, height=size, channel_base=512)
    settings = {"recipe": adapt.RECIPE, "anchors": 3, "augment_groups": (), "ada": None}
    return dataclasses.replace(CONFIG, architecture=architecture, **settings)


ADAPTING = adapting(16)


@pytest.fixture(scope="module")
def start():
    return initial_state(ADAPTING, seed=0)


def test_distance_consistency_is_the_plain_calculation_and_zero_between_equal_generators(start):
    source, adapted = start.state_G.params, initial_state(ADAPTING, seed=1).state_G.params
    layers = [0, 3, 1, 3]
    draws = random_draws(ADAPTING, 0, 0, GENERATOR.id, np.arange(4))._replace(choice=(np.array(layers) + 0.5) / 4)
    activations = jax.jit(functools.partial(adapt.activations, ADAPTING))

    def shares(params):
        outputs = [np.asarray(output, np.float64) for output in activations(params, draws)]
        assert [output.shape[1] for output in outputs] == [8, 8, 16, 16]
        rows = []
        for i, layer in enumerate(layers):
            vectors = [sample.ravel() / np.linalg.norm(sample) for sample in outputs[layer]]
            rows.append(softmax([vectors[i] @ vectors[j] for j in range(4) if j != i]))
        return np.array(rows)

    expected = 1000 * np.sum(shares(source) * np.log(shares(source) / shares(adapted))) / 12
    loss = jax.jit(functools.partial(adapt.consistency_loss, ADAPTING))
    assert expected > 1 and float(loss(adapted, source, draws)) == pytest.approx(expected, rel=1e-3)
    assert float(loss(source, source, draws)) == 0


@pytest.mark.parametrize("step", [0, 1, 3, 4])
def test_every_fourth_step_samples_near_the_anchors_and_the_others_judge_patches(start, step):
    ordinary = random_draws(ADAPTING, 0, step, GENERATOR.id, np.arange(3000))
    state = start.replace(step=np.int32(step))
    draws = adapt.sample_near_anchors(ADAPTING, state, ordinary)
    assert adapt.is_anchored(ADAPTING, state) == (step % 4 == 0)
    if step % 4:
        jax.tree.map(np.testing.assert_array_equal, draws._replace(keys=None), ordinary._replace(keys=None))
        return
    offsets = np.asarray(draws.z)[:, None] - start.z_latent_anchors
    nearest = np.linalg.norm(offsets, axis=2).argmin(axis=1)
    np.testing.assert_allclose(np.bincount(nearest) / 3000, [1 / 3] * 3, atol=0.03)
    assert offsets[np.arange(3000), nearest].std() == pytest.approx(0.1, rel=0.02)
    assert (draws.cutoff == ADAPTING.architecture.num_styles).all()


def test_a_patch_logit_sees_a_part_of_the_image_and_a_whole_logit_all_of_it(start):
    images = np.random.default_rng(0).uniform(-1, 1, (4, 16, 16, 3)).astype(np.float32)

    @jax.jit
    def pixels_seen(step):
        (judge,), state = adapt.RECIPE.judges, start.replace(step=step)
        gradient = jax.grad(lambda x: judge.logits(ADAPTING, state, Labelled(x, np.eye(4, 2)))[0, 0])(images)
        return gradient[0].any(axis=-1).sum()

    assert 0 < pixels_seen(1) < 64 and pixels_seen(0) == 256


@pytest.mark.parametrize("phase", [GENERATOR, DISCRIMINATOR, R1])
def test_patches_are_tapped_before_the_residual_sum_and_r1_is_always_of_whole_images(start, phase):
    loss, weights = loss_of(ADAPTING, phase), flatten_dict(start.state_D.params, sep="/")

    def layers_used(step):
        def loss_with(changes):
            params = unflatten_dict(weights | changes, sep="/")
            return loss(start.replace(step=np.int32(step), state_D=start.state_D.replace(params=params)))[0]

        plain = loss_with({})
        paths = {layer: f"{layer}/weight" for layer in ("b16/conv1", "b16/skip", "b4/out", "patch")}
        return [layer for layer, path in paths.items() if (loss_with({path: 2 * weights[path]}) != plain).any()]

    whole = ["b16/conv1", "b16/skip", "b4/out"]
    assert layers_used(step=4) == whole
    assert layers_used(step=5) == (whole if phase == R1 else ["b16/conv1", "patch"])


def test_the_generator_is_trained_on_distance_consistency_too(start):
    other = initial_state(ADAPTING, seed=1).state_G.params
    loss, metrics = loss_of(ADAPTING, GENERATOR)(start.with_entries({"params_source_G": other}))
    assert metrics["loss/consistency"].min() > 1
    np.testing.assert_allclose(loss, metrics["loss/G"] + metrics["loss/consistency"], rtol=1e-6)


@pytest.mark.parametrize(("size", "patches"), [(8, 8), (32, 8), (256, 32)])
def test_the_patches_lie_on_a_grid_of_an_eighth_of_the_size_and_at_least_eight(size, patches):
    logits = functools.partial(adapting(size).discriminator.init_with_output, patches=True, method="logits")
    (_, found), _ = jax.eval_shape(logits, jax.random.key(0), np.zeros((4, size, size, 3), np.float32), np.eye(4, 2))
    assert found.shape == (4, patches**2)


@pytest.mark.slow
def test_an_adaptation_with_ada_and_frozen_layers_resumes_bit_for_bit(tmp_path, finished):
    overrides = {"init.source": str(finished.run), "init.freeze_d": 2, "adapt.enabled": True, "train.pl_weight": 0}
    unbroken, stopped = Workplace(tmp_path / "unbroken"), Workplace(tmp_path / "stopped")
    unbroken.train_here(overrides)
    stopped.train_here(overrides | {"train.steps": 6})
    stopped.train_here(overrides | {"init.source": None, "init.freeze_d": None})
    assert leaves(stopped.checkpoint(20)) == leaves(unbroken.checkpoint(20)) and stopped.rows() == unbroken.rows()

    source, early, late = map(read_checkpoint, (finished.run, stopped.checkpoint(6), stopped.checkpoint(20)))
    assert early["augment"]["updates"] == 2 and late["z_latent_anchors"].shape == (22, 8)
    np.testing.assert_array_equal(early["z_latent_anchors"], late["z_latent_anchors"])
    jax.tree.map(np.testing.assert_array_equal, late["params_source_G"], source["state_G"]["params"])
    before, between, after = (saved["state_D"]["params"] for saved in (source, early, late))
    same = {
        name: after["b8"][name]["weight"].tobytes() == layer["weight"].tobytes() for name, layer in before["b8"].items()
    }
    assert same == {"fromrgb": True, "conv0": True, "conv1": False, "skip": False}
    assert not np.array_equal(between["patch"]["weight"], after["patch"]["weight"])
    consistency = [row["loss/consistency"] for row in unbroken.rows()]
    assert abs(consistency[0]) < 1e-4 < consistency[-1]
