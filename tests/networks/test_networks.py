"""The networks at shapes that the recordings do not cover."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import FORMULATIONS, Compute, fastest_precision, sampling_precision
from stylegan.networks.convolution import Convolutions
from stylegan.networks.cpu_convolution import CpuConvolutions
from stylegan.networks.discriminator import Discriminator
from stylegan.networks.generator import Generator
from stylegan.networks.initial import declared_values, initial_parameters
from tests.reference.recording import error


def architecture(width, height, channels=3, label_dim=0, discriminator="resnet"):
    return Architecture(width, height, channels, label_dim, 32, 32, 2, 2048, 32, 256, discriminator)


def inputs(shape):
    return jnp.zeros((2, 32)), jnp.zeros((2, shape.label_dim)), [jnp.zeros((1, *size)) for size in shape.noise_shapes]


@pytest.mark.parametrize(
    ("shape", "styles"),
    [
        (architecture(8, 8, channels=1, discriminator="orig"), 4),
        (architecture(64, 32, channels=4, label_dim=3), 8),
        (architecture(640, 384), 16),
        (architecture(1024, 1024), 18),
    ],
)
def test_every_size_gives_images_of_that_size_and_a_logit_each(shape, styles):
    compute = Compute(CpuConvolutions(wide=16), "bfloat16")

    def run():
        z, labels, noise = inputs(shape)
        images, _ = Generator(shape, compute).init_with_output(jax.random.key(0), z, labels, noise)
        return images, Discriminator(shape, compute, 2).init_with_output(jax.random.key(0), images, labels)[0]

    images, logits = jax.eval_shape(run)
    assert images.shape == (2, shape.height, shape.width, shape.channels) and logits.shape == (2,)
    assert images.dtype == logits.dtype == jnp.float32
    assert shape.num_styles == styles


@pytest.mark.parametrize("size", [(1, 3, 5), (18, 7, 11)], ids=["few pixels", "many"])
@pytest.mark.parametrize("operation", ["same", "strided", "transposed", "blurred"])
def test_the_cpu_convolutions_match_xlas_to_second_order_on_odd_rectangles(operation, size):
    rng = np.random.default_rng(0)
    x, kernel = rng.standard_normal((*size, 16), np.float32), rng.standard_normal((3, 3, 16, 5), np.float32) / 13

    def results(ops):
        def convolve(x, kernel):
            return ops.same(ops.blur(x, 2), kernel) if operation == "blurred" else getattr(ops, operation)(x, kernel)

        def penalty(x, kernel):
            return jnp.square(jax.grad(lambda x: jnp.sin(convolve(x, kernel)).sum())(x)).sum()

        return jax.jit(lambda *given: (convolve(*given), *jax.grad(penalty, (0, 1))(*given)))(x, kernel)

    expected = results(Convolutions())
    for ops in (CpuConvolutions(wide=0), CpuConvolutions(wide=64)):
        assert max(map(error, results(ops), expected)) < 1e-5


@pytest.mark.parametrize("operation", ["same", "up", "down", "pointwise", "pointwise_down", "upsample"])
def test_the_accelerator_convolutions_match_xlas_to_second_order_on_rectangles(operation):
    rng = np.random.default_rng(0)
    x, kernel = rng.standard_normal((2, 6, 10, 3), np.float32), rng.standard_normal((3, 3, 3, 5), np.float32) / 8

    def results(ops):
        def convolve(x, kernel):
            if operation == "upsample":
                return ops.upsample(x) @ kernel[0, 0]
            return getattr(ops, operation)(x, kernel[0, 0] if "pointwise" in operation else kernel)

        def penalty(*given):
            return sum(jnp.square(g).sum() for g in jax.grad(lambda *a: jnp.sin(convolve(*a)).sum(), (0, 1))(*given))

        return jax.jit(lambda *given: (convolve(*given), *jax.grad(penalty, (0, 1))(*given)))(x, kernel)

    expected = results(Convolutions())
    for name in ("filtered", "folded") if operation in ("up", "down", "pointwise_down") else ("mixed", "winograd"):
        assert max(map(error, results(FORMULATIONS[name]), expected)) < 1e-5


def test_the_first_weights_have_the_distribution_that_the_layers_declare():
    shape = architecture(8, 8, label_dim=16)
    variables = jax.jit(Generator(shape, Compute(Convolutions())).init)(jax.random.key(0), *inputs(shape))
    declared = variables["params"]
    drawn = initial_parameters(declared, jax.device_get(declared_values(variables)), np.random.default_rng(0))
    for (path, expected), actual in zip(jax.tree.leaves_with_path(declared), jax.tree.leaves(drawn), strict=True):
        assert actual.dtype == np.float32
        if expected.std() == 0:
            np.testing.assert_array_equal(actual, expected, str(path))
        else:
            assert actual.std() == pytest.approx(float(expected.std()), rel=0.3), path


def test_half_precision_covers_the_four_highest_blocks_and_never_the_first():
    def in_half(shape):
        return [b for b in shape.blocks if Compute(Convolutions(), "float16").dtype(shape, b) == jnp.float16]

    assert in_half(architecture(256, 256)) == [32, 64, 128, 256]
    assert in_half(architecture(16, 16)) == [8, 16]


@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ({"platform": "cpu"}, "float32"),
        ({"platform": "tpu"}, "bfloat16"),
        ({"platform": "gpu", "compute_capability": "7.5"}, "float16"),
        ({"platform": "gpu", "compute_capability": "10.0"}, "bfloat16"),
    ],
)
def test_precision_is_chosen_by_device(device, precision):
    assert fastest_precision(type("Device", (), device)) == precision


@pytest.mark.parametrize(
    ("trained", "platform", "on_cpu", "on_volta", "on_ampere"),
    [
        ("float32", None, "float32", "float32", "float32"),
        ("float16", None, "float32", "float16", "float16"),
        ("bfloat16", None, "float32", "float32", "bfloat16"),
        ("auto", None, "float32", "float32", "float32"),
        ("auto", "2 × cpu in float32 with JAX 0.10.2", "float32", "float32", "float32"),
        ("auto", "1 × NVIDIA L4 in bfloat16 with JAX 0.10.2", "float32", "float32", "bfloat16"),
        ("auto", "2 × Tesla T4 on 2 hosts in float16 with JAX 0.10.2", "float32", "float16", "float16"),
    ],
)
def test_a_network_is_sampled_in_half_precision_only_if_it_was_trained_so(
    trained, platform, on_cpu, on_volta, on_ampere
):
    saved = {"config": {"train": {"precision": trained}}, "meta": {"platform": platform} if platform else {}}
    kinds = ("cpu", None), ("gpu", "7.0"), ("gpu", "8.0")
    devices = [type("Device", (), {"platform": kind, "compute_capability": capability}) for kind, capability in kinds]
    assert [sampling_precision(saved, device) for device in devices] == [on_cpu, on_volta, on_ampere]
