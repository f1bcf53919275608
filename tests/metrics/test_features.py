"""The feature networks compute what their originals do, on any image."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from stylegan.features import inception as inception_v3
from stylegan.features import load_features, lpips, vgg
from tests.metrics import seeded


@pytest.fixture(scope="module")
def inception(tmp_path_factory):
    file = tmp_path_factory.mktemp("weights") / "random.safetensors"
    tensors = {name: seeded.tensor(name, shape) for name, shape in inception_v3.shapes().items()}
    safetensors.numpy.save_file(tensors, file)
    network = load_features("inception", file)
    file.unlink()
    return network


@pytest.mark.parametrize("size", ["small", pytest.param("wide", marks=pytest.mark.slow)])
def test_inception_agrees_with_torch_fidelity_on_random_weights(inception, peers, size):
    ours = jax.jit(inception.features)(inception.params, seeded.image(size))
    np.testing.assert_allclose(ours, peers[f"inception/{size}"], rtol=0, atol=1e-4)


def test_weights_that_are_not_the_published_ones_give_the_network_another_name(inception):
    assert re.fullmatch("inception-[0-9a-f]{8}", inception.name)


@pytest.mark.slow
def test_vgg16_agrees_with_torch_fidelity_on_random_weights(peers):
    shapes = {**vgg.shapes(dense=False), **seeded.VGG_DENSE}
    params = vgg.convert({name: seeded.tensor(name, shape) for name, shape in shapes.items()})
    ours = jax.jit(vgg.features)(params, np.float32(seeded.image("small")))
    np.testing.assert_allclose(ours, peers["vgg16/small"], rtol=0, atol=1e-4)


@pytest.mark.slow
def test_lpips_agrees_with_its_authors_on_random_weights(seeded_lpips, peers):
    image = seeded.image("small")[:, :18]  # Pooling meets an odd size.
    judge = lpips.load_lpips(*seeded_lpips)
    assert re.fullmatch("lpips-[0-9a-f]{8}", judge.name)
    ours = jax.jit(lpips.distance)(judge.params, image, image[:, ::-1])
    np.testing.assert_allclose(ours, peers["lpips/small"], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("size", seeded.IMAGE_SIZES)
def test_dinov2_agrees_with_transformers(dinov2, peers, size):
    ours = jax.jit(dinov2.features)(dinov2.params, seeded.image(size))
    np.testing.assert_allclose(ours, peers[f"dinov2-small/{size}"], rtol=0, atol=1e-3)


@pytest.mark.slow
def test_dinov2_agrees_with_transformers_inside_and_on_a_smaller_grid(dinov2, peers):
    ours = jax.jit(dinov2.activations)(dinov2.params, seeded.image("small"))[-1]
    np.testing.assert_allclose(ours[..., ::8], peers["dinov2-small/layer6"], rtol=0, atol=1e-3)


@pytest.mark.slow
def test_grey_is_repeated_and_transparency_shows_grey(dinov2):
    grey = seeded.image("small")[..., :1]
    rgb, alpha = grey.repeat(3, -1), np.full_like(grey, 255)
    alpha[:, :16] = 0

    def layer(images):
        return jax.jit(dinov2.activations)(dinov2.params, images)[0]

    np.testing.assert_allclose(layer(grey), layer(rgb), atol=1e-5)
    np.testing.assert_allclose(layer(np.concatenate([rgb, alpha], -1)), layer(np.where(alpha, rgb, 128)), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inception", "dinov2"])
def test_a_step_down_the_gradient_of_the_activations_nears_a_target(request, name):
    network = request.getfixturevalue(name)
    start, target = np.random.RandomState(0).uniform(0, 255, (2, 1, 8, 16, 4)).astype(np.float32)

    @jax.jit
    @jax.value_and_grad
    def distance(images, params):
        layers = network.activations(params, jnp.concatenate([images, target]))
        return sum(jnp.square(layer[0] - layer[1]).mean() for layer in layers)

    before, gradient = distance(start, network.params)
    after, _ = distance(start - np.sign(gradient), network.params)
    assert after < before and np.all(np.asarray(gradient) != 0)
