from pathlib import Path

import numpy as np
import pytest

from stylegan.features import load_features
from stylegan.metrics import evaluator
from tests.metrics import cheap


@pytest.fixture(scope="session")
def peers():
    """What other implementations gave for the inputs in seeded.py. The README says how."""
    with np.load(Path(__file__).with_name("peers.npz")) as file:
        return {key: values[()] for key, values in file.items()}


@pytest.fixture(scope="session")
def dinov2():
    return load_features("dinov2-small")


@pytest.fixture(scope="session")
def trained(shared_cache):
    return cheap.Trained()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STYLEGAN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def cheap_features(monkeypatch):
    monkeypatch.setattr(evaluator, "load_features", cheap.load_features)


@pytest.fixture
def data(tmp_path, cache):
    return cheap.draw_images(tmp_path / "reals")
