"""Exports for NVIDIA's and rosinality's code have the layout of those programs' own files."""

import dataclasses
import pickletools
import zipfile

import numpy as np
import pytest

import stylegan
from stylegan.cli import main
from stylegan.interop import export_network, read_network, rosinality, torch_files
from stylegan.interop.unpickling import fields_of
from stylegan.networks.architecture import Architecture
from tests.interop import samples
from tests.interop.samples import assert_identical, by_path, load_objects, random_network

WEIGHTS = ["params_ema_G", "w_avg", "noise_const", "state_G/params", "state_D/params"]
SMALL = Architecture(16, 16, 3, 0, 8, 8, 2, 64, 12, None, "resnet")


@pytest.fixture
def narrow(monkeypatch):
    """rosinality's widths, as they were narrowed to write its files here. The real ones take 100 MB at 8 px."""
    monkeypatch.setattr(rosinality, "_CHANNEL_BASE", 32)
    monkeypatch.setattr(rosinality, "_CHANNEL_MAX", 12)


def weights_of(source, only=WEIGHTS):
    return by_path(read_network(source, only=only))


def variables_of(network):
    own = {name: array for name, array in network.state["variables"] if name != "lod"}
    return own | {name: variables_of(part) for name, part in network.state["components"].items()}


def globals_in(content):
    return {name for opcode, name, _ in pickletools.genops(content) if opcode.name == "GLOBAL"}


@pytest.mark.parametrize(
    ("format", "changes"),
    [
        ("nvidia", {"conv_clamp": 256.0}),
        ("nvidia", {"channels": 1, "label_dim": 3, "w_dim": 6, "discriminator": "orig", "d_channel_max": 5}),
        ("rosinality", {}),
    ],
)
def test_export_then_import_gives_the_same_bits(tmp_path, narrow, caplog, format, changes):
    source = random_network(tmp_path / "run", dataclasses.replace(SMALL, **changes))
    output = tmp_path / "new folder" / "export"
    assert main(["export", "--network", source, "--format", format, "--output", str(output)]) == 0
    entries = [*WEIGHTS, "architecture", "dataset/class_names"]
    assert_identical(weights_of(output, entries), weights_of(source, entries))


def test_a_generator_that_is_narrower_than_rosinalitys_is_padded_and_draws_the_same(tmp_path, narrow):
    source = random_network(tmp_path / "run", dataclasses.replace(SMALL, channel_base=48, channel_max=7))
    output = export_network(source, "rosinality", tmp_path / "wide.pt")
    assert read_network(output, only=["architecture"])["architecture"]["channel_max"] == 12
    ours, theirs = (stylegan.load(network).images(range(4)).astype(int) for network in (source, output))
    assert np.abs(ours - theirs).max() <= 1 and ours.std() > 10


@pytest.mark.parametrize("source", [samples.TENSORFLOW, samples.TENSORFLOW_ADA], ids=lambda path: path.stem)
def test_nvidias_own_file_is_written_again(source, path):
    for ours, theirs in zip(
        load_objects(export_network(source, "nvidia", path))[1:], load_objects(source)[1:], strict=True
    ):
        found, expected = by_path(variables_of(ours)), by_path(variables_of(theirs))
        assert list(found) == list(expected)
        for name, array in expected.items():
            assert found[name].shape == array.shape
            # A style's bias has had 1 added in float32.
            np.testing.assert_allclose(found[name], array, rtol=0, atol=2**-23 if "mod_bias" in name else 0)
        for name in ("resolution", "num_channels", "label_size", "fmap_base", "fmap_max"):
            assert repr(ours.state["static_kwargs"][name]) == repr(theirs.state["static_kwargs"][name])
    numpy_1 = {"numpy.core.multiarray _reconstruct", "numpy ndarray", "numpy dtype"}
    assert globals_in(path.read_bytes()) == {"dnnlib.tflib.network Network", *numpy_1}


def test_rosinalitys_own_file_is_written_again(narrow, path):
    def contents(path):
        with path.open("rb") as file:
            saved = torch_files.load(file)
            networks = {name: dict(sorted(fields_of(saved[name]).items())) for name in ("g_ema", "d")}
            tensors = {n: {name: torch_files.tensor_of(t) for name, t in each.items()} for n, each in networks.items()}
        return tensors, [saved[name]["param_groups"][0]["params"] for name in ("g_optim", "d_optim")]

    assert_identical(contents(export_network(samples.ROSINALITY, "rosinality", path)), contents(samples.ROSINALITY))
    with zipfile.ZipFile(path) as archive:
        allowed_by_torch_load = {"torch._utils _rebuild_tensor_v2", "torch FloatStorage", "collections OrderedDict"}
        assert globals_in(archive.read(archive.namelist()[0])) == allowed_by_torch_load


@pytest.mark.parametrize(
    ("format", "changes", "has_discriminator", "message"),
    [
        ("nvidia", {"label_dim": 2}, False, "has no discriminator, so the export has a new, untrained one"),
        ("nvidia", {"d_dense_features": 5}, True, "cannot hold the network's discriminator, which has b4/fc/weight"),
        (
            "rosinality",
            {"discriminator": "orig"},
            True,
            "cannot hold the network's discriminator, which has no b16/skip",
        ),
        ("rosinality", {"conv_clamp": 256}, True, "conv_clamp (256) is dropped"),
    ],
)
def test_what_is_invented_or_dropped_is_told(tmp_path, narrow, caplog, format, changes, has_discriminator, message):
    source = random_network(tmp_path / "run", dataclasses.replace(SMALL, **changes), has_discriminator)
    output = export_network(source, format, tmp_path / "export")
    assert message in caplog.text
    assert_identical(weights_of(output, WEIGHTS[:3]), weights_of(source, WEIGHTS[:3]))
    assert 0.9 < read_network(output)["state_D"]["params"]["b4"]["conv"]["weight"].std() < 1.1


@pytest.mark.parametrize(
    ("format", "changes", "message"),
    [
        ("nvidia", {"width": 32}, "makes 32x16 images"),
        ("nvidia", {"width": 24, "height": 24}, "a power of two"),
        ("rosinality", {"height": 32}, "makes 16x32 images"),
        ("rosinality", {"label_dim": 2}, "is conditional"),
        ("rosinality", {"channels": 1}, "only RGB"),
        ("rosinality", {"z_dim": 4}, "z_dim 4 and w_dim 8"),
        ("rosinality", {"width": 8, "height": 8, "channel_base": 2400, "channel_max": 600}, "at most 32768 and 512"),
    ],
)
def test_a_network_that_a_format_cannot_hold_is_told_why(tmp_path, refusal, format, changes, message):
    source = random_network(tmp_path / "run", dataclasses.replace(SMALL, **changes), discriminator=False)
    assert message in refusal("export", "--network", source, "--format", format, "--output", tmp_path / "new" / "out")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("format", "theirs"), [("nvidia", samples.TENSORFLOW), ("rosinality", samples.ROSINALITY), ("onnx", samples.NVIDIA)]
)
def test_an_export_replaces_an_export_but_not_their_own_file(path, narrow, refusal, format, theirs):
    for source in (samples.ROSINALITY, samples.TENSORFLOW):
        assert_identical(weights_of(export_network(source, format, path), WEIGHTS[:3]), weights_of(source, WEIGHTS[:3]))
    path.write_bytes(theirs.read_bytes())
    assert "not an earlier export" in refusal("export", "--network", path, "--format", format, "--output", path)
    assert path.read_bytes() == theirs.read_bytes()
