"""TensorFlow-era pickles, beyond the two that test_peers.py holds to their pixels."""

import numpy as np
import pytest

from stylegan.interop import read_network
from tests.interop.samples import EMA, TENSORFLOW, TENSORFLOW_ADA, assert_identical, dump_calls, load_objects


@pytest.fixture
def networks():
    """G, D and Gs."""
    return load_objects(TENSORFLOW)


@pytest.mark.parametrize("protocol", [2, 3, 5])
def test_other_protocols(networks, path, protocol):
    assert_identical(read_network(dump_calls(networks, path, protocol)), read_network(TENSORFLOW))


def test_the_averaged_generator_alone(networks, path):
    found = read_network(dump_calls(networks[2], path), only=[*EMA, "state_G", "state_D"])
    assert_identical(found, read_network(TENSORFLOW, only=EMA))


def test_half_precision_layers_are_recorded(networks, path):
    networks[2].state["static_kwargs"]["num_fp16_res"] = 4
    assert read_network(dump_calls(networks, path))["config"]["train"]["precision"] == "float16"


def test_the_multiplier_of_a_discriminators_mapping_folds_into_its_weights(path):
    networks, weight = load_objects(TENSORFLOW_ADA), np.full((12, 12), 3, np.float32)
    networks[1].state["variables"] += [("Mapping0/weight", weight), ("Mapping0/bias", weight[0])]
    found = read_network(dump_calls(networks, path))
    assert found["architecture"]["d_mapping_layers"] == 1
    np.testing.assert_allclose(found["state_D"]["params"]["mapping"]["fc0"]["weight"], 10 * weight, rtol=1e-6)


@pytest.mark.parametrize(
    ("component", "name", "shape", "message"),
    [
        ("synthesis", "ToRGB_lod0/weight", (1,), "configs A to D"),
        ("mapping", "LabelConcat/weight", (2, 8), "LabelConcat"),
        ("synthesis", "8x8/Skip/weight", (1,), "has synthesis/8x8/Skip/weight"),
        ("synthesis", "8x8/Conv1/weight", (5, 5, 8, 8), "8x8/Conv1/weight of shape (5, 5, 8, 8)"),
        ("synthesis", "32x32/Conv1/weight", (3, 3, 2, 2), "has no synthesis/32x32/Conv0_up/weight"),
        ("synthesis", "4x4/ToRGB/weight", (1, 1, 12, 6), "6 channels"),
        ("mapping", "Dense0/weight", (0, 8), "no latent"),
        ("mapping", "Dense0/weight", (20_000, 8), "latents of over 16,384"),
    ],
)
def test_a_layer_that_our_generator_lacks_is_named(networks, path, refusal, component, name, shape, message):
    networks[2].state["components"][component].state["variables"].append((name, np.zeros(shape, np.float32)))
    assert message in refusal("inspect", dump_calls(networks, path))


def test_a_generator_beyond_1024_px_is_refused(networks, path, refusal):
    variables = networks[2].state["components"]["synthesis"].state["variables"]
    variables += [(f"{2**n}x{2**n}/Conv1/weight", np.ones((3, 3, 1, 1), np.float32)) for n in range(5, 12)]
    assert "2048 px" in refusal("inspect", dump_calls(networks, path))


@pytest.mark.parametrize("setting", [("architecture", "resnet"), ("resample_kernel", [1, 1]), ("use_noise", False)])
def test_a_setting_that_our_generator_lacks_is_named(networks, path, refusal, setting):
    networks[2].state["static_kwargs"].update([setting])
    assert "{}={!r}".format(*setting) in refusal("inspect", dump_calls(networks, path))


def test_stylegan_1_is_named(networks, path, refusal):
    synthesis = networks[2].state["components"]["synthesis"].state
    synthesis["variables"] = [(name.replace("mod_", "StyleMod/"), array) for name, array in synthesis["variables"]]
    assert "StyleGAN 1" in refusal("inspect", dump_calls(networks, path))


def test_a_discriminator_with_spectral_normalisation_is_left_out(networks, path, caplog):
    networks[1].state["variables"].append(("4x4/Conv/sn", np.ones(3, np.float32)))
    assert list(read_network(dump_calls(networks, path), only=["state_G", "state_D"])) == ["state_G"]
    assert "left out, because it has 4x4/Conv/sn" in caplog.text
