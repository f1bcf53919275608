"""`fast` trains a coarse picture first, and then the blocks above it on windows."""

import jax
import numpy as np
import pytest

import stylegan
from stylegan import InputError
from stylegan.checkpoint import read_checkpoint
from stylegan.cli import main
from stylegan.config import keys
from stylegan.config.derive import derive
from stylegan.gan.from_config import step_config_of
from stylegan.gan.initialization import initial_state
from stylegan.gan.recipe import MicroBatch
from stylegan.gan.recipes.fast.detail import departure
from stylegan.gan.recipes.fast.windows import Windows, fake_windows, random_windows, real_windows
from stylegan.gan.rng import random_draws
from stylegan.networks.convolution import Convolutions
from stylegan.training.estimate import ordinary_steps
from tests.gan.test_reconstruction import settings
from tests.tiny import CONFIG, Workplace, leaves


def staged(backbone, **overrides):
    given = {"feature_d": settings(backbone), "model.detail_blocks": 2, "model.channel_base": 256, "data.channels": 3}
    given |= {"data.resolution": "128x64", "train.formulation": "plain"}
    return step_config_of(
        derive(stylegan.load_config("auto", keys.flatten(CONFIG) | given | overrides), 1), label_dim=0
    )


def test_a_new_generator_draws_its_coarse_picture_enlarged_and_a_window_is_part_of_the_whole(backbone):
    config = staged(backbone)
    fresh, rng = initial_state(config, 0).state_G.params, np.random.default_rng(0)
    noise = [np.zeros((1, *shape)) for shape in config.architecture.noise_shapes]
    ws, corners = rng.normal(size=(3, config.architecture.num_styles, 8)), np.array([[0, 24], [5, 9], [12, 1]])

    @jax.jit
    def draw(params):
        whole, coarse = (config.generator.apply({"params": params}, ws, n, method="draw") for n in (noise, noise[:-4]))
        windows = fake_windows(config, params, ws, coarse, Windows(corners, jax.random.split(jax.random.key(0), 3)))
        return whole.image, Convolutions().upsample(Convolutions().upsample(coarse.image)), windows

    whole, enlarged, _ = draw(fresh)
    np.testing.assert_array_equal(whole, enlarged)

    trained = jax.tree.map(lambda leaf: leaf + rng.normal(0, 0.3, leaf.shape) if leaf.ndim else leaf, fresh)
    whole, enlarged, windows = draw(trained)
    assert np.abs(whole - enlarged).mean() > 0.1
    for picture, window, (row, column) in zip(whole, windows, 4 * corners, strict=True):
        # The outermost pixels feel the margin's end.
        np.testing.assert_allclose(window[1:-1, 1:-1], picture[row + 1 : row + 15, column + 1 : column + 31], atol=1e-4)


def test_real_windows_are_cut_where_the_fakes_are_and_reach_every_place(backbone):
    config, indices = staged(backbone), np.arange(400)
    windows = jax.jit(lambda: random_windows(config.architecture, random_draws(config, 0, 0, 4, indices)))()
    rows, columns = np.asarray(windows.corners).T
    assert set(rows) == set(range(13)) and set(columns) == set(range(25))
    pixels = np.broadcast_to(np.stack(np.mgrid[:64, :128], axis=2).astype(np.uint8), (400, 64, 128, 2))
    batch = MicroBatch(indices, indices, None, {"reals": pixels, "labels": None}, zoom=4)
    cut = real_windows(config.architecture, batch, windows).inputs["reals"]
    assert cut.shape == (400, 16, 32, 2) and (cut[:, 0, 0] == 4 * windows.corners).all()
    np.testing.assert_allclose((batch.reals.images[0, 2, 3] + 1) * 127.5, [9.5, 13.5], atol=1e-4)


