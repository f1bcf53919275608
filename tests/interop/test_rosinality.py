"""rosinality's files, beyond the two that test_peers.py holds to their pixels."""

import numpy as np
import pytest

from stylegan.interop import read_network, torch_files
from stylegan.interop.unpickling import fields_of
from tests.interop.samples import EMA, ROSINALITY, ROSINALITY_CONVERTED, TENSORFLOW, assert_identical


@pytest.fixture
def g_ema():
    with ROSINALITY.open("rb") as file:
        tensors = fields_of(torch_files.load(file)["g_ema"])
        return {name: torch_files.tensor_of(tensor) for name, tensor in tensors.items()}


def saved(content, path):
    path.write_bytes(torch_files.encode(content, "archive"))
    return path


def test_its_converters_file_has_the_weights_of_the_pickle_that_it_came_from():
    entries = [*EMA, "state_D"]
    assert_identical(read_network(ROSINALITY_CONVERTED, only=entries), read_network(TENSORFLOW, only=entries))


def test_the_mean_w_that_its_trainer_does_not_keep_is_estimated():
    estimate, mean = read_network(ROSINALITY)["w_avg"], np.load(ROSINALITY.with_suffix(".pixels.npz"))["w_mean"]
    assert estimate.dtype == np.float32
    # A w's spread is about 1, so 4,096 of them leave a standard error of 1/64.
    assert np.abs(estimate - mean).max() < 4 / 64 < np.abs(mean).max() / 4


def test_a_bare_state_dict_of_data_parallel(g_ema, path):
    found = read_network(saved({f"module.{name}": array for name, array in g_ema.items()}, path), only=EMA)
    assert_identical(found, read_network(ROSINALITY, only=EMA))


def test_an_early_file_gets_the_same_new_noise_each_time(g_ema, path):
    saved({"g_ema": {name: array for name, array in g_ema.items() if not name.startswith("noises.")}}, path)
    noise = read_network(path)["noise_const"]
    assert [each.shape for each in noise] == [(1, side, side) for side in (4, 8, 8, 16, 16)]
    assert 0.8 < noise[-1].std() < 1.2 and not np.array_equal(*noise[-2:])
    assert_identical(read_network(path)["noise_const"], noise)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("convs.0.conv.blur.kernel", "a filter other than [1, 3, 3, 1] in convs.0"),
        ("to_rgbs.0.iwt.ll", "SWAGAN"),
        ("attention.weight", "has attention.weight"),
    ],
)
def test_what_our_generator_lacks_is_named(g_ema, path, refusal, name, message):
    assert message in refusal("inspect", saved({"g_ema": g_ema | {name: np.ones((4, 4), np.float32)}}, path))


def test_a_forks_discriminator_is_left_out(g_ema, path, caplog):
    found = read_network(saved({"g_ema": g_ema, "d": {"head.weight": np.ones(3, np.float32)}}, path))
    assert "state_D" not in found and "discriminator is left out" in caplog.text
