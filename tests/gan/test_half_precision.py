"""In float16, gradients neither underflow nor overflow, and are summed in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stylegan.checkpoint import read_checkpoint
from stylegan.doctor import half_precision
from stylegan.doctor.workload import without_data
from stylegan.gan import loss_scaling
from stylegan.networks.convolution import Convolutions
from stylegan.networks.layers import Conv, StyledConv
from tests.tiny import Workplace, leaves


@jax.jit
def scaled_gradient(slope, exponent):
    """Of a line whose slope passes through float16, whose numbers lie between 2⁻²⁴ and 2¹⁶."""

    def gradients(scale):
        return jax.lax.optimization_barrier(jnp.float16(slope * scale)).astype(jnp.float32) / scale, slope

    return loss_scaling.with_scaled_loss(gradients, exponent)


@pytest.mark.parametrize("slope", [1e-12, 1e-3, 1, 1e7])
def test_a_gradient_of_any_size_survives_and_the_scale_settles_just_below_overflow(slope):
    exponent = np.float32(loss_scaling.FIRST_EXPONENT)
    for _ in range(300):
        gradient, _, exponent = scaled_gradient(slope, exponent)
        assert gradient == pytest.approx(slope, rel=2**-11, abs=0)
    assert exponent == 32 if slope == 1e-12 else 2**13 < slope * 2 ** float(exponent) < 2**18


def test_a_loss_that_is_not_finite_is_computed_once_and_not_hidden():
    gradient, _, exponent = scaled_gradient(np.nan, np.float32(10))
    assert np.isnan(gradient) and exponent >= 10


@pytest.mark.parametrize("styled", [False, True])
def test_the_gradient_of_a_bias_is_summed_over_the_pixels_in_float32(styled):
    """Each of 256×256 pixels adds √2 to it, which is more in all than float16 holds."""
    layer = StyledConv(1, Convolutions(), None) if styled else Conv(1, Convolutions(), size=1)
    inputs = np.zeros((1, 256, 256, 1), np.float16), *([np.ones((1, 2)), np.zeros((1, 256, 256))] * styled)
    params = jax.tree.map(lambda leaf: np.ones(leaf.shape), jax.eval_shape(layer.init, jax.random.key(0), *inputs))
    gradient = jax.jit(jax.grad(lambda params: layer.apply(params, *inputs).astype(jnp.float32).sum()))(params)
    assert gradient["params"]["bias"] == pytest.approx(2**16.5, rel=2e-3)


@pytest.mark.slow
@pytest.mark.optimised
def test_r1_in_float16_is_right_at_paper256s_size_batch_and_gamma():
    narrow = {"model.channel_base": 2048, "model.channel_max": 32, "model.mapping_layers": 1}
    settings = without_data("paper256", narrow | {"train.formulation": "mixed", "augment.mode": "none"})
    [(_, errors)] = half_precision.gradient_errors(settings, ["float16"], images=2, phases=["R1"])
    assert 0 < errors["float16"] < 0.03


@pytest.mark.slow
def test_a_run_in_float16_skips_no_update_while_it_finds_its_scale_and_resumes_bit_for_bit(tmp_path):
    overrides = {"train.precision": "float16", "train.pl_weight": 0, "train.r1_gamma": 0, "train.steps": 4}
    overrides |= {"augment.mode": "none", "augment.p": None}
    unbroken, stopped = Workplace(tmp_path / "unbroken"), Workplace(tmp_path / "stopped")
    unbroken.train_here(overrides)
    stopped.train_here(overrides | {"train.steps": 2})
    stopped.train_here(overrides)
    assert leaves(stopped.checkpoint(4)) == leaves(unbroken.checkpoint(4))
    saved = read_checkpoint(stopped.run)
    assert saved["skipped_updates"] == 0 and (saved["loss_scale_exponents"] < 30).tolist() == [True, False, True, False]
