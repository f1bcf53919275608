"""The backbone is timm's, and its heads judge any images beside the ordinary discriminator."""

import dataclasses
import functools
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from stylegan import InputError
from stylegan.checkpoint import read_checkpoint
from stylegan.config.feature_d import FeatureDConfig
from stylegan.features.backbone import frozen_weights
from stylegan.features.resnet import RESNETS
from stylegan.features.weights import read_weights
from stylegan.gan.optimizers import lazy_adam, slowing_noise
from stylegan.gan.recipes.fast import heads
from stylegan.gan.recipes.fast.heads import FeatureDiscriminator, Head
from stylegan.networks.compute import Compute
from stylegan.networks.convolution import Convolutions
from tests.backbone import write_backbone
from tests.gan.samples import timm_image
from tests.tiny import Workplace, leaves, tiny_step

DEFAULT = FeatureDConfig().backbone


def keys_for(backbone):
    return {"feature_d": {"enabled": True, "weights": backbone, "resolution": 32}}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESNETS)
def test_a_backbone_agrees_with_timm_and_its_weights_predict_the_scale_of_its_taps(name):
    network, recorded = RESNETS[name], np.load(Path(__file__).with_name("timm.npz"))
    tensors = read_weights(name, network.published, network.shapes(), None)
    taps = jax.jit(network.taps, static_argnums=2)(network.convert(tensors), timm_image(), Convolutions())
    for index, (tap, moments) in enumerate(zip(taps, network.moments(tensors), strict=True), 1):
        np.testing.assert_allclose(tap[..., :: tap.shape[-1] // 8], recorded[f"{name}/{index}"], rtol=0, atol=1e-4)
        assert 1 / 4 < np.sqrt(np.square(np.asarray(tap) - moments.mean).mean() / moments.variance.mean()) < 4


@pytest.mark.parametrize(
    ("shape", "label_dim", "precision", "resolution", "grid"),
    [
        ((32, 32, 1), 10, "float32", 64, (4, 4)),
        ((48, 80, 4), 0, "float16", 62, (3, 5)),
        ((512, 512, 3), 2, "bfloat16", 256, (4, 4)),
    ],
)
def test_three_heads_judge_any_kind_of_image_on_one_grid(backbone, shape, label_dim, precision, resolution, grid):
    network = FeatureDiscriminator(FeatureDConfig(resolution=resolution), Compute(Convolutions(), precision))
    inputs = frozen_weights(DEFAULT, backbone, 64), np.zeros((4, *shape), np.float32), np.eye(4, label_dim)
    logits, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), *inputs)
    assert logits.shape == (4, 3 * grid[0] * grid[1]) and logits.dtype == np.float32


def test_a_head_judges_each_sample_alone_and_by_its_label():
    head, rng = Head(1, Convolutions()), np.random.default_rng(0)
    x, labels = rng.standard_normal((4, 4, 4, 64), np.float32), np.eye(2)[[0, 1] * 2]
    shapes = jax.eval_shape(head.init, jax.random.key(0), x, labels)["params"]
    judge = jax.jit(functools.partial(head.apply, {"params": jax.tree.map(lambda s: rng.normal(size=s.shape), shapes)}))
    other_neighbour = judge(np.concatenate([2 * x[:1], x[1:]]), labels)
    assert np.asarray(other_neighbour != judge(x, labels)).any(axis=1).tolist() == [True, False, False, False]
    assert np.all(judge(x, labels[:, ::-1]) != judge(x, labels))


def test_the_noise_strengths_alone_can_learn_more_slowly():
    gradient = {"conv": {"noise_strength": np.float32(2), "weight": np.float32(2)}}
    optimizer = slowing_noise(lazy_adam(4), 0.1)
    updates = optimizer.update(gradient, optimizer.init(gradient))[0]["conv"]
    assert (updates["noise_strength"], updates["weight"]) == pytest.approx((-0.08, -0.8), rel=1e-4)


def test_a_checkpoint_has_the_backbones_hash_and_refuses_other_weights(fake_workplace, backbone, tmp_path):
    place = fake_workplace
    place.train_here(keys_for(backbone) | {"train.steps": 2})
    assert len(read_checkpoint(place.run)["backbone_hash"]) == 32
    assert place.checkpoint(2).stat().st_size < Path(backbone).stat().st_size / 4
    before = place.files()
    with pytest.raises(InputError, match=r"trained on other weights than those of .*other\.safetensors"):
        place.train_here(keys_for(write_backbone(tmp_path / "other.safetensors", salt="other")))
    with pytest.raises(InputError, match=r"feature_d\.enabled: true in the checkpoint, false now"):
        place.train_here()
    with pytest.raises(InputError, match=r"Cannot read .*nowhere.* as feature_d\.weights"):
        place.train_here(keys_for("nowhere"))
    assert place.files() == before
    place.train_here(keys_for(write_backbone(tmp_path / "moved.safetensors")) | {"train.steps": 3})
    assert place.steps_saved() == [2, 3] and "loss/heads" in place.rows()[-1]


def test_the_heads_have_a_hinge_loss_for_both_players():
    config = dataclasses.replace(tiny_step()[0], feature_d=FeatureDConfig(loss_weight=2))
    real, fake = np.array([[0.5, 3]]), np.array([[0.5, -3.5]])
    assert heads.generator_loss(config, fake)[0] == 2 * 1.5 and heads.hinge(real, fake)[0] == 0.25 + 0.75


@pytest.mark.slow
def test_fine_tuning_with_heads_and_diffaugment_resumes_bit_for_bit(tmp_path, finished, backbone):
    overrides = keys_for(backbone) | {"init.source": str(finished.run), "augment.groups": "diffaugment"}
    overrides |= {"train.pl_weight": 0, "train.r1_gamma": 0, "train.steps": 4}
    unbroken, stopped = Workplace(tmp_path / "unbroken"), Workplace(tmp_path / "stopped")
    unbroken.train_here(overrides)
    stopped.train_here(overrides | {"train.steps": 2})
    stopped.train_here(overrides)
    assert leaves(stopped.checkpoint(4)) == leaves(unbroken.checkpoint(4)) and stopped.rows() == unbroken.rows()
    early, late = (read_checkpoint(stopped.checkpoint(step))["state_D"]["params"]["heads"] for step in (2, 4))
    assert np.mean(ravel_pytree(early)[0] != ravel_pytree(late)[0]) > 0.9
    assert all(row["loss/heads"] > 0 and not row["skipped_updates"] for row in unbroken.rows())
