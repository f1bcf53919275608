"""A file of each other trainer gives the pixels and logits that its own code gave."""

import jax
import numpy as np
import pytest

from stylegan.interop import export_network, read_network
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.discriminator import Discriminator
from tests.interop import samples
from tests.interop.samples import one_hot, onnx_pixels, our_shapes, shapes_in

FILES = {
    samples.TENSORFLOW: Architecture(16, 16, 3, 0, 8, 8, 2, 64, 12, None, "resnet"),
    samples.TENSORFLOW_ADA: Architecture(16, 16, 1, 2, 8, 10, 2, 64, 12, 256, "orig", d_mapping_layers=0),
    samples.ROSINALITY: Architecture(16, 16, 3, 0, 8, 8, 2, 64, 12, None, "resnet"),
    samples.ROSINALITY_CONVERTED: Architecture(16, 16, 3, 0, 8, 8, 2, 64, 12, None, "resnet"),
    samples.FLAXMODELS: Architecture(
        8, 8, 3, 2, 8, 8, 2, 32, 512, None, "resnet", d_dense_features=12, d_mapping_layers=0
    ),
    samples.FEW_SHOT: Architecture(16, 16, 3, 0, 8, 8, 2, 64, 12, None, "resnet", d_channel_base=128),
}
SEEDS = range(4)


def each(*paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


@each(*FILES)
def test_its_pixels(path, tmp_path):
    """onnxruntime draws them, since it compiles nothing. test_onnx.py holds it to our own pixels."""
    psi = 1 if path == samples.ROSINALITY else 0.7
    pixels = onnx_pixels(export_network(path, "onnx", tmp_path / "generator.onnx"), SEEDS, psi)
    np.testing.assert_allclose(pixels, np.load(path.with_suffix(".pixels.npz"))["pixels"], rtol=0, atol=1)


@each(*FILES)
def test_its_architecture_and_precision(path):
    found = read_network(path)
    assert Architecture(**found["architecture"]) == FILES[path]
    assert found["config"]["train"]["precision"] == "float32" and found["meta"] == {}


@pytest.mark.slow
@each(samples.TENSORFLOW_ADA, samples.ROSINALITY, samples.FLAXMODELS, samples.FEW_SHOT)
def test_all_its_networks_fit_ours_and_its_discriminator_gives_its_logits(path):
    found, recorded, architecture = read_network(path), np.load(path.with_suffix(".pixels.npz")), FILES[path]
    trained = [shapes_in(found[state]["params"]) for state in ("state_G", "state_D")]
    assert trained == our_shapes(architecture)
    discriminator = Discriminator(architecture, Compute.for_device("float32"), mbstd_group=4)
    images, labels = np.float32(recorded["pixels"] / 127.5 - 1), one_hot(SEEDS, architecture.label_dim)
    logits = jax.jit(discriminator.apply)({"params": found["state_D"]["params"]}, images, labels)
    np.testing.assert_allclose(logits, recorded["logits"], rtol=0, atol=1e-5)
