"""The augmentations are NVIDIA's: the same pixels for a given matrix, and matrices drawn as the paper says."""

import functools
import re

import jax
import numpy as np
import pytest
from scipy import stats

from stylegan.augment import UNIFORMS, augment, colour, controller, geometry
from stylegan.augment.sampling import ParamSampler
from stylegan.augment.warping import LOWPASS, warp
from tests.reference.recording import error
from tests.tiny import REPOSITORY

RECORDED = np.load(REPOSITORY / "tests" / "reference" / "augment.npz")
GROUPS = "blit", "geometry", "colour"
COUNT, P = 20_000, 0.6


def recorded(key):
    return RECORDED[key].transpose(0, 2, 3, 1)


def uniforms(count, seed=0):
    return np.random.default_rng(seed).random((count, UNIFORMS), np.float32)


def output_and_gradient(transform, images):
    output, pull_back = jax.vjp(transform, images)
    return output, pull_back(output)[0]


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("kind", ["rgb", "grey"])
def test_a_recorded_matrix_gives_the_recorded_pixels_and_gradient(kind, group):
    matrices, images = RECORDED[f"{kind}/{group}/matrix"], recorded(f"{kind}/input")
    apply = colour.recolour if group == "colour" else functools.partial(warp, padding=23)
    output, gradient = jax.jit(lambda x, m: output_and_gradient(lambda x: apply(x, m), x))(images, matrices)
    assert error(output, recorded(f"{kind}/{group}/output")) < 1e-4
    assert error(gradient, recorded(f"{kind}/{group}/input_grad")) < 1e-4
    if group != "colour":
        assert error(jax.jit(warp)(images, matrices), recorded(f"{kind}/{group}/output")) < 3e-2
        np.testing.assert_allclose(LOWPASS, RECORDED["lowpass"], atol=1e-9)


def test_the_folded_warp_has_first_and_second_derivatives_that_match_finite_differences():
    images, direction = np.random.default_rng(0).normal(size=(2, 6, 12, 16, 1)).astype(np.float32)

    def energy(x):
        return (warp(x, RECORDED["rgb/geometry/matrix"]) ** 2).sum() / 2

    def penalty(x):
        return (jax.grad(energy)(x) ** 2).sum() / 2

    for function in (energy, penalty):
        evaluate = jax.jit(jax.value_and_grad(function))
        # Both are quadratic, so a central difference is exact at any step.
        difference = (evaluate(images + direction)[0] - evaluate(images - direction)[0]) / 2
        assert np.vdot(evaluate(images)[1], direction) == pytest.approx(float(difference), rel=1e-3)


def test_a_tpu_gathers_and_scatters_whole_pixels_with_the_same_results(monkeypatch):
    images, matrices = recorded("rgb/input"), RECORDED["rgb/geometry/matrix"]

    def traced():
        return jax.jit(lambda x: output_and_gradient(lambda x: warp(x, matrices), x)).trace(images)

    usual = traced()
    for platform, slices, windows in (("tpu", "1, 3", 4), ("cuda", "1", 0)):
        program = usual.lower(lowering_platforms=(platform,)).as_text()
        assert re.findall(r"slice_sizes = array<i64: (.*?)>", program) == [slices] * 4
        assert (program.count("#stablehlo.scatter<"), program.count("update_window_dims")) == (4, windows)

    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *arguments, tpu, default: tpu(*arguments))
    as_on_a_tpu = traced()
    assert "update_window_dims=(4,)" in str(as_on_a_tpu.jaxpr) and "platform_index" not in str(as_on_a_tpu.jaxpr)
    for found, expected in zip(*(each.lower().compile()(images) for each in (as_on_a_tpu, usual)), strict=True):
        assert error(found, expected) < 1e-6


@pytest.mark.parametrize("shape", [(8, 8, 1), (12, 20, 4), (16, 320, 3)])
def test_at_p_zero_an_image_of_any_shape_comes_back_and_at_one_it_changes(shape):
    images = np.random.default_rng(0).uniform(-1, 1, (4, *shape)).astype(np.float32)
    augmented = jax.jit(lambda images, p: augment(images, uniforms(4), p, GROUPS))
    assert error(augmented(images, 0.0), images) < 1e-4
    assert all(error(*pair) > 0.5 for pair in zip(augmented(images, 1.0), images, strict=True))


def test_alpha_is_warped_but_not_recoloured():
    images = np.random.default_rng(0).uniform(-1, 1, (4, 8, 8, 4)).astype(np.float32)
    both, warped = (jax.jit(lambda x, g=g: augment(x, uniforms(4), 1.0, g))(images) for g in (GROUPS, GROUPS[:2]))
    assert error(both[..., 3], warped[..., 3]) < 1e-6
    assert error(warped[..., 3], images[..., 3]) > 0.5 and error(both[..., :3], warped[..., :3]) > 0.1


def test_blits_alone_move_whole_pixels():
    image = np.random.default_rng(0).uniform(-1, 1, (1, 16, 16, 1)).astype(np.float32)
    matrix = np.array([[[1, 0, 2], [0, 1, -1], [0, 0, 1]]], np.float32)
    expected = np.pad(image[0, ..., 0], 2, mode="reflect")[1:17, 4:20]
    np.testing.assert_allclose(jax.jit(warp, static_argnums=2)(image, matrix, 15)[0, ..., 0], expected, atol=1e-4)
    drawn = jax.jit(lambda c: geometry.draw(ParamSampler(c, 1.0), ["blit"], 16, 16))(uniforms(100))
    np.testing.assert_allclose(drawn, np.round(drawn), atol=1e-5)


