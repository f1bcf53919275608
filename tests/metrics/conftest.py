from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from stylegan.features import load_features, lpips, vgg
from stylegan.metrics import set_scorer
from tests.metrics import cheap, seeded


@pytest.fixture(scope="session")
def peers():
    """What other implementations gave for the inputs in seeded.py. The README says how."""
    with np.load(Path(__file__).with_name("peers.npz")) as file:
        return {key: values[()] for key, values in file.items()}


@pytest.fixture(scope="session")
def dinov2():
    return load_features("dinov2-small")


@pytest.fixture(scope="session")
def seeded_lpips(tmp_path_factory):
    """Files of random channel weights, and of random convolutions for VGG-16."""
    channels, backbone = (tmp_path_factory.mktemp("lpips") / name for name in ("channels", "backbone"))
    safetensors.numpy.save_file(
        {name: abs(seeded.tensor(name, shape)) for name, shape in lpips.SHAPES.items()}, channels
    )
    safetensors.numpy.save_file(
        {name: seeded.tensor(name, shape) for name, shape in vgg.shapes(False).items()}, backbone
    )
    yield channels, backbone
    backbone.unlink()


@pytest.fixture(scope="session")
def trained(shared_cache):
    return cheap.Trained()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STYLEGAN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def cheap_features(monkeypatch):
    monkeypatch.setattr(set_scorer, "load_features", cheap.load_features)


@pytest.fixture
def data(tmp_path, cache):
    return cheap.draw_images(tmp_path / "reals")