def test_a_window_pays_for_leaving_the_enlarged_picture_and_most_at_its_edge(backbone):
    config = staged(backbone)  # Windows are 16×32, in pictures of 64×128.
    coarse = np.random.default_rng(0).normal(size=(3, 16, 32, 3)).astype(np.float32)
    windows = Windows(np.array([[0, 24], [5, 9], [12, 1]]), None)
    whole = np.asarray(jax.image.resize(coarse, (3, 64, 128, 3), "cubic"))
    enlarged = np.stack([each[y : y + 16, x : x + 32] for each, (y, x) in zip(whole, 4 * windows.corners, strict=True)])
    penalty = jax.jit(lambda fakes: departure(config, windows, fakes, coarse)[0])
    np.testing.assert_allclose(penalty(enlarged), 0, atol=1e-5)

    at_the_edge = np.array([2 * 32 + 2 * 14, 0, 2 * 32]) / (16 * 32)  # in a corner, inside, and at the bottom
    squares = (30 + 2000 * at_the_edge) * 0.1**2
    checks = 0.1 * (-1) ** np.indices((16, 32)).sum(axis=0)[..., None]  # which vanish when reduced
    np.testing.assert_allclose(penalty(enlarged + checks), squares, rtol=1e-4)
    np.testing.assert_allclose(penalty(enlarged + 0.1), squares + 5 * 0.1, rtol=1e-4)


def test_the_estimate_counts_the_slower_second_stage(backbone):
    config = staged(backbone)  # 20 steps of 8 images, of which the last 10 are in the second stage
    assert [ordinary_steps(config, *left) for left in ((10, 0), (20, 0), (5, 120))] == pytest.approx([10, 27, 8.5])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"feature_d": {}}, "is for the fast recipe"),
        ({"model.detail_blocks": 3, "data.resolution": 160}, "too many for 160x160"),
    ],
)
def test_detail_blocks_that_cannot_be_trained_are_refused(backbone, overrides, message):
    with pytest.raises(InputError, match=message):
        staged(backbone, **overrides)


@pytest.mark.slow
def test_both_stages_learn_and_a_resume_is_exact_across_them(tmp_path, backbone):
    overrides = {"feature_d": settings(backbone), "augment.groups": "diffaugment", "train.lr": 0.0075}
    overrides |= {"train.pl_weight": 0, "train.r1_interval": 4, "train.style_mixing": 0, "train.steps": 100}
    overrides |= {"data.resolution": 16, "model.detail_blocks": 1, "reconstruction.coarse_kimg": 0.04}
    colours = np.random.default_rng(0).integers(0, 256, (22, 1, 1, 3), np.uint8)
    data = np.tile(colours, (1, 16, 16, 1)), np.arange(22) % 2
    unbroken, stopped = Workplace(tmp_path / "unbroken"), Workplace(tmp_path / "stopped")
    unbroken.train_here(overrides | {"checkpoint.every_steps": 5, "checkpoint.keep_period": 5}, data=data)
    for steps in (3, 7, 10):
        stopped.train_here(overrides | {"train.steps": steps}, data=data)
    assert leaves(stopped.checkpoint(10)) == leaves(unbroken.checkpoint(10)) and stopped.rows() == unbroken.rows()[:10]

    before, after = (read_checkpoint(unbroken.checkpoint(step)) for step in (5, 10))
    assert before["encoder"]["free"].tolist() == [0] * 6 + [1] * 2
    for saved, has_begun in ((before, False), (after, True)):
        assert saved["params_ema_G"]["synthesis"]["b16"]["torgb"]["weight"].any() == has_begun
        assert saved["state_D"]["params"]["detail"]["b8"]["conv0"]["bias"].any() == has_begun
        assert saved["state_D"]["params"]["detail"]["heads"]["head0"]["bias0"].any() == has_begun
    errors = [row["loss/reconstruction"] for row in unbroken.rows()]
    assert sum(errors[-10:]) < sum(errors[:10]) / 2

    images = stylegan.load(str(unbroken.run)).images([0, 1], label=0)
    for format, name in (("safetensors", "g.safetensors"), ("nvidia", "g.pkl")):
        assert (
            main(["export", "--network", str(unbroken.run), "--format", format, "--output", str(tmp_path / name)]) == 0
        )
        np.testing.assert_allclose(stylegan.load(str(tmp_path / name)).images([0, 1], label=0), images, atol=1)