@pytest.fixture(scope="module")
def amounts():
    """What each transform's matrix does, read back from the matrix, for images of 64 × 64 and 32 × 64."""

    def matrices(numbers):
        sampler = ParamSampler(numbers, P)
        square = *geometry.blits(sampler, 64, 64), *geometry.distortions(sampler, 64, 64), *colour.transforms(sampler)
        return square, geometry.blits(ParamSampler(numbers, P), 32, 64)

    square, rectangle = jax.device_get(jax.jit(matrices)(uniforms(COUNT)))
    flip, turn, step, zoom, before, stretch, after, shift, brightness, contrast, luma, hue, saturation = square
    chroma, other_chroma = np.array([1, -1, 0, 0]) / 2**0.5, np.array([1, 1, -2, 0]) / 6**0.5
    np.testing.assert_allclose(zoom[:, 0, 0], zoom[:, 1, 1])
    np.testing.assert_allclose(stretch[:, 0, 0] * stretch[:, 1, 1], 1, rtol=1e-6)
    for keeps_grey in (hue, saturation):
        np.testing.assert_allclose(keeps_grey @ np.ones(4), 1, atol=1e-5)
    np.testing.assert_allclose(luma @ chroma - chroma, 0, atol=1e-6)

    def angle(matrix):
        return np.arctan2(matrix[:, 1, 0], matrix[:, 0, 0])

    found = {
        "flip": (1 - flip[:, 0, 0]) / 2,
        "turn": np.round(angle(turn) / (np.pi / 2)) % 4,
        "turn of a rectangle": np.round(angle(rectangle[1]) / (np.pi / 2)) % 4,
        "step": step[:, 0, 2],
        "step down a rectangle": rectangle[2][:, 1, 2],
        "luma": (1 - luma[:, 0, :3].sum(axis=1)) / 2,
        "zoom": np.log2(zoom[:, 0, 0]),
        "stretch": np.log2(stretch[:, 0, 0]),
        "before": angle(before),
        "after": angle(after),
        "shift x": shift[:, 0, 2],
        "shift y": shift[:, 1, 2],
        "brightness": brightness[:, 0, 3],
        "contrast": np.log2(contrast[:, 0, 0]),
        "hue": np.arctan2(other_chroma @ hue @ chroma, chroma @ hue @ chroma),
        "saturation": np.log2(chroma @ saturation @ chroma),
    }
    return {name: np.where(np.abs(values) < 1e-5, 0, values) for name, values in found.items()}


@pytest.mark.parametrize(
    ("name", "rate", "distribution"),
    [
        *((name, P, stats.norm(0, 0.2)) for name in ("zoom", "stretch", "brightness")),
        *((name, 1 - (1 - P) ** 0.5, stats.uniform(-np.pi, 2 * np.pi)) for name in ("before", "after")),
        *((name, P, stats.norm(0, 8)) for name in ("shift x", "shift y")),
        ("contrast", P, stats.norm(0, 0.5)),
        ("hue", P, stats.uniform(-np.pi, 2 * np.pi)),
        ("saturation", P, stats.norm(0, 1)),
    ],
)
def test_a_continuous_transform_fires_at_its_rate_with_its_distribution(amounts, name, rate, distribution):
    fired = amounts[name][amounts[name] != 0]
    assert len(fired) / COUNT == pytest.approx(rate, abs=0.015)
    assert stats.kstest(fired, distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("name", "shares"),
    [
        ("flip", {1: 1 / 2}),
        ("luma", {1: 1 / 2}),
        ("turn", dict.fromkeys([1, 2, 3], 1 / 4)),
        ("turn of a rectangle", {2: 1 / 2}),
        ("step", {n: 1 / 32 if abs(n) == 8 else 1 / 16 for n in range(-8, 9) if n}),
        ("step down a rectangle", {n: 1 / 16 if abs(n) == 4 else 1 / 8 for n in range(-4, 5) if n}),
    ],
)
def test_a_discrete_transform_takes_each_value_in_its_share(amounts, name, shares):
    values, counts = np.unique(np.round(amounts[name]), return_counts=True)
    found = {value: count / COUNT / P for value, count in zip(values, counts, strict=True) if value}
    assert found == pytest.approx(shares, rel=0.15)


def test_the_transforms_are_independent_but_a_shift_fires_on_both_axes(amounts):
    sizes = np.abs([values for name, values in amounts.items() if "rectangle" not in name and name != "shift y"])
    np.testing.assert_allclose(np.corrcoef(sizes), np.eye(len(sizes)), atol=0.03)
    assert np.mean((amounts["shift x"] != 0) == (amounts["shift y"] != 0)) > 0.999
    assert abs(np.corrcoef(amounts["shift x"], amounts["shift y"])[0, 1]) < 0.03


def test_p_rises_while_the_discriminator_overfits_falls_when_it_does_not_and_stays_within_bounds():
    @jax.jit
    def take_step(state, step, mean_sign):
        return controller.adjust(controller.observe(state, mean_sign), step, target=0.6, rate=0.1)

    state, history = controller.new_controller(), []
    # The mean of each four decides, not the last of them.
    for step, mean_sign in enumerate([1, 1, 1, 0.0] * 4 + [0, 0, 0, 1.0] * 4, 1):
        state = take_step(state, step, float(mean_sign))
        history.append(state["p"])
    np.testing.assert_allclose(history, np.repeat([0, 0.4, 0.8, 1, 1, 0.6, 0.2, 0, 0], 4)[1:-3], atol=1e-6)
