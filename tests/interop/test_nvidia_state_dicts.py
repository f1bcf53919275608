"""NVIDIA's networks give the same weights from a state dict as from their pickle."""

import io

import numpy as np
import pytest

from stylegan.errors import InputError
from stylegan.interop import nvidia_torch, read_network, torch_files
from tests.interop.samples import EMA, HERE, assert_identical

PICKLE = HERE / "nvidia_grey16_conditional.pkl"


@pytest.fixture(scope="module")
def dicts():
    """What `state_dict()` gives for each network of the pickle."""
    saved = torch_files.load(io.BytesIO(PICKLE.read_bytes()))
    tensors = {name: nvidia_torch._Network(saved[name])._tensors for name in ("G", "D", "G_ema")}
    return {
        name: {key: np.array(torch_files.tensor_of(t)) for key, t in each.items()} for name, each in tensors.items()
    }


def prefixed(prefix, state_dict):
    return {f"{prefix}.{key}": value for key, value in state_dict.items()}


def read(content, path, only=None):
    path.write_bytes(torch_files.encode(content, "archive"))
    return read_network(path, only)


@pytest.mark.parametrize(
    "layout",
    [
        lambda dicts: dicts["G_ema"],
        lambda dicts: prefixed("module", dicts["G_ema"]),
        lambda dicts: {"generator": dicts["G_ema"], "epoch": 3},
        lambda dicts: {"g": dicts["G"], "g_ema": dicts["G_ema"]},
        lambda dicts: prefixed("G", dicts["G"]) | prefixed("G_ema", dicts["G_ema"]),
    ],
    ids=["alone", "DataParallel's", "among other things", "beside the live one", "flat"],
)
def test_the_averaged_generator_is_found(dicts, path, layout):
    found, expected = read(layout(dicts), path, EMA), read_network(PICKLE, EMA)
    found["architecture"]["discriminator"] = expected["architecture"]["discriminator"]
    assert_identical(found, expected)


def test_the_live_generator_and_the_discriminator_come_too(dicts, path):
    names = ["architecture", "state_G", "state_D"]
    assert_identical(read(dicts, path, names), read_network(PICKLE, names))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"synthesis.input.weight": np.ones((2, 2), np.float32)}, "alias-free StyleGAN3"),
        ({"synthesis.b8.resample_filter": np.ones((4, 4), np.float32)}, "resample_filter"),
        ({"synthesis.b8.skip.weight": np.ones((12, 12, 1, 1), np.float32)}, "synthesis.b8.skip.weight"),
        ({"synthesis.b8.conv0.bias": 3}, "synthesis.b8.conv0.bias, which is no tensor"),
    ],
)
def test_another_architecture_is_refused_by_name(dicts, path, change, cause):
    with pytest.raises(InputError, match=cause):
        read({"G_ema": dicts["G_ema"] | change}, path)
