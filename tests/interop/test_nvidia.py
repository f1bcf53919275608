"""NVIDIA's snapshots give NVIDIA's pixels, or a message that says why they cannot."""

import dataclasses
import os
import pickle

import numpy as np
import pytest
from PIL import Image

from stylegan.cli import main
from stylegan.interop import read_network
from stylegan.networks.architecture import Architecture
from tests.interop.samples import (
    EMA,
    HERE,
    NVIDIA,
    Call,
    assert_identical,
    attributes,
    dump_calls,
    load_calls,
    our_shapes,
    shapes_in,
)

SEEDS = 0, 1, 85, 4294967295


@pytest.fixture
def snapshot():
    return load_calls(NVIDIA)


@pytest.mark.parametrize(
    ("name", "flags"), [("rgb32", []), pytest.param("grey16_conditional", ["--class", "2"], marks=pytest.mark.slow)]
)
def test_generate_gives_the_recorded_pixels(name, flags, tmp_path):
    recorded = np.load(HERE / f"nvidia_{name}.pixels.npz")
    for psi in ("1.0", "0.7"):
        choice = ["--seeds", ",".join(map(str, SEEDS)), "--trunc", psi, *flags]
        assert main(["generate", "--network", f"{HERE}/nvidia_{name}.pkl", *choice, "--outdir", str(tmp_path)]) == 0
        for seed in SEEDS:
            pixels = np.atleast_3d(Image.open(tmp_path / f"seed{seed:04}.png")).astype(int)
            np.testing.assert_allclose(pixels, recorded[f"seed{seed}_psi{psi}"], rtol=0, atol=1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rgb32", Architecture(32, 32, 3, 0, 16, 24, 2, 128, 12, 256.0, "resnet")),
        ("grey16_conditional", Architecture(16, 16, 1, 5, 16, 24, 8, 128, 12, 256.0, "orig")),
    ],
)
def test_all_three_networks_fit_ours(name, expected):
    found = read_network(HERE / f"nvidia_{name}.pkl")
    assert found["architecture"] == dataclasses.asdict(expected)
    assert found["dataset"]["class_names"] == list("01234"[: expected.label_dim])
    generator, discriminator = our_shapes(expected)
    assert shapes_in(found["params_ema_G"]) == shapes_in(found["state_G"]["params"]) == generator
    assert shapes_in(found["state_D"]["params"]) == discriminator
    assert [noise.shape[1:] for noise in found["noise_const"]] == expected.noise_shapes


def test_the_average_and_the_live_generator_are_told_apart(snapshot, path):
    original = read_network(NVIDIA)
    other_values = attributes(snapshot["G"], "mapping")["_buffers"]["w_avg"]
    attributes(snapshot["G"], "mapping.fc0")["_parameters"]["bias"] = other_values
    found = read_network(dump_calls(snapshot, path))
    assert_identical(found["params_ema_G"], original["params_ema_G"])
    assert not np.array_equal(*(each["state_G"]["params"]["mapping"]["fc0"]["bias"] for each in (found, original)))


@pytest.mark.parametrize("protocol", [2, 3, 5])
def test_other_protocols_and_the_names_of_numpy_1(snapshot, path, protocol):
    snapshot["training_set_kwargs"] = Call("dnnlib.util.EasyDict", ())
    snapshot["statistics"] = np.arange(3.0)
    content = dump_calls(snapshot, path, protocol).read_bytes()
    assert b"numpy._core" in content
    if protocol < 4:
        path.write_bytes(content.replace(b"numpy._core", b"numpy.core"))
    assert_identical(read_network(path), read_network(NVIDIA))


def test_a_smaller_network_whose_widths_must_be_inferred(snapshot, path):
    generator = snapshot["G_ema"]
    attributes(generator, "synthesis")["_init_kwargs"] = None
    del attributes(generator, "synthesis")["_modules"]["b32"], attributes(generator, "mapping")["_modules"]["fc1"]
    found = read_network(dump_calls(generator, path))
    assert found["architecture"] == dataclasses.asdict(Architecture(16, 16, 3, 0, 16, 24, 1, 128, 12, 256.0, "resnet"))
    assert shapes_in(found["params_ema_G"]) == our_shapes(Architecture(**found["architecture"]))[0]
    assert not found.keys() & {"state_G", "state_D"}


def test_frozen_layers_are_read(snapshot, path):
    layer = attributes(snapshot["D"], "b32.conv0")
    layer["_buffers"].update(layer["_parameters"])
    layer["_parameters"].clear()
    assert_identical(read_network(dump_calls(snapshot, path))["state_D"], read_network(NVIDIA)["state_D"])


def test_another_learning_rate_multiplier_folds_into_the_weights(snapshot, path):
    attributes(snapshot["G_ema"], "mapping.fc1")["bias_gain"] = 0.1
    found, original = (read_network(each)["params_ema_G"]["mapping"] for each in (dump_calls(snapshot, path), NVIDIA))
    assert_identical(found["fc0"], original["fc0"])
    for name in ("weight", "bias"):
        np.testing.assert_allclose(found["fc1"][name], 10 * original["fc1"][name], rtol=1e-6)


@pytest.mark.parametrize(
    ("module", "name", "value", "message"),
    [
        ("synthesis.b8", "architecture", "resnet", "architecture='resnet' in synthesis.b8"),
        ("synthesis.b16.conv0", "activation", "relu", "activation='relu'"),
        ("mapping.fc1", "activation", "linear", "activation='linear'"),
        ("synthesis.b8.conv1", "use_noise", False, "use_noise=False"),
        ("synthesis.b32.torgb", "conv_clamp", 1, "conv_clamp=1"),
    ],
)
def test_an_option_that_our_generator_lacks_is_named(snapshot, path, refusal, module, name, value, message):
    attributes(snapshot["G_ema"], module)[name] = value
    assert message in refusal("inspect", dump_calls(snapshot, path))


def test_another_filter_or_kind_of_layer_is_named(snapshot, path, refusal):
    buffers = attributes(snapshot["G_ema"], "synthesis.b4.conv1")["_buffers"]
    buffers["resample_filter"] = buffers["noise_const"]
    assert "resample_filter" in refusal("inspect", dump_calls(snapshot, path))
    attributes(snapshot["G_ema"], "synthesis")["_modules"]["b8"].arguments[0]["class_name"] = "AttentionBlock"
    assert "AttentionBlock" in refusal("inspect", dump_calls(snapshot, path))


@pytest.mark.parametrize(("module", "name", "value"), [("b8", "architecture", "skip"), ("b4.mbstd", "num_channels", 2)])
def test_a_generator_loads_without_a_discriminator_that_we_lack(snapshot, path, caplog, module, name, value):
    attributes(snapshot["D"], module)[name] = value
    assert_identical(read_network(dump_calls(snapshot, path), only=EMA), read_network(NVIDIA, only=EMA))
    assert caplog.text == ""
    assert list(read_network(path, only=["state_G/params", "state_D/params"])) == ["state_G"]
    assert f"discriminator is left out, because it has {name}={value!r}" in caplog.text


def test_stylegan3_is_named(snapshot, path, refusal):
    layers = attributes(snapshot["G_ema"], "synthesis")["_modules"]
    layers["input"] = layers.pop("b4")
    assert "alias-free StyleGAN3" in refusal("inspect", dump_calls(snapshot, path))


def test_a_fork_gives_up_its_stock_generator(snapshot, path, caplog):
    layers = {"backbone": Call("timm.models.EfficientNet", (), {"_modules": {}})}
    snapshot["D"] = Call("pg_modules.discriminator.ProjectedDiscriminator", (), {"_modules": layers})
    snapshot["augment_pipe"] = Call("fork.augment.Pipe", (np.ones(2), {1, 2}), {"p": 0.5})
    found = read_network(dump_calls(snapshot, path), only=[*EMA, "state_D"])
    assert_identical(found, read_network(NVIDIA, only=EMA))
    assert "discriminator is left out, because it has a ProjectedDiscriminator" in caplog.text


@pytest.mark.parametrize("half", [False, True])
def test_the_precision_of_its_training_is_recorded(snapshot, path, half):
    for block in ("b4", "b8", "b16", "b32"):
        attributes(snapshot["G_ema"], f"synthesis.{block}")["use_fp16"] = half and block == "b32"
    config = read_network(dump_calls(snapshot, path))["config"]
    assert config == {"train": {"precision": "float16" if half else "float32"}}


@pytest.mark.parametrize("nested", [False, True])
def test_nothing_that_a_pickle_names_is_called(snapshot, path, nested):
    marker = path.with_name("ran")
    call = Call("os.makedirs", (str(marker),))
    content = dump_calls(call, path).read_bytes()
    snapshot["extra"] = Call("torch.storage._load_from_bytes", (content,)) if nested else call
    assert_identical(read_network(dump_calls(snapshot, path)), read_network(NVIDIA))
    assert not marker.exists()
    pickle.loads(content)
    assert marker.exists()


def test_the_embedded_source_is_not_run(snapshot, path):
    marker = path.with_name("ran")
    snapshot["G_ema"].arguments[0]["module_src"] = f"import os; os.makedirs({os.fspath(marker)!r})"
    assert_identical(read_network(dump_calls(snapshot, path)), read_network(NVIDIA))
    assert not marker.exists()


def test_a_pickle_cut_short_is_called_damaged(path, refusal):
    content = NVIDIA.read_bytes()
    for length in (1, 100, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        assert "is damaged" in refusal("inspect", path)
